//! The forwarders' instructions on AArch64, which sets `x16` and `x17` aside for such code.

macro_rules! pass_slot {
    (slot = $slot:literal, to = $to:literal) => {
        concat!("adrp x17, ", $slot, "\n", "add x17, x17, :lo12:", $slot, "\n", "b ", $to)
    };
}

/// Saves the registers that hold arguments round `resolve`. No function takes three floats.
macro_rules! jump_through_slot {
    () => {
        "
            .cfi_startproc
            ldar x16, [x17]
            cbz x16, 5f
            br x16
        5:  stp x29, x30, [sp, -96]!
            .cfi_def_cfa_offset 96
            .cfi_offset x29, -96
            .cfi_offset x30, -88
            mov x29, sp
            stp x0, x1, [sp, 16]
            stp x2, x3, [sp, 32]
            stp x4, x5, [sp, 48]
            stp x6, x7, [sp, 64]
            stp d0, d1, [sp, 80]
            mov x0, x17
            bl {resolve}
            mov x16, x0
            ldp x0, x1, [sp, 16]
            ldp x2, x3, [sp, 32]
            ldp x4, x5, [sp, 48]
            ldp x6, x7, [sp, 64]
            ldp d0, d1, [sp, 80]
            ldp x29, x30, [sp], 96
            .cfi_def_cfa_offset 0
            .cfi_restore x29
            .cfi_restore x30
            br x16
            .cfi_endproc
        "
    };
}
