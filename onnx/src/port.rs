//! The inputs and outputs that a model declares.

use std::fmt;

use monokern::DType;
use rten_onnx::onnx::{Dimension, ValueInfoProto};

use crate::error::{Error, Result};
use crate::tensor;

/// An input or an output, as the model declares it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its element type, if the model gives one that this crate has.
    pub dtype: Option<DType>,
    /// Its shape, if the model gives its rank.
    pub shape: Option<Vec<Dim>>,
}

/// The length of one axis of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// This length alone.
    Fixed(usize),
    /// Any length, under a name such as `batch_size`.
    Named(String),
    /// Any length.
    Unknown,
}

impl Port {
    /// The port, and an error if its type is lacking.
    pub(crate) fn new(info: &ValueInfoProto) -> (Self, Result<()>) {
        let name = info.name.clone().unwrap_or_default();
        let tensor = info.r#type.as_ref().map(|it| it.tensor_type.as_ref());
        let dtype = match tensor {
            Some(None) => {
                Err(Error::lacks(format_args!("values that are not tensors, such as {name:?}")))
            }
            _ => tensor
                .flatten()
                .and_then(|it| it.elem_type)
                .filter(|it| it.0 != 0)
                .map(|it| tensor::dtype(it.0.into()))
                .transpose(),
        };
        let dim = |dim: &Dimension| match (dim.dim_value.map(usize::try_from), &dim.dim_param) {
            (Some(Ok(len)), _) => Dim::Fixed(len),
            (_, Some(name)) if !name.is_empty() => Dim::Named(name.clone()),
            _ => Dim::Unknown,
        };
        let shape = tensor
            .flatten()
            .and_then(|it| it.shape.as_ref())
            .map(|it| it.dim.iter().map(dim).collect());
        (Self { name, dtype: dtype.as_ref().ok().copied().flatten(), shape }, dtype.map(drop))
    }

    /// Refuses an input that is not as declared.
    pub(crate) fn check(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let fits = |dims: &Vec<Dim>| {
            dims.len() == shape.len()
                && dims
                    .iter()
                    .zip(shape)
                    .all(|(dim, len)| !matches!(dim, Dim::Fixed(fixed) if fixed != len))
        };
        if self.dtype.is_none_or(|it| it == dtype) && self.shape.as_ref().is_none_or(fits) {
            return Ok(());
        }
        Err(Error::Argument {
            name: self.name.clone(),
            message: format!("expected {self}, got {dtype} {shape:?}"),
        })
    }
}

/// It prints the type and the shape, as in `i64 [batch_size, 16]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype.map_or("?".into(), |it| it.to_string()).fmt(f)?;
        let Some(shape) = &self.shape else { return f.write_str(" of any shape") };
        let dims = shape.iter().map(|dim| match dim {
            Dim::Fixed(len) => len.to_string(),
            Dim::Named(name) => name.clone(),
            Dim::Unknown => "?".into(),
        });
        write!(f, " [{}]", Vec::from_iter(dims).join(", "))
    }
}
