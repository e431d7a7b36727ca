//! Resizing by interpolation.

use monokern_macros::operator;

use super::check_shape;
use super::kinds::{In, Out};
use super::per_axis::PerAxis;
use super::placement::spatial_rank;
use super::stages::{Direction, gather};
use crate::backend::{Backend, SPATIAL_AXES, Taps};
use crate::const_error::ConstError;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::Layout;

/// How [`Interpolate`] finds a value between pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The pixel at or before it: PyTorch's `nearest`.
    #[default]
    Nearest,
    /// The pixel whose centre is nearest: PyTorch's `nearest-exact`.
    NearestExact,
    /// `linear`, `bilinear` or `trilinear`.
    Linear,
    /// `bicubic`, by Keys' kernel with `a = -0.75`, and its like in one and three dimensions.
    Cubic,
}

/// Resizes one to three spatial axes, as `torch.nn.functional.interpolate` does with no antialiasing.
///
/// `x` is `(N, C, spatial...)`.
///
/// ```
/// use monokern::{Interpolate, Interpolation, Tensor};
///
/// let x = Tensor::from_vec(vec![0.0f32, 4.0], &[1, 1, 2])?;
/// assert_eq!(Interpolate::scale_factor(2.0).forward(&x)?.to_vec()?, [0.0, 0.0, 4.0, 4.0]);
/// let linear = Interpolate::size(4).mode(Interpolation::Linear);
/// assert_eq!(linear.forward(&x)?.to_vec()?, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Interpolate {
    target: Target,
    mode: Interpolation,
    align_corners: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Size(PerAxis),
    /// With how many were given, unless one serves every axis.
    Factors([f64; SPATIAL_AXES], Option<usize>),
}

#[operator(interpolate, required)]
impl Interpolate {
    const fn to(target: Target) -> Self {
        Self { target, mode: Interpolation::Nearest, align_corners: false }
    }

    /// To this size.
    pub fn size(size: impl Into<PerAxis>) -> Self {
        Self::to(Target::Size(size.into()))
    }

    /// By a factor on every axis. The size is rounded down, but pixels are placed by the factor itself.
    /// As in PyTorch, the linear mode leaves alone an axis that keeps its length.
    pub const fn scale_factor(factor: f64) -> Self {
        Self::to(Target::Factors([factor; SPATIAL_AXES], None))
    }

    /// By a factor for each axis, outermost first.
    pub fn scale_factors(factors: &[f64]) -> Self {
        Self::to(Target::Factors(
            std::array::from_fn(|i| factors.get(i).copied().unwrap_or(1.0)),
            Some(factors.len()),
        ))
    }

    /// Sets how values are found. By default they are [`Nearest`](Interpolation::Nearest).
    pub const fn mode(self, mode: Interpolation) -> Self {
        Self { mode, ..self }
    }

    /// Whether the centres of the corner pixels coincide, rather than their outer edges. It is for the
    /// linear and the cubic mode alone.
    pub const fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    /// The shape of `y`, for an `x` of the given shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        Ok(self.resolve(x)?.shape().to_vec())
    }

    /// Returns the resized `x`.
    #[pass(y = x.result_like(self.resolve(x.shape())?.shape()))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        check_shape("y", y.shape(), self.resolve(x.shape())?.shape())?;
        gather(device, Direction::Forward, (x, y), |axis, lens| self.taps(axis, lens))
    }

    /// Returns the gradient of an input of shape `x_shape`, given the output's.
    #[pass(dx = dy.result_like(x_shape), given = x_shape as x)]
    fn backward(&self, device: &impl Backend, dy: In, dx: Out) -> Result<()> {
        check_shape(
            "dy",
            dy.shape(),
            self.resolve(dx.shape()).map_err(|error| error.renamed("x", "dx"))?.shape(),
        )?;
        gather(device, Direction::Backward, (dy, dx), |axis, lens| self.taps(axis, lens))
    }

    /// The row-major output.
    fn resolve(&self, x: &[usize]) -> Result<Layout> {
        if self.align_corners
            && matches!(self.mode, Interpolation::Nearest | Interpolation::NearestExact)
        {
            return Err(Error::option("align_corners", "false, for a nearest mode", true));
        }
        let (factors, count) = match self.target {
            Target::Size(size) => return resized(x, ("size", size)),
            Target::Factors(factors, count) => (factors, count),
        };
        let (rank, mut size) =
            (spatial_rank("x", x).map_err(ConstError::error)?, [0; SPATIAL_AXES]);
        if let Some(count) = count.filter(|&count| count != rank) {
            return Err(Error::option(
                "scale_factor",
                format_args!("one for each of {rank} spatial axes"),
                count,
            ));
        }
        for ((size, factor), &len) in size.iter_mut().zip(factors).zip(&x[2..]) {
            *size = (len as f64 * factor) as usize;
            if *size == usize::MAX {
                return Err(Error::new(
                    ErrorKind::TooLarge,
                    "scale_factor",
                    "a size that fits in memory",
                    format_args!("{factor:e}"),
                ));
            }
            if *size == 0 {
                return Err(Error::option(
                    "scale_factor",
                    format_args!("one that leaves some of {len} pixels"),
                    factor,
                ));
            }
        }
        resized(x, ("scale_factor", size[..rank].into()))
    }

    fn taps(&self, axis: usize, [inputs, outputs]: [usize; 2]) -> Option<Result<Taps>> {
        let spatial = axis.checked_sub(2)?;
        // The pixels of the input to one of the output.
        let step = match self.target {
            _ if self.align_corners => (inputs - 1) as f64 / (outputs - 1).max(1) as f64,
            Target::Factors(factors, _) => factors[spatial].recip(),
            Target::Size(_) => inputs as f64 / outputs as f64,
        };
        // PyTorch leaves alone an axis that keeps its length, if it is linear.
        if inputs == outputs && (self.mode == Interpolation::Linear || step == 1.0 || inputs == 1) {
            return None;
        }
        let inside = |pixel: f64| (pixel as usize).min(inputs - 1);
        Some(Taps::new([inputs, outputs], |output| {
            let centre = if self.align_corners {
                output as f64 * step
            } else {
                (output as f64 + 0.5) * step - 0.5
            };
            let (first, weights) = match self.mode {
                Interpolation::Nearest => {
                    (nearest(output as f64, step, inputs.max(outputs)), [1.0, 0.0, 0.0, 0.0])
                }
                Interpolation::NearestExact => {
                    (nearest(output as f64 + 0.5, step, inputs.max(outputs)), [1.0, 0.0, 0.0, 0.0])
                }
                Interpolation::Linear => {
                    let centre = centre.clamp(0.0, (inputs - 1) as f64);
                    (centre.floor(), [1.0 - centre.fract(), centre.fract(), 0.0, 0.0])
                }
                Interpolation::Cubic => (
                    centre.floor() - 1.0,
                    [-1.0, 0.0, 1.0, 2.0].map(|it| keys(centre - centre.floor() - it)),
                ),
            };
            (0..).zip(weights).map(move |(i, weight)| (inside(first + f64::from(i)), weight))
        }))
    }
}

/// The row-major layout of `x` with spatial axes of the size that an option gives.
pub(super) fn resized(x: &[usize], (option, size): (&'static str, PerAxis)) -> Result<Layout> {
    let rank = spatial_rank("x", x).map_err(ConstError::error)?;
    let [first, second, third] = size.resolve(option, rank, 1).map_err(ConstError::error)?;
    Layout::row_major(&[x[0], x[1], first, second, third][..x.len()])
        .map_err(|error| error.renamed("shape", option))
}

/// The pixel that lies so many steps on, along axes of at most `len`.
fn nearest(steps: f64, step: f64, len: usize) -> f64 {
    // PyTorch works in `f32`, which decides the ties. A very long axis would lose whole pixels so.
    if len < 1 << 22 {
        f64::from(steps as f32 * step as f32).floor()
    } else {
        (steps * step).floor()
    }
}

/// Keys' cubic convolution kernel, at a distance of up to two pixels.
fn keys(distance: f64) -> f64 {
    const A: f64 = -0.75;
    match distance.abs() {
        near @ ..=1.0 => ((A + 2.0) * near - (A + 3.0)) * near * near + 1.0,
        far => A * (far - 1.0) * (far - 2.0) * (far - 2.0),
    }
}
