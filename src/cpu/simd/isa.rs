//! What the processor offers.

use std::fmt;
use std::sync::OnceLock;

use crate::error::{Error, Result};

const CAP_VARIABLE: &str = "MONOKERN_MAX_ISA";

/// An instruction set that has kernels. It prints as `MONOKERN_MAX_ISA` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// The 128-bit vectors that the build's target always has, such as NEON or SSE2.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512F.
    Avx512,
}

impl Isa {
    pub(in crate::cpu) const FASTEST_FIRST: [Self; 3] = [Self::Avx512, Self::Avx2, Self::Portable];

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    pub(in crate::cpu) fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => has!("avx512f") && Self::Avx2.is_available(),
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        }
    }

    /// The fastest that the processor has and the environment allows.
    pub(in crate::cpu) fn chosen() -> Result<Self> {
        static CHOSEN: OnceLock<Result<Isa>> = OnceLock::new();
        let choose = || {
            Self::capped_by(&std::env::var_os(CAP_VARIABLE).unwrap_or_default().to_string_lossy())
        };
        CHOSEN.get_or_init(choose).clone()
    }

    pub(super) fn capped_by(cap: &str) -> Result<Self> {
        let cap = cap.trim();
        let is_above_cap = |isa: &Self| !cap.is_empty() && !cap.eq_ignore_ascii_case(isa.name());
        let best =
            Self::FASTEST_FIRST.into_iter().skip_while(is_above_cap).find(|isa| isa.is_available());
        best.ok_or_else(|| {
            Error::option(CAP_VARIABLE, "avx512, avx2 or portable", format_args!("{cap:?}"))
        })
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Whether the processor is AMD's.
pub(in crate::cpu) fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        static IS: OnceLock<bool> = OnceLock::new();
        let vendor = || raw_cpuid::CpuId::new().get_vendor_info();
        *IS.get_or_init(|| vendor().is_some_and(|it| it.as_str() == "AuthenticAMD"))
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Whether the processor has AVX512-BF16, and is AMD's. There its dot product issues as often as a
/// multiply-add, and so does twice the work. On Intel's it does no more.
#[cfg(target_arch = "x86_64")]
pub(in crate::cpu) fn has_fast_pairs() -> bool {
    std::arch::is_x86_feature_detected!("avx512bf16") && is_amd()
}

/// The bytes of one core's second-level cache that blocks are sized for.
///
/// Block sizes set the order of sums. The upper limit makes both kinds of core in a hybrid
/// processor give one answer, and so the same bits.
pub(in crate::cpu) fn l2_cache_size() -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    *SIZE.get_or_init(|| reported_l2_cache_size().unwrap_or(512 << 10).clamp(256 << 10, 1 << 20))
}

#[cfg(target_arch = "x86_64")]
fn reported_l2_cache_size() -> Option<usize> {
    let mut caches = raw_cpuid::CpuId::new().get_cache_parameters()?;
    let l2 = caches.find(|cache| cache.level() == 2)?;
    Some(l2.sets() * l2.associativity() * l2.physical_line_partitions() * l2.coherency_line_size())
}

#[cfg(not(target_arch = "x86_64"))]
fn reported_l2_cache_size() -> Option<usize> {
    None
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[test]
#[ignore = "needs a kernel that lists the caches in sysfs, and no emulator"]
fn the_cache_size_is_what_linux_reports() {
    let text = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index2/size").unwrap();
    let kibibytes: usize = text.trim().trim_end_matches('K').parse().unwrap();
    assert_eq!(l2_cache_size(), (kibibytes << 10).clamp(256 << 10, 1 << 20));
}
