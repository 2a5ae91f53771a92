/* The image is measured, never run, so it needs no start-up code and no board. */
ENTRY(roots)

SECTIONS {
    /* The usual filler between functions would read as a Thumb branch. */
    .text 0x1000 : { *(.text .text.*) } =0
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.*) }
    .roots : { KEEP(*(.roots)) }
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .eh_frame) }
}
