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
    .ARM.exidx : { *(.ARM.exidx .ARM.exidx.*) } > FLASH
    .data : { data_start = .; *(.data .data.*) data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* COMMON) bss_end = .; } > RAM
    /DISCARD/ : { *(.init_array .init_array.* .fini_array) }
    data_in_flash = LOADADDR(.data);
    end = ALIGN(bss_end, 8); /* where the C library's heap begins */
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
