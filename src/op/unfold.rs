//! `im2col` and `col2im`.

use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use super::per_axis::PerAxis;
use super::placement::{Placement, placement_options};
use crate::backend::{Backend, Window, Windows};
use crate::const_error::ConstError;
use crate::error::Result;
use crate::tensor::Layout;

/// Sliding windows laid out as columns: `torch.nn.functional.unfold` and `fold`, in one, two or
/// three dimensions.
///
/// An image is `(N, C, spatial...)`, and its columns are `(N, C × taps, windows)`.
/// [`Conv`](crate::Conv) does not need them: it reads windows where they lie.
///
/// ```
/// use monokern::{Tensor, Unfold};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0], &[1, 1, 3])?;
/// let columns = Unfold::new(2).im2col(&x)?;
/// assert_eq!(columns.to_vec()?, [1.0, 2.0, 2.0, 3.0]);
/// assert_eq!(Unfold::new(2).col2im(&columns, x.shape())?.to_vec()?, [1.0, 4.0, 3.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Unfold {
    kernel: PerAxis,
    placement: Placement,
}

#[operator(unfold, required)]
impl Unfold {
    /// Windows with PyTorch's defaults: stride 1, no padding, no dilation.
    pub fn new(kernel: impl Into<PerAxis>) -> Self {
        Self { kernel: kernel.into(), placement: Placement::DEFAULT }
    }

    placement_options!(stride, dilation);

    /// Adds zeros at both ends of each axis.
    pub fn padding(self, padding: impl Into<PerAxis>) -> Self {
        let padding = padding.into();
        self.asymmetric_padding(padding, padding)
    }

    /// Pads the two ends of each axis by different amounts.
    pub fn asymmetric_padding(
        mut self,
        begin: impl Into<PerAxis>,
        end: impl Into<PerAxis>,
    ) -> Self {
        (self.placement.pad_begin, self.placement.pad_end) = (begin.into(), end.into());
        self
    }

    /// The shape of the columns of an image of the given shape.
    pub fn output_shape(&self, image: &[usize]) -> Result<Vec<usize>> {
        Ok(self.resolve(image)?.1.shape().to_vec())
    }

    /// Returns the windows of `image` as row-major columns.
    #[pass(columns = Ok(self.resolve(image.shape())?.1))]
    fn im2col(&self, device: &impl Backend, image: In, columns: Out) -> Result<()> {
        let (windows, expected) = self.resolve(image.shape())?;
        check_shape("columns", columns.shape(), expected.shape())?;
        device.im2col(&windows, image, columns)
    }

    /// Returns the row-major image of shape `image_shape` in which each pixel is the sum of its
    /// entries in `columns`. This is the gradient of [`im2col`](Self::im2col).
    #[pass(image = Layout::row_major(image_shape), given = image_shape as like)]
    fn col2im(&self, device: &impl Backend, columns: In, image: Out) -> Result<()> {
        let (windows, expected) = self.resolve(image.shape())?;
        check_shape("columns", columns.shape(), expected.shape())?;
        device.col2im(&windows, columns, image)
    }

    /// The windows and their row-major columns.
    pub(crate) fn resolve(&self, image: &[usize]) -> Result<(Windows, Layout)> {
        let windows = self
            .placement
            .over("image", image, self.kernel)
            .map_err(ConstError::error)?
            .count_positions(false)
            .map_err(ConstError::error)?;
        let product = |start: usize, len: fn(&Window) -> usize| {
            windows.axes.iter().map(len).fold(start, usize::saturating_mul)
        };
        let columns = [
            image[0],
            product(image[1], |window| window.kernel),
            product(1, |window| window.positions),
        ];
        Ok((windows, Layout::row_major(&columns)?))
    }
}
