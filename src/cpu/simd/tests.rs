//! Holds each vector operation against scalar arithmetic.

use monokern_formulas::math;
use num_traits::Float;

use super::*;

fn same<T: Element>(got: T, want: T) -> bool {
    got == want || (got.is_nan() && want.is_nan())
}

fn check_arithmetic<V: Vector>() {
    let values = [0.0, -0.0, 1.5, -2.0, 7.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.25]
        .map(V::Scalar::narrow);
    let [zero, low, high] = [0.0, -1.0, 6.0].map(V::Scalar::narrow);
    for turn in 0..values.len() * values.len() {
        let lanes = |shift: usize| -> [_; MAX_LANES] {
            std::array::from_fn(|i| values[(i + shift) % values.len()])
        };
        let (a, b, c) = (lanes(turn), lanes(turn / values.len()), lanes(2 * turn + 1));
        // SAFETY: the caller has checked the instruction set, and the arrays hold any vector.
        let [x, y, z] = unsafe { [V::load(a.as_ptr()), V::load(b.as_ptr()), V::load(c.as_ptr())] };
        for i in 0..V::LANES {
            for (name, got, want) in [
                ("add", x + y, a[i] + b[i]),
                ("sub", x - y, a[i] - b[i]),
                ("mul", x * y, a[i] * b[i]),
                ("mul_add", x.mul_add(y, z), a[i] * b[i] + c[i]),
                (
                    "clamp",
                    x.clamp(x.constant(-1.0), x.constant(6.0)),
                    num_traits::clamp(a[i], low, high),
                ),
                (
                    "max_magnitude",
                    x.constant(1.0).max_magnitude(x),
                    V::Scalar::narrow(1f64.max(a[i].widen().abs().min(f64::INFINITY))),
                ),
                ("if_positive", x.if_positive(y, z), if a[i] > zero { b[i] } else { c[i] }),
                (
                    "if_beats",
                    x.if_beats(y, z, y),
                    if a[i] > b[i] || a[i].widen().is_nan() { c[i] } else { b[i] },
                ),
                ("le", V::select(x.le(y), y, z), if a[i] <= b[i] { b[i] } else { c[i] }),
                ("div", x / y, a[i] / b[i]),
                ("abs", x.abs(), Float::abs(a[i])),
                ("sqrt", x.sqrt(), Float::sqrt(a[i])),
            ] {
                assert!(same(got.to_array()[i], want), "{name} of {}, {} and {}", a[i], b[i], c[i]);
            }
        }
    }
}

fn check_transpose_and_sum<V: Vector>() {
    let entry = |row: usize, column: usize| V::Scalar::narrow((100 * row + column) as f64);
    let square: [[_; MAX_LANES]; MAX_LANES] =
        std::array::from_fn(|row| std::array::from_fn(|column| entry(row, column)));
    // SAFETY: the caller has checked the instruction set, and the arrays hold any vector.
    let mut rows = square.map(|row| unsafe { V::load(row.as_ptr()) });
    assert_eq!(rows[0].sum().widen(), (V::LANES * (V::LANES - 1) / 2) as f64);
    V::transpose(&mut rows);
    for (i, j) in (0..V::LANES).flat_map(|i| (0..V::LANES).map(move |j| (i, j))) {
        assert_eq!(rows[i].to_array()[j], entry(j, i));
    }
}

fn check_storage<V: Vector, T: Stored<V>>() {
    let source: [T; MAX_LANES] = std::array::from_fn(|i| T::narrow(i as f64 - 2.5));
    for count in 0..=V::LANES {
        let mut target = [T::one(); MAX_LANES];
        // SAFETY: the caller has checked the instruction set, and the arrays hold any vector.
        let vector = unsafe { T::load(source.as_ptr(), count) };
        // SAFETY: as above.
        unsafe { T::store(vector, target.as_mut_ptr(), count) };
        for i in 0..MAX_LANES {
            assert_eq!(
                vector.to_array()[i].widen(),
                if i < count { source[i].widen() } else { 0.0 }
            );
            assert_eq!(target[i], if i < count { source[i] } else { T::one() });
        }
    }
}

fn check_rounding<V: HalfVector, T: Stored<V>>() {
    // Ties of both types, their neighbours, subnormals, overflow, and NaNs with few payload bits.
    let low_bits = [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff];
    for upper in (0..=0xffffu32).step_by(37).chain([0x477f, 0x7f7f, 0x7f80, 0x7fff, 0xffff]) {
        for value in low_bits.map(|lower| f32::from_bits(upper << 16 | lower)) {
            let mut stored = [T::zero(); MAX_LANES];
            // SAFETY: the caller has checked the instruction set, and the array holds any vector.
            unsafe { T::store(V::splat(value), stored.as_mut_ptr(), V::LANES) };
            assert!(same(stored[V::LANES - 1], T::narrow(value.into())), "{:#x}", value.to_bits());
        }
    }
}

fn check_exp<V: Vector>() {
    let limit = 1.2 * V::Scalar::max_value().widen().ln();
    let (epsilon, least_normal) = (V::Scalar::epsilon(), V::Scalar::min_positive_value());
    let sweep = (-20_000..20_000).map(|i| limit * f64::from(i) / 19_997.0);
    for x in sweep.chain([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).map(V::Scalar::narrow) {
        // SAFETY: the caller has checked the instruction set.
        let got = math::exp(unsafe { V::splat(x) }).to_array()[0];
        let want = V::Scalar::narrow(libm::exp(x.widen()));
        let unit = want.max(least_normal) * epsilon;
        assert!(same(got, want) || (got - want).abs() <= unit, "exp({x}) is {want}, not {got}");
    }
}

fn check_family<Single: HalfVector, Double: Vector<Scalar = f64>>() {
    check_arithmetic::<Single>();
    check_arithmetic::<Double>();
    check_exp::<Single>();
    check_exp::<Double>();
    check_transpose_and_sum::<Single>();
    check_transpose_and_sum::<Double>();
    check_storage::<Single, f16>();
    check_storage::<Single, bf16>();
    check_storage::<Single, f32>();
    check_storage::<Double, f64>();
    check_rounding::<Single, f16>();
    check_rounding::<Single, bf16>();
}

#[test]
fn vectors_agree_with_scalars() {
    check_family::<emulated::Lanes<f32, 16>, emulated::Lanes<f64, 8>>();
    for isa in Isa::FASTEST_FIRST {
        match isa {
            Isa::Portable => check_family::<portable::F32x4, portable::F64x2>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 if isa.is_available() => check_family::<avx2::F32x8, avx2::F64x4>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if isa.is_available() => check_family::<avx512::F32x16, avx512::F64x8>(),
            _ => {
                // Written past the test harness, which would hide it.
                use std::io::Write;
                writeln!(
                    std::io::stderr(),
                    "note: this processor lacks {isa}, so its instructions are not tested"
                )
                .unwrap();
            }
        }
    }
}

#[test]
fn the_cap_lowers_the_choice_and_never_raises_it() {
    let best = Isa::FASTEST_FIRST.into_iter().find(|isa| isa.is_available()).unwrap();
    assert_eq!(Isa::capped_by(""), Ok(best));
    assert_eq!(Isa::capped_by("avx512"), Ok(best));
    assert_eq!(Isa::capped_by("AVX2 "), Ok(if best == Isa::Avx512 { Isa::Avx2 } else { best }));
    assert_eq!(Isa::capped_by("portable"), Ok(Isa::Portable));
    assert_eq!(Isa::capped_by("avx3").unwrap_err().argument(), "MONOKERN_MAX_ISA");
}
