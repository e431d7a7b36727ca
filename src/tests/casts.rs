//! Copies between every pair of types agree with a plain reference, in any layout.

use half::{bf16, f16};

use super::for_all;
use crate::cpu::Trial;
use crate::element::with_storable;
use crate::runtime::DynTensor;
use crate::testing::random::Random;
use crate::{Backend, Cpu, DType, Element, Result, Storable, Tensor};

const TYPES: [DType; 9] = {
    use DType::*;
    [F16, Bf16, F32, F64, Bool, I8, U8, I32, I64]
};

/// An element of any type, exactly.
#[derive(Clone, Copy, Debug)]
enum Number {
    Integer(i64),
    Real(f64),
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Integer(a), Self::Integer(b)) => a == b,
            (Self::Real(a), Self::Real(b)) => {
                a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
            }
            _ => false,
        }
    }
}

/// The reference.
trait Exact: Storable {
    fn number(self) -> Number;
    fn from_number(number: Number) -> Self;
}

macro_rules! exact {
    ($($($type:ty),* => $variant:ident, $from_integer:expr, $from_real:expr;)*) => {$($(
        impl Exact for $type {
            fn number(self) -> Number {
                Number::$variant(self.into())
            }

            fn from_number(number: Number) -> Self {
                match number {
                    Number::Integer(value) => $from_integer(value),
                    Number::Real(value) => $from_real(value),
                }
            }
        }
    )*)*};
}

exact! {
    bool => Integer, |value| value != 0, |value| value != 0.0;
    i8, u8, i32, i64 => Integer, |value| value as Self, |value| value as Self;
    f32, f64 => Real, |value| value as Self, |value| value as Self;
    f16, bf16 => Real, |value| Self::narrow(rounded(value, Self::MANTISSA_DIGITS)), Self::narrow;
}

/// The nearest number with that many binary digits, ties to even.
fn rounded(value: i64, digits: u32) -> f64 {
    let magnitude = value.unsigned_abs();
    let unit = 1 << (u64::BITS - magnitude.leading_zeros()).saturating_sub(digits);
    let (units, rest) = (magnitude / unit, magnitude % unit);
    let is_up = 2 * rest > unit || (2 * rest == unit && units % 2 == 1);
    ((units + u64::from(is_up)) as f64 * unit as f64).copysign(value as f64)
}

/// Mostly a value at which some cast changes its behaviour.
fn draw(random: &mut Random) -> Number {
    let sign = random.pick(&[1i64, -1]);
    // The ends of the integer types, and of the floats' runs of whole numbers.
    let power = random.pick(&[0, 7, 8, 11, 16, 24, 31, 32, 53, 54, 62, 63]);
    let nudge = random.pick(&[-1, 0, 1]);
    match random.below(7) {
        0 => Number::Integer((1i64 << power).wrapping_mul(sign).wrapping_add(nudge)),
        // A tie in one of the floats, or a neighbour that a second rounding would take for it.
        1 => {
            let half = (1u64 << power >> random.pick(&[8, 11, 24, 53])) as i64;
            let tie = (1i64 << power).wrapping_add(half * random.pick(&[1, 3]));
            Number::Integer(tie.wrapping_add(nudge).wrapping_mul(sign))
        }
        // The bits of a signalling NaN, which a copy by way of floats must keep.
        2 => Number::Integer(random.pick(&[0x7f80_0001, 0x7ff0_0000_0000_0001, 0])),
        3 => Number::Integer(random.below(600) as i64 - 300),
        4 => {
            let offset = random.pick(&[-128.0, -1.0, -0.5, 0.0, 0.5, 1.0]);
            Number::Real((2f64.powi(power) + offset) * sign as f64)
        }
        5 => Number::Real(
            random.pick(&[f64::NAN, f64::INFINITY, 1e300, 1e-40, 1e-320, 0.0]) * sign as f64,
        ),
        _ => Number::Real(300.0 * random.real()),
    }
}

fn numbers(tensor: &DynTensor) -> Result<Vec<Number>> {
    with_storable!(tensor.dtype(), |T| Ok(tensor.to_host::<T>()?.iter().map(T::number).collect()))
}

/// A view of random values in a random layout.
struct Operand {
    whole: DynTensor,
    view: DynTensor,
    /// What `whole` holds, and where each element of `view` lies in it.
    values: Vec<Number>,
    places: Vec<usize>,
}

impl Operand {
    fn new(
        device: &impl Backend,
        dtype: DType,
        shape: &[usize],
        random: &mut Random,
    ) -> Result<Self> {
        let mut order = Vec::from_iter(0..shape.len());
        if random.coin() {
            random.shuffle(&mut order);
        }
        // Each axis has a margin before it, and a step.
        let mut cuts = vec![(0, 1isize); shape.len()];
        if random.coin() {
            cuts.fill_with(|| (random.below(2), random.pick(&[1, 1, 1, -1, 2])));
        }
        let mut padded = vec![0; shape.len()];
        for (axis, &(margin, step)) in cuts.iter().enumerate() {
            padded[order[axis]] = margin + shape[axis] * step.unsigned_abs();
        }
        let cut = |whole: &DynTensor| {
            cuts.iter()
                .enumerate()
                .try_fold(whole.permute(&order)?, |view, (axis, &(margin, step))| {
                    view.slice(axis, margin..)?.step_by(axis, step)
                })
        };
        let (whole, values) = with_storable!(dtype, |T| {
            let host = Tensor::from_fn(&padded, |_| T::from_number(draw(random)))?;
            (host.to_device(device)?.into(), host.iter().map(T::number).collect())
        });
        let places = cut(&Tensor::from_fn(&padded, |i| i as f64)?.into())?.to_host::<f64>()?;
        let places = places.iter().map(|place| place as usize).collect();
        Ok(Self { view: cut(&whole)?, whole, values, places })
    }
}

/// Checks a copy for each pair of types, and that it leaves the destination's gaps alone.
pub fn check_every_pair(from: &impl Backend, to: &impl Backend, seed: u64) -> Result<()> {
    let mut random = Random::new(seed);
    for (source_type, target_type) in TYPES.into_iter().flat_map(|a| TYPES.map(|b| (a, b))) {
        let lens: &[usize] = random.pick(&[&[1500][..], &[8, 19, 43], &[0, 1, 3, 9], &[2, 3, 5]]);
        let rank = lens.len().min(random.below(5) + 1) - usize::from(random.below(8) == 0);
        let mut shape = Vec::from_iter((0..rank).map(|_| random.pick(lens)));
        if shape.iter().product::<usize>() > 4000 {
            shape[0] = 2;
        }
        let source = Operand::new(from, source_type, &shape, &mut random)?;
        let mut target = Operand::new(to, target_type, &shape, &mut random)?;
        target.view.copy_from(&source.view)?;
        for (&from, &to) in source.places.iter().zip(&target.places) {
            let value = source.values[from];
            target.values[to] = with_storable!(target_type, |T| T::from_number(value).number());
        }
        for (place, (got, due)) in numbers(&target.whole)?.iter().zip(&target.values).enumerate() {
            assert_eq!(got, due, "at {place}, from {:?} to {:?}", source.view, target.view);
        }
    }
    Ok(())
}

#[test]
fn every_pair_of_types_on_the_cpu() {
    let trials = Trial::all();
    for_all(128, (0..u64::MAX, 0..trials.len()), |(seed, trial)| {
        trials[trial].run(|| check_every_pair(&Cpu, &Cpu, seed)).unwrap();
    });
}

#[test]
fn casts_give_the_documented_values() -> Result<()> {
    let reals = Tensor::from_vec(vec![-1.9f32, 2.9, 300.0, f32::NAN, -0.0], &[5])?;
    assert_eq!(reals.cast::<i8>()?.to_vec()?, [-1, 2, 127, 0, 0]);
    assert_eq!(reals.cast::<u8>()?.to_vec()?, [0, 2, 255, 0, 0]);
    assert_eq!(reals.cast::<bool>()?.to_vec()?, [true, true, true, true, false]);
    let integers = Tensor::from_vec(vec![-1i64, 256, (1 << 62) + (1 << 54) + 1], &[3])?;
    assert_eq!(integers.cast::<u8>()?.to_vec()?, [255, 0, 1]);
    assert_eq!(integers.cast::<bool>()?.to_vec()?, [true; 3]);
    assert_eq!(integers.cast::<bf16>()?.to_vec()?[2].widen(), 2f64.powi(62) + 2f64.powi(55));
    Ok(())
}

#[test]
fn integers_and_bools_map_print_and_compare() -> Result<()> {
    let x = Tensor::from_fn(&[3, 40, 50], |i| i as i64 - 2)?;
    let turned = x.view().permute(&[2, 0, 1])?;
    let is_odd = turned.map(|x| x % 2 != 0)?;
    assert!(is_odd.iter().eq(turned.iter().map(|x| x % 2 != 0)));
    let mut bytes = Tensor::<u8>::zeros(x.shape())?;
    let keep_odd = |x: i64, is_odd: bool| if is_odd { x as u8 } else { 0 };
    turned.zip_into(&is_odd, &mut bytes.view_mut().permute(&[2, 0, 1])?, keep_odd)?;
    assert_eq!(bytes, x.map(|x| keep_odd(x, x % 2 != 0))?);
    assert_ne!(bytes, x.cast()?);
    assert_eq!(Tensor::from_vec(vec![-12i8, 3], &[2])?.to_string(), "[-12,   3]");
    assert_eq!(format!("{:.2}", Tensor::from_vec(vec![true, false], &[2])?), "[ true, false]");
    Ok(())
}

#[test]
fn what_takes_only_floats_refuses_other_types() -> Result<()> {
    use crate::ErrorKind::{Overlap, Shape, Type};
    use crate::runtime::{DynBackend, Op, Workspace};
    use crate::testing::{Arrangement, Problem, ReluCase, Setup, Values};

    for dtype in TYPES.into_iter().filter(|dtype| !dtype.is_float()) {
        let real = DynTensor::from(Tensor::full(&[2], 1.0f32)?);
        let x = real.cast(dtype)?;
        assert_eq!((x.dtype(), x.duplicate()?.to_host::<i32>()?.to_vec()?), (dtype, vec![1, 1]));
        assert_eq!(x.copy_from(&x).unwrap_err().kind(), Overlap);
        assert_eq!(x.copy_from(&real.slice(0, 1..)?).unwrap_err().kind(), Shape);

        assert_eq!(DynBackend::of(&x).unwrap_err().kind(), Type);
        let call = DynBackend::of(&real)?.call("relu.forward", &[(&x).into(), real.into()]);
        assert_eq!(call.unwrap_err().kind(), Type);
        let workspace = Workspace::new();
        workspace.feed("x", x)?;
        let relu = Op::new("relu.forward").blob("x", "x").blob("y", "y");
        assert_eq!(workspace.run(relu).unwrap_err().kind(), Type);

        let setup = Setup::new(dtype, Arrangement::RowMajor, Values::Reals, 0);
        let problem = Problem::new(ReluCase { shape: vec![2] }, setup);
        for outcome in
            [problem.check(&Cpu), problem.compare(&Cpu, &Cpu), problem.check_gradients(&Cpu)]
        {
            assert!(outcome.unwrap_err().to_string().contains("f32 or f64"));
        }
    }
    Ok(())
}
