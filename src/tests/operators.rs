//! What every operator in the table must do. Each gets a module of tests here from its row.

use proptest::strategy::Strategy;

use super::calls::Sweep;
#[cfg(feature = "cuda")]
use super::cuda;
use super::judge::Large;
use super::{cases, check_drawn, check_large, determinism, fenced};
use crate::op::{self, operators};
use crate::testing::Values;

fn large_ones<C: Large>(_: impl Strategy<Value = C>) -> Vec<C> {
    C::large()
}

macro_rules! properties {
    ($($name:ident: $Type:ident $({ $($activation:tt)* })?,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn agrees_with_the_reference() {
                check_drawn(192, cases::$name());
            }

            #[test]
            fn stays_within_its_tensors() {
                fenced::check_fenced(32, cases::$name());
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
                cuda::check_drawn(128, cases::$name());
                cuda::check_large(Values::Reals, &large_ones(cases::$name()));
            }

            #[test]
            #[cfg(feature = "cuda")]
            fn at_every_alignment_on_the_gpu() {
                cuda::check_alignments(32, cases::$name());
            }

            $(properties!(@activation $Type $($activation)*);)?
        }
    )*};
    (@activation $Type:ident $($_row:tt)*) => {
        #[test]
        fn keeps_its_bound_on_a_dense_sweep() {
            check_large(Values::Reals, &[Sweep(op::$Type::new())]);
            #[cfg(feature = "cuda")]
            cuda::check_large(Values::Reals, &[Sweep(op::$Type::new())]);
        }
    };
}

operators!(properties);
properties!(copy: Copy,);
