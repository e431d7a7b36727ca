//! Average pooling and max pooling.

use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, IndexIn, IndexOut, Out};
use super::per_axis::PerAxis;
use super::placement::{Placement, placement_options};
use crate::backend::{Backend, Divisor, Pooling, Side, Window, Windows};
use crate::const_error::ConstError;
use crate::error::{Error, Result};
use crate::tensor::Layout;

/// Average pooling in one, two or three dimensions, as in `torch.nn.functional.avg_pool2d`.
///
/// `x` is `(N, C, spatial...)`.
///
/// ```
/// use monokern::{AvgPool, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 3.0, 8.0], &[1, 1, 3])?;
/// assert_eq!(AvgPool::new(2).ceil_mode(true).forward(&x)?.to_vec()?, [2.0, 8.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct AvgPool {
    kernel: PerAxis,
    placement: Placement,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Option<usize>,
}

#[operator(avg_pool, required)]
impl AvgPool {
    /// Pooling with PyTorch's defaults: windows side by side, and no padding.
    pub fn new(kernel: impl Into<PerAxis>) -> Self {
        let kernel = kernel.into();
        let placement = Placement { stride: kernel, ..Placement::DEFAULT };
        Self { kernel, placement, ceil_mode: false, count_include_pad: true, divisor: None }
    }

    placement_options!(stride, dilation, asymmetric_padding);

    /// Adds zeros at both ends of each axis: at most half the kernel.
    pub fn padding(mut self, padding: impl Into<PerAxis>) -> Self {
        let padding = padding.into();
        (self.placement.pad_begin, self.placement.pad_end) = (padding, padding);
        self
    }

    /// Whether a last window may overhang the padded input. The overhang is never counted, and no
    /// window starts past the input.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether padding counts towards a window's divisor, as it does by default.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }

    /// Divides every window's sum by `divisor` rather than by its size.
    pub fn divisor_override(self, divisor: usize) -> Self {
        Self { divisor: Some(divisor), ..self }
    }

    /// The shape of `y`, for an `x` of the given shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        Ok(self.resolve(x)?.1.shape().to_vec())
    }

    /// Returns the average of each window.
    #[pass(y = x.result_like(self.resolve(x.shape())?.1.shape()))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        let (pooling, expected) = self.resolve(x.shape())?;
        check_shape("y", y.shape(), expected.shape())?;
        device.pool_forward(&pooling, x, y)
    }

    /// Returns the gradient of an input of shape `x_shape`, given the output's.
    #[pass(dx = dy.result_like(x_shape), given = x_shape as x)]
    fn backward(&self, device: &impl Backend, dy: In, dx: Out) -> Result<()> {
        let (pooling, expected) =
            self.resolve(dx.shape()).map_err(|error| error.renamed("x", "dx"))?;
        check_shape("dy", dy.shape(), expected.shape())?;
        device.pool_backward(&pooling, dy, dx)
    }

    /// The pooling and its row-major output.
    pub(crate) fn resolve(&self, x: &[usize]) -> Result<(Pooling, Layout)> {
        let (windows, y) = place(&self.placement, self.kernel, self.ceil_mode, x)?;
        let divisor = match self.divisor {
            Some(0) => return Err(Error::option("divisor_override", "at least 1", 0)),
            Some(divisor) => Divisor::Fixed(divisor),
            None if self.count_include_pad => Divisor::Padded,
            None => Divisor::Inside,
        };
        Ok((Pooling { windows, divisor }, y))
    }
}

/// Max pooling in one, two or three dimensions, as in `torch.nn.functional.max_pool2d`.
///
/// `x` is `(N, C, spatial...)`. A window picks its last NaN if it has any, and otherwise its first
/// maximum in row-major order. The backward pass finds that pixel again, or is given its
/// [index](Self::forward_with_indices).
///
/// ```
/// use monokern::{MaxPool, Tensor};
///
/// let x = Tensor::from_vec(vec![1.0f32, 3.0, 3.0, 2.0], &[1, 1, 4])?;
/// let pool = MaxPool::new(2).stride(1);
/// assert_eq!(pool.forward(&x)?.to_vec()?, [3.0; 3]);
/// let dy = Tensor::full(&[1, 1, 3], 1.0)?;
/// assert_eq!(pool.backward(&x, &dy)?.to_vec()?, [0.0, 2.0, 1.0, 0.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct MaxPool {
    kernel: PerAxis,
    placement: Placement,
    ceil_mode: bool,
}

#[operator(max_pool, required)]
impl MaxPool {
    /// Pooling with PyTorch's defaults: windows side by side, no padding and no dilation.
    pub fn new(kernel: impl Into<PerAxis>) -> Self {
        let kernel = kernel.into();
        let placement = Placement { stride: kernel, ..Placement::DEFAULT };
        Self { kernel, placement, ceil_mode: false }
    }

    placement_options!(stride, dilation, asymmetric_padding);

    /// Adds negative infinity at both ends of each axis: at most half the kernel.
    pub fn padding(mut self, padding: impl Into<PerAxis>) -> Self {
        let padding = padding.into();
        (self.placement.pad_begin, self.placement.pad_end) = (padding, padding);
        self
    }

    /// Whether a last window may overhang the padded input. No window starts past the input.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// The shape of `y`, for an `x` of the given shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        Ok(self.resolve(x)?.1.shape().to_vec())
    }

    /// Returns the maximum of each window.
    #[pass(y = x.result_like(self.resolve(x.shape())?.1.shape()))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        let (windows, expected) = self.resolve(x.shape())?;
        check_shape("y", y.shape(), expected.shape())?;
        device.max_pool_forward(&windows, x, y, None)
    }

    /// Returns the maximum of each window and its index, as PyTorch's `return_indices` does.
    ///
    /// An index counts the pixels of one channel of one image in row-major order, whatever the
    /// layout. A window that has only padding gets −1.
    ///
    /// ```
    /// use monokern::{MaxPool, Tensor};
    ///
    /// let x = Tensor::from_vec(vec![1.0f32, 3.0, 5.0, 2.0], &[1, 1, 4])?;
    /// let pool = MaxPool::new(2);
    /// let (y, indices) = pool.forward_with_indices(&x)?;
    /// assert_eq!(indices.to_vec()?, [1, 2]);
    /// let dx = pool.backward_with_indices(&y, &indices, x.shape())?;
    /// assert_eq!(dx.to_vec()?, [0.0, 3.0, 5.0, 0.0]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    #[pass(y = self.forward_layout_of_y(x), indices = self.forward_layout_of_y(x))]
    fn forward_with_indices(
        &self,
        device: &impl Backend,
        x: In,
        y: Out,
        indices: IndexOut,
    ) -> Result<()> {
        let (windows, expected) = self.resolve(x.shape())?;
        check_shape("y", y.shape(), expected.shape())?;
        check_shape("indices", indices.shape(), expected.shape())?;
        device.max_pool_forward(&windows, x, y, Some(indices))
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = x.result_like(x.shape()))]
    fn backward(&self, device: &impl Backend, x: In, dy: In, dx: Out) -> Result<()> {
        let (windows, expected) = self.resolve(x.shape())?;
        check_shape("dy", dy.shape(), expected.shape())?;
        check_shape("dx", dx.shape(), x.shape())?;
        device.max_pool_backward(&windows, x, dy, dx)
    }

    /// Returns the gradient of an input of shape `x_shape`, given the output's and the
    /// [indices](Self::forward_with_indices).
    ///
    /// A window whose index is negative or past the last pixel gives no gradient. One whose index
    /// names a pixel outside it gives its gradient either to that pixel or to none.
    #[pass(dx = dy.result_like(x_shape), given = x_shape as x)]
    fn backward_with_indices(
        &self,
        device: &impl Backend,
        dy: In,
        indices: IndexIn,
        dx: Out,
    ) -> Result<()> {
        let (windows, expected) =
            self.resolve(dx.shape()).map_err(|error| error.renamed("x", "dx"))?;
        check_shape("dy", dy.shape(), expected.shape())?;
        check_shape("indices", indices.shape(), expected.shape())?;
        device.max_pool_scatter(&windows, dy, indices, dx)
    }

    /// The windows and the row-major output. With dilation, a window's taps may all be padding.
    pub(crate) fn resolve(&self, x: &[usize]) -> Result<(Windows, Layout)> {
        place(&self.placement, self.kernel, self.ceil_mode, x)
    }
}

/// A pooling's windows and its row-major output.
fn place(
    placement: &Placement,
    kernel: PerAxis,
    ceil_mode: bool,
    x: &[usize],
) -> Result<(Windows, Layout)> {
    let windows = placement.over("x", x, kernel).map_err(ConstError::error)?;
    for &Window { kernel, pad_begin, pad_end, .. } in windows.spatial() {
        let (most, words) = if pad_begin == pad_end {
            (kernel / 2, "at most half of")
        } else {
            (kernel - 1, "less than")
        };
        if pad_begin.max(pad_end) > most {
            return Err(Error::option(
                "padding",
                format_args!("{words} the kernel's {kernel}"),
                pad_begin.max(pad_end),
            ));
        }
    }
    let windows = windows.count_positions(ceil_mode).map_err(ConstError::error)?;
    Ok((windows, windows.layout(x[0], x[1], Side::Positions).map_err(ConstError::error)?))
}
