/* k2dsp.ld, for TI's linker. */
--ram_model
--entry_point=k2dsp_reset
--retain="*(.resource_table)"

MEMORY { L2 : origin = 0x00800000, length = 0xC0000 }

k2dsp_stack_top = 0x008BFFF8;
__c6xabi_DSBT_BASE = __TI_STATIC_BASE;

SECTIONS {
    .vectors > 0x00800000
    .text > L2
    .resource_table > L2
    .const > L2
    .switch > L2
    .fardata > L2
    GROUP {
        .neardata
        .rodata
        .bss : START(k2dsp_zeroed)
        .far : END(k2dsp_zeroed_end)
    } > L2
}
