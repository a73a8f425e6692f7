@ memcpy and memmove with NEON. The compiler's own move a word at a time, and take eight times the
@ instructions. Every access here is of bytes, so any alignment will do, even before the MMU is on.

        .arch armv7-a
        .fpu neon
        .arm

        .macro entry name
        .irp symbol, \name, __aeabi_\name, __aeabi_\name\()4, __aeabi_\name\()8
        .global \symbol
        .type \symbol, %function
\symbol:
        .endr
        .endm

        .section .text.k2mpi.memcpy, "ax"
        .balign 4

        entry memmove
        sub r3, r0, r1                  @ Upwards, unless the target starts inside the source
        cmp r3, r2
        bhs .Lupwards
        vpush {{d0}}
1:      subs r2, r2, #8
        blo 2f
        add r12, r1, r2
        vld1.8 {{d0}}, [r12]
        add r12, r0, r2
        vst1.8 {{d0}}, [r12]
        b 1b
2:      vpop {{d0}}
        add r2, r2, #8
3:      subs r2, r2, #1
        bxlo lr
        ldrb r12, [r1, r2]
        strb r12, [r0, r2]
        b 3b

        entry memcpy
.Lupwards:
        mov r3, r0
        vpush {{d0-d7}}                 @ The __aeabi_ forms must keep them
        subs r2, r2, #64
        blo 2f
1:      vld1.8 {{d0-d3}}, [r1]!
        vld1.8 {{d4-d7}}, [r1]!
        pld [r1, #448]
        subs r2, r2, #64
        vst1.8 {{d0-d3}}, [r3]!
        vst1.8 {{d4-d7}}, [r3]!
        bhs 1b
2:      adds r2, r2, #64 - 8
        blo 4f
3:      vld1.8 {{d0}}, [r1]!
        subs r2, r2, #8
        vst1.8 {{d0}}, [r3]!
        bhs 3b
4:      vpop {{d0-d7}}
        adds r2, r2, #8
        bxeq lr
5:      ldrb r12, [r1], #1
        subs r2, r2, #1
        strb r12, [r3], #1
        bne 5b
        bx lr
