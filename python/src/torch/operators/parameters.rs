//! A norm's parameters and statistics.
//!
//! The kernels take them in the type of sums. PyTorch has them all in that type or all in the input's.
//! They are small, so they are copied.

use std::marker::PhantomData;

use monokern::{DType, Element, Layout, ParamGrads, Tensor, TensorRef};
use pyo3::prelude::*;

use crate::torch::call::{Call, Outcome, SHAPE, require};

pub struct Parameters<'a, 'py, T> {
    call: &'a Call<'a, 'py>,
    is_wide: bool,
    element: PhantomData<T>,
}

impl<'a, 'py, T: Element> Parameters<'a, 'py, T> {
    /// The first of `names` that is given decides their type.
    pub fn new(call: &'a Call<'a, 'py>, names: &[&str]) -> Self {
        let dtype = names.iter().find_map(|name| call.dtype(name).ok());
        Self { call, is_wide: dtype == Some(DType::of::<T::Acc>()), element: PhantomData }
    }

    pub fn read(&self, name: &str) -> Outcome<Option<Tensor<T::Acc>>> {
        let copy = match self.is_wide {
            true => self.call.optional::<T::Acc>(name)?.map(|it| it.cast()),
            false => self.call.optional::<T>(name)?.map(|it| it.cast()),
        };
        Ok(copy.transpose()?)
    }

    /// A parameter that must be given.
    pub fn required(&self, name: &str) -> Outcome<Tensor<T::Acc>> {
        self.read(name)?.ok_or(SHAPE)
    }

    /// Stores new values in two arguments: in both or, if the call is declined, in neither.
    pub fn update(&self, names: [&str; 2], values: &[Tensor<T::Acc>; 2]) -> Outcome<()> {
        fn store<U: Element>(
            call: &Call,
            names: [&str; 2],
            values: &[Tensor<impl Element>; 2],
        ) -> Outcome<()> {
            let targets = [call.written::<U>(names[0])?, call.written(names[1])?];
            Ok(targets
                .into_iter()
                .zip(values)
                .try_for_each(|(mut it, values)| it.copy_from(values))?)
        }
        match self.is_wide {
            true => store::<T::Acc>(self.call, names, values),
            false => store::<T>(self.call, names, values),
        }
    }

    /// A new contiguous tensor of `shape` with these values.
    pub fn result(&self, values: &TensorRef<T::Acc>, shape: &[usize]) -> Outcome {
        match self.is_wide {
            true => result::<T::Acc, _>(self.call, values, shape),
            false => result::<T, _>(self.call, values, shape),
        }
    }

    /// The same in their own shape, if there are any.
    pub fn optional_result(&self, values: Option<Tensor<T::Acc>>) -> Outcome<Option<Py<PyAny>>> {
        values.map(|it| self.result(&it, it.shape())).transpose()
    }

    /// The statistics of a batch norm that was not training.
    pub fn empty_result(&self) -> Outcome {
        let dtype = if self.is_wide { T::Acc::DTYPE } else { T::DTYPE };
        Ok(self.call.host.allocate(self.call.py(), dtype, &Layout::row_major(&[0])?)?.unbind())
    }
}

pub fn result<U: Element, A: Element>(
    call: &Call,
    values: &TensorRef<A>,
    shape: &[usize],
) -> Outcome {
    let mut result = call.output::<U>(Layout::row_major(shape)?)?;
    result.view_mut().reshape(values.shape())?.copy_from(values)?;
    call.finish(result)
}

/// Room for a gradient, if it is `wanted`.
pub fn zeros_if<A: Element>(wanted: bool, shape: &[usize]) -> Outcome<Option<Tensor<A>>> {
    Ok(wanted.then(|| Tensor::zeros(shape)).transpose()?)
}

pub fn grads<'a, T: Element>(
    weight: Option<&'a mut TensorRef<T>>,
    bias: Option<&'a mut TensorRef<T>>,
) -> ParamGrads<'a, T> {
    let grads = weight.into_iter().fold(ParamGrads::new(), ParamGrads::weight);
    bias.into_iter().fold(grads, ParamGrads::bias)
}

/// How a layer norm or an RMS norm divides the axes of its input.
pub struct Rows<'a> {
    /// The axes that count the rows, and those of one row.
    pub rows: &'a [usize],
    pub row: &'a [usize],
}

impl<'a> Rows<'a> {
    pub fn new(call: &Call, x: &'a [usize]) -> Outcome<Self> {
        let row: Vec<usize> = call.get("normalized_shape")?;
        require(!row.is_empty() && x.ends_with(&row), SHAPE)?;
        let (rows, row) = x.split_at(x.len() - row.len());
        Ok(Self { rows, row })
    }

    /// PyTorch's shape for a statistic.
    pub fn kept(&self) -> Vec<usize> {
        self.rows.iter().copied().chain(self.row.iter().map(|_| 1)).collect()
    }
}
