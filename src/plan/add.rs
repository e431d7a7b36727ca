//! The weighted sum.

use super::call::Call;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::op::{Add, check_shape};
use crate::tensor::{Tensor, TensorRef};

impl Add {
    /// Returns the sum.
    pub fn forward<T: Element, D: Backend>(
        &self,
        a: &TensorRef<T, D>,
        b: &TensorRef<T, D>,
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `y`.
        unsafe { a.derive(a.shape(), |y| self.forward_into(a, b, y)) }
    }

    /// Writes the sum into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        a: &TensorRef<T, D>,
        b: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        check_shape("b", b.shape(), a.shape())?;
        let mut call = Call::on(a.device());
        let (b, data) = (call.read("b", b)?, call.map(["a", "y"], a, y)?);
        call.device().add(self.scales, b, data)
    }

    /// Replaces `a` with the sum.
    pub fn forward_in_place<T: Element, D: Backend>(
        &self,
        a: &mut TensorRef<T, D>,
        b: &TensorRef<T, D>,
    ) -> Result<()> {
        check_shape("b", b.shape(), a.shape())?;
        let mut call = Call::on(a.device());
        let (b, data) = (call.read("b", b)?, call.in_place("a", a)?);
        call.device().add(self.scales, b, data)
    }
}
