/* For QEMU's Cortex-M boards. The command line defines the addresses VECTORS, CODE and DATA. */
ENTRY(egru_board_reset)

MEMORY {
    BOOT (r) : ORIGIN = VECTORS, LENGTH = 256
    FLASH (rx) : ORIGIN = CODE, LENGTH = 4M - 256
    RAM (rw) : ORIGIN = DATA, LENGTH = 4M
}

SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > BOOT
    .text : { *(.text .text.*) } > FLASH
    .rodata : { *(.rodata .rodata.*) } > FLASH
    .got : { *(.got .got.*) } > FLASH
    .ARM.extab : { *(.ARM.extab .ARM.extab.*) } > FLASH
    .ARM.exidx : { __exidx_start = .; *(.ARM.exidx .ARM.exidx.*) __exidx_end = .; } > FLASH
    .init_array : ALIGN(4) {
        __init_array_start = .;
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*)))
        KEEP(*(.init_array))
        __init_array_end = .;
    } > FLASH
    .fini_array : ALIGN(4) { __fini_array_start = .; KEEP(*(.fini_array .fini_array.*)) __fini_array_end = .; } > FLASH
    .data : { data_start = .; *(.data .data.*) data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* COMMON) bss_end = .; } > RAM
    data_in_flash = LOADADDR(.data);
    end = ALIGN(bss_end, 8); /* where the C library's heap begins */
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
