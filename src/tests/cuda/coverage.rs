//! The properties reach every kernel that is generated.

use monokern_ptx::Kernel;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{assert_agreement, bench, direct, gpu};
use crate::cuda::trial::launched;
use crate::testing::case::LayerCase;
use crate::testing::{Axis, ConvCase, ReluCase, Setup, strategies};
use crate::tests::cases;
use crate::tests::cases::CopyCase;
use crate::tests::judge::Calls;

/// Far more cases than it takes.
const PATIENCE: usize = 4000;

/// Layers whose factors can be read in vectors along either axis, which few others can.
pub fn layer_of_whole_vectors() -> impl Strategy<Value = LayerCase> {
    let window =
        select(vec![Axis::new(8, 1), Axis::new(8, 3).padded(1), Axis::new(9, 2).strided(2)]);
    let channels = || select(&[8, 24, 40][..]);
    (window, channels(), channels(), prop::bool::weighted(0.2)).prop_map(
        |(window, inputs, outputs, is_depthwise)| {
            let (groups, outputs) = if is_depthwise { (inputs, inputs) } else { (1, outputs) };
            direct(ConvCase {
                groups,
                ..ConvCase::new(1, inputs, outputs, &[window, Axis::new(4, 1)])
            })
        },
    )
}

/// Checks cases until they have launched each of the kernels that the first GPU can run.
fn reach(is_wanted: impl Fn(Kernel) -> bool, cases: impl Strategy<Value: Calls>) {
    let (major, minor) = gpu::gpu().compute_capability();
    let mut missing = Kernel::all();
    missing.retain(|&kernel| is_wanted(kernel) && kernel.target() as u32 <= 10 * major + minor);
    assert!(!missing.is_empty());
    let (mut runner, draws) = (TestRunner::deterministic(), (cases, strategies::setup(), bench()));
    for _ in 0..PATIENCE {
        let (case, setup, bench) = draws.new_tree(&mut runner).unwrap().current();
        assert_agreement(&case, Setup { shift: setup.shift / 3, ..setup }, &bench);
        let launched = launched();
        missing.retain(|kernel| !launched.contains(kernel));
        if missing.is_empty() {
            return;
        }
    }
    panic!("never launched {missing:#?}");
}

/// What reaches a kernel. The match has no wildcard, so a new kind of kernel must be given a test.
#[derive(PartialEq)]
enum Reacher {
    Layer,
    Norm,
    Relu,
    PRelu,
    Add,
    Copy,
    /// Every case of `casts` that has an integer.
    Cast,
    Average,
    Maximum,
    Unfold,
}

impl Reacher {
    fn of(kernel: Kernel) -> Self {
        use monokern_ptx::{Formula as F, Sliding as W, Sum as S};
        match kernel {
            Kernel::Gemm(_)
            | Kernel::Combine(_)
            | Kernel::Depthwise(..)
            | Kernel::DepthwiseGradient(..)
            | Kernel::Reduce(S::Plain, ..)
            | Kernel::Total(_) => Self::Layer,
            Kernel::Map(F::Normalize | F::NormGradient, ..)
            | Kernel::Reduce(S::Moments | S::Correlation, ..)
            | Kernel::Statistics(_)
            | Kernel::NormSums(_) => Self::Norm,
            Kernel::Map(F::Relu | F::ReluGradient, ..) => Self::Relu,
            Kernel::Map(F::PRelu | F::PReluGradient, ..) | Kernel::Reduce(S::Slope, ..) => {
                Self::PRelu
            }
            Kernel::Map(F::Add, ..) => Self::Add,
            Kernel::Copy(..) | Kernel::Transpose(..) => Self::Copy,
            Kernel::Cast => Self::Cast,
            Kernel::Sliding(W::Average | W::AverageGradient, _) => Self::Average,
            Kernel::Sliding(W::Maximum | W::MaximumGradient, _) => Self::Maximum,
            Kernel::Sliding(W::Unfold | W::Fold, _) => Self::Unfold,
        }
    }

    fn reach(self, cases: impl Strategy<Value: Calls>) {
        reach(|kernel| Self::of(kernel) == self, cases);
    }
}

#[test]
fn layers_reach_all_their_kernels() {
    Reacher::Layer.reach(layer_of_whole_vectors());
}

#[test]
fn other_operations_reach_all_their_kernels() {
    Reacher::Norm.reach(strategies::batch_norm());
    Reacher::Relu.reach(strategies::shape(1..=4).prop_map(|shape| ReluCase { shape }));
    Reacher::PRelu.reach(strategies::prelu());
    Reacher::Add.reach(cases::add());
    Reacher::Copy.reach(strategies::shape(2..=3).prop_map(|shape| CopyCase { shape }));
    Reacher::Average.reach(strategies::avg_pool());
    Reacher::Maximum.reach(strategies::max_pool());
    Reacher::Unfold.reach(strategies::unfold());
}
