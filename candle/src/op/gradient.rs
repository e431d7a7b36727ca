//! Gives a gradient to candle as the result of an operation that has no backward pass.
//!
//! As a plain tensor it would count as a constant, and a second derivative would be wrong with no
//! error.

use std::sync::Mutex;

use candle_core::{CpuStorage, CustomOp3, Layout, Result, Shape, Tensor};

use super::storage::Output;
use super::{Fallible, Float, Gradients};

/// An operation whose result has been computed already.
struct Gradient(Mutex<Option<(CpuStorage, Shape)>>);

impl CustomOp3 for Gradient {
    fn name(&self) -> &'static str {
        "monokern gradient (there are no second derivatives)"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let result = self.0.lock().ok().and_then(|mut result| result.take());
        Ok(result.expect("candle runs an operation once"))
    }
}

/// The gradients of `x`, the weight and the bias, as functions of `x`, the weight and `dy`.
pub(super) fn gradients<T: Float, P: Float>(
    [x, weight, dy]: [&Tensor; 3],
    dx: Option<Output<T>>,
    [dweight, dbias]: [Option<Output<P>>; 2],
) -> Fallible<Gradients> {
    let tensor = |result: Option<(CpuStorage, Shape)>| {
        result.map(|it| x.apply_op3(weight, dy, Gradient(Mutex::new(Some(it))))).transpose()
    };
    let [dweight, dbias] = [dweight, dbias].map(|it| tensor(it.map(Output::into_storage)));
    Ok((tensor(dx.map(Output::into_storage))?, dweight?, dbias?))
}
