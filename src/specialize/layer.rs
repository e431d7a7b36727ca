//! The typed face of a declared convolution or linear layer.

use std::marker::PhantomData;

use super::admit;
use super::declaration::{Declaration, Valid};
use super::options::LayerOptions;
use crate::backend::{Pass, Problem};
use crate::const_error::ConstError;
use crate::cpu::SerialLayer;
use crate::element::Element;
use crate::error::Result;
use crate::op::{ConvOrLinear, ParamGrads, check_per_channel, check_shape};
use crate::tensor::{Layout, Raw, RawMut, TensorRef};

/// Each activation must be as long as the declaration says.
#[expect(missing_debug_implementations, reason = "the declared type prints itself")]
pub struct FixedLayer<T> {
    /// Boxed, because they take kilobytes.
    inner: Box<(Problem, SerialLayer)>,
    element: PhantomData<T>,
}

impl<T: Element> FixedLayer<T> {
    pub fn new(
        declaration: &Declaration<LayerOptions>,
        weight: &TensorRef<T>,
        bias: Option<&TensorRef<T>>,
    ) -> Result<Self> {
        let Valid { op, x, weight: layout, y } = declaration.0.map_err(ConstError::error)?;
        let [x, y] = [x, y].map(|it| match (op.0, it.shape()) {
            (ConvOrLinear::Linear(_), &[.., features]) => {
                Layout::dense(&[it.len() / features, features])
            }
            _ => it,
        });
        let problem = op.0.problem(T::DTYPE, [&x, &layout, &y], "y")?;
        let inner = Box::new((problem, SerialLayer::new(&problem)?));
        let mut layer = Self { inner, element: PhantomData };
        layer.set_weights(weight, bias)?;
        Ok(layer)
    }

    pub fn set_weights(
        &mut self,
        weight: &TensorRef<T>,
        bias: Option<&TensorRef<T>>,
    ) -> Result<()> {
        let ((problem, layer), bias) = (&mut *self.inner, bias.map(TensorRef::raw));
        check_shape("weight", weight.shape(), problem.weight.shape())?;
        check_per_channel("bias", bias, problem.output_channels())?;
        layer.set_weights(weight.raw(), bias);
        Ok(())
    }

    #[inline]
    pub fn forward(&mut self, x: &[T], y: &mut [T]) {
        let (problem, layer) = &mut *self.inner;
        layer.correlate(
            Pass::Forward,
            &Raw::of(x, problem.x),
            &mut RawMut::dense(y, problem.y.shape()),
        );
    }

    #[inline]
    pub fn backward_input(&mut self, dy: &[T], dx: &mut [T]) {
        let (problem, layer) = &mut *self.inner;
        let dx = &mut RawMut::dense(dx, problem.x.shape());
        layer.correlate(Pass::BackwardInput, &Raw::of(dy, problem.y), dx);
    }

    pub fn backward_params(&mut self, x: &[T], dy: &[T], grads: ParamGrads<T>) -> Result<()> {
        let (problem, layer) = &mut *self.inner;
        let grads = admit(grads, problem.weight.shape(), problem.output_channels())?;
        layer.backward_params(Raw::of(x, problem.x), Raw::of(dy, problem.y), grads);
        Ok(())
    }
}
