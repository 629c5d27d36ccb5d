"""The CPUs that a bundle knows how to build for, and the emulator that runs each."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")
BOARDS = TEMPLATES / "boards"
_BARE = "-display none -serial null -monitor none -icount shift=0"  # whose clocks count instructions


@dataclass(frozen=True)
class Target:
    """Flags are words with spaces between. In them, {boards} is the folder of start-up code and launchers."""

    compiler: str
    cflags: str = ""
    ldflags: str = ""
    run: str = ""  # goes before the program's path
    is_microcontroller: bool = False
    pointer_bytes: int = 4
    binutils: str = ""  # the prefix of `size` and `nm`, unless it is the compiler's


def words(flags: str) -> list[str]:
    """A target's flags as arguments, for use outside a bundle."""
    return [word.format(boards=BOARDS) for word in flags.split()]


def _cortex_m(
    cpu: str, floats: str, board: str, vectors: int = 0, flash: int = 0, ram: int = 0x20000000
) -> Target:
    addresses = {"VECTORS": vectors, "CODE": flash or vectors + 0x100, "DATA": ram}
    return Target(
        "arm-none-eabi-gcc",
        f"-mcpu={cpu} -mthumb -mfloat-abi={floats}",
        "".join(f"-Wl,--defsym={name}={address:#x} " for name, address in addresses.items())
        + "-T {boards}/cortex_m.ld {boards}/cortex_m.c -nostartfiles --specs=rdimon.specs -Wl,--gc-sections",
        f"qemu-system-arm -M {board} {_BARE} -semihosting -kernel",
        is_microcontroller=True,
    )


TARGETS = {
    "cortex-m0": _cortex_m("cortex-m0", "soft", "mps2-an385"),  # an M3 board, which runs the M0's subset
    "cortex-m3": _cortex_m("cortex-m3", "soft", "mps2-an385"),
    "cortex-m4": _cortex_m("cortex-m4", "hard", "mps2-an386"),
    "cortex-m7": _cortex_m("cortex-m7", "hard", "mps2-an500"),
    "cortex-m33": _cortex_m("cortex-m33", "hard", "mps2-an505", vectors=0x10000000, ram=0x38000000),
    "cortex-m55": _cortex_m("cortex-m55", "hard", "mps3-an547", flash=0x28000000, ram=0x21000000),
    "rv32imc": Target(
        "riscv64-unknown-elf-gcc",
        "-march=rv32imc -mabi=ilp32 --specs=picolibc.specs",
        "--oslib=semihost --crt0=semihost -Wl,--defsym=__flash=0x80000000,--defsym=__flash_size=0x2000000 "
        "-Wl,--defsym=__ram=0x82000000,--defsym=__ram_size=0x2000000,--defsym=__stack_size=0x10000",
        f"qemu-system-riscv32 -M virt -bios none {_BARE} -chardev stdio,id=out "
        "-semihosting-config enable=on,chardev=out -kernel",
        is_microcontroller=True,
    ),
    "armv7": Target("arm-linux-gnueabihf-gcc", "-mfpu=neon", "-static", "qemu-arm -cpu cortex-a9"),
    "aarch64": Target(
        "aarch64-linux-gnu-gcc", "", "-static", "qemu-aarch64 -cpu cortex-a76", pointer_bytes=8
    ),
    "rv64gcv": Target(
        "clang-19",  # GCC 12 has no vector intrinsics
        "--target=riscv64-linux-gnu -march=rv64gcv",
        "-static",
        "qemu-riscv64 -cpu rv64,v=true,vext_spec=v1.0,vlen=128",
        pointer_bytes=8,
        binutils="riscv64-linux-gnu-",
    ),
    "x86-64": Target("x86_64-linux-gnu-gcc", pointer_bytes=8),
    "wasm": Target("clang", "--target=wasm32-wasi -msimd128", "", "node --no-warnings {boards}/wasi.mjs"),
}
