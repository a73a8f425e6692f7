/* The memory of a k2mpi program on bare metal, for LLD and GNU ld. Nothing is mapped on either
 * side of the stack, nor at address 0. board/boot/src/layout.rs has the same addresses. */

MEMORY {
    IMAGE (rx) : ORIGIN = 0x80000000, LENGTH = 16M
    STACK (rw) : ORIGIN = 0x81400000, LENGTH = 8M
    DATA (rw)  : ORIGIN = 0x82000000, LENGTH = 736M /* up to the arena */
}

/* k2mpi uses the DDR that the board has, up to here. --defsym can lower it. */
PROVIDE(k2mpi_ddr_end = 0xFFC00000);

ENTRY(k2mpi_vectors)
EXTERN(k2mpi_vectors)

SECTIONS {
    .text : {
        KEEP(*(.k2mpi.vectors))
        *(.text .text.*)
    } > IMAGE

    .rodata : {
        *(.rodata .rodata.*)
        /* Empty, unless the program can get DMA memory. */
        . = ALIGN(4);
        k2mpi_rdma = .;
        *(.k2mpi.rdma)
        k2mpi_rdma_end = .;
    } > IMAGE

    /* newlib runs these. */
    .init_array : ALIGN(4) {
        __preinit_array_start = .;
        KEEP(*(.preinit_array))
        __preinit_array_end = .;
        __init_array_start = .;
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) .init_array))
        __init_array_end = .;
        __fini_array_start = .;
        KEEP(*(SORT_BY_INIT_PRIORITY(.fini_array.*) .fini_array))
        __fini_array_end = .;
    } > IMAGE

    .ARM.extab : { *(.ARM.extab .ARM.extab.*) } > IMAGE
    .ARM.exidx : {
        __exidx_start = .;
        *(.ARM.exidx .ARM.exidx.*)
        __exidx_end = .;
    } > IMAGE

    .data : ALIGN(8) {
        k2mpi_data = .;
        *(.data .data.*)
        . = ALIGN(8);
        k2mpi_data_end = .;
    } > DATA AT > IMAGE

    .bss (NOLOAD) : ALIGN(8) {
        k2mpi_bss = .;
        *(.bss .bss.* COMMON)
        . = ALIGN(8);
        k2mpi_bss_end = .;
    } > DATA

    k2mpi_data_image = LOADADDR(.data);
    k2mpi_manifest = LOADADDR(.data) + SIZEOF(.data);
    k2mpi_stack_end = ORIGIN(STACK) + LENGTH(STACK);
}

INCLUDE defmt.x
