//! What every operator in the table must do. Each gets a module of tests here from its row.

use proptest::strategy::Strategy;

use super::calls::Sweep;
#[cfg(feature = "cuda")]
use super::cuda;
use super::judge::{Calls, Large, check};
use super::{cases, check_drawn_under, determinism, fenced};
use crate::cpu::Trial;
use crate::op::{self, operators};
use crate::testing::reference::activation::Reference;
use crate::testing::setup::DTYPES;
use crate::testing::{Arrangement, Setup, Values};

fn large_ones<C: Large>(_: impl Strategy<Value = C>) -> Vec<C> {
    C::large()
}

/// Checks each instruction set in both types of sums, and the GPU.
fn check_sweeps(sweeps: &[impl Calls]) {
    let mut trials = Trial::all();
    trials.dedup_by_key(|trial| trial.isa);
    for (sweep, dtype) in sweeps.iter().flat_map(|it| DTYPES.map(|dtype| (it, dtype))) {
        let setup = Setup::new(dtype, Arrangement::RowMajor, Values::Reals, 0);
        check(sweep, setup, &trials[..if dtype.size() > 2 { trials.len() } else { 1 }]);
        #[cfg(feature = "cuda")]
        cuda::check(sweep, setup);
    }
}

#[test]
fn elementary_functions_keep_their_bounds_on_a_dense_sweep() {
    check_sweeps(&Vec::from_iter(op::Unary::ALL.iter().copied().map(Sweep)));
    check_sweeps(&Vec::from_iter(op::Binary::ALL.iter().copied().map(Sweep)));
}

macro_rules! properties {
    ($($name:ident: $Type:ident $({ $($activation:tt)* })?,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn agrees_with_the_reference() {
                check_drawn_under(&Trial::of_operators(), 192, cases::$name());
            }

            #[test]
            fn stays_within_its_tensors() {
                fenced::check_fenced(&Trial::of_operators(), 32, cases::$name());
            }

            #[test]
            fn at_every_alignment() {
                determinism::check_alignments(24, cases::$name());
            }

            #[test]
            fn at_every_thread_count() {
                determinism::check_thread_counts(&large_ones(cases::$name()));
            }

            #[test]
            #[cfg(feature = "cuda")]
            fn agrees_on_the_gpu() {
                cuda::check_drawn(64, cases::$name());
                cuda::check_large(Values::Reals, &large_ones(cases::$name()));
            }

            #[test]
            #[cfg(feature = "cuda")]
            fn at_every_alignment_on_the_gpu() {
                cuda::check_alignments(16, cases::$name());
            }

            $(properties!(@activation $Type $($activation)*);)?
        }
    )*};
    (@activation $Type:ident $($_row:tt)*) => {
        #[test]
        fn keeps_its_bound_on_a_dense_sweep() {
            check_sweeps(&Vec::from_iter(op::$Type::examples().into_iter().map(Sweep)));
        }
    };
}

operators!(properties);
properties!(copy: Copy,);
