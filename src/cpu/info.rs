//! The kernels and the cache size that a call works with.

use super::conv::Path;
use super::kernel::{KernelTable, Microkernels, Real};
use super::simd::{Isa, l2_cache_size};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct CpuInfo {
    pub kernels: &'static KernelTable,
    pub l2_bytes: usize,
    /// Tests set this to take a path wherever it applies, whatever it costs.
    pub preferred: Option<Path>,
}

impl CpuInfo {
    pub fn current() -> Result<Self> {
        #[cfg(test)]
        if let Some(cpu) = trial::current() {
            return Ok(cpu);
        }
        let kernels =
            KernelTable::of(Isa::chosen()?).expect("the chosen instruction set is available");
        Ok(Self { kernels, l2_bytes: l2_cache_size(), preferred: None })
    }

    #[inline]
    pub fn table<A: Real>(&self) -> &'static Microkernels<A> {
        A::table(self.kernels)
    }
}

#[cfg(test)]
pub(super) mod trial {
    use std::cell::Cell;

    use super::*;

    /// So small that little problems are cut into many blocks.
    const TINY_CACHE: usize = 4 << 10;

    thread_local! {
        static CURRENT: Cell<Option<Trial>> = const { Cell::new(None) };
    }

    /// A configuration of the backend for a test to run under.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Trial {
        /// `None` emulates AVX-512's lanes and tiles, and in most trials its `bf16` pairs.
        pub(in crate::cpu) isa: Option<Isa>,
        pub(in crate::cpu) l2_bytes: usize,
        pub(in crate::cpu) preferred: Option<Path>,
    }

    impl Trial {
        /// Each instruction set, with the real cache and a tiny one, and with each path preferred.
        pub fn all() -> Vec<Self> {
            let available =
                Isa::FASTEST_FIRST.into_iter().filter(|isa| isa.is_available()).map(Some);
            let mut trials = Vec::new();
            let only = std::env::var("MONOKERN_TEST_ISA").ok();
            let is_wanted =
                |isa: &Option<Isa>| only.is_none() || isa.map(|isa| isa.to_string()) == only;
            for isa in available.chain([None]).filter(is_wanted) {
                for l2_bytes in [l2_cache_size(), TINY_CACHE] {
                    let paths = std::iter::once(None).chain(Path::CHOICES.map(Some));
                    trials.extend(paths.map(|preferred| Self { isa, l2_bytes, preferred }));
                }
            }
            assert!(!trials.is_empty(), "this processor lacks {only:?}");
            trials
        }

        /// Those that prefer Winograd's method.
        pub fn transforming() -> Vec<Self> {
            Self::preferring(Path::Winograd)
        }

        pub(in crate::cpu) fn preferring(path: Path) -> Vec<Self> {
            Self::all().into_iter().filter(|trial| trial.preferred == Some(path)).collect()
        }

        /// Runs `test` with this configuration for calls from this thread.
        pub fn run<R>(&self, test: impl FnOnce() -> R) -> R {
            crate::sync::with_local(&CURRENT, Some(*self), test)
        }
    }

    pub(super) fn current() -> Option<CpuInfo> {
        CURRENT.get().map(|Trial { isa, l2_bytes, preferred }| {
            let kernels = isa.map_or(
                KernelTable::emulated(l2_bytes == TINY_CACHE || preferred.is_some()),
                |isa| KernelTable::of(isa).unwrap(),
            );
            CpuInfo { kernels, l2_bytes, preferred }
        })
    }
}
