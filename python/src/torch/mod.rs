//! Kernels for PyTorch's dispatcher.
//!
//! Each is a Python callable with no Python code in it, so `torch.compile` finds nothing to trace.

mod call;
mod dlpack;
mod host;
mod operators;
mod strides;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use monokern::Cpu;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use call::{Call, Parameter, Refusal, TRACED};
use host::Host;
use operators::{ROWS, Row};

/// Makes a kernel for each row of the table. Each hands on to the one that PyTorch has now.
#[pyfunction]
pub fn torch_kernels(py: Python) -> PyResult<Vec<Kernel>> {
    Cpu::isa().map_err(|error| PyValueError::new_err(error.to_string()))?;
    let host = Host::get(py)?;
    ROWS.iter().map(|row| Kernel::new(py, host, row)).collect()
}

/// Runs the calls of one ATen operator that it can, and hands the others to the stock kernel.
#[pyclass(frozen, module = "monokern._native")]
pub struct Kernel {
    row: &'static Row,
    host: &'static Host,
    parameters: Vec<Parameter>,
    stock: Option<Py<PyAny>>,
    is_on: AtomicBool,
    takes_everything: AtomicBool,
    /// It is locked only under the GIL, so a forked child finds it free.
    counts: Mutex<Counts>,
}

/// The calls that ran here, and those that were left for each reason.
type Counts = (u64, BTreeMap<&'static str, u64>);

impl Kernel {
    fn new(py: Python, host: &'static Host, row: &'static Row) -> PyResult<Self> {
        let overload = host::overload(py, row.name)?;
        let arguments = overload.getattr("_schema")?.getattr("arguments")?;
        // A composite is the CPU's kernel too.
        let stock = row.key.map(|_| {
            py.import("torch.library")?
                .call_method1("get_kernel", (overload, "CPU"))?
                .getattr("call_boxed")
        });
        Ok(Self {
            row,
            host,
            parameters: arguments.try_iter()?.map(|it| it?.extract()).collect::<PyResult<_>>()?,
            stock: stock.transpose()?.map(Bound::unbind),
            is_on: AtomicBool::new(false),
            takes_everything: AtomicBool::new(false),
            counts: Mutex::default(),
        })
    }

    fn lock_counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Kernel {
    /// The ATen operator, with its overload.
    #[getter]
    fn name(&self) -> &str {
        self.row.name
    }

    /// What users call it, together with its other passes.
    #[getter]
    fn operator(&self) -> &str {
        self.row.operator
    }

    /// The dispatch key to register it under.
    #[getter]
    fn key(&self) -> Option<&str> {
        self.row.key
    }

    fn switch(&self, on: bool, everything: bool) {
        self.takes_everything.store(everything, Relaxed);
        self.is_on.store(on, Relaxed);
    }

    fn counts(&self, reset: bool) -> Counts {
        let mut counts = self.lock_counts();
        if reset { std::mem::take(&mut counts) } else { counts.clone() }
    }

    /// The first argument is the dispatcher's key set.
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        if self.is_on.load(Relaxed) {
            let call = Call {
                host: self.host,
                parameters: &self.parameters,
                args,
                kwargs,
                takes_everything: self.takes_everything.load(Relaxed),
            };
            // Above the CPU's key a tensor may be fake or wrapped, with no memory to describe. And where
            // `torch.jit.trace` looks into an operator, it would see a result that nothing writes.
            let is_plain = (self.row.key == Some("CPU") || call.is_eager()?)
                && !self.host.is_tracing(args.py())?;
            match if is_plain { (self.row.run)(&call) } else { Err(TRACED) } {
                Ok(result) => {
                    self.lock_counts().0 += 1;
                    return Ok(result);
                }
                Err(Refusal::Left(reason)) => *self.lock_counts().1.entry(reason).or_default() += 1,
                Err(Refusal::Raised(error)) => return Err(error),
            }
        }
        self.stock
            .as_ref()
            .map_or(Ok(args.py().None()), |stock| stock.call(args.py(), args, kwargs))
    }
}
