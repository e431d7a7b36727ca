//! The kernels, the cache size and the options that a call works with.

use std::cell::Cell;

use super::kernel::{Int8Kernels, KernelTable, Microkernels, Real};
use super::path::Path;
use super::simd::{Isa, is_amd, l2_cache_size};
use crate::error::Result;
use crate::sync::with_local;

/// How a core reads from beyond its second-level cache.
#[derive(Clone, Copy)]
pub(super) struct FarMemory {
    /// What it streams when it has nothing else to do.
    pub bytes_per_cycle: f32,
    /// Whether that takes several streams at once. If not, they only get in each other's way.
    pub needs_streams: bool,
}

impl FarMemory {
    pub const AMD: Self = Self { bytes_per_cycle: 10.0, needs_streams: false };
    /// Measured on Intel's, and assumed of any other.
    pub const OTHER: Self = Self { bytes_per_cycle: 6.0, needs_streams: true };
}

thread_local! {
    static SCOPED: Cell<Option<CpuInfo>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub(super) struct CpuInfo {
    pub kernels: &'static KernelTable,
    pub l2_bytes: usize,
    pub far: FarMemory,
    /// A path to take wherever it applies, whatever it costs.
    pub preferred: Option<Path>,
    /// Whether calls keep to the caller's thread, and leave the thread pools alone.
    pub is_serial: bool,
    /// How many of the fastest kernels for 8-bit integers to pass over.
    pub int8_rank: usize,
}

impl CpuInfo {
    /// That of the innermost [`scope`](Self::scope), or else this processor's.
    pub fn current() -> Result<Self> {
        if let Some(cpu) = SCOPED.get() {
            return Ok(cpu);
        }
        let kernels =
            KernelTable::of(Isa::chosen()?).expect("the chosen instruction set is available");
        let far = if is_amd() { FarMemory::AMD } else { FarMemory::OTHER };
        Ok(Self {
            kernels,
            l2_bytes: l2_cache_size(),
            far,
            preferred: None,
            is_serial: false,
            int8_rank: 0,
        })
    }

    /// Makes this the current one for the calls that `work` makes on this thread.
    #[inline]
    pub fn scope<R>(self, work: impl FnOnce() -> R) -> R {
        with_local(&SCOPED, Some(self), work)
    }

    pub fn current_is_serial() -> bool {
        SCOPED.get().is_some_and(|cpu| cpu.is_serial)
    }

    pub fn int8(&self) -> &'static Int8Kernels {
        self.kernels.int8().nth(self.int8_rank).expect("each instruction set has some")
    }

    #[inline]
    pub fn table<A: Real>(&self) -> &'static Microkernels<A> {
        A::table(self.kernels)
    }
}
