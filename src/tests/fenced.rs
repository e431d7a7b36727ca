//! No kernel touches memory outside its tensors: with a protected page beside each, it would crash.

use proptest::prelude::*;

use super::calls::{Fused, Planned};
use super::cases::{self, CopyCase};
use super::for_all;
use super::judge::{Calls, check};
use crate::cpu::Trial;
use crate::device::Access;
use crate::tensor::fence::Fence;
use crate::testing::guarded::Guarded;
use crate::testing::strategies;

fn check_fenced(count: u32, cases: impl Strategy<Value: Calls>) {
    let trials = Trial::all();
    for_all(count, (cases, strategies::setup()), |(case, setup)| {
        for fence in [Fence::Before, Fence::After] {
            fence.run(|| check(&case, setup, &trials));
        }
    });
}

#[test]
fn layers() {
    check_fenced(64, cases::layer());
}

#[test]
fn epilogues_and_plans() {
    check_fenced(16, cases::layer().prop_map(Fused));
    check_fenced(8, cases::layer().prop_map(Planned));
}

#[test]
fn other_operations() {
    check_fenced(16, strategies::batch_norm());
    check_fenced(16, strategies::relu());
    check_fenced(16, strategies::prelu());
    check_fenced(16, cases::add());
    check_fenced(32, strategies::avg_pool());
    check_fenced(32, strategies::max_pool());
    check_fenced(16, strategies::unfold());
    check_fenced(32, strategies::shape(0..=8).prop_map(|shape| CopyCase { shape }));
}

#[test]
fn a_protected_page_touches_the_tensor() {
    let layout = crate::Layout::row_major(&[3, 5]).unwrap();
    for (fence, inside, outside) in [(Fence::Before, 0, -1), (Fence::After, 14, 15)] {
        let tensor =
            fence.run(|| Guarded::<crate::f16, _>::new(&crate::Cpu, layout, 1, Access::Read));
        let is_readable = |offset| {
            region::query(tensor.view().as_ptr().wrapping_offset(offset)).unwrap().is_readable()
        };
        assert!(is_readable(inside) && !is_readable(outside), "{fence:?}");
    }
}
