//! RMS norm. On the CPU PyTorch spells it out in other operators, so it is sent to the fused one that
//! GPUs use, whose derivatives PyTorch knows.

use monokern::{Element, Layout, RmsNorm, Tensor, TensorRef};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::parameters::{Parameters, Rows, grads, result, zeros_if};
use crate::torch::call::{Call, LAYOUT, Outcome, SHAPE, require};
use crate::torch::host::overload;
use crate::torch::strides::Format;

pub fn redirect<T: Element>(call: &Call) -> Outcome {
    static FUSED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (x, weight) = (call.input::<T>("input")?, call.optional::<T>("weight")?);
    let Rows { row, .. } = rows(call, &x)?;
    require(weight.is_none_or(|it| it.shape() == row), SHAPE)?;
    let fused = FUSED
        .get_or_try_init(call.py(), || overload(call.py(), "_fused_rms_norm").map(Bound::unbind))?;
    let [x, row, weight, eps] =
        ["input", "normalized_shape", "weight", "eps"].map(|it| call.object(it));
    call.finish(fused.bind(call.py()).call1((x?, row?, weight?, eps?))?.get_item(0)?)
}

pub fn forward<T: Element>(call: &Call) -> Outcome {
    let x = call.input::<T>("input")?;
    let split = rows(call, &x)?;
    let weight = Parameters::<T>::new(call, &[]).read("weight")?;
    let norm = RmsNorm::new().axes(split.row.len());
    let norm = call.get::<Option<f64>>("eps")?.map_or(norm, |eps| norm.eps(eps));
    let (mut y, mut invstd) =
        (call.output(Layout::row_major(x.shape())?)?, Tensor::zeros(split.rows)?);
    call.compute(|| norm.forward_into(&x, weight.as_deref(), Some(&mut invstd), &mut y))?;
    call.finish((y, result::<T::Acc, _>(call, &invstd, &split.kept())?))
}

pub fn backward<T: Element>(call: &Call) -> Outcome {
    let (dy, x) = (call.input::<T>("grad_out")?, call.input::<T>("input")?);
    let Rows { rows, row } = Rows::new(call, x.shape())?;
    let parameters = Parameters::<T>::new(call, &[]);
    let (weight, invstd) = (parameters.read("weight")?, call.input("rstd")?.reshape(rows)?);
    let wanted: [bool; 2] = call.get("output_mask")?;
    let mut dx = call.output_if(wanted[0], Layout::row_major(x.shape())?)?;
    let mut dweight = zeros_if(wanted[1] && weight.is_some(), row)?;
    call.compute(|| {
        let (norm, grads) = (RmsNorm::new().axes(row.len()), grads(dweight.as_deref_mut(), None));
        match &mut dx {
            Some(dx) => norm.backward_into(&x, &dy, weight.as_deref(), &invstd, grads, dx),
            None => norm.backward_params_into(&x, &dy, &invstd, grads),
        }
    })?;
    call.finish((dx, parameters.optional_result(dweight)?))
}

fn rows<'a, T: Element>(call: &Call, x: &'a TensorRef<T>) -> Outcome<Rows<'a>> {
    require(Format::suggested(x.layout()) == Format::Contiguous, LAYOUT)?;
    Rows::new(call, x.shape())
}
