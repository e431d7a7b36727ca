//! The kernels, the cache size and the options that a call works with.

use std::cell::Cell;

use super::kernel::{KernelTable, Microkernels, Real};
use super::path::Path;
use super::simd::{Isa, is_amd, l2_cache_size};
use crate::error::Result;
use crate::sync::with_local;

/// What a core streams from beyond its second-level cache when it has nothing else to do, on an AMD
/// processor and on any other.
pub(super) const FAR_BYTES_PER_CYCLE: [f32; 2] = [10.0, 6.0];

thread_local! {
    static SCOPED: Cell<Option<CpuInfo>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub(super) struct CpuInfo {
    pub kernels: &'static KernelTable,
    pub l2_bytes: usize,
    pub far_bytes_per_cycle: f32,
    /// A path to take wherever it applies, whatever it costs.
    pub preferred: Option<Path>,
    /// Whether calls keep to the caller's thread, and leave the thread pools alone.
    pub is_serial: bool,
}

impl CpuInfo {
    /// That of the innermost [`scope`](Self::scope), or else this processor's.
    pub fn current() -> Result<Self> {
        if let Some(cpu) = SCOPED.get() {
            return Ok(cpu);
        }
        let kernels =
            KernelTable::of(Isa::chosen()?).expect("the chosen instruction set is available");
        let (l2_bytes, far_bytes_per_cycle) =
            (l2_cache_size(), FAR_BYTES_PER_CYCLE[usize::from(!is_amd())]);
        Ok(Self { kernels, l2_bytes, far_bytes_per_cycle, preferred: None, is_serial: false })
    }

    /// Makes this the current one for the calls that `work` makes on this thread.
    #[inline]
    pub fn scope<R>(self, work: impl FnOnce() -> R) -> R {
        with_local(&SCOPED, Some(self), work)
    }

    pub fn current_is_serial() -> bool {
        SCOPED.get().is_some_and(|cpu| cpu.is_serial)
    }

    #[inline]
    pub fn table<A: Real>(&self) -> &'static Microkernels<A> {
        A::table(self.kernels)
    }
}
