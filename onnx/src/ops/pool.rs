//! Pooling over windows.

use monokern::graph::{Op, Trace, Traced, Value};
use monokern::{AvgPool, DType, MaxPool, Tensor, ViewMut};

use super::conv::{Axis, Window};
use super::pad;
use super::support::{full, volume};
use crate::error::{Error, Result};
use crate::node::Node;

/// A pooling over one input.
struct Pooling {
    axes: Vec<Axis>,
    /// Whether monokern's pooling takes such padding. If not, the input is padded first.
    pads_itself: bool,
    ceil_mode: bool,
}

fn attributes(node: &mut Node) -> Result<(Window, bool)> {
    let (window, ceil_mode) = (Window::of(node)?, node.flag("ceil_mode", false)?);
    if window.kernel.is_empty() {
        Err(Error::format("its attribute `kernel_shape` is missing"))
    } else {
        Ok((window, ceil_mode))
    }
}

impl Pooling {
    fn new((window, ceil_mode): &(Window, bool), x: Traced) -> monokern::Result<Self> {
        let axes = window.over(x, &window.kernel)?;
        let pads_itself =
            axes.iter().zip(&window.kernel).all(|(&Axis { pads: [begin, end], .. }, &kernel)| {
                begin.max(end) as usize <= if begin == end { kernel / 2 } else { kernel - 1 }
            });
        Ok(Self { axes, pads_itself, ceil_mode: *ceil_mode })
    }

    /// The padding at one end that the kernel is to add.
    fn own_padding(&self, end: usize) -> Vec<usize> {
        self.axes
            .iter()
            .map(|it| if self.pads_itself { it.pads[end] as usize } else { 0 })
            .collect()
    }

    /// `x` with the padding that the kernel does not add.
    fn padded(&self, trace: &mut Trace, x: Traced, value: f64) -> monokern::Result<Traced> {
        let amounts =
            Vec::from_iter(self.axes.iter().filter(|_| !self.pads_itself).map(|it| it.pads));
        pad::spatially(trace, x, &amounts, value)
    }

    /// Drops a last window that starts in the padding, which the kernel could not tell from the image.
    fn trimmed(&self, trace: &mut Trace, y: Traced) -> monokern::Result<Traced> {
        self.axes.iter().enumerate().filter(|_| self.ceil_mode).try_fold(y, |y, (axis, it)| {
            let len = y.shape()[axis + 2];
            trace.slice(
                y,
                axis + 2,
                0..len - usize::from((len as i64 - 1) * it.stride >= it.len + it.pads[0]),
            )
        })
    }
}

pub fn average(node: &mut Node) -> Result<Vec<Value>> {
    let (attributes, counts_padding) = (attributes(node)?, node.flag("count_include_pad", false)?);
    node.expand(move |trace, [x], []| {
        let (pooling, (window, ceil_mode)) = (Pooling::new(&attributes, x)?, &attributes);
        let pool = AvgPool::new(&*window.kernel)
            .stride(window.stride())
            .dilation(window.dilation())
            .ceil_mode(*ceil_mode);
        let pool = pool
            .asymmetric_padding(&*pooling.own_padding(0), &*pooling.own_padding(1))
            .count_include_pad(counts_padding);
        let pooled = |trace: &mut Trace, x| {
            let y = pooling.padded(trace, x, 0.0).and_then(|it| trace.apply(pool, &[it]))?;
            pooling.trimmed(trace, y)
        };
        let y = pooled(trace, x)?;
        if counts_padding || pooling.pads_itself {
            return Ok(y);
        }
        let ones = full(trace, x.dtype(), 1.0, &[&[1, 1], &x.shape()[2..]].concat())?;
        pooled(trace, ones).and_then(|share_inside| trace.div(y, share_inside))
    })
}

pub fn maximum(node: &mut Node) -> Result<Vec<Value>> {
    let (attributes, is_column_major, has_indices) =
        (attributes(node)?, node.flag("storage_order", false)?, node.outputs > 1);
    node.expand_several(2, move |trace, [x], []| {
        let (pooling, (window, ceil_mode)) = (Pooling::new(&attributes, x)?, &attributes);
        let pool = MaxPool::new(&*window.kernel)
            .stride(window.stride())
            .dilation(window.dilation())
            .ceil_mode(*ceil_mode);
        let pool = pool.asymmetric_padding(&*pooling.own_padding(0), &*pooling.own_padding(1));
        let y =
            pooling.padded(trace, x, f64::NEG_INFINITY).and_then(|it| trace.apply(pool, &[it]))?;
        let mut results = vec![y];
        if has_indices {
            let padded = trace
                .cast(x, DType::F64)
                .and_then(|it| pooling.padded(trace, it, f64::NEG_INFINITY))?;
            let shifts = Vec::from_iter(
                pooling.axes.iter().map(|it| if pooling.pads_itself { 0 } else { it.pads[0] }),
            );
            let indices = Op::custom("MaxPool", y.shape(), move |inputs, indices: &mut [i64]| {
                let (mut maxima, mut pixels) =
                    (Tensor::<f64>::zeros(y.shape())?, ViewMut::new(&mut *indices, y.shape())?);
                pool.forward_with_indices_into(&*inputs[0].view()?, &mut maxima, &mut pixels)?;
                for (i, index) in indices.iter_mut().enumerate() {
                    let plane = (i / volume(&y.shape()[2..]) * volume(&x.shape()[2..])) as i64;
                    *index = plane
                        + renumbered(
                            *index,
                            [&padded.shape()[2..], &x.shape()[2..]],
                            &shifts,
                            is_column_major,
                        );
                }
                Ok(())
            });
            results.push(trace.apply(indices, &[padded])?);
        }
        results.into_iter().map(|it| pooling.trimmed(trace, it)).collect()
    })
}

/// The number in an image of the pixel that has this number in the padded one.
fn renumbered(
    pixel: i64,
    [padded, image]: [&[usize]; 2],
    shifts: &[i64],
    is_column_major: bool,
) -> i64 {
    let term = |axis: usize| {
        let coordinate =
            pixel / volume(&padded[axis + 1..]) as i64 % padded[axis] as i64 - shifts[axis];
        coordinate
            * volume(if is_column_major { &image[..axis] } else { &image[axis + 1..] }) as i64
    };
    (0..image.len()).map(term).sum()
}
