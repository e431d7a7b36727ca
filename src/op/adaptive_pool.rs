//! Pooling to a given size.

use std::ops::Range;

use monokern_macros::operator;

use super::interpolate::resized;
use super::kinds::{In, Out};
use super::per_axis::PerAxis;
use super::stages::{Direction, gather};
use super::{AvgPool, MaxPool, check_shape};
use crate::backend::{Backend, SPATIAL_AXES, Taps, Temporary};
use crate::error::Result;
use crate::tensor::Layout;

/// The pixels of one window. Those of neighbours overlap, unless the outputs divide the inputs.
fn window([inputs, outputs]: [usize; 2], output: usize) -> Range<usize> {
    let pixels = |output: usize| output as u128 * inputs as u128;
    (pixels(output) / outputs as u128) as usize
        ..pixels(output + 1).div_ceil(outputs as u128) as usize
}

/// The kernel of an ordinary pooling with the same windows, if there is one.
fn tiling(x: &[usize], y: &[usize]) -> Option<PerAxis> {
    let mut kernel = [0; SPATIAL_AXES];
    for ((kernel, inputs), &outputs) in kernel.iter_mut().zip(&x[2..]).zip(&y[2..]) {
        *kernel = inputs.is_multiple_of(outputs).then(|| inputs / outputs)?;
    }
    Some(kernel[..x.len() - 2].into())
}

macro_rules! descriptor {
    ($(#[$doc:meta])* $Type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[must_use]
        pub struct $Type {
            size: PerAxis,
        }

        impl $Type {
            /// Pooling to this size.
            pub fn new(output_size: impl Into<PerAxis>) -> Self {
                Self { size: output_size.into() }
            }

            /// The shape of `y`, for an `x` of the given shape.
            pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
                Ok(self.resolve(x)?.shape().to_vec())
            }

            fn resolve(&self, x: &[usize]) -> Result<Layout> {
                resized(x, ("output_size", self.size))
            }
        }
    };
}

descriptor! {
    /// Average pooling to a given size in one to three dimensions, as in
    /// `torch.nn.functional.adaptive_avg_pool2d`. `x` is `(N, C, spatial...)`.
    ///
    /// ```
    /// use monokern::{AdaptiveAvgPool, Tensor};
    ///
    /// let x = Tensor::from_vec(vec![1.0f32, 3.0, 8.0], &[1, 1, 3])?;
    /// assert_eq!(AdaptiveAvgPool::new(2).forward(&x)?.to_vec()?, [2.0, 5.5]);
    /// # Ok::<(), monokern::Error>(())
    /// ```
    AdaptiveAvgPool
}

descriptor! {
    /// The same for the maximum. A window picks its pixel as one of [`MaxPool`] does.
    AdaptiveMaxPool
}

#[operator(adaptive_avg_pool, required)]
impl AdaptiveAvgPool {
    /// Returns the average of each window.
    #[pass(y = x.result_like(self.resolve(x.shape())?.shape()))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        check_shape("y", y.shape(), self.resolve(x.shape())?.shape())?;
        match tiling(x.shape(), y.shape()) {
            Some(kernel) => AvgPool::new(kernel).forward_pass(device, x, y),
            None => gather(device, Direction::Forward, (x, y), averages),
        }
    }

    /// Returns the gradient of an input of shape `x_shape`, given the output's.
    #[pass(dx = dy.result_like(x_shape), given = x_shape as x)]
    fn backward(&self, device: &impl Backend, dy: In, dx: Out) -> Result<()> {
        check_shape(
            "dy",
            dy.shape(),
            self.resolve(dx.shape()).map_err(|error| error.renamed("x", "dx"))?.shape(),
        )?;
        match tiling(dx.shape(), dy.shape()) {
            Some(kernel) => AvgPool::new(kernel).backward_pass(device, dy, dx),
            None => gather(device, Direction::Backward, (dy, dx), averages),
        }
    }
}

fn averages(_axis: usize, lens: [usize; 2]) -> Option<Result<Taps>> {
    (lens[0] != lens[1]).then(|| {
        Taps::new(lens, |output| {
            let share = (window(lens, output).len() as f64).recip();
            window(lens, output).map(move |pixel| (pixel, share))
        })
    })
}

#[operator(adaptive_max_pool, required)]
impl AdaptiveMaxPool {
    /// Returns the maximum of each window.
    #[pass(y = x.result_like(self.resolve(x.shape())?.shape()))]
    fn forward(&self, device: &impl Backend, x: In, y: Out) -> Result<()> {
        check_shape("y", y.shape(), self.resolve(x.shape())?.shape())?;
        if x.layout().is_empty() {
            return Ok(());
        }
        let apart = Apart::new(device, x, y.layout())?;
        apart.pool.forward_pass(device, apart.windows.as_ref().map_or(x, Temporary::raw), y)
    }

    /// Returns the gradient of `x`, given the output's.
    #[pass(dx = x.result_like(x.shape()))]
    fn backward(&self, device: &impl Backend, x: In, dy: In, dx: Out) -> Result<()> {
        check_shape("dy", dy.shape(), self.resolve(x.shape())?.shape())?;
        check_shape("dx", dx.shape(), x.shape())?;
        if x.layout().is_empty() {
            return Ok(());
        }
        let Apart { pool, windows } = Apart::new(device, x, dy.layout())?;
        let Some(windows) = windows else { return pool.backward_pass(device, x, dy, dx) };
        let mut gradient = Temporary::new(device, x.dtype(), *windows.raw().layout())?;
        pool.backward_pass(device, windows.raw(), dy, gradient.raw_mut())?;
        gather(device, Direction::Backward, (gradient.raw(), dx), |axis, lens| {
            side_by_side(dy.shape()[axis], lens)
        })
    }
}

/// An ordinary pooling, on a copy of the windows side by side unless `x` has them so.
struct Apart<D: Backend> {
    pool: MaxPool,
    windows: Option<Temporary<D>>,
}

impl<D: Backend> Apart<D> {
    fn new(device: &D, x: In, y: &Layout) -> Result<Self> {
        if let Some(kernel) = tiling(x.shape(), y.shape()) {
            return Ok(Self { pool: MaxPool::new(kernel), windows: None });
        }
        let mut shape = x.shape().to_vec();
        for (len, &outputs) in
            shape.iter_mut().zip(y.shape()).filter(|(len, outputs)| !len.is_multiple_of(**outputs))
        {
            // No window is longer than this.
            *len = outputs.saturating_mul((*len / outputs + 2).min(*len));
        }
        let mut windows = Temporary::new(device, x.dtype(), x.layout().result_like(&shape)?)?;
        gather(device, Direction::Forward, (x, windows.raw_mut()), |axis, lens| {
            side_by_side(y.shape()[axis], lens)
        })?;
        Ok(Self {
            pool: MaxPool::new(tiling(&shape, y.shape()).expect("the windows are equal")),
            windows: Some(windows),
        })
    }
}

/// Lays out so many windows. A short one repeats its last pixel, which changes no pick.
fn side_by_side(windows: usize, [inputs, outputs]: [usize; 2]) -> Option<Result<Taps>> {
    let kernel = outputs / windows;
    (!inputs.is_multiple_of(windows)).then(|| {
        Taps::new([inputs, outputs], |output| {
            let Range { start, end } = window([inputs, windows], output / kernel);
            [((start + output % kernel).min(end - 1), 1.0)]
        })
    })
}
