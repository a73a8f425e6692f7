@ Switches between the program and the progress thread. `Frame` in thread.rs is what this pushes.

        .arch armv7-a
        .fpu neon
        .arm
        .section .text.k2mpi_switch, "ax"
        .balign 4
        .global k2mpi_switch
        .type k2mpi_switch, %function

@ Exchanges the stack pointer with the one at r0, and returns on that other stack.
k2mpi_switch:
        mrs r2, cpsr
        vmrs r1, fpscr
        push {{r1-r2, r4-r12, lr}}
        vpush {{d8-d15}}
        ldr r1, [r0]
        str sp, [r0]
        mov sp, r1
        vpop {{d8-d15}}
        pop {{r1-r2, r4-r12, lr}}
        vmsr fpscr, r1
        msr cpsr_cx, r2
        bx lr
