/* An image lies wholly in a core's own L2 memory, so all eight can run the same one. The top
 * 256 KiB of that are cache. */
MEMORY { L2 : ORIGIN = 0x00800000, LENGTH = 768K }
ENTRY(k2dsp_reset)
PHDRS { code PT_LOAD; data PT_LOAD; }

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.*) . = ALIGN(32); } > L2 :code
    .resource_table : { KEEP(*(.resource_table)) } > L2 :data
    .const : { *(.const .const.* .switch .switch.* .fardata .fardata.* .data .data.*) } > L2

    /* Near data, which B14 points to. */
    .neardata : ALIGN(8) {
        __c6xabi_DSBT_BASE = .;
        *(.neardata .neardata.* .rodata .rodata.*)
    } > L2
    .bss (NOLOAD) : ALIGN(8) {
        k2dsp_zeroed = .;
        *(.bss .bss.* .scommon) *(.far .far.* COMMON)
        k2dsp_zeroed_end = .;
    } > L2

    /* The stack is all that is left. Its pointer rests on a free double word. */
    k2dsp_stack_top = ORIGIN(L2) + LENGTH(L2) - 8;
    ASSERT(k2dsp_stack_top - k2dsp_zeroed_end >= 32K, "less than 32 KiB of L2 is left for the stack")

    /DISCARD/ : { *(.c6xabi.exidx* .c6xabi.extab*) }
}
