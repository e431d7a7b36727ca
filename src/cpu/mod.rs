//! The CPU backend.

/// Evaluates `$body` with `$real` naming the type in which sums of `$dtype` are kept.
macro_rules! with_real {
    ($dtype:expr, |$real:ident| $body:expr) => {
        match $dtype.as_float() {
            $crate::element::FloatType::F16
            | $crate::element::FloatType::Bf16
            | $crate::element::FloatType::F32 => {
                type $real = f32;
                $body
            }
            $crate::element::FloatType::F64 => {
                type $real = f64;
                $body
            }
        }
    };
}

mod arena;
mod attention;
mod backend;
mod conv;
mod copy;
mod gather;
mod gemm;
mod grid;
mod info;
pub(crate) mod int8;
mod kernel;
mod map;
mod norm;
mod parallel;
mod path;
mod pool;
mod simd;
mod strided;
#[cfg(test)]
mod trial;
mod unfold;

pub(crate) use conv::SerialLayer;
pub(crate) use norm::SerialNorm;
pub use parallel::ThreadPool;
pub use simd::Isa;
#[cfg(test)]
pub(crate) use {path::Path, trial::Trial};

use crate::device::Cpu;
use crate::error::Result;

/// Runs `work`, whose plans on this thread take the path with this `name` wherever it applies.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn prefer<R>(name: &str, work: impl FnOnce() -> R) -> Result<R> {
    let preferred = path::Path::ALL.into_iter().find(|path| path.name() == name);
    let unknown = || crate::Error::option("path", "the name of a path", format_args!("{name:?}"));
    let preferred = Some(preferred.ok_or_else(unknown)?);
    Ok(info::CpuInfo { preferred, ..info::CpuInfo::current()? }.scope(work))
}

impl Cpu {
    /// The instruction set that the kernels use: the fastest that the processor has, unless the
    /// environment variable `MONOKERN_MAX_ISA` caps it at `avx512`, `avx2` or `portable`.
    ///
    /// The variable is read once. With any other value, this and every operation return an error.
    pub fn isa() -> Result<Isa> {
        Isa::chosen()
    }

    /// The most threads that a call from this thread would use, counting this one.
    pub fn num_threads() -> usize {
        parallel::available_threads()
    }

    /// Limits the threads of every later call in the process, to 1024 at most. Zero restores the
    /// default, which is the size of rayon's global pool: what the program gave to `build_global`,
    /// or `RAYON_NUM_THREADS`, or else the number of processors.
    ///
    /// A call from inside a rayon pool uses that pool's threads, up to the same limit. Any other
    /// call is helped by the global pool, which it starts if need be, or under a limit by a pool
    /// of this crate. A forked child, and WebAssembly, work on the calling thread alone.
    pub fn set_num_threads(count: usize) {
        parallel::set_thread_limit(count);
    }

    /// Runs `work`, whose calls on this thread use at most `count` of the threads that they
    /// otherwise would. Zero sets no limit.
    ///
    /// ```
    /// assert_eq!(monokern::Cpu::with_max_threads(1, monokern::Cpu::num_threads), 1);
    /// ```
    pub fn with_max_threads<R>(count: usize, work: impl FnOnce() -> R) -> R {
        parallel::with_thread_limit(count, work)
    }

    /// Runs `work`, whose calls on this thread use the threads of `pool` and start none of their own.
    /// [`set_num_threads`](Self::set_num_threads) still limits them.
    ///
    /// ```
    /// use monokern::{Cpu, Linear, Tensor, ThreadPool};
    ///
    /// struct Scoped;
    ///
    /// impl ThreadPool for Scoped {
    ///     fn num_threads(&self) -> usize {
    ///         4
    ///     }
    ///
    ///     fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
    ///         std::thread::scope(|scope| (0..count).for_each(|i| _ = scope.spawn(move || job(i))));
    ///     }
    /// }
    ///
    /// let x = Tensor::full(&[256, 256], 1.0f32)?;
    /// let y = Cpu::with_thread_pool(&Scoped, || Linear::new().forward(&x, &x, None))?;
    /// assert_eq!(y.get(&[0, 0]), Some(256.0));
    /// # Ok::<(), monokern::Error>(())
    /// ```
    pub fn with_thread_pool<R>(pool: &dyn ThreadPool, work: impl FnOnce() -> R) -> R {
        parallel::lend(pool, work)
    }
}
