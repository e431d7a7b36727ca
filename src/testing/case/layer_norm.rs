//! Layer norm. Its reference is batch norm's, with each row as a channel.

use super::{Case, Operation, Shapes, changes};
use crate::testing::array::{Array, volume};
use crate::testing::fault::Fault;
use crate::testing::inputs::{Arrays, Inputs, Pass};
use crate::testing::reference::norm::Normalization;
use crate::testing::setup::Setup;
use crate::testing::tolerance::{Sums, Tolerance};
use crate::{Backend, Element, Error, LayerNorm, Layout, ParamGrads, Result, Tensor, TensorRef};

/// A [`LayerNorm`]. Its inputs are `"x"`, and perhaps `"weight"` and `"bias"`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LayerNormCase {
    /// The shape of `x`.
    pub shape: Vec<usize>,
    /// How many of its last axes make a row.
    pub axes: usize,
    /// Whether there is a weight.
    pub weight: bool,
    /// Whether there is a bias.
    pub bias: bool,
    /// What is added to the variance.
    pub eps: f64,
    /// What the values of `x` lie around.
    pub center: f64,
}

impl LayerNormCase {
    /// Over the last axis, with a weight and a bias, on values around zero.
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), axes: 1, weight: true, bias: true, eps: 1e-5, center: 0.0 }
    }

    /// The descriptor with these options.
    pub fn descriptor(&self) -> LayerNorm {
        LayerNorm::new().axes(self.axes).eps(self.eps)
    }

    /// The axes that count the rows, and those of a row.
    pub(crate) fn split(&self) -> (&[usize], &[usize]) {
        self.shape.split_at(self.shape.len() - self.axes)
    }

    /// `values`, or copies of them for each row, as `(1, rows, elements)`.
    fn by_rows(&self, values: &Array) -> Array {
        let (rows, row) = self.split();
        Array::from_fn(&[1, volume(rows), volume(row)], |i| values.values[i % values.values.len()])
    }

    pub(crate) fn normalization(&self, x: &Array) -> Normalization {
        Normalization::new(self.by_rows(x), None, None, self.eps)
    }
}

impl Case for LayerNormCase {}

impl Operation for LayerNormCase {
    fn validate(&self) -> Result<()> {
        Layout::row_major(&self.shape)?;
        if !self.center.is_finite() {
            return Err(Error::option("center", "a finite number", self.center));
        }
        self.descriptor().split(&self.shape).map(|_| ())
    }

    fn tensors(&self) -> Shapes {
        let (shapes, (_, row)) = (Shapes::new(&self.shape, &self.shape), self.split());
        shapes.with("weight", row, self.weight).with("bias", row, self.bias)
    }

    fn sums(&self, pass: Pass, inputs: &Arrays) -> Sums {
        let (norm, (rows, row)) = (self.normalization(&inputs["x"]), self.split());
        let or =
            |name, default| self.by_rows(inputs.get(name).unwrap_or(&Array::new(&[], [default])));
        let (plain, weight, dy) = (norm.forward(None), or("weight", 1.0), or("dy", 0.0));
        let times = |factors: &Array| {
            let sizes = plain.magnitudes.times(&factors.magnitudes());
            Sums::new(plain.values.times(factors), sizes, plain.terms)
        };
        let (sums, shape) = match pass {
            Pass::Forward => (times(&weight).plus(&or("bias", 0.0)), &self.shape[..]),
            Pass::InputGradient => (norm.input_gradient(&dy.times(&weight)), &self.shape[..]),
            Pass::WeightGradient => {
                let Sums { values, magnitudes, terms, .. } = times(&dy);
                (
                    Sums::new(values.sums_along(2), magnitudes.sums_along(2), terms + volume(rows)),
                    row,
                )
            }
            Pass::BiasGradient => (Sums::along(&dy, 2), row),
        };
        Sums::new(
            Array::new(shape, sums.values.values),
            Array::new(shape, sums.magnitudes.values),
            sums.terms,
        )
    }

    fn compute<T: Element, D: Backend>(
        &self,
        pass: Pass,
        inputs: &Inputs<T, D>,
        output: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (norm, x, (rows, row)) = (self.descriptor(), &inputs["x"], self.split());
        let widened = |name| inputs.get(name).map(TensorRef::cast::<T::Acc>).transpose();
        let (weight, bias) = (widened("weight")?, widened("bias")?);
        if pass == Pass::Forward {
            return norm.forward_into(x, weight.as_deref(), bias.as_deref(), None, None, output);
        }
        let blank = |shape| Tensor::zeros_on(x.device(), Layout::row_major(shape)?);
        let (mut mean, mut invstd, mut gradient) = (blank(rows)?, blank(rows)?, blank(row)?);
        norm.forward_in_place(
            &mut *x.to_tensor()?,
            None,
            None,
            Some(&mut mean),
            Some(&mut invstd),
        )?;
        let (dy, grads) = (&inputs["dy"], ParamGrads::new());
        let grads = match pass {
            Pass::WeightGradient => grads.weight(&mut gradient),
            Pass::BiasGradient => grads.bias(&mut gradient),
            _ => {
                return norm.backward_into(x, dy, weight.as_deref(), &mean, &invstd, grads, output);
            }
        };
        norm.backward_params_into(x, dy, &mean, &invstd, grads)?;
        output.copy_from(&gradient)
    }

    fn code(&self) -> (String, Vec<String>) {
        let changes = changes!(self, Self::new(&[]), axes, weight, bias, eps, center);
        (format!("LayerNormCase::new(&{:?})", self.shape), changes)
    }

    fn tolerance(&self, _: bool) -> Tolerance {
        Tolerance::Direct
    }

    fn values(&self, name: &str, values: Array, _: Setup) -> Array {
        values.map(|value| if name == "x" { self.center + value } else { value })
    }

    /// Whether a gradient is then infinite or NaN depends on how its formula is arranged.
    fn takes_special(&self, pass: Pass) -> Option<&'static str> {
        (pass == Pass::Forward).then_some("x")
    }

    fn spoil_option(&mut self, fault: Fault) -> Option<()> {
        (fault == Fault::NegativeEps).then(|| self.eps = -1.0)
    }

    /// A small `eps` bends the function too sharply where a row's few values are close.
    fn smoothed(&self) -> Self {
        Self { eps: self.eps.max(0.01), center: 0.0, ..self.clone() }
    }
}
