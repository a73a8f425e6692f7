@ From U-Boot to Rust, and from exceptions to Rust.

        .arch armv7-a
        .arch_extension virt
        .fpu neon
        .arm

@ What a called function may change, and an interrupted one does not expect to lose.
        .macro call_preserving function
        push {{r0-r5, r12, lr}}
        vpush {{d0-d7}}
        vpush {{d16-d31}}
        vmrs r4, fpscr
        mov r0, #0                      @ The program may have changed the rounding
        vmsr fpscr, r0
        mov r5, sp
        bic sp, sp, #7
        mov r0, lr
        bl \function
        mov sp, r5
        vmsr fpscr, r4
        vpop {{d16-d31}}
        vpop {{d0-d7}}
        clrex
        pop {{r0-r5, r12, lr}}
        .endm

@ Reports exception `number`, whose instruction lies `back` bytes before the link register.
        .macro fatal number, back
        sub r0, lr, #\back
        mov r1, #\number
        cps #0x17                       @ Abort mode has a stack that cannot have overflowed
        b {unexpected}
        .endm

        .section .k2mpi.vectors, "ax"
        .global k2mpi_vectors
k2mpi_vectors:
        b .Lreset
        b .Lundefined
        b .Lsupervisor_call
        b .Lprefetch_abort
        b .Ldata_abort
        udf #0
        b .Linterrupt
        udf #0
        .word {format}                  @ `k2mpi image` reads these three,
        .word k2mpi_manifest
        .word k2mpi_bss_end
        .global k2mpi_layout
k2mpi_layout:
        .space {layout_bytes}           @ and fills this in

.Lundefined:
        fatal 0, 4
.Lsupervisor_call:
        fatal 1, 4
.Lprefetch_abort:
        fatal 2, 4

.Ldata_abort:
        sub lr, lr, #8
        call_preserving {data_abort}
        movs pc, lr

.Linterrupt:
        sub lr, lr, #4
        srsdb sp!, #0x13                @ It runs in Supervisor mode, on the program's stack
        cps #0x13
        call_preserving {interrupt}
        rfeia sp!

@ Every core starts here. A copy of the program runs at another address until .Llinked.
@
@ First the checks of what only the boot monitor can set. They change no register that U-Boot
@ relies on, so a failed one can return to its prompt.
.Lreset:
        mrs r12, cpsr
        and r12, r12, #0x1f             @ The mode of entry
        cmp r12, #0x10
        adreq r0, .Lwrong_mode
        beq .Lrefuse
        cmp r12, #0x1a                  @ A monitor may leave U-Boot in Hyp mode
        bne 1f
        mov r0, #0
        mcrr p15, 4, r0, r0, c14        @ CNTVOFF: the virtual timer counts from reset
        movw r0, #0x1d3                 @ To Supervisor mode, with everything masked
        msr spsr_cxsf, r0
        adr r0, 1f
        msr elr_hyp, r0
        eret

1:      mov r0, #0xf << 20              @ CPACR keeps these bits only if NSACR allows VFP
        mcr p15, 0, r0, c1, c0, 2
        isb
        mrc p15, 0, r1, c1, c0, 2
        bics r0, r0, r1
        adrne r0, .Lno_vfp
        bne .Lrefuse

        mrc p15, 0, r0, c1, c0, 1       @ ACTLR
        tst r0, #1 << 6
        adreq r0, .Lno_smp
        beq .Lrefuse

        mrc p15, 0, r0, c14, c0, 0      @ CNTFRQ holds anything until it is set, to SYSCLK1/6:
        sub r0, r0, #1 << 24            @ 16.8 MHz to 285 MHz covers every K2H
        cmp r0, #1 << 28
        blo .Lstart
        adr r0, .Lno_clock

@ Prints the cause at r0, and the remedy.
.Lrefuse:
        mov r3, lr
        bl .Lprint
        cmp r12, #0x13
        bne 2f
        mrc p15, 0, r0, c0, c0, 5       @ MPIDR, which User mode cannot read
        tst r0, #3                      @ U-Boot runs only on core 0
        bne 2f
        adr r0, .Linstall_monitor
        bl .Lprint
        mov r0, #1
        bx r3
2:      adr r0, .Lreset_board           @ There is no way back to any other mode or core
        bl .Lprint
3:      wfi
        b 3b

.Lprint:
        movw r1, #{console} & 0xffff
        movt r1, #{console} >> 16
1:      ldr r2, [r1, #0x14]             @ Wait for room
        tst r2, #0x20
        beq 1b
        ldrb r2, [r0], #1
        cmp r2, #0
        bxeq lr
        str r2, [r1]
        b 1b

        .macro text label, words
        .balign 4
\label: .asciz "k2mpi: \words\r\n"
        .endm

        text .Lwrong_mode, "the program was started in User mode"
        text .Lno_vfp, "no boot monitor has allowed the use of VFP (NSACR)"
        text .Lno_smp, "no boot monitor has made the caches coherent (ACTLR.SMP)"
        text .Lno_clock, "no boot monitor has set the timer's rate (CNTFRQ)"
        text .Linstall_monitor, "type: setenv autostart no; run get_mon_net run_mon && go 0x80000000"
        .balign 4
.Lreset_board:
        .ascii "k2mpi: reset the board, and type: setenv autostart no; run get_mon_net run_mon && "
        .ascii "tftp 0x88000000 NODE.img && bootm 0x88000000 && go 0x80000000\r\n"
        .asciz "k2mpi: halted with status 1\r\n"
        .balign 4

.Lstart:
        cpsid aif, #0x13
        mrc p15, 0, r9, c0, c0, 5
        and r9, r9, #3                  @ The core's number
        mrc p15, 0, r8, c1, c0, 0       @ U-Boot may have left the MMU and the caches on
        bic r8, r8, #1 << 2
        mcr p15, 0, r8, c1, c0, 0
        isb
        cmp r9, #0                      @ Another core's L1 cache is empty, and the shared L2 in use
        bne .Lemptied
        mov r0, #0                      @ Empty each level of data cache, by set and way
1:      mcr p15, 2, r0, c0, c0, 0
        isb
        mrc p15, 1, r1, c0, c0, 0       @ CCSIDR
        ubfx r2, r1, #3, #10            @ The last way
        clz r3, r2
2:      ubfx r4, r1, #13, #15           @ The last set
3:      orr r5, r0, r2, lsl r3
        orr r5, r5, r4, lsl #6          @ An A15's lines have 64 bytes
        mcr p15, 0, r5, c7, c14, 2
        subs r4, r4, #1
        bge 3b
        subs r2, r2, #1
        bge 2b
        dsb
        add r0, r0, #2
        cmp r0, #4                      @ and it has two levels
        blt 1b
.Lemptied:
        bic r8, r8, #3                  @ No MMU, no alignment checks
        bic r8, r8, #1 << 13            @ Vectors at VBAR,
        bic r8, r8, #1 << 30            @ in the ARM instruction set
        mcr p15, 0, r8, c1, c0, 0
        ldr r0, =k2mpi_vectors
        mcr p15, 0, r0, c12, c0, 0
        movs r0, r9                     @ Core 0 has yet to make its page tables
        blne k2mpi_enable_mmu
        ldr pc, =.Llinked

.Llinked:
        mov r0, #1 << 30                @ Switch the floating-point unit on, with IEEE rounding
        vmsr fpexc, r0
        mov r0, #0
        vmsr fpscr, r0

        ldr r0, =k2mpi_data
        ldr r1, =k2mpi_data_end
        ldr r2, =k2mpi_data_image
4:      cmp r0, r1
        ldrlo r3, [r2], #4
        strlo r3, [r0], #4
        blo 4b
        ldr r0, =k2mpi_bss
        ldr r1, =k2mpi_bss_end
        mov r2, #0
5:      cmp r0, r1
        strlo r2, [r0], #4
        blo 5b

        cps #0x17
        ldr sp, =.Labort_stack_end
        cps #0x13
        ldr sp, =k2mpi_stack_end
        b {boot}

@ Switches the MMU and the caches on, with the page tables of core r0. It needs no stack.
        .global k2mpi_enable_mmu
        .type k2mpi_enable_mmu, %function
k2mpi_enable_mmu:
        ldr r1, ={ttbcr}
        mcr p15, 0, r1, c2, c0, 2
        isb
        movw r1, #{mair0}
        mcr p15, 0, r1, c10, c2, 0
        movw r1, #{tables_bytes}
        ldr r2, ={root_low}
        mla r0, r0, r1, r2
        mov r1, #{root_high}
        mcrr p15, 0, r0, r1, c2
        mcr p15, 0, r0, c8, c7, 0       @ Forget U-Boot's translations,
        mcr p15, 0, r0, c7, c5, 0       @ and its instructions
        dsb
        isb
        mrc p15, 0, r0, c1, c0, 0
        movw r1, #{sctlr_on}
        orr r0, r0, r1
        mcr p15, 0, r0, c1, c0, 0
        isb
        bx lr
        .ltorg

        .section .bss.k2mpi.abort_stack, "aw", %nobits
        .balign 8
        .space 64 * 1024
.Labort_stack_end:
