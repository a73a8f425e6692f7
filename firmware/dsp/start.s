; A C66x core's first instructions, and the few that C cannot express.
;
; GNU's assembler knows the family up to the C674x, whose code a C66x runs.

        .sect   ".vectors"
        .global k2dsp_reset, k2dsp_mfence, k2dsp_idle, k2dsp_sleep, k2dsp_dnum, k2dsp_tsc
        .global k2dsp_boot, k2dsp_exception, k2dsp_stack_top, __c6xabi_DSBT_BASE

; Each vector has eight instructions. Only reset, exceptions and interrupt 4 are taken.
k2dsp_reset:
        b       .s1     start
        nop     5
        .balign 32

; An exception: its cause, where it happened, and a fresh stack.
        mvc     .s2     ierr, b4
        mv      .l1x    b4, a4
        mvc     .s2     nrp, b4
        b       .s1     k2dsp_exception
        mvkl    .s2     k2dsp_stack_top, b15
        mvkh    .s2     k2dsp_stack_top, b15
        nop     3
        .balign 128

; Interrupt 4 is the rank's signal. All that it does is end k2dsp_sleep.
        b       .s2     irp
        nop     5
        .balign 32

start:
        mvkl    .s2     k2dsp_stack_top, b15
        mvkh    .s2     k2dsp_stack_top, b15
        mvkl    .s2     __c6xabi_DSBT_BASE, b14
        mvkh    .s2     __c6xabi_DSBT_BASE, b14
        mvkl    .s2     k2dsp_reset, b0
        mvkh    .s2     k2dsp_reset, b0
        mvc     .s2     b0, istp
        mvk     .s2     0x12, b0        ; interrupt 4, and NMIE, which exceptions need
        mvc     .s2     b0, ier
        mvc     .s2     tsr, b0
        or      .l2     12, b0, b0      ; GEE and XEN: internal and external exceptions
        mvc     .s2     b0, tsr
        mvc     .s2     b0, tscl        ; any write starts the cycle counter
        b       .s1     k2dsp_boot
        nop     5

k2dsp_mfence:
        .word   0x10008000              ; MFENCE
        b       .s2     b3
        nop     5

k2dsp_idle:
        nop     8
        nop     8
        b       .s2     b3
        nop     5

; Interrupts come on in the same packet as IDLE, so one that is pending cannot be taken before it.
k2dsp_sleep:
        mvc     .s2     csr, b0
        or      .l2     1, b0, b1
        mvc     .s2     b1, csr
||      idle
        mvc     .s2     b0, csr
        b       .s2     b3
        nop     5

k2dsp_dnum:
        b       .s2     b3
        mvc     .s2     dnum, b4
        mv      .l1x    b4, a4
        nop     3

; Reading the low half latches the high one.
k2dsp_tsc:
        b       .s2     b3
        mvc     .s2     tscl, b4
        mvc     .s2     tsch, b5
        mv      .l1x    b4, a4
        mv      .l1x    b5, a5
        nop
        .balign 32
