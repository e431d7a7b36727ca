//! ONNX models, for `monokern.onnx`. Arrays cross by NumPy's array interface, with no copy.
#![expect(unsafe_code, reason = "views of NumPy's memory")]

use std::collections::BTreeMap;
use std::path::PathBuf;

use monokern::{Cpu, DType, Layout, View, bf16, f16};
use monokern_onnx::{Array, ArrayRef, Dim, Error, Model, Port};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{IntoPyObjectExt, create_exception};

create_exception!(monokern.onnx, OnnxError, PyException, "Any failure to load or run a model.");
create_exception!(
    monokern.onnx,
    InvalidModel,
    OnnxError,
    "The file is damaged, too large, or no ONNX model."
);
create_exception!(
    monokern.onnx,
    UnsupportedModel,
    OnnxError,
    "The model needs what monokern lacks. The message lists it all."
);
create_exception!(
    monokern.onnx,
    InvalidArgument,
    OnnxError,
    "An input or an output is missing, unknown, or not as declared."
);
create_exception!(
    monokern.onnx,
    RunFailed,
    OnnxError,
    "An operator has refused its inputs, or memory has run out."
);

/// Evaluates `$body` with `$name` naming the type that `$dtype` stands for.
macro_rules! with_type {
    ($dtype:expr, |$name:ident| $body:expr) => {
        with_type!($dtype, |$name| $body, F16 f16, Bf16 bf16, F32 f32, F64 f64, I8 i8, U8 u8, I32 i32, I64 i64, Bool bool)
    };
    ($dtype:expr, |$name:ident| $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $name = $type;
                $body
            })*
            other => unreachable!("no model has {other}"),
        }
    };
}

/// Each type, by its code in NumPy and its name in ONNX Runtime. NumPy has no `bf16`.
const TYPES: [(DType, &str, &str); 9] = [
    (DType::F16, "f2", "float16"),
    (DType::F32, "f4", "float"),
    (DType::F64, "f8", "double"),
    (DType::I8, "i1", "int8"),
    (DType::U8, "u1", "uint8"),
    (DType::I32, "i4", "int32"),
    (DType::I64, "i8", "int64"),
    (DType::Bool, "b1", "bool"),
    (DType::Bf16, "", "bfloat16"),
];

fn raise(error: impl Into<Error>) -> PyErr {
    match error.into() {
        Error::Io(path, error) => {
            std::io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display()))
                .into()
        }
        error @ (Error::Format(_) | Error::TooLarge(_)) => InvalidModel::new_err(error.to_string()),
        error @ Error::Unsupported(_) => UnsupportedModel::new_err(error.to_string()),
        error @ Error::Argument { .. } => InvalidArgument::new_err(error.to_string()),
        error => RunFailed::new_err(error.to_string()),
    }
}

/// A port's name, type and shape.
type Described = (String, &'static str, Vec<Py<PyAny>>);

/// A loaded model.
#[pyclass(frozen)]
pub struct OnnxModel(Model);

/// An output, which NumPy makes an array of.
#[pyclass(frozen)]
pub struct Output(Array);

#[pymethods]
impl OnnxModel {
    #[staticmethod]
    fn load(py: Python, path: PathBuf) -> PyResult<Self> {
        py.detach(|| Model::load(path)).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Self> {
        py.detach(|| Model::from_bytes(bytes)).map(Self).map_err(raise)
    }

    fn inputs(&self, py: Python) -> PyResult<Vec<Described>> {
        self.0.info().inputs.iter().map(|port| describe(py, port)).collect()
    }

    fn outputs(&self, py: Python) -> PyResult<Vec<Described>> {
        self.0.info().outputs.iter().map(|port| describe(py, port)).collect()
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        self.0.info().metadata.clone()
    }

    /// Each input is a NumPy array that is aligned, in the host's byte order, and if it is of `bool` holds only 0 and 1.
    fn run(
        &self,
        py: Python,
        names: Vec<String>,
        inputs: Vec<(String, Bound<PyAny>)>,
        threads: usize,
    ) -> PyResult<Vec<Output>> {
        let inputs = inputs
            .iter()
            .map(|(name, array)| Ok((name, borrow(name, array)?)))
            .collect::<PyResult<Vec<_>>>()?;
        let outputs =
            py.detach(|| Cpu::with_max_threads(threads, || self.0.run(inputs))).map_err(raise)?;
        let output = |(index, name): (usize, &String)| {
            let array = outputs.get(name).map_err(raise)?;
            if array.dtype() == DType::Bf16 {
                return Err(UnsupportedModel::new_err(format!("{name:?}: NumPy has no bfloat16")));
            }
            // NumPy may write to each, so one that is asked for twice is copied.
            let is_repeated = names[..index].contains(name);
            Ok(Output(if is_repeated {
                array.to_device(&Cpu).map_err(raise)?
            } else {
                array.clone()
            }))
        };
        names.iter().enumerate().map(output).collect()
    }
}

fn describe(py: Python, port: &Port) -> PyResult<Described> {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(len) => len.into_py_any(py),
        Dim::Named(name) => name.into_py_any(py),
        Dim::Unknown => Ok(py.None()),
    };
    let dtype = TYPES.iter().find(|it| Some(it.0) == port.dtype).map_or("undefined", |it| it.2);
    Ok((port.name.clone(), dtype, port.shape.iter().flatten().map(dim).collect::<PyResult<_>>()?))
}

fn borrow<'a>(name: &str, array: &'a Bound<PyAny>) -> PyResult<ArrayRef<'a>> {
    let interface = array.getattr("__array_interface__")?;
    let code: String = interface.get_item("typestr")?.extract()?;
    let Some(&(dtype, ..)) = TYPES.iter().find(|it| Some(it.1) == code.get(1..)) else {
        let message =
            format!("expected an element type that monokern has, got {}", array.getattr("dtype")?);
        return Err(raise(Error::Argument { name: name.into(), message }));
    };
    let (shape, (address, _)): (Vec<usize>, (usize, bool)) =
        (interface.get_item("shape")?.extract()?, interface.get_item("data")?.extract()?);
    let layout = match interface.get_item("strides")?.extract::<Option<Vec<isize>>>()? {
        Some(bytes) => Layout::strided(
            &shape,
            &Vec::from_iter(bytes.iter().map(|it| it / dtype.size() as isize)),
        ),
        None => Layout::row_major(&shape),
    };
    let view = layout.and_then(|layout| {
        with_type!(dtype, |T| {
            // SAFETY: NumPy keeps these elements for as long as the array is borrowed. As with any library
            // that releases the interpreter, the caller must not write to them meanwhile.
            unsafe { View::<T>::from_raw_parts(std::ptr::with_exposed_provenance(address), layout) }
                .map(ArrayRef::from)
        })
    });
    view.map_err(|error| raise(Error::Argument { name: name.into(), message: error.to_string() }))
}

#[pymethods]
impl Output {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (dtype, interface) = (self.0.dtype(), PyDict::new(py));
        let address =
            with_type!(dtype, |T| self.0.view::<T>().map_err(raise)?.as_ptr().expose_provenance());
        let code = TYPES.iter().find(|it| it.0 == dtype).map_or("", |it| it.1);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", format!("={code}"))?;
        interface.set_item("shape", PyTuple::new(py, self.0.shape())?)?;
        // It is the one holder of its elements, so NumPy may write to them.
        interface.set_item("data", (address, false))?;
        Ok(interface)
    }
}
