//! The typed face of a fixed batch norm.

use std::marker::PhantomData;

use super::admit;
use super::declaration::{Declaration, Valid};
use crate::const_error::ConstError;
use crate::cpu::{FixedNorm, NormOptions};
use crate::element::Element;
use crate::error::Result;
use crate::op::{ParamGrads, check_per_channel};
use crate::tensor::{Raw, RawMut, TensorRef, View};

/// Each activation must be as long as the declaration says.
#[expect(missing_debug_implementations, reason = "the declared type prints itself")]
pub struct Norm<T> {
    /// Boxed, because its layouts take a kilobyte.
    fixed: Box<FixedNorm>,
    channels: usize,
    element: PhantomData<T>,
}

impl<T: Element> Norm<T> {
    pub fn new(
        declaration: &Declaration<NormOptions>,
        weight: Option<&TensorRef<T::Acc>>,
        bias: Option<&TensorRef<T::Acc>>,
    ) -> Result<Self> {
        let Valid { op, x, .. } = declaration.0.map_err(ConstError::error)?;
        let fixed = Box::new(FixedNorm::new(op, x.shape(), T::DTYPE)?);
        let mut norm = Self { fixed, channels: x.shape()[1], element: PhantomData };
        norm.set_weights(weight, bias)?;
        Ok(norm)
    }

    pub fn set_weights(
        &mut self,
        weight: Option<&TensorRef<T::Acc>>,
        bias: Option<&TensorRef<T::Acc>>,
    ) -> Result<()> {
        let (weight, bias) = (weight.map(TensorRef::raw), bias.map(TensorRef::raw));
        check_per_channel("weight", weight, self.channels)?;
        check_per_channel("bias", bias, self.channels)?;
        self.fixed.set_weights(weight, bias);
        Ok(())
    }

    pub fn set_running(&mut self, mean: &TensorRef<T::Acc>, var: &TensorRef<T::Acc>) -> Result<()> {
        check_per_channel("running_mean", Some(mean.raw()), self.channels)?;
        check_per_channel("running_var", Some(var.raw()), self.channels)?;
        self.fixed.set_running(mean.raw(), var.raw());
        Ok(())
    }

    /// The running mean and variance.
    pub fn running(&self) -> [View<'_, T::Acc>; 2] {
        let view = |values| View::new(values, &[self.channels]).expect("there is a value for each");
        self.fixed.running().map(view)
    }

    #[inline]
    pub fn forward(&mut self, x: &[T], y: &mut [T]) {
        self.fixed.forward(&Raw::flat(x), RawMut::flat(y));
    }

    pub fn backward(
        &mut self,
        x: &[T],
        dy: &[T],
        grads: ParamGrads<T::Acc>,
        dx: Option<&mut [T]>,
    ) -> Result<()> {
        let grads = admit(grads, &[self.channels], self.channels)?;
        self.fixed.backward(&Raw::flat(x), &Raw::flat(dy), grads, dx.map(RawMut::flat));
        Ok(())
    }
}
