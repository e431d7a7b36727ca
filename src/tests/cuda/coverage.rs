//! The properties reach every kernel that is generated.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::mem::discriminant;

use monokern_formulas::Sum;
use monokern_ptx::Kernel;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{assert_agreement, bench, direct, gpu};
use crate::testing::case::LayerCase;
use crate::testing::{Axis, ConvCase, Setup, strategies};
use crate::tests::cases;
use crate::tests::cases::CopyCase;
use crate::tests::judge::Calls;

/// Far more cases than it takes.
const PATIENCE: usize = 4000;
/// Enough cases for each kind of kernel to turn up.
const FIRST_ROUNDS: usize = 24;

thread_local! {
    static LAUNCHED: RefCell<BTreeSet<Kernel>> = const { RefCell::new(BTreeSet::new()) };
}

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

/// A closure that checks another of `cases` each time that it is called.
fn checker(cases: impl Strategy<Value: Calls> + 'static) -> Box<dyn FnMut()> {
    let (mut runner, draws) = (TestRunner::deterministic(), (cases, strategies::setup(), bench()));
    Box::new(move || {
        let (case, setup, mut bench) = draws.new_tree(&mut runner).unwrap().current();
        bench.1.on_launch = Some(|kernel| _ = LAUNCHED.with_borrow_mut(|all| all.insert(kernel)));
        assert_agreement(&case, Setup { shift: setup.shift / 3, ..setup }, &bench);
    })
}

/// Checks cases until they have launched each of the wanted kernels that the first GPU can run.
fn reach(is_wanted: impl Fn(Kernel) -> bool, checkers: Vec<Box<dyn FnMut()>>) {
    let (major, minor) = gpu::gpu().compute_capability();
    let mut missing = Kernel::all();
    missing.retain(|&kernel| is_wanted(kernel) && kernel.target() as u32 <= 10 * major + minor);
    // Each has the kinds of kernel that it has launched, so that it can stop when those are done.
    let mut checkers = Vec::from_iter(checkers.into_iter().map(|check| (check, HashSet::new())));
    for round in 0..PATIENCE {
        for (check, kinds) in &mut checkers {
            if round < FIRST_ROUNDS || missing.iter().any(|it| kinds.contains(&discriminant(it))) {
                check();
                let launched = LAUNCHED.take();
                missing.retain(|kernel| !launched.contains(kernel));
                kinds.extend(launched.iter().map(discriminant));
            }
        }
        if missing.is_empty() {
            return;
        }
    }
    panic!("never launched {missing:#?}");
}

fn is_for_layers(kernel: Kernel) -> bool {
    use Kernel::*;
    matches!(
        kernel,
        Gemm(_) | Combine(_) | Depthwise(..) | DepthwiseGradient(..) | Reduce(Sum::PLAIN, ..)
    )
}

#[test]
fn layers_reach_all_their_kernels() {
    reach(is_for_layers, vec![checker(layer_of_whole_vectors())]);
}

#[test]
fn operators_and_copies_reach_all_the_others() {
    macro_rules! checkers {
        ($($name:ident: $_Type:ident $({ $($_row:tt)* })?,)*) => { vec![$(checker(cases::$name())),*] };
    }
    let mut checkers = crate::op::operators!(checkers);
    checkers.push(checker(strategies::shape(2..=3).prop_map(|shape| CopyCase { shape })));
    // Few of those are long enough on two axes to be transposed in tiles.
    checkers.push(checker(Just(()).prop_map(|()| CopyCase { shape: vec![1, 17, 19] })));
    // Every case of `casts` that has an integer launches the one that is left out.
    reach(|kernel| !is_for_layers(kernel) && kernel != Kernel::Cast, checkers);
}
