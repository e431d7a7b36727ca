//! Compiles kernels on first use, and launches them.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::{Mutex, PoisonError, RwLock};

use cust::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cust::sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
use cust::sys::{CUfunction, CUmodule};

use super::driver::call;
use super::{Cuda, lock};
use crate::error::{Error, Result};

/// The most bytes of the compiler's log that an error holds.
const MAX_LOG: usize = 16 << 10;

/// A module of PTX with one entry, which has one parameter.
pub(super) struct Kernel {
    /// Unique among kernels, which are numbered from zero.
    pub index: usize,
    /// The entry's name.
    pub name: &'static str,
    pub ptx: &'static str,
    /// The threads of a block, all along x.
    pub threads: u32,
    /// The bytes of dynamic shared memory of a block.
    pub shared: u32,
}

/// A kernel that has been compiled for one GPU, and serves all of its streams.
#[derive(Clone, Copy)]
pub(super) struct Function {
    kernel: &'static Kernel,
    raw: CUfunction,
}

// SAFETY: any thread may launch a function, and its module is never unloaded.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

/// The kernels that one GPU has loaded.
#[derive(Default)]
pub(super) struct Modules {
    by_index: RwLock<Vec<Option<Function>>>,
    /// Held while compiling, which so does not delay the users of other kernels.
    compiler: Mutex<()>,
}

impl Modules {
    fn get(&self, kernel: &Kernel) -> Option<Function> {
        *self.by_index.read().unwrap_or_else(PoisonError::into_inner).get(kernel.index)?
    }

    fn insert(&self, function: Function) {
        let mut by_index = self.by_index.write().unwrap_or_else(PoisonError::into_inner);
        let len = by_index.len().max(function.kernel.index + 1);
        by_index.resize(len, None);
        by_index[function.kernel.index] = Some(function);
    }
}

impl Cuda {
    /// Compiles the kernel, unless this GPU has it already. A failure is not remembered.
    pub(super) fn load(&self, kernel: &'static Kernel) -> Result<Function> {
        let modules = &self.gpu().modules;
        if let Some(function) = modules.get(kernel) {
            return Ok(function);
        }
        let _compiler = lock(&modules.compiler);
        if let Some(function) = modules.get(kernel) {
            return Ok(function);
        }
        let _current = self.gpu().context.enter()?;
        let module = kernel.compile()?;
        let function = kernel.entry(module).map_err(|error| {
            // SAFETY: nothing of the module has been handed out.
            _ = unsafe { call!(cuModuleUnload(module)) };
            kernel.blame(error, "")
        })?;
        modules.insert(function);
        Ok(function)
    }

    /// Queues `grid` blocks of a function that this GPU has loaded. An empty grid does nothing.
    ///
    /// `arguments` must be the bytes of the kernel's parameter. With them the kernel must touch
    /// only the elements of views that the call has admitted, and memory of this stream's own.
    pub(super) fn launch(
        &self,
        function: Function,
        grid: [u32; 3],
        arguments: &[u8],
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let (Function { kernel, raw }, [x, y, z]) = (function, grid);
        let (threads, shared, stream) = (kernel.threads, kernel.shared, self.stream().raw);
        let mut parameter = arguments.as_ptr().cast_mut().cast::<c_void>();
        let (parameters, extra) = (&raw mut parameter, ptr::null_mut());
        let _current = self.gpu().context.enter()?;
        // SAFETY: the driver copies the parameter before it returns. Each operation's module
        // builds it from the raw views that it was given.
        unsafe {
            call!(cuLaunchKernel(raw, x, y, z, threads, 1, 1, shared, stream, parameters, extra))
        }
        .map_err(|error| kernel.blame(error, ""))
    }
}

impl Kernel {
    fn compile(&self) -> Result<CUmodule> {
        let (ptx, mut log) = (c_string(self.ptx), vec![0u8; MAX_LOG]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // The last byte is kept back, so that the log ends with a zero.
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(MAX_LOG - 1)];
        let mut module = ptr::null_mut();
        // SAFETY: the text ends with a zero, and each option has a value of its kind.
        let outcome = unsafe {
            call!(cuModuleLoadDataEx(
                &raw mut module,
                ptx.as_ptr().cast(),
                options.len() as u32,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            ))
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        outcome.map(|()| module).map_err(|error| self.blame(error, &log.to_string_lossy()))
    }

    fn entry(&'static self, module: CUmodule) -> Result<Function> {
        let (name, mut raw) = (c_string(self.name), ptr::null_mut());
        let shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, and the name ends with a zero.
        unsafe {
            call!(cuModuleGetFunction(&raw mut raw, module, name.as_ptr()))?;
            call!(cuFuncSetAttribute(raw, shared, self.shared.cast_signed()))?;
        }
        Ok(Function { kernel: self, raw })
    }

    #[cold]
    fn blame(&self, error: Error, log: &str) -> Error {
        error.followed_by(format!(", in kernel {}\n{log}", self.name).trim_end())
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("generated text holds no zero byte")
}
