//! No kernel touches memory outside its tensors: with a protected page beside each, it would crash.

use proptest::prelude::*;

use super::calls::{Fused, Planned};
use super::cases;
use super::fence::Fence;
use super::for_all;
use super::judge::{self, Calls, for_each_call_from};
use crate::cpu::Trial;
use crate::tensor::{HostBuffer, Spare};
use crate::testing::guarded::LINE;
use crate::testing::setup::Source;
use crate::testing::{Arrangement, Setup, Values, strategies};
use crate::{Cpu, DType};

/// A trial in which a call gets new scratch, for that of an earlier call may be longer.
#[derive(Debug)]
struct Fresh(Trial);

impl judge::Trial for Fresh {
    fn run<R>(&self, test: impl FnOnce() -> R) -> R {
        let _withheld = HostBuffer::spare(Spare::Scratch, 0).unwrap();
        self.0.run(test)
    }
}

/// Makes tensors that lie at the end of their buffers that touches `fence`.
fn source(fence: Fence, setup: Setup) -> Source<Cpu> {
    let mut source = Source::new(&Cpu, setup);
    source.margins = match fence {
        Fence::Before => |_, _| [0, LINE],
        Fence::After => |span, _| [(span + LINE).next_multiple_of(LINE) - span, 0],
    };
    source
}

pub(super) fn check_fenced(trials: &[Trial], count: u32, cases: impl Strategy<Value: Calls>) {
    for_all(count, (cases, strategies::setup()), |(case, setup)| {
        for fence in [Fence::Before, Fence::After] {
            fence.run(|| {
                for_each_call_from(&mut source(fence, setup), &case, &mut |call| {
                    trials.iter().for_each(|&trial| _ = call.checked_results(Fresh(trial)));
                });
            });
        }
    });
}

#[test]
fn layers() {
    check_fenced(&Trial::all(), 64, cases::layer());
}

#[test]
fn epilogues_and_plans() {
    check_fenced(&Trial::all(), 16, cases::layer().prop_map(Fused));
    check_fenced(&Trial::all(), 8, cases::layer().prop_map(Planned));
}

#[test]
fn a_protected_page_touches_the_tensor() {
    let setup =
        Setup { shift: 1, ..Setup::new(DType::F16, Arrangement::RowMajor, Values::Reals, 0) };
    for (fence, inside, outside) in [(Fence::Before, 0, -1), (Fence::After, 14, 15)] {
        let tensor = fence.run(|| source(fence, setup).output::<crate::f16>(&[3, 5]));
        let is_readable = |offset| {
            region::query(tensor.view().as_ptr().wrapping_offset(offset)).unwrap().is_readable()
        };
        assert!(is_readable(inside) && !is_readable(outside), "{fence:?}");
    }
}
