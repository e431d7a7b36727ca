//! Moves and conversions, against values worked out from the PTX manual.

use crate::kernel::*;

#[test]
fn halves_pack_with_the_first_one_low() {
    assert_results(&[
        ("mov.b32 %r1, 1; mov.b32 %r2, 2; mov.b64 %rd0, {%r1, %r2}", 0x2_0000_0001),
        ("mov.b64 %rd1, 0x200000001; mov.b64 {%r1, %r2}, %rd1; sub.u32 %r0, %r2, %r1", 1),
        ("mov.b32 %r1, 0x50003; mov.b32 {_, %h1}, %r1; mov.b16 %h0, %h1", 5),
    ]);
}

#[test]
fn integers_extend_by_the_sign_of_the_source() {
    assert_results(&[
        ("cvt.s64.s32 %rd0, -2", -2_i64 as u64),
        ("cvt.u64.s32 %rd0, -2", -2_i64 as u64),
        ("cvt.s64.u32 %rd0, -2", 0xffff_fffe),
        ("cvt.u32.u64 %r0, 0x500000007", 7),
        ("cvt.s32.s16 %r0, -2", 0xffff_fffe),
        ("mov.b32 %r1, 0x1280; cvt.s32.s8 %r0, %r1", 0xffff_ff80),
        ("cvt.s8.u32 %h0, 0x1280", 0xff80),
        ("cvt.u16.u32 %r0, 0x18000", 0x8000),
    ]);
}

#[test]
fn integers_and_floats_round_and_saturate() {
    assert_results(&[
        ("cvt.rn.f32.u32 %f0, 16777219", 0x4b80_0002),
        ("cvt.rn.f32.s32 %f0, -1", 0xbf80_0000),
        ("cvt.rn.f32.u64 %f0, -1", 0x5f80_0000),
        ("cvt.rn.f64.s64 %fd0, -3", (-3_f64).to_bits()),
        ("cvt.rni.s32.f32 %r0, 0f40200000", 2),
        ("cvt.rzi.s32.f32 %r0, 0fC0200000", 0xffff_fffe),
        ("cvt.rmi.s32.f32 %r0, 0fC0200000", 0xffff_fffd),
        ("cvt.rpi.u64.f64 %rd0, 0d4004000000000000", 3),
        ("cvt.rzi.u32.f32 %r0, 0fC0200000", 0),
        ("cvt.rzi.s16.f32 %h0, 0f7F800000", 0x7fff),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0),
    ]);
}

#[test]
fn floats_narrow_with_one_rounding() {
    assert_results(&[
        ("cvt.f64.f32 %fd0, 0f3FC00000", 1.5_f64.to_bits()),
        ("cvt.rn.f32.f64 %f0, 0d3FF000001FFFFFFF", 0x3f80_0001),
        ("cvt.rz.f32.f64 %f0, 0dBFF000001FFFFFFF", 0xbf80_0000),
        ("cvt.rz.f32.f64 %f0, 0d7FE0000000000000", 0x7f7f_ffff),
        // 1 + 2^-11 is a tie, and the last bit of an f64 breaks it.
        ("mov.f64 %fd1, 0d3FF0020000000000; cvt.rn.f16.f64 %h0, %fd1", 0x3c00),
        ("mov.f64 %fd1, 0d3FF0020000000001; cvt.rn.f16.f64 %h0, %fd1", 0x3c01),
        ("mov.b16 %h1, 1; cvt.f64.f16 %fd0, %h1", 2_f64.powi(-24).to_bits()),
        ("cvt.rn.f16x2.f32 %r0, 0f3F800000, 0fC0000000", 0x3c00_c000),
        ("cvt.rn.bf16x2.f32 %r0, 0f3F818000, 0f7FC00000", 0x3f82_7fff),
        ("cvt.rna.tf32.f32 %r0, 0fBF801000", 0xbf80_2000),
        ("cvt.rna.tf32.f32 %r0, 0f3F800FFF", 0x3f80_0000),
        ("cvt.rna.tf32.f32 %r0, 0f7F800000", 0x7f80_0000),
    ]);
}

#[test]
fn narrow_and_wide_vectors_keep_their_order() {
    let body = "ld.global.nc.v4.u16 {%h0, %h1, %h2, %h3}, [%in+8];
        st.shared.v4.u16 [%s], {%h3, %h2, %h1, %h0};
        ld.shared.u16 %r0, [%s+2];
        ld.shared.u64 %rd0, [%s];
        cvt.u64.u32 %rd1, %r0;
        add.u64 %rd2, %out, 16;
        st.global.v2.u64 [%rd2+-16], {%rd0, %rd1};
        st.global.b16 [%out+18], %h0;";
    assert_eq!(run(shape(1, 1), body).unwrap()[..5], [3 << 16, 2 << 16, 3, 0, 0x2_ffff]);
}

#[test]
fn a_byte_is_loaded_with_zeros_above_it_and_stored_alone() {
    let body = "ld.global.nc.u8 %r0, [%in+1];
        ld.global.b8 %h0, [%in+3];
        st.global.v2.u32 [%out], {%r0, 0x11223344};
        st.global.u8 [%out+5], %h0;
        st.global.s8 [%out+6], 0x7755;";
    assert_eq!(run_on(shape(1, 1), &[0xf1f2_f3f4], body).unwrap()[..2], [0xf3, 0x1155_f144]);
}
