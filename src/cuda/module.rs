//! Compiles kernels on first use, and launches them.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::{LazyLock, Mutex, OnceLock};

use bytemuck::Pod;
use cust::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cust::sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
use cust::sys::{CUfunction, CUmodule};
use monokern_ptx::Kernel;

use super::Cuda;
use super::driver::call;
use super::nest::count;
use crate::error::{Error, Result};
use crate::sync::lock;

/// The most bytes of the compiler's log that an error holds.
const MAX_LOG: usize = 16 << 10;

static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(Kernel::all);
/// A module for each kernel, so that the driver compiles only those that a program uses.
static PTX: &[&CStr] = &monokern_macros::ptx_kernels!();

/// A kernel that has been compiled for one GPU, and serves all of its streams.
#[derive(Clone, Copy)]
struct Function(CUfunction);

// SAFETY: any thread may launch a function, and its module is never unloaded.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

/// The kernels that one GPU has loaded.
pub(super) struct Modules {
    functions: Vec<OnceLock<Function>>,
    /// Held while compiling, which so does not delay the users of other kernels.
    compiler: Mutex<()>,
}

impl Default for Modules {
    fn default() -> Self {
        Self { functions: vec![OnceLock::new(); PTX.len()], compiler: Mutex::default() }
    }
}

impl Modules {
    /// Compiles the kernel, unless that has been done. A failure is not remembered.
    fn function(&self, kernel: Kernel) -> Result<Function> {
        let index = KERNELS.binary_search(&kernel).expect("every kernel is generated");
        let slot = &self.functions[index];
        if let Some(&function) = slot.get() {
            return Ok(function);
        }
        let _compiler = lock(&self.compiler);
        if let Some(&function) = slot.get() {
            return Ok(function);
        }
        let module = compile(kernel, PTX[index])?;
        let function = entry(kernel, module).map_err(|error| {
            // SAFETY: nothing of the module has been handed out.
            _ = unsafe { call!(cuModuleUnload(module)) };
            blame(kernel, error, "")
        })?;
        Ok(*slot.get_or_init(|| function))
    }
}

impl Cuda {
    /// Queues `blocks` blocks of a kernel, which may be none.
    ///
    /// `arguments` must be the kernel's own structure. With them it must touch only the elements of
    /// views that the call has admitted, and memory of this stream's own.
    pub(super) fn launch(&self, kernel: Kernel, blocks: usize, arguments: &impl Pod) -> Result<()> {
        let blocks = count("blocks of threads", blocks)?;
        if blocks == 0 {
            return Ok(());
        }
        let _current = self.gpu().context.enter()?;
        let Function(function) = self.gpu().modules.function(kernel)?;
        if let Some(on_launch) = self.properties().tuning.on_launch {
            on_launch(kernel);
        }
        let (threads, shared, stream) =
            (kernel.threads(), kernel.shared_bytes(), self.stream().raw);
        let mut parameter = ptr::from_ref(arguments).cast_mut().cast::<c_void>();
        let (parameters, extra) = (&raw mut parameter, ptr::null_mut());
        // SAFETY: the driver copies the parameter before it returns. Each operation's module
        // builds it from the raw views that it was given.
        unsafe {
            call!(cuLaunchKernel(
                function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, extra
            ))
        }
        .map_err(|error| blame(kernel, error, ""))
    }
}

fn compile(kernel: Kernel, ptx: &CStr) -> Result<CUmodule> {
    let (mut module, mut log) = (ptr::null_mut(), vec![0u8; MAX_LOG]);
    let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    // The last byte is kept back, so that the log ends with a zero.
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(MAX_LOG - 1)];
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
    outcome.map(|()| module).map_err(|error| blame(kernel, error, &log.to_string_lossy()))
}

fn entry(kernel: Kernel, module: CUmodule) -> Result<Function> {
    let name = CString::new(kernel.name()).expect("a name holds no zero byte");
    let (mut function, shared) = (ptr::null_mut(), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    // SAFETY: the module is loaded, and the name ends with a zero.
    unsafe {
        call!(cuModuleGetFunction(&raw mut function, module, name.as_ptr()))?;
        call!(cuFuncSetAttribute(function, shared, kernel.shared_bytes().cast_signed()))?;
    }
    Ok(Function(function))
}

#[cold]
fn blame(kernel: Kernel, error: Error, log: &str) -> Error {
    error.followed_by(format!(", in kernel {}\n{log}", kernel.name()).trim_end())
}
