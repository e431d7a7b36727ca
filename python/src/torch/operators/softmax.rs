//! Softmax and its logarithm.

use monokern::{Element, Layout, LogSoftmax, Softmax};
use pyo3::intern;
use pyo3::prelude::*;

use crate::torch::call::{Call, Outcome, TYPE, require};

pub fn forward<T: Element>(call: &Call, is_log: bool) -> Outcome {
    let (x, axis) = (call.input::<T>("self")?, call.get("dim")?);
    require(!call.get::<bool>("half_to_float")?, TYPE)?;
    let mut y = call.output(Layout::row_major(x.shape())?)?;
    call.compute(|| match is_log {
        true => LogSoftmax::new(axis).forward_into(&x, &mut y),
        false => Softmax::new(axis).forward_into(&x, &mut y),
    })?;
    call.finish(y)
}

pub fn backward<T: Element>(call: &Call, is_log: bool) -> Outcome {
    let (dy, y, axis) = (call.input::<T>("grad_output")?, call.input("output")?, call.get("dim")?);
    let dtype = call.object("output")?.getattr(intern!(call.py(), "dtype"))?;
    require(call.object("input_dtype")?.is(dtype), TYPE)?;
    let mut dx = call.output(Layout::row_major(y.shape())?)?;
    call.compute(|| match is_log {
        true => LogSoftmax::new(axis).backward_into(&y, &dy, &mut dx),
        false => Softmax::new(axis).backward_into(&y, &dy, &mut dx),
    })?;
    call.finish(dx)
}
