//! The CUDA backend agrees with the CPU's, and both with the reference.

mod casts;
mod coverage;
mod efficiency;
#[path = "../../../tests/common/gpu.rs"]
mod gpu;
mod truncation;

use monokern_ptx::Engine;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::determinism::check_shifts;
use super::for_all;
use crate::cuda::Tuning;
use crate::testing::case::LayerCase;
use crate::testing::setup::DTYPES;
use crate::testing::{
    Arrangement, AvgPoolCase, Axis, BatchNormCase, ConvCase, LinearCase, MaxPoolCase, Setup,
    Values, strategies,
};
use crate::tests::calls::{Fused, Planned, Poisoned, Repurposed};
use crate::tests::cases::{self, direct};
use crate::tests::judge::{self, Calls, for_each_call, in_context};
use crate::{Cpu, Cuda, DType};

/// A GPU's tuning is in its stream, so this only names it in a failure.
impl judge::Trial for Tuning {
    fn run<R>(&self, test: impl FnOnce() -> R) -> R {
        test()
    }
}

/// A GPU, and a configuration that it can run.
#[derive(Clone, Debug)]
struct Bench(Cuda, Tuning);

fn bench() -> impl Strategy<Value = Bench> {
    let engine = option::weighted(0.6, select(&[Engine::Tensor, Engine::LegacyFma][..]));
    let path = prop_oneof![
        1 => Just((None, None)),
        3 => (0..3usize).prop_map(|tile| (Some(tile), None)),
        2 => (0..3usize).prop_map(|axis| (None, Some(axis))),
    ];
    let device = prop_oneof![4 => Just(gpu::gpu()), 1 => select(gpu::gpus())];
    (device, engine, path, any::<([Option<bool>; 2], bool)>()).prop_map(
        |(device, engine, (tile, strips), ([splits, stages], cuts_finely))| {
            let engine = engine.filter(|_| device.compute_capability() >= (8, 0));
            let piece = cuts_finely.then_some(1000);
            Bench(device, Tuning { engine, tile, splits, strips, stages, piece, on_launch: None })
        },
    )
}

/// Panics unless each call of `case` gives results within the reference's bounds on both backends,
/// and the same ones where those bounds allow no error.
fn assert_agreement(case: &impl Calls, mut setup: Setup, Bench(device, trial): &Bench) {
    if setup.dtype == DType::F32 && trial.engine == Some(Engine::Tensor) {
        // TF32 holds these exactly. Its error on other values has a test of its own.
        setup.values = Values::Integers;
    }
    let (device, mut on_cpu) = (&device.tuned(*trial).unwrap(), Vec::new());
    for_each_call(&Cpu, case, setup, &mut |call| on_cpu.push(call.checked_results(*trial)));
    let mut on_cpu = on_cpu.into_iter();
    in_context(format_args!("on {}", device.name()), || {
        for_each_call(device, case, setup, &mut |call| {
            let results = on_cpu.next().unwrap().into_iter().zip(call.checked_results(*trial));
            for (expected, (cpu, gpu)) in call.expected.iter().zip(results) {
                expected.admit_pair([&cpu, &gpu]).expect("the CPU and the GPU must agree");
            }
        });
    });
    // The simulator keeps a stream until its last frees have run, and many streams slow it down.
    device.synchronize().unwrap();
}

pub(super) fn check_drawn(count: u32, cases: impl Strategy<Value: Calls>) {
    for_all(count, (cases, strategies::setup(), bench()), |(case, setup, bench)| {
        assert_agreement(&case, setup, &bench);
    });
}

/// Checks each type in both usual layouts, as the backend chooses to run them.
pub(super) fn check_large(values: Values, cases: &[impl Calls]) {
    for (case, dtype) in cases.iter().flat_map(|case| DTYPES.map(|dtype| (case, dtype))) {
        for arrangement in [Arrangement::RowMajor, Arrangement::ChannelsLast] {
            check(case, Setup::new(dtype, arrangement, values, 0));
        }
    }
}

pub(super) fn check(case: &impl Calls, setup: Setup) {
    assert_agreement(case, setup, &Bench(gpu::gpu(), Tuning::default()));
}

/// The CPU's transforms would need a wider bound, and the GPU has none.
fn layer() -> impl Strategy<Value = LayerCase> {
    cases::layer().prop_map(|layer| match layer {
        LayerCase::Conv(conv) => direct(conv),
        linear => linear,
    })
}

#[test]
fn the_public_checks_pass() {
    super::harness::check_backend(&gpu::gpu(), 24);
}

#[test]
fn layers() {
    check_drawn(384, layer());
}

#[test]
fn epilogues() {
    check_drawn(160, layer().prop_map(Fused));
}

#[test]
fn plans_can_be_rerun_and_share_scratch() {
    check_drawn(32, layer().prop_map(Planned));
}

#[test]
fn packed_layers_accept_inputs_unlike_their_example() {
    check_drawn(64, layer().prop_map(Repurposed));
}

#[test]
fn a_non_finite_activation_reaches_only_its_windows() {
    let bad = select(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY][..]);
    check_drawn(96, (layer(), bad).prop_map(|(layer, bad)| Poisoned(layer, bad)));
}

#[test]
fn layers_of_many_tiles_and_steps() {
    let same = |len, kernel| [Axis::new(len, kernel).padded(kernel / 2); 2];
    let cases = [
        direct(ConvCase::new(2, 40, 136, &same(10, 3))),
        direct(ConvCase { groups: 72, ..ConvCase::new(3, 72, 72, &same(19, 7)) }),
        direct(ConvCase::new(700, 2, 3, &[Axis::new(5, 3); 2])),
        LayerCase::Linear(LinearCase::new(&[2], 9000, 3)),
    ];
    check_large(Values::Integers, &cases);
}

#[test]
fn batch_norm_of_hard_statistics() {
    let training = BatchNormCase::new;
    let cases = [
        BatchNormCase { center: 1000.0, ..training(&[4, 5, 24, 24]) },
        BatchNormCase { center: 1000.0, ..training(&[3000, 4]) },
        BatchNormCase { spread: 900.0, ..training(&[4, 5, 24, 24]) },
        BatchNormCase { center: 3.0, ..training(&[1, 2, 301, 299]) },
        training(&[3, 1100]),
        training(&[0, 3, 6]),
        training(&[2, 3, 0]),
    ];
    check_large(Values::Reals, &cases);
}

#[test]
fn global_pooling() {
    let whole = |len| [Axis::new(len, len); 2];
    check_large(
        Values::Reals,
        &[AvgPoolCase::new(1, 3, &whole(130)), AvgPoolCase::new(3, 40, &whole(7))],
    );
    check_large(Values::Reals, &[MaxPoolCase::new(1, 3, &whole(60))]);
}

pub(super) fn check_alignments(count: u32, cases: impl Strategy<Value: Calls>) {
    for_all(count, (cases, strategies::setup(), bench()), |(case, setup, Bench(device, trial))| {
        // TF32 would miss the bounds.
        let trial = Tuning { engine: trial.engine.filter(|&it| it != Engine::Tensor), ..trial };
        let device = device.tuned(trial).unwrap();
        check_shifts(&device, &case, setup, trial, 3);
        device.synchronize().unwrap();
    });
}

#[test]
fn results_do_not_depend_on_alignment() {
    check_alignments(48, prop_oneof![layer(), coverage::layer_of_whole_vectors()]);
}
