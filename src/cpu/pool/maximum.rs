//! Max pooling and its indices.

use bytemuck::cast_slice_mut;

use super::separable::Separable;
use super::{corner, cycles};
use crate::backend::Windows;
use crate::cpu::arena::{with_buffer, with_tile};
use crate::cpu::grid::{Block, planes};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Real, Reduction};
use crate::cpu::parallel::WorkQueue;
use crate::element::{DType, Element};
use crate::tensor::{Layout, Raw, RawMut};

pub(in crate::cpu) fn forward(
    cpu: &CpuInfo,
    windows: &Windows,
    x: Raw,
    y: RawMut,
    indices: Option<RawMut>,
) {
    let Some(indices) = indices else {
        let maxima = Separable::new(cpu, windows, Reduction::Maximum);
        return with_real!(x.dtype(), |A| maxima.fill::<A>(x, y, |_, _| ()));
    };
    let [y, indices] = [y, indices].map(RawMut::with_three_spatial_axes);
    let (search, cycles) = (Search::new(cpu, windows, x, y.layout()), 2.0 * cycles(x, y.as_raw()));
    WorkQueue::new([(y, &search.block[..]), (indices, &search.block[..])]).run(cycles, |worker| {
        for (block, [mut y, mut indices]) in worker {
            search.find(&block, &mut |maxima, labels| {
                cpu.kernels.copy(maxima, y.reborrow());
                let has_order = indices
                    .layout()
                    .axes()
                    .zip(labels.strides())
                    .all(|((len, a), &b)| len == 1 || a == b);
                match indices.reborrow().into_dense_slice().filter(|_| has_order) {
                    Some(indices) => convert(labels, indices),
                    None => {
                        with_indices(labels, |found| cpu.kernels.copy(found, indices.reborrow()))
                    }
                }
            });
        }
    });
}

/// Finds the pixel that each window picks.
pub(super) struct Search<'a> {
    separable: Separable<'a>,
    x: Raw<'a>,
    /// The results are laid out in the same order as this.
    y: Layout,
    /// A type whose sums hold both the values and the index of any pixel exactly.
    dtype: DType,
    /// The most windows that it takes at a time.
    pub block: [usize; 5],
}

impl<'a> Search<'a> {
    /// `y` has three spatial axes.
    pub fn new(cpu: &'a CpuInfo, windows: &Windows, x: Raw<'a>, y: &Layout) -> Self {
        let (separable, x) =
            (Separable::new(cpu, windows, Reduction::Winner), x.with_three_spatial_axes());
        let is_large = x.shape()[2..].iter().product::<usize>() > 1 << f32::MANTISSA_DIGITS;
        let dtype = if is_large { DType::F64 } else { x.dtype() };
        let block = with_real!(dtype, |A| separable.block::<A>(y.shape(), x.layout()));
        Self { separable, x, y: *y, dtype, block }
    }

    /// Hands `visit` the maxima of a block of windows, and their indices as floats. Both are dense.
    pub fn find(&self, block: &Block, visit: &mut dyn FnMut(Raw, Raw)) {
        with_real!(self.dtype, |A| self.find_in::<A>(block, visit));
    }

    fn find_in<A: Real>(&self, block: &Block, visit: &mut dyn FnMut(Raw, Raw)) {
        let [images, channels, depths, heights, widths, ..] = block.len;
        let order = [0].into_iter().chain(self.y.memory_order().map(|axis| axis + 1));
        with_tile::<A>(&[2, images, channels, depths, heights, widths], order, |mut tile| {
            self.separable.run::<A>(
                planes(self.x, block).insert(0),
                corner(block),
                tile.reborrow(),
            );
            visit(tile.as_raw().index(0, 0), tile.as_raw().index(0, 1));
        });
    }
}

/// Lends the indices that `labels` stand for.
pub(super) fn with_indices(labels: Raw, visit: impl FnOnce(Raw)) {
    with_buffer::<f64, _>(labels.layout().len(), |words| {
        let indices: &mut [i64] = cast_slice_mut(words);
        convert(labels, indices);
        visit(Raw::of(indices, *labels.layout()));
    });
}

fn convert(labels: Raw, indices: &mut [i64]) {
    with_real!(labels.dtype(), |A| {
        for (index, label) in
            indices.iter_mut().zip(labels.dense_slice::<A>().expect("it is a tile"))
        {
            *index = to_index(label.widen());
        }
    });
}

/// A whole number as it is, and −∞ as −1. Unlike a cast, this is vectorized on every processor.
fn to_index(label: f64) -> i64 {
    // The last bit of a sum with this counts ones.
    const NO_FRACTION: f64 = (3u64 << 51) as f64;
    let sum = NO_FRACTION + if label > -1.0 { label } else { -1.0 };
    sum.to_bits().cast_signed() - NO_FRACTION.to_bits().cast_signed()
}
