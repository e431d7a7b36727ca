//! The bits of a result depend on neither the number of threads nor the alignment of a pointer.

use proptest::prelude::*;
use proptest::sample::select;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{for_all, sampled_setups};
use crate::cpu::Trial;
use crate::testing::array::{Array, unravel};
use crate::testing::case::LayerCase;
use crate::testing::{Axis, ConvCase, LinearCase, Setup, Values, strategies};
use crate::tests::cases;
use crate::tests::judge::{self, Call, Calls, for_each_call, in_context};
use crate::{Backend, Cpu, Tensor};

const CACHE_LINE: usize = 64;

fn assert_same_bits(call: &Call, first: &[Array], again: &[Array]) {
    for ((expected, first), again) in call.expected.iter().zip(first).zip(again) {
        for (i, (a, b)) in first.values.iter().zip(&again.values).enumerate() {
            let same = a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
            assert!(same, "{}{:?} was {a:?}, now {b:?}", expected.name, unravel(&first.shape, i));
        }
    }
}

fn pools() -> [ThreadPool; 4] {
    [1, 2, 3, 7].map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
}

/// The cases must be large enough to be shared among threads.
pub(super) fn check_thread_counts(cases: &[impl Calls]) {
    for (seed, case) in (0..).zip(cases) {
        for (setup, trials) in sampled_setups(Values::Reals, seed) {
            check_pools(case, setup, &trials);
        }
    }
}

fn check_pools(case: &impl Calls, setup: Setup, trials: &[Trial]) {
    let [alone, pools @ ..] = pools();
    for_each_call(&Cpu, case, setup, &mut |call| {
        for &trial in trials {
            let first = alone.install(|| call.checked_results(trial));
            for pool in &pools {
                let threads = pool.current_num_threads();
                in_context(format_args!("on {threads} threads, {trial:?}"), || {
                    let again = pool.install(|| call.checked_results(trial));
                    assert_same_bits(call, &first, &again);
                });
            }
        }
    });
}

pub(super) fn check_alignments(count: u32, cases: impl Strategy<Value: Calls>) {
    for_all(count, (cases, strategies::setup(), select(Trial::all())), |(case, setup, trial)| {
        check_shifts(&Cpu, &case, setup, trial, CACHE_LINE / setup.dtype.size());
    });
}

/// Checks that each of the first `shifts` misalignments gives the same bits.
pub(super) fn check_shifts(
    device: &impl Backend,
    case: &impl Calls,
    setup: Setup,
    trial: impl judge::Trial + Copy,
    shifts: usize,
) {
    // Sums of integers would be the same in any order.
    let shifted = |shift| Setup { shift, values: Values::Reals, ..setup };
    let mut aligned = Vec::new();
    for_each_call(device, case, shifted(0), &mut |call| aligned.push(call.checked_results(trial)));
    for shift in 1..shifts {
        let mut aligned = aligned.iter();
        for_each_call(device, case, shifted(shift), &mut |call| {
            assert_same_bits(call, aligned.next().unwrap(), &call.checked_results(trial));
        });
    }
}

#[test]
fn convolution_at_every_thread_count() {
    let same = |len| [Axis::new(len, 3).padded(1); 2];
    let cases = [
        ConvCase::new(3, 20, 35, &same(13)),
        ConvCase::new(1, 3, 24, &[Axis::new(49, 7).strided(2).padded(3); 2]),
        ConvCase::new(2, 70, 90, &[Axis::new(13, 1); 2]),
        ConvCase { groups: 35, ..ConvCase::new(2, 35, 35, &same(25)) },
        ConvCase { groups: 8, ..ConvCase::new(2, 32, 32, &same(21)) },
        ConvCase {
            transposed: true,
            ..ConvCase::new(2, 33, 17, &[Axis::new(11, 4).strided(2); 2])
        },
    ];
    check_thread_counts(&cases.map(LayerCase::Conv));
}

#[test]
fn uneven_values_at_every_thread_count() {
    let same = |len| [Axis::new(len, 3).padded(1); 2];
    let cases = [ConvCase::new(1, 24, 20, &same(47)), ConvCase::new(5, 33, 35, &same(11))];
    for (seed, values) in (0..).zip(Values::UNEVEN) {
        let setups = sampled_setups(values, seed).into_iter().skip(seed as usize).step_by(4);
        for ((setup, _), trial) in setups.zip(Trial::transforming().into_iter().cycle()) {
            cases
                .iter()
                .for_each(|case| check_pools(&LayerCase::Conv(case.clone()), setup, &[trial]));
        }
    }
}

/// Whether such a weight meets the padding is unspecified, but it must not follow the threads.
#[test]
fn an_infinite_weight_beside_padding_at_every_thread_count() {
    let axis = (2..=30usize, 2..=5usize, 1..=3usize, 1..=6usize, 1..=2usize).prop_map(
        |(len, kernel, dilation, padding, stride)| Axis {
            dilation,
            ..Axis::new(len + kernel * dilation, kernel).padded(padding).strided(stride)
        },
    );
    let channels = select(&[(1, 24, 40), (1, 48, 3), (48, 48, 48), (4, 32, 32)][..]);
    let cases =
        (prop::collection::vec(axis, 1..=2), channels, any::<[bool; 2]>(), select(Trial::all()));
    let pools = pools();
    for_all(
        250,
        cases,
        |(axes, (groups, inputs, outputs), [transposed, is_channels_last], trial)| {
            let case = ConvCase { groups, transposed, ..ConvCase::new(1, inputs, outputs, &axes) };
            let (conv, x, weight) = (case.descriptor(), case.x_shape(), case.weight_shape());
            if conv.output_shape(&x, &weight).is_err() {
                return;
            }
            let x = Tensor::full(&x, 1.0f32).unwrap();
            let x = if is_channels_last { x.to_channels_last().unwrap() } else { x };
            let weight =
                Tensor::from_fn(&weight, |i| [f32::INFINITY, 1.0, -1.0][(i % 97).min(1 + i % 2)]);
            let weight = weight.unwrap();
            let nans = pools.each_ref().map(|pool| {
                let y = pool.install(|| trial.run(|| conv.forward(&x, &weight, None))).unwrap();
                Vec::from_iter(y.iter().map(f32::is_nan))
            });
            assert!(nans.iter().all(|each| *each == nans[0]));
        },
    );
}

#[test]
fn linear_at_every_thread_count() {
    // With few rows or few weights, it is tempting to give each thread a part of one sum.
    let cases = [
        LinearCase::new(&[97], 150, 130),
        LinearCase::new(&[1], 1500, 70),
        LinearCase::new(&[4000], 9, 11),
    ];
    check_thread_counts(&cases.map(LayerCase::Linear));
}

#[test]
fn layers_at_every_alignment() {
    check_alignments(48, cases::layer());
}
