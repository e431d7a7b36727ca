//! One call from the dispatcher: its arguments by name, its outputs, and the ways to decline it.
#![expect(unsafe_code, reason = "views of PyTorch's memory")]

use std::ops::{Deref, DerefMut};

use monokern::{Cpu, DType, Element, ErrorKind, Layout, Storable, TensorRef, View, ViewMut};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::dlpack::Memory;
use super::host::Host;

/// Why a call has no result here.
pub enum Refusal {
    /// It goes to the stock kernel, with nothing written. So PyTorch raises its own errors.
    Left(&'static str),
    /// PyTorch raised an error on the way, such as for want of memory.
    Raised(PyErr),
}

pub type Outcome<T = Py<PyAny>> = Result<T, Refusal>;

// The reasons that the report shows.
pub const SMALL: Refusal = Refusal::Left("too small to gain");
pub const SLOWER: Refusal = Refusal::Left("no faster");
pub const TYPE: Refusal = Refusal::Left("type or rank");
pub const SHAPE: Refusal = Refusal::Left("shape");
pub const LAYOUT: Refusal = Refusal::Left("layout");
pub const OPTION: Refusal = Refusal::Left("option");
pub const TRACED: Refusal = Refusal::Left("traced or transformed");

impl From<monokern::Error> for Refusal {
    fn from(error: monokern::Error) -> Self {
        match error.kind() {
            ErrorKind::Shape | ErrorKind::TooLarge => SHAPE,
            ErrorKind::Layout | ErrorKind::Overlap => LAYOUT,
            ErrorKind::OutOfMemory => Self::Left("out of memory"),
            _ => OPTION,
        }
    }
}

impl From<PyErr> for Refusal {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

pub fn require(condition: bool, refusal: Refusal) -> Outcome<()> {
    if condition { Ok(()) } else { Err(refusal) }
}

/// A parameter in an operator's schema.
#[derive(FromPyObject)]
pub struct Parameter {
    name: String,
    default_value: Py<PyAny>,
}

pub struct Call<'a, 'py> {
    pub host: &'static Host,
    pub parameters: &'a [Parameter],
    /// The key set, then the positional arguments, without those at the end that have their defaults.
    pub args: &'a Bound<'py, PyTuple>,
    pub kwargs: Option<&'a Bound<'py, PyDict>>,
    pub takes_everything: bool,
}

impl<'py> Call<'_, 'py> {
    pub fn py(&self) -> Python<'py> {
        self.args.py()
    }

    fn nth(&self, index: usize) -> Outcome<Bound<'py, PyAny>> {
        if index + 1 < self.args.len() {
            return Ok(self.args.get_item(index + 1)?);
        }
        let Parameter { name, default_value } = &self.parameters[index];
        let given = self.kwargs.map(|kwargs| kwargs.get_item(name)).transpose()?.flatten();
        Ok(given.unwrap_or_else(|| default_value.bind(self.py()).clone()))
    }

    /// An argument as it is. One that this overload lacks is `None`.
    pub fn object(&self, name: &str) -> Outcome<Bound<'py, PyAny>> {
        match self.parameters.iter().position(|it| it.name == name) {
            Some(index) => self.nth(index),
            None => Ok(self.py().None().into_bound(self.py())),
        }
    }

    pub fn has(&self, name: &str) -> Outcome<bool> {
        Ok(!self.object(name)?.is_none())
    }

    /// An argument that is not a tensor.
    pub fn get<V: FromPyObjectOwned<'py>>(&self, name: &str) -> Outcome<V> {
        self.object(name)?.extract().map_err(|_| OPTION)
    }

    /// A number. PyTorch refuses one that overflows the type.
    pub fn scalar<T: Element>(&self, name: &str) -> Outcome<f64> {
        let value: f64 = self.get(name)?;
        require(value.abs() <= T::max_value().widen() || !value.is_finite(), OPTION).map(|()| value)
    }

    /// A size for each of `rank` axes, where PyTorch takes one for all too.
    pub fn sizes(&self, name: &str, rank: usize) -> Outcome<Vec<usize>> {
        match self.get::<Vec<usize>>(name)? {
            sizes if sizes.len() == rank => Ok(sizes),
            sizes if sizes.len() == 1 => Ok(sizes.repeat(rank)),
            _ => Err(OPTION),
        }
    }

    fn memory(&self, object: &Bound<PyAny>) -> Outcome<Memory> {
        self.host.exchange.memory(object).ok_or(TYPE)
    }

    pub fn dtype(&self, name: &str) -> Outcome<DType> {
        Ok(self.memory(&self.object(name)?)?.dtype)
    }

    /// The first argument, which is a tensor in every operator here.
    pub fn first(&self) -> Outcome<Memory> {
        self.memory(&self.nth(0)?)
    }

    /// Empty tensors are left, as PyTorch has rules of its own for them and there is no time to save.
    fn typed<T: Storable>(&self, object: &Bound<PyAny>) -> Outcome<(*mut T, Layout)> {
        let Memory { first, dtype, layout } = self.memory(object)?;
        require(dtype == DType::of::<T>(), TYPE)?;
        require(!layout.is_empty(), SHAPE)?;
        Ok((first.cast(), layout))
    }

    /// A tensor argument to read.
    pub fn input<T: Storable>(&self, name: &str) -> Outcome<View<'_, T>> {
        let (first, layout) = self.typed(&self.object(name)?)?;
        // SAFETY: the arguments live as long as the call, and `written` refuses any that overlaps
        // another. As for the stock kernel, the program keeps its other threads from changing them.
        Ok(unsafe { View::from_raw_parts(first, layout) }?)
    }

    pub fn optional<T: Storable>(&self, name: &str) -> Outcome<Option<View<'_, T>>> {
        self.has(name)?.then(|| self.input(name)).transpose()
    }

    /// A tensor argument to write. The caller must hold no other view of this argument.
    pub fn written<T: Storable>(&self, name: &str) -> Outcome<Output<T>> {
        let object = self.object(name)?;
        let span = self.memory(&object)?.span();
        for (index, _) in self.parameters.iter().enumerate().filter(|(_, it)| it.name != name) {
            let other = self.nth(index)?;
            if self.host.exchange.is_tensor(&other) {
                let other = self.memory(&other)?.span();
                require(span.end <= other.start || other.end <= span.start, LAYOUT)?;
            }
        }
        self.hold(object)
    }

    /// A new tensor to write.
    pub fn output<T: Storable>(&self, layout: Layout) -> Outcome<Output<T>> {
        self.hold(self.host.allocate(self.py(), DType::of::<T>(), &layout)?)
    }

    /// The same, if it is `wanted`.
    pub fn output_if<T: Storable>(
        &self,
        wanted: bool,
        layout: Layout,
    ) -> Outcome<Option<Output<T>>> {
        wanted.then(|| self.output(layout)).transpose()
    }

    fn hold<T: Storable>(&self, object: Bound<PyAny>) -> Outcome<Output<T>> {
        let (first, layout) = self.typed(&object)?;
        // SAFETY: the tensor is new or overlaps no other argument, and it is kept beside its view.
        let view = unsafe { ViewMut::from_raw_parts(first, layout) }?;
        Ok(Output { view, object: object.unbind() })
    }

    /// Whether nothing but autograd lies between this call and the CPU's kernels.
    pub fn is_eager(&self) -> PyResult<bool> {
        let keys: u64 = self.args.get_item(0)?.call_method0("raw_repr")?.extract()?;
        Ok(keys & !self.host.eager_keys == 0)
    }

    /// Declines the call unless it `pays`, or everything is to be taken.
    pub fn unless(&self, pays: bool, refusal: Refusal) -> Outcome<()> {
        require(pays || self.takes_everything, refusal)
    }

    /// Runs kernels on PyTorch's threads, with the GIL released.
    pub fn compute(&self, work: impl FnOnce() -> monokern::Result<()> + Send) -> Outcome<()> {
        let threads = &self.host.threads;
        Ok(self.py().detach(|| Cpu::with_thread_pool(threads, work))?)
    }

    /// The result of the call.
    pub fn finish(&self, result: impl IntoPyObject<'py>) -> Outcome {
        Ok(result.into_py_any(self.py())?)
    }
}

/// A PyTorch tensor that this call writes.
pub struct Output<T: Storable> {
    view: ViewMut<'static, T>,
    object: Py<PyAny>,
}

impl<T: Storable> Deref for Output<T> {
    type Target = TensorRef<T>;

    fn deref(&self) -> &TensorRef<T> {
        &self.view
    }
}

impl<T: Storable> DerefMut for Output<T> {
    fn deref_mut(&mut self) -> &mut TensorRef<T> {
        &mut self.view
    }
}

impl<'py, T: Storable> IntoPyObject<'py> for Output<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(self.object.into_bound(py))
    }
}
