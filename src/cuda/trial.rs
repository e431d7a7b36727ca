//! Lets tests overrule the backend's choices, so that small cases reach every kernel.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use monokern_ptx::{Engine, Kernel};

thread_local! {
    static CURRENT: Cell<Option<Trial>> = const { Cell::new(None) };
    static LAUNCHED: RefCell<BTreeSet<Kernel>> = const { RefCell::new(BTreeSet::new()) };
}

/// What to prefer where there is a choice. `None` leaves it to the costs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trial {
    pub engine: Option<Engine>,
    /// The GEMM, with this one of the engine's tiles.
    pub tile: Option<usize>,
    /// Whether it splits its sums.
    pub splits: Option<bool>,
    /// The depthwise kernels, along this spatial axis.
    pub strips: Option<usize>,
    /// Whether inputs are copied into another layout first.
    pub stages: Option<bool>,
    /// Whether to cut elementwise work into pieces, as if it were more than a kernel can count.
    pub cuts_finely: bool,
}

impl Trial {
    /// Runs `test` with this configuration for calls from this thread.
    pub fn run<R>(&self, test: impl FnOnce() -> R) -> R {
        crate::sync::with_local(&CURRENT, Some(*self), test)
    }
}

pub(super) fn current() -> Option<Trial> {
    CURRENT.get()
}

pub(super) fn note_launch(kernel: Kernel) {
    LAUNCHED.with_borrow_mut(|launched| launched.insert(kernel));
}

/// The kernels that this thread has launched.
pub(crate) fn launched() -> BTreeSet<Kernel> {
    LAUNCHED.with_borrow(Clone::clone)
}
