//! The convolution descriptor.

use super::per_axis::PerAxis;
use super::placement::{Placement, placement_options, spatial_rank};
use crate::backend::{Algorithm, SPATIAL_AXES, Side, Windows};
use crate::const_error::{ConstError, ConstResult, attempt};
use crate::error::{Error, Result};
use crate::tensor::{Layout, MAX_LEN};

/// A convolution in one, two or three dimensions, as in `torch.nn.functional.conv2d`.
///
/// | tensor | shape |
/// | --- | --- |
/// | `x` | `(N, C_in, spatial...)` |
/// | `weight` | `(C_out, C_in / groups, kernel...)`; if transposed, `(C_in, C_out / groups, kernel...)` |
/// | `bias` | `(C_out)` |
/// | `y` | `(N, C_out, spatial...)` |
///
/// The tensors give the number of dimensions and the kernel's size. Options are checked when they
/// are used. A NaN or an infinity in the tensor that the windows slide over reaches only the
/// windows that hold it. Whether one in the other operand meets the padding is unspecified.
///
/// ```
/// use monokern::{Conv, Tensor};
///
/// let x = Tensor::full(&[1, 3, 8, 8], 1.0f32)?;
/// let weight = Tensor::full(&[16, 3, 3, 3], 0.5)?;
/// let y = Conv::new().stride(2).padding(1).forward(&x, &weight, None)?;
/// assert_eq!(y.shape(), [1, 16, 4, 4]);
/// assert_eq!(y.get(&[0, 0, 0, 0]), Some(6.0));
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Conv {
    pub(crate) placement: Placement,
    same: bool,
    pub(crate) output_padding: PerAxis,
    pub(crate) groups: usize,
    pub(crate) transposed: bool,
    pub(crate) algorithm: Algorithm,
    pub(crate) allows_tf32: bool,
    pub(crate) zeroes_subnormals: bool,
}

impl Default for Conv {
    fn default() -> Self {
        Self::new()
    }
}

impl Conv {
    /// A convolution with PyTorch's defaults: stride 1, no padding, no dilation, one group.
    pub const fn new() -> Self {
        Self {
            placement: Placement::DEFAULT,
            same: false,
            output_padding: PerAxis::all(0),
            groups: 1,
            transposed: false,
            algorithm: Algorithm::Auto,
            allows_tf32: false,
            zeroes_subnormals: false,
        }
    }

    placement_options!(stride, dilation);

    /// Adds zeros at both ends of each axis. A transposed convolution crops its output instead.
    pub fn padding(self, padding: impl Into<PerAxis>) -> Self {
        let padding = padding.into();
        self.asymmetric_padding(padding, padding)
    }

    /// Pads the two ends of each axis by different amounts.
    pub fn asymmetric_padding(self, begin: impl Into<PerAxis>, end: impl Into<PerAxis>) -> Self {
        self.padded(begin.into(), end.into())
    }

    pub(crate) const fn padded(mut self, begin: PerAxis, end: PerAxis) -> Self {
        (self.placement.pad_begin, self.placement.pad_end) = (begin, end);
        Self { same: false, ..self }
    }

    /// Pads so that the output is as large as the input, with the odd zero at the end.
    /// As in PyTorch, the stride must be 1 and the convolution not transposed.
    pub const fn same_padding(self) -> Self {
        Self { same: true, ..self.padded(PerAxis::all(0), PerAxis::all(0)) }
    }

    /// Splits the input and output channels into independent groups.
    pub const fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Makes this a transposed convolution, as in `torch.nn.functional.conv_transpose2d`.
    pub const fn transposed(self, transposed: bool) -> Self {
        Self { transposed, ..self }
    }

    /// Lengthens each axis of a transposed convolution's output, by less than the stride or the
    /// dilation.
    pub fn output_padding(self, output_padding: impl Into<PerAxis>) -> Self {
        Self { output_padding: output_padding.into(), ..self }
    }

    /// Sets how the convolution may be computed.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Lets a GPU with tensor cores round `f32` factors to TF32, which has 10 bits of fraction, and
    /// multiply them several times as fast. Sums stay in `f32`. Nothing else is affected.
    pub fn allow_tf32(self, allows_tf32: bool) -> Self {
        Self { allows_tf32, ..self }
    }

    /// Makes [`pack`](Self::pack) store zero for each weight that is subnormal in the type of the
    /// sums. Some processors multiply those many times more slowly. Nothing else is affected.
    pub const fn pack_without_subnormals(self, zeroes_subnormals: bool) -> Self {
        Self { zeroes_subnormals, ..self }
    }

    /// The shape of `y`, for an `x` and a `weight` of the given shapes.
    pub fn output_shape(&self, x: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        Ok(self.resolve(x, weight).map_err(ConstError::error)?.1.shape().to_vec())
    }

    /// The windows and the row-major output. A transposed convolution's windows slide over `y`.
    pub(crate) const fn resolve(
        &self,
        x: &[usize],
        weight: &[usize],
    ) -> ConstResult<(Windows, Layout)> {
        attempt!(spatial_rank("x", x));
        attempt!(Layout::checked(weight));
        if weight.len() != x.len() {
            let message = "expected {} axes, as x has, got shape []";
            return Err(ConstError::shape("weight", message, &[x.len()]).listing(weight));
        }
        let channels = attempt!(self.output_channels(x, weight));
        let windows = attempt!(self.windows(x, PerAxis::each(weight.split_at(2).1)));
        let side = if self.transposed { Side::Image } else { Side::Positions };
        Ok((windows, attempt!(windows.layout(x[0], channels, side))))
    }

    /// Checks what can be checked of `x` and `dy` when the weight's shape is not known.
    pub(super) fn check_without_weight(&self, x: &[usize], dy: &[usize]) -> Result<()> {
        self.placement.over("x", x, 1.into()).map_err(ConstError::error)?;
        if dy.len() != x.len() || dy[0] != x[0] {
            let expected = format_args!("the batch and the axes of x's shape {x:?}");
            return Err(Error::shape("dy", expected, dy));
        }
        self.check_groups(x[1]).map_err(ConstError::error)?;
        self.check_groups(dy[1]).map_err(ConstError::error)
    }

    const fn check_groups(&self, channels: usize) -> ConstResult<()> {
        if self.groups == 0 || !channels.is_multiple_of(self.groups) {
            let message = "expected a number of groups that divides {} channels, got {}";
            return Err(ConstError::option("groups", message, &[channels, self.groups]));
        }
        Ok(())
    }

    const fn output_channels(&self, x: &[usize], weight: &[usize]) -> ConstResult<usize> {
        attempt!(self.check_groups(x[1]));
        let (axis, inputs) = if self.transposed { (0, x[1]) } else { (1, x[1] / self.groups) };
        if weight[axis] != inputs {
            let message = "expected {} input channels on axis {}, \
                           for x's {} channels in {} group(s), got shape []";
            let numbers = [inputs, axis, x[1], self.groups];
            return Err(ConstError::shape("weight", message, &numbers).listing(weight));
        }
        attempt!(self.check_groups(weight[0]));
        Ok(if self.transposed { weight[1].saturating_mul(self.groups) } else { weight[0] })
    }

    /// The shape of the weight between so many input and output channels.
    pub(crate) fn weight_shape(
        &self,
        [inputs, outputs]: [usize; 2],
        kernel: PerAxis,
        rank: usize,
    ) -> Result<Vec<usize>> {
        self.check_groups(inputs).map_err(ConstError::error)?;
        self.check_groups(outputs).map_err(ConstError::error)?;
        let (outer, inner) = if self.transposed { (inputs, outputs) } else { (outputs, inputs) };
        Ok([
            &[outer, inner / self.groups],
            &kernel.resolve("kernel", rank, 1).map_err(ConstError::error)?[..rank],
        ]
        .concat())
    }

    /// The windows on `rank` axes, with their padding but no image yet, and the output padding.
    pub(crate) const fn placed(
        &self,
        kernel: PerAxis,
        rank: usize,
    ) -> ConstResult<(Windows, [usize; SPATIAL_AXES])> {
        let pixel = [1; 2 + SPATIAL_AXES].split_at(2 + rank).0;
        let mut windows = attempt!(self.placement.over("x", pixel, kernel));
        let extras = attempt!(self.output_padding.resolve("output_padding", rank, 0));
        let mut axis = 0;
        while axis < rank {
            let (window, extra) = (&mut windows.spatial_mut()[axis], extras[axis]);
            if self.same {
                if self.transposed || window.stride != 1 {
                    let message = if self.transposed {
                        "expected no transposition for \"same\" padding, got a transposed convolution"
                    } else {
                        "expected stride 1 for \"same\" padding, got {}"
                    };
                    return Err(ConstError::option("padding", message, &[window.stride]));
                }
                (window.pad_begin, window.pad_end) =
                    (window.reach() / 2, window.reach().div_ceil(2));
            }
            if !self.transposed && extra > 0 {
                let message = "expected 0 unless transposed, got {}";
                return Err(ConstError::option("output_padding", message, &[extra]));
            }
            if extra >= window.stride && extra >= window.dilation {
                let message = "expected less than the stride or the dilation, got {}";
                return Err(ConstError::option("output_padding", message, &[extra]));
            }
            axis += 1;
        }
        Ok((windows, extras))
    }

    const fn windows(&self, x: &[usize], kernel: PerAxis) -> ConstResult<Windows> {
        let (mut windows, extras) = attempt!(self.placed(kernel, x.len() - 2));
        let mut axis = 0;
        while axis < windows.rank {
            let window = &mut windows.spatial_mut()[axis];
            if self.transposed {
                window.positions = x[2 + axis];
                window.image = window.covered_image(extras[axis]);
            } else {
                window.image = x[2 + axis];
            }
            if window.image == 0 {
                let message = "expected padding that leaves some of the output, got {} and {}";
                return Err(ConstError::option(
                    "padding",
                    message,
                    &[window.pad_begin, window.pad_end],
                ));
            }
            if window.image > MAX_LEN {
                let message = "expected an output that is not too large to address, got {}";
                return Err(ConstError::too_large("stride", message, &[window.stride]));
            }
            axis += 1;
        }
        if self.transposed { Ok(windows) } else { windows.count_positions(false) }
    }
}
