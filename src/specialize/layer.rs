//! The typed face of a fixed convolution or linear layer.

use std::marker::PhantomData;

use super::admit;
use super::declaration::{Declaration, Valid};
use crate::const_error::ConstError;
use crate::cpu::{FixedLayer, Geometry};
use crate::element::Element;
use crate::error::Result;
use crate::op::{ParamGrads, check_per_channel, check_shape};
use crate::tensor::{Layout, Raw, RawMut, TensorRef};

/// Each activation must be as long as the declaration says.
#[expect(missing_debug_implementations, reason = "the declared type prints itself")]
pub struct Layer<T> {
    /// Boxed, because its layouts take kilobytes.
    fixed: Box<FixedLayer>,
    weight: Layout,
    outputs: usize,
    element: PhantomData<T>,
}

impl<T: Element> Layer<T> {
    pub fn new(
        declaration: &Declaration<Geometry>,
        weight: &TensorRef<T>,
        bias: Option<&TensorRef<T>>,
    ) -> Result<Self> {
        let Valid { op, weight: layout, .. } = declaration.0.map_err(ConstError::error)?;
        let mut layer = Self {
            fixed: Box::new(FixedLayer::new(&op, T::DTYPE)?),
            weight: layout,
            outputs: op.groups
                * if op.transposed { op.image_channels } else { op.position_channels },
            element: PhantomData,
        };
        layer.set_weights(weight, bias)?;
        Ok(layer)
    }

    pub fn set_weights(
        &mut self,
        weight: &TensorRef<T>,
        bias: Option<&TensorRef<T>>,
    ) -> Result<()> {
        let bias = bias.map(TensorRef::raw);
        check_shape("weight", weight.shape(), self.weight.shape())?;
        check_per_channel("bias", bias, self.outputs)?;
        self.fixed.set_weights(weight.raw(), bias);
        Ok(())
    }

    #[inline]
    pub fn forward(&mut self, x: &[T], y: &mut [T]) {
        self.fixed.forward(&Raw::flat(x), RawMut::flat(y));
    }

    #[inline]
    pub fn backward_input(&mut self, dy: &[T], dx: &mut [T]) {
        self.fixed.backward_input(&Raw::flat(dy), RawMut::flat(dx));
    }

    pub fn backward_params(&mut self, x: &[T], dy: &[T], grads: ParamGrads<T>) -> Result<()> {
        let grads = admit(grads, self.weight.shape(), self.outputs)?;
        self.fixed.backward_params(&Raw::flat(x), &Raw::flat(dy), grads);
        Ok(())
    }
}
