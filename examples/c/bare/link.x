/* `origin`, where the board starts, comes from the command line. */
ENTRY(start)

SECTIONS {
    . = origin;
    .text : { KEEP(*(.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.bss .bss.* .sbss .sbss.*) }
    .stack (NOLOAD) : ALIGN(16) { . += 8K; }
    stack_top = .;
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .eh_frame) }
}
