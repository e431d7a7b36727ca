//! The forwarders' instructions on x86-64. `r11` and `rax` carry no argument of the driver's.

macro_rules! pass_slot {
    (slot = $slot:literal, to = $to:literal) => {
        concat!("lea r11, [rip + ", $slot, "]\n", "jmp ", $to)
    };
}

/// Saves the registers that hold arguments round `resolve`. No function takes three floats.
macro_rules! jump_through_slot {
    () => {
        "
            .cfi_startproc
            mov rax, [r11]
            test rax, rax
            jz 5f
            jmp rax
        5:  sub rsp, 72
            .cfi_adjust_cfa_offset 72
            mov [rsp], rdi
            mov [rsp + 8], rsi
            mov [rsp + 16], rdx
            mov [rsp + 24], rcx
            mov [rsp + 32], r8
            mov [rsp + 40], r9
            movsd [rsp + 48], xmm0
            movsd [rsp + 56], xmm1
            mov rdi, r11
            call {resolve}
            mov rdi, [rsp]
            mov rsi, [rsp + 8]
            mov rdx, [rsp + 16]
            mov rcx, [rsp + 24]
            mov r8, [rsp + 32]
            mov r9, [rsp + 40]
            movsd xmm0, [rsp + 48]
            movsd xmm1, [rsp + 56]
            add rsp, 72
            .cfi_adjust_cfa_offset -72
            jmp rax
            .cfi_endproc
        "
    };
}
