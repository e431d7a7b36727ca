//! Arithmetic, logic and comparisons, against values worked out from the PTX manual.

use crate::kernel::*;

#[test]
fn integers_wrap_and_respect_their_signs() {
    assert_results(&[
        ("add.u16 %h0, 0xffff, 2", 1),
        ("add.s64 %rd0, 0xffffffff, 1", 1 << 32),
        ("sub.u32 %r0, 1, 2", 0xffff_ffff),
        ("add.u32 %r0, 010, 0b11", 11),
        ("neg.s64 %rd0, 1", u64::MAX),
        ("abs.s32 %r0, -7", 7),
        ("abs.s16 %h0, -32768", 0x8000),
        ("min.s32 %r0, -1, 1", 0xffff_ffff),
        ("min.u32 %r0, -1, 1", 1),
        ("max.s64 %rd0, -1, 1", 1),
        ("max.u16 %h0, -1, 1", 0xffff),
        ("div.s32 %r0, -7, 2", 0xffff_fffd),
        ("div.u32 %r0, -7, 2", 0x7fff_fffc),
        ("div.u64 %rd0, 0x300000000, 3", 1 << 32),
        ("rem.s32 %r0, -7, 2", 0xffff_ffff),
        ("rem.u64 %rd0, 0x100000001, 10", 7),
    ]);
}

#[test]
fn products_give_the_part_asked_for() {
    assert_results(&[
        ("mul.lo.u32 %r0, 0x10001, 0x10001", 0x2_0001),
        ("mul.hi.u32 %r0, -1, -1", 0xffff_fffe),
        ("mul.hi.s32 %r0, -1, 1", 0xffff_ffff),
        ("mul.hi.u64 %rd0, -1, -1", u64::MAX - 1),
        ("mul.hi.s64 %rd0, -1, -1", 0),
        ("mul.hi.u16 %h0, 0x8000, 6", 3),
        ("mul.wide.u32 %rd0, -1, -1", 0xffff_fffe_0000_0001),
        ("mul.wide.s32 %rd0, -2, 3", -6_i64 as u64),
        ("mul.wide.s16 %r0, -2, 3", 0xffff_fffa),
        ("mul.wide.u16 %r0, -1, -1", 0xfffe_0001),
        ("mad.lo.s64 %rd0, 0x100000000, 3, -1", 0x2_ffff_ffff),
        ("mad.hi.u32 %r0, 0x80000000, 6, 10", 13),
        ("mad.wide.s32 %rd0, -1, 2, 0x100000000", 0xffff_fffe),
    ]);
}

#[test]
fn bits_are_shifted_extracted_and_permuted() {
    assert_results(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shl.b64 %rd0, 1, 63", 1 << 63),
        ("shl.b16 %h0, 3, 15", 0x8000),
        ("shr.u32 %r0, -1, 40", 0),
        ("shr.s32 %r0, -8, 40", 0xffff_ffff),
        ("shr.s16 %h0, -8, 1", 0xfffc),
        ("shr.b64 %rd0, -1, 60", 15),
        ("not.b16 %h0, 1", 0xfffe),
        ("xor.b64 %rd0, -1, 0xff", !0xff),
        ("bfe.u32 %r0, 0xabcd, 4, 8", 0xbc),
        ("bfe.s32 %r0, 0xabcd, 4, 8", 0xffff_ffbc),
        ("bfe.s32 %r0, -1, 4, 0", 0),
        ("bfe.s32 %r0, 0x80000000, 28, 8", 0xffff_fff8),
        ("bfe.s32 %r0, 0x80000000, 40, 8", 0xffff_ffff),
        ("bfe.u32 %r0, 0x80000000, 28, 8", 8),
        ("bfe.u64 %rd0, 0x123456789a, 28, 8", 0x23),
        ("prmt.b32 %r0, 0x33221100, 0x77665544, 0x5410", 0x5544_1100),
        ("prmt.b32 %r0, 0x33228100, 0x77665544, 0x79a1", 0x77ff_0081),
    ]);
}

#[test]
fn floats_round_once() {
    assert_results(&[
        // (1 + 2^-23)^2 - (1 + 2^-22) is 2^-46, which an unfused product loses.
        ("fma.rn.f32 %f0, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
        (
            "fma.rn.f64 %fd0, 0d3FF0000000000001, 0d3FF0000000000001, 0dBFF0000000000002",
            2_f64.powi(-104).to_bits(),
        ),
        ("add.rn.f32 %f0, 0f3F800000, 0f33800000", 0x3f80_0000),
        ("sub.rn.f64 %fd0, 0d3FF0000000000000, 0d4000000000000000", (-1_f64).to_bits()),
        ("mul.rn.f32 %f0, 0f00800000, 0f3F000000", 0x0040_0000),
        ("div.rn.f64 %fd0, 0d3FF0000000000000, 0d4008000000000000", 0x3fd5_5555_5555_5555),
        ("rcp.rn.f32 %f0, 0f40400000", 0x3eaa_aaab),
        ("sqrt.rn.f32 %f0, 0f40000000", 0x3fb5_04f3),
        ("sqrt.rn.f64 %fd0, 0d4010000000000000", 2_f64.to_bits()),
        ("neg.f64 %fd0, 0d0000000000000000", 1 << 63),
        ("abs.f32 %f0, 0fBF800000", 0x3f80_0000),
    ]);
}

#[test]
fn min_and_max_skip_nans_and_order_zeros() {
    assert_results(&[
        ("min.f32 %f0, 0f7FC00000, 0f3F800000", 0x3f80_0000),
        ("max.f32 %f0, 0fBF800000, 0f7FC00000", 0xbf80_0000),
        ("min.f32 %f0, 0f00000000, 0f80000000", 0x8000_0000),
        ("max.f32 %f0, 0f80000000, 0f00000000", 0),
        ("max.f64 %fd0, 0d3FF0000000000000, 0d4000000000000000", 2_f64.to_bits()),
    ]);
}

#[test]
fn every_float_comparison_has_its_truth_table() {
    // The outcomes for less, equal, greater and unordered.
    let tables = "eq 0100,ne 1010,lt 1000,le 1100,gt 0010,ge 0110,num 1110,\
                  equ 0101,neu 1011,ltu 1001,leu 1101,gtu 0011,geu 0111,nan 0001";
    for (name, table) in tables.split(',').filter_map(|entry| entry.split_once(' ')) {
        for (a, holds) in [0.0, 1.0, 2.0, f32::NAN].into_iter().zip(table.bytes()) {
            let code = format!("setp.{name}.f32 %p0, 0f{:08X}, 0f3F800000", a.to_bits());
            assert_results(&[(&code, u64::from(holds - b'0'))]);
        }
    }
}

#[test]
fn predicates_compare_combine_and_guard() {
    assert_results(&[
        ("setp.lt.s32 %p0, -1, 0", 1),
        ("setp.lt.u32 %p0, -1, 0", 0),
        ("setp.hs.u64 %p0, 0x100000000, 1", 1),
        ("setp.ge.s16 %p0, 0x8000, 0", 0),
        ("setp.gtu.f64 %p0, 0d7FF8000000000000, 0d0000000000000000", 1),
        ("mov.pred %p0, 0; setp.eq.and.u32 %p0, 1, 1, %p0", 0),
        ("mov.pred %p1, 0; setp.eq.and.u32 %p0, 1, 1, !%p1", 1),
        ("mov.pred %p1, 1; setp.ne.or.u32 %p0, 1, 1, %p1", 1),
        ("mov.pred %p1, 1; not.pred %p0, %p1", 0),
        ("mov.pred %p1, 1; setp.eq.u32 %p2, 0, 0; xor.pred %p0, %p1, %p2", 0),
        ("mov.pred %p1, 1; mov.pred %p2, 0; or.pred %p0, %p1, %p2", 1),
        ("mov.pred %p1, 0; selp.f64 %fd0, 0d3FF0000000000000, 0d0000000000000005, %p1", 5),
        ("mov.pred %p1, 0; mov.b32 %r1, 1; @%p1 mov.b32 %r1, 2; mov.b32 %r0, %r1", 1),
        ("mov.pred %p1, 0; mov.b32 %r1, 1; @!%p1 mov.b32 %r1, 2; mov.b32 %r0, %r1", 2),
    ]);
}
