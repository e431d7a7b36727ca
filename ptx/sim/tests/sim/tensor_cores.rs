//! The rounding inside `mma`, on an H100.

use crate::kernel::*;

const ULP: f32 = f32::EPSILON;

/// `sum` plus 16 equal products of two `bf16`.
fn add(sum: f32, a: f32, b: f32) -> f32 {
    let [a, b] = [a, b].map(|it| (it.to_bits() >> 16) * 0x10001);
    let body = format!(
        "mov.b32 %r0, {a:#x}; mov.b32 %r1, {b:#x}; mov.f32 %f0, 0f{:08x};
        mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
            {{%f1, %f2, %f3, %f4}}, {{%r0, %r0, %r0, %r0}}, {{%r1, %r1}}, {{%f0, %f0, %f0, %f0}};
        st.global.f32 [%out_t], %f4;",
        sum.to_bits()
    );
    f32::from_bits(run(WARP, &body).unwrap()[0])
}

#[test]
fn each_product_keeps_two_guard_bits() {
    assert_eq!(add(1.0, 1.0, ULP / 4.0), 1.0 + 4.0 * ULP);
    assert_eq!(add(1.0, 1.75, ULP / 4.0), 1.0 + 4.0 * ULP);
    assert_eq!(add(1.0, 1.75, ULP / 8.0), 1.0);
    assert_eq!(add(1.0, -1.75, ULP / 8.0), 1.0);
}

#[test]
fn the_sum_is_rounded_toward_zero() {
    // The exact sums are 16 and 15/16 of an ulp of that.
    assert_eq!(add(15.0 * ULP, 1.0, 1.0), 16.0);
    assert_eq!(add(-15.0 * ULP, -1.0, 1.0), -16.0);
}

#[test]
fn a_product_is_not_normalized_before_it_is_aligned() {
    // 1.5 x 1.5 has the exponent of 1, so the small sum keeps a bit that 2.25 x 1 makes it lose.
    assert_eq!(add(-ULP / 4.0, 1.5, 1.5), 36f32.next_down());
    assert_eq!(add(-ULP / 4.0, 2.25, 1.0), 36.0);
}

#[test]
fn extreme_values_pass_through() {
    assert_eq!(add(1.0, f32::INFINITY, -2.0), f32::NEG_INFINITY);
    assert_eq!(add(0.0, 2f32.powi(100), 2f32.powi(100)), f32::INFINITY);
    assert!(add(1.0, f32::INFINITY, 0.0).is_nan() && add(f32::NAN, 1.0, 1.0).is_nan());
    assert_eq!(add(0.0, 2f32.powi(-70), 2f32.powi(-70)), f32::MIN_POSITIVE / 1024.0);
}
