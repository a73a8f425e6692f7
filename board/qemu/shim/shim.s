@ The Hyp-mode shim. It decides nothing: at each trap it sends the guest's state to the harness,
@ and resumes in the state that comes back. src/frame.rs has the layout.
@
@ All cores send on standard output, each frame in one write. Each reads from a pipe of its own.
@
@ shim.hex is this file assembled, so that building k2mpi needs no ARM tools: run ./assemble.

        .syntax unified
        .arch armv7-a
        .arch_extension virt
        .arch_extension sec

        .equ TABLES, 0x40300000         @ src/memory.rs writes the stage-2 tables here
        .equ VTCR, 0x8000005c           @ 36-bit guest addresses, looked up from level 1
        .equ FRAME_BYTES, 35 * 4
        .equ PAGES, 0x40210000          @ One for each core. QEMU is slow to write to a page of code
        .equ OUTPUT, 0x100              @ After the frame, the arguments of semihosting's calls
        .equ INPUT, 0x110
        .equ OPEN_OUTPUT, 0x200         @ src/memory.rs writes these two
        .equ OPEN_INPUT, 0x300
        .equ PSCI_CPU_ON, 0x84000003    @ QEMU's own, which starts a core in Hyp mode
        .equ SYS_OPEN, 0x01
        .equ SYS_WRITE, 0x05
        .equ SYS_READ, 0x06
        .equ SYS_EXIT, 0x18

        .macro semihost call, arguments
        mov r0, #\call
        add r1, sp, #\arguments
        svc 0x123456
        .endm

@ Opens a file, and makes the arguments with which to move a frame through it.
        .macro open file, arguments
        semihost SYS_OPEN, \file
        mov r1, sp
        mov r2, #FRAME_BYTES
        add r3, sp, #\arguments
        stm r3, {r0-r2}
        .endm

vectors:
        b start
        .rept 4
        b quit                          @ The shim's own faults
        .endr
        b trap

start:  adr r0, vectors
        mcr p15, 4, r0, c12, c0, 0      @ HVBAR
        ldr r0, =VTCR
        mcr p15, 4, r0, c2, c1, 2
        ldr r0, =TABLES
        mov r1, #0
        mcrr p15, 6, r0, r1, c2         @ VTTBR
        mov r0, #3
        mcr p15, 4, r0, c14, c1, 0      @ CNTHCTL: the guest may use the physical timer
        mrc p15, 0, r0, c0, c0, 5       @ MPIDR
        and r0, r0, #3
        ldr r1, =PAGES
        add sp, r1, r0, lsl #12
        open OPEN_OUTPUT, OUTPUT
        open OPEN_INPUT, INPUT
        b resume

trap:   stm sp, {r0-r12, lr}
        add r12, sp, #14 * 4
        mrs r0, lr_svc
        mrs r1, lr_abt
        mrs r2, spsr
        mrs r3, elr_hyp
        mrc p15, 4, r4, c1, c1, 0       @ HCR
        mrc p15, 4, r5, c1, c1, 3       @ HSTR
        mrc p15, 0, r6, c1, c0, 0       @ SCTLR
        mrc p15, 0, r7, c1, c0, 2       @ CPACR
        mrc p15, 0, r8, c14, c0, 0      @ CNTFRQ
        stm r12!, {r0-r8}

        mrc p15, 4, r1, c5, c2, 0       @ HSR
        mrc p15, 4, r2, c6, c0, 0       @ HDFAR
        mrc p15, 4, r3, c6, c0, 4       @ HPFAR
        mrc p15, 0, r4, c2, c0, 2       @ TTBCR
        mrrc p15, 0, r6, r7, c2         @ TTBR0
        mrrc p15, 1, r8, r9, c2         @ TTBR1
        mrc p15, 0, r10, c10, c2, 0     @ MAIR0
        mrc p15, 0, r11, c10, c2, 1     @ MAIR1
        stm r12, {r1-r4, r6-r11}
        semihost SYS_WRITE, OUTPUT

resume: semihost SYS_READ, INPUT
        cmp r0, #0
        bne quit                        @ The harness has gone
        ldr r1, [sp, #34 * 4]           @ A core to power on
        cmp r1, #0
        beq 1f
        ldr r0, =PSCI_CPU_ON
        adr r2, vectors
        smc #0
        cmp r0, #0
        bne quit
1:      add r12, sp, #14 * 4
        ldm r12, {r0-r8}
        msr lr_svc, r0
        msr lr_abt, r1
        msr spsr_cxsf, r2
        msr elr_hyp, r3
        mcr p15, 4, r4, c1, c1, 0
        mcr p15, 4, r5, c1, c1, 3
        mcr p15, 0, r6, c1, c0, 0
        mcr p15, 0, r7, c1, c0, 2
        mcr p15, 0, r8, c14, c0, 0
        ldm sp, {r0-r12, lr}
        eret

quit:   mov r0, #SYS_EXIT
        svc 0x123456

        .ltorg
