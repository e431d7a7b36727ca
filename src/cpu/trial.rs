//! The configurations of the CPU backend that the tests run under.

use super::info::{CpuInfo, FarMemory};
use super::kernel::{KernelTable, emulated};
use super::path::Path;
use super::simd::{Isa, l2_cache_size};

/// So small that little problems are cut into many blocks.
const TINY_CACHE: usize = 4 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Trial {
    /// `None` emulates AVX-512's lanes and tiles, and in most trials its `bf16` pairs.
    pub isa: Option<Isa>,
    pub l2_bytes: usize,
    pub preferred: Option<Path>,
    pub int8_rank: usize,
}

impl Trial {
    /// Each instruction set, with the real cache and a tiny one, and with each path preferred.
    pub fn all() -> Vec<Self> {
        let available = Isa::FASTEST_FIRST.into_iter().filter(|isa| isa.is_available()).map(Some);
        let (only, mut trials) = (std::env::var("MONOKERN_TEST_ISA").ok(), Vec::new());
        let is_wanted = |isa: &Option<Isa>| only.is_none() || isa.map(|it| it.to_string()) == only;
        for isa in available.chain([None]).filter(is_wanted) {
            for l2_bytes in [l2_cache_size(), TINY_CACHE] {
                let paths = std::iter::once(None).chain(Path::ALL.map(Some));
                trials.extend(paths.map(|preferred| Self {
                    isa,
                    l2_bytes,
                    preferred,
                    int8_rank: 0,
                }));
            }
        }
        assert!(!trials.is_empty(), "this processor lacks {only:?}");
        trials
    }

    /// All that differ for an operator with no paths. Preferring one only decides the emulation's `bf16` pairs.
    pub fn of_operators() -> Vec<Self> {
        let differs = |it: &Self| {
            it.preferred.is_none() || it.isa.is_none() && it.preferred == Some(Path::Direct)
        };
        Self::all().into_iter().filter(differs).collect()
    }

    /// Each set of kernels for 8-bit integers, with the real cache and a tiny one, and with Winograd's method
    /// chosen by its cost or preferred.
    pub fn of_int8() -> Vec<Self> {
        let ranked = |trial: Self| {
            let count = trial.run(|| CpuInfo::current().unwrap().kernels.int8().count());
            (0..count).map(move |int8_rank| Self { int8_rank, ..trial })
        };
        Self::all()
            .into_iter()
            .filter(|it| matches!(it.preferred, None | Some(Path::Winograd)))
            .flat_map(ranked)
            .collect()
    }

    /// Those that prefer Winograd's method.
    pub fn transforming() -> Vec<Self> {
        Self::preferring(Path::Winograd)
    }

    pub fn preferring(path: Path) -> Vec<Self> {
        Self::all().into_iter().filter(|trial| trial.preferred == Some(path)).collect()
    }

    /// Runs `test` with this configuration for calls from this thread.
    pub fn run<R>(&self, test: impl FnOnce() -> R) -> R {
        let &Self { isa, l2_bytes, preferred, int8_rank } = self;
        let kernels = match isa {
            Some(isa) => KernelTable::of(isa).unwrap(),
            None if l2_bytes == TINY_CACHE || preferred.is_some() => &emulated::KERNELS_WITH_BF16,
            None => &emulated::KERNELS,
        };
        // It follows the cache, so that the trials cover both values and plan alike on any machine.
        let far = if l2_bytes < 1 << 20 { FarMemory::AMD } else { FarMemory::OTHER };
        CpuInfo { kernels, l2_bytes, far, preferred, is_serial: false, int8_rank }.scope(test)
    }
}
