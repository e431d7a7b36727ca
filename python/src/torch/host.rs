//! What the kernels use of PyTorch: its allocator and its threads. All is found at run time, so that one
//! wheel serves every version.
#![expect(unsafe_code, reason = "calls functions of PyTorch's stable C interface")]

use std::ffi::c_void;
use std::path::PathBuf;

use libloading::Library;
use monokern::{DType, Layout, ThreadPool};
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use super::dlpack::Exchange;

/// The PyTorch of this process.
pub struct Host {
    pub torch: Py<PyModule>,
    pub exchange: Exchange,
    pub threads: Threads,
    /// Whether the processor has AMX, which PyTorch uses for products in `bf16` and we do not.
    pub has_amx: bool,
    /// The bits of the dispatch keys that a call on plain CPU tensors has.
    pub eager_keys: u64,
    is_tracing: Py<PyAny>,
    empty_strided: Py<PyAny>,
    /// The keywords of `empty_strided` for each type.
    keywords: Vec<(DType, Py<PyDict>)>,
}

impl Host {
    pub fn get(py: Python) -> PyResult<&'static Self> {
        static HOST: PyOnceLock<Host> = PyOnceLock::new();
        HOST.get_or_try_init(py, || {
            let torch = py.import("torch")?;
            let cpu = torch.call_method1("device", ("cpu",))?;
            let keywords = |(dtype, name)| {
                let keywords = [("dtype", &torch.getattr(name)?), ("device", &cpu)];
                Ok((dtype, keywords.into_py_dict(py)?.unbind()))
            };
            let types = [
                (DType::F32, "float32"),
                (DType::F64, "float64"),
                (DType::F16, "float16"),
                (DType::Bf16, "bfloat16"),
                (DType::I64, "int64"),
            ];
            let native = torch.getattr("_C")?;
            let mut eager_keys = 0;
            for name in ["AutocastCPU", "AutogradCPU", "ADInplaceOrView", "BackendSelect", "CPU"] {
                let key = native.getattr("DispatchKey")?.getattr(name)?;
                let keys = native.call_method1("DispatchKeySet", (key,))?;
                eager_keys |= keys.call_method0("raw_repr")?.extract::<u64>()?;
            }
            let capabilities = torch.getattr("cpu")?.call_method0("get_capabilities")?;
            Ok(Self {
                exchange: Exchange::of(torch.getattr("Tensor")?.cast_into()?)?,
                threads: Threads::of(native.getattr("__file__")?.extract()?)
                    .map_err(|error| PyImportError::new_err(error.to_string()))?,
                has_amx: capabilities.call_method1("get", ("amx_bf16", false))?.extract()?,
                eager_keys,
                is_tracing: native.getattr("_is_tracing")?.unbind(),
                empty_strided: torch.getattr("empty_strided")?.unbind(),
                keywords: types.into_iter().map(keywords).collect::<PyResult<_>>()?,
                torch: torch.clone().unbind(),
            })
        })
    }

    /// Whether `torch.jit.trace` is recording the operators that this thread calls.
    pub fn is_tracing(&self, py: Python) -> PyResult<bool> {
        self.is_tracing.bind(py).call0()?.is_truthy()
    }

    /// A new tensor, with arbitrary elements.
    pub fn allocate<'py>(
        &self,
        py: Python<'py>,
        dtype: DType,
        layout: &Layout,
    ) -> PyResult<Bound<'py, PyAny>> {
        let keywords = self.keywords.iter().find(|it| it.0 == dtype).map(|it| it.1.bind(py));
        let sizes = (PyTuple::new(py, layout.shape())?, PyTuple::new(py, layout.strides())?);
        self.empty_strided.bind(py).call(sizes, keywords)
    }
}

/// The ATen operator with a name such as `mm` or `mm.out`.
pub fn overload<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let (packet, overload) = name.split_once('.').unwrap_or((name, "default"));
    py.import("torch")?.getattr("ops")?.getattr("aten")?.getattr(packet)?.getattr(overload)
}

type Job<'a> = &'a (dyn Fn(usize) + Sync);
type Chunk = unsafe extern "C" fn(begin: i64, end: i64, context: *const c_void);

/// PyTorch's intra-op threads.
pub struct Threads {
    get_num_threads: unsafe extern "C" fn(count: &mut u32) -> i32,
    parallel_for: unsafe extern "C" fn(i64, i64, grain: i64, Chunk, context: *const c_void) -> i32,
    _library: Library,
}

impl Threads {
    /// Finds the functions among the libraries that PyTorch's extension module has loaded.
    fn of(extension: PathBuf) -> Result<Self, libloading::Error> {
        // SAFETY: it is loaded already, so no initializer runs. The types are those of
        // torch/csrc/stable/c/shim.h, and the library stays open beside them.
        unsafe {
            let library = Library::new(extension)?;
            Ok(Self {
                get_num_threads: *library.get("torch_get_num_threads")?,
                parallel_for: *library.get("torch_parallel_for")?,
                _library: library,
            })
        }
    }
}

/// Neither status is read: a failure leaves all of the work to the calling thread.
impl ThreadPool for Threads {
    fn num_threads(&self) -> usize {
        let mut count = 1;
        // SAFETY: it only writes the count.
        unsafe { (self.get_num_threads)(&mut count) };
        count as usize
    }

    fn run(&self, count: usize, job: Job) {
        unsafe extern "C" fn chunk(begin: i64, end: i64, context: *const c_void) {
            // SAFETY: the context is the job below.
            (begin as usize..end as usize).for_each(unsafe { *context.cast::<Job>() });
        }
        // SAFETY: it returns only when every chunk has, so the job outlives its calls.
        unsafe { (self.parallel_for)(0, count as i64, 1, chunk, (&raw const job).cast()) };
    }
}
