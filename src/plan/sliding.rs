//! The passes of pooling and unfolding.

use super::call::Call;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::op::{AvgPool, MaxPool, Unfold, check_shape};
use crate::tensor::{Layout, Tensor, TensorRef};

impl AvgPool {
    /// Returns the average of each window.
    pub fn forward<T: Element, D: Backend>(&self, x: &TensorRef<T, D>) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `y`.
        unsafe { x.derive(self.resolve(x.shape())?.1.shape(), |y| self.forward_into(x, y)) }
    }

    /// Writes the average of each window into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (pooling, expected) = self.resolve(x.shape())?;
        check_shape("y", y.shape(), expected.shape())?;
        let mut call = Call::on(x.device());
        let (x, y) = (call.read("x", x)?, call.write("y", y)?);
        call.device().pool_forward(&pooling, x, y)
    }

    /// Returns the gradient of an input of shape `x_shape`, given the output's.
    pub fn backward<T: Element, D: Backend>(
        &self,
        dy: &TensorRef<T, D>,
        x_shape: &[usize],
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `dx`.
        unsafe { dy.derive(x_shape, |dx| self.backward_into(dy, dx)) }
    }

    /// Writes the input's gradient into `dx`, given the output's.
    pub fn backward_into<T: Element, D: Backend>(
        &self,
        dy: &TensorRef<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (pooling, expected) =
            self.resolve(dx.shape()).map_err(|error| error.renamed("x", "dx"))?;
        check_shape("dy", dy.shape(), expected.shape())?;
        let mut call = Call::on(dy.device());
        let (dy, dx) = (call.read("dy", dy)?, call.write("dx", dx)?);
        call.device().pool_backward(&pooling, dy, dx)
    }
}

impl MaxPool {
    /// Returns the maximum of each window.
    pub fn forward<T: Element, D: Backend>(&self, x: &TensorRef<T, D>) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `y`.
        unsafe { x.derive(self.resolve(x.shape())?.1.shape(), |y| self.forward_into(x, y)) }
    }

    /// Writes the maximum of each window into `y`.
    pub fn forward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (windows, expected) = self.resolve(x.shape())?;
        check_shape("y", y.shape(), expected.shape())?;
        let mut call = Call::on(x.device());
        let (x, y) = (call.read("x", x)?, call.write("y", y)?);
        call.device().max_pool_forward(&windows, x, y)
    }

    /// Returns the gradient of `x`, given the output's.
    pub fn backward<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
    ) -> Result<Tensor<T, D>> {
        // SAFETY: the pass overwrites `dx`.
        unsafe { x.derive(x.shape(), |dx| self.backward_into(x, dy, dx)) }
    }

    /// Writes the gradient of `x` into `dx`, given the output's.
    pub fn backward_into<T: Element, D: Backend>(
        &self,
        x: &TensorRef<T, D>,
        dy: &TensorRef<T, D>,
        dx: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (windows, expected) = self.resolve(x.shape())?;
        check_shape("dy", dy.shape(), expected.shape())?;
        check_shape("dx", dx.shape(), x.shape())?;
        let mut call = Call::on(x.device());
        let (x, dy, dx) = (call.read("x", x)?, call.read("dy", dy)?, call.write("dx", dx)?);
        call.device().max_pool_backward(&windows, x, dy, dx)
    }
}

impl Unfold {
    /// Returns the windows of `image` as row-major columns.
    pub fn im2col<T: Element, D: Backend>(&self, image: &TensorRef<T, D>) -> Result<Tensor<T, D>> {
        let (_, layout) = self.resolve(image.shape())?;
        // SAFETY: the pass overwrites the columns.
        unsafe { Tensor::written_by(image.device(), layout, |y| self.im2col_into(image, y)) }
    }

    /// Writes the windows of `image` into `columns`.
    pub fn im2col_into<T: Element, D: Backend>(
        &self,
        image: &TensorRef<T, D>,
        columns: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (windows, expected) = self.resolve(image.shape())?;
        check_shape("columns", columns.shape(), expected.shape())?;
        let mut call = Call::on(image.device());
        let (image, columns) = (call.read("image", image)?, call.write("columns", columns)?);
        call.device().im2col(&windows, image, columns)
    }

    /// Returns the row-major image of shape `image_shape` in which each pixel is the sum of its
    /// entries in `columns`. This is the gradient of [`im2col`](Self::im2col).
    pub fn col2im<T: Element, D: Backend>(
        &self,
        columns: &TensorRef<T, D>,
        image_shape: &[usize],
    ) -> Result<Tensor<T, D>> {
        let layout = Layout::row_major(image_shape)?;
        // SAFETY: the pass overwrites the image.
        unsafe { Tensor::written_by(columns.device(), layout, |y| self.col2im_into(columns, y)) }
    }

    /// Overwrites each pixel of `image` with the sum of its entries in `columns`.
    pub fn col2im_into<T: Element, D: Backend>(
        &self,
        columns: &TensorRef<T, D>,
        image: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let (windows, expected) = self.resolve(image.shape())?;
        check_shape("columns", columns.shape(), expected.shape())?;
        let mut call = Call::on(columns.device());
        let (columns, image) = (call.read("columns", columns)?, call.write("image", image)?);
        call.device().col2im(&windows, columns, image)
    }
}
