//! RMS norm, which PyTorch spells out in other operators on the CPU. So the forward pass takes the place of
//! that composite, above autograd, and `monokern.torch._rms_norm` ties the backward pass to its result.

use monokern::{Element, Layout, RmsNorm, Tensor};
use pyo3::intern;
use pyo3::prelude::*;

use super::parameters::{Parameters, Rows, grads, result, zeros_if};
use crate::torch::call::{Call, LAYOUT, Outcome, TRACED, require};
use crate::torch::strides::Format;

pub fn forward<T: Element>(call: &Call) -> Outcome {
    let glue = call.py().import(intern!(call.py(), "monokern.torch._rms_norm"))?;
    require(!glue.call_method0(intern!(call.py(), "has_tangents"))?.is_truthy()?, TRACED)?;
    let x = call.input::<T>("input")?;
    require(Format::suggested(x.layout()) == Format::Contiguous, LAYOUT)?;
    let (split, weight) =
        (Rows::new(call, x.shape())?, Parameters::<T>::new(call, &[]).read("weight")?);
    let norm = RmsNorm::new().axes(split.row.len());
    let norm = call.get::<Option<f64>>("eps")?.map_or(norm, |eps| norm.eps(eps));
    let (mut y, mut invstd) =
        (call.output(Layout::row_major(x.shape())?)?, Tensor::zeros(split.rows)?);
    call.compute(|| norm.forward_into(&x, weight.as_deref(), Some(&mut invstd), &mut y))?;

    let results = (y, result::<T::Acc, _>(call, &invstd, &split.kept())?);
    let [x, row, weight, eps] =
        ["input", "normalized_shape", "weight", "eps"].map(|it| call.object(it));
    call.finish(
        glue.call_method1(intern!(call.py(), "attach"), (results, x?, row?, weight?, eps?))?,
    )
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
