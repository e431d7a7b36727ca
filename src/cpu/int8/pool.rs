//! Max pooling on bytes.

use bytemuck::cast_slice_mut;

use super::conversion;
use crate::backend::Windows;
use crate::cpu::arena;
use crate::cpu::copy::copy;
use crate::cpu::grid::{Grid, fill_block};
use crate::cpu::info::CpuInfo;
use crate::cpu::parallel::WorkQueue;
use crate::device::Contents;
use crate::element::DType;
use crate::error::Result;
use crate::lower::axis::Axis;
use crate::lower::volume;
use crate::tensor::{HostBuffer, Raw, RawMut};

/// The outputs that a thread takes at a time.
const TASK: usize = 1 << 13;
const CYCLES_PER_TAP: f32 = 0.1;

/// A window whose taps are all padding gives the least value of the type.
pub(crate) fn max_pool(windows: &Windows, x: Raw, y: RawMut) -> Result<()> {
    let (cpu, order, dtype) = (CpuInfo::current()?, [0, 2, 3, 4, 1], x.dtype());
    let (x, y) =
        (x.with_three_spatial_axes().permute(order), y.with_three_spatial_axes().permute(order));
    if y.layout().is_empty() {
        return Ok(());
    }
    let is_channels_last = x.layout().is_row_major();
    let mut buffer =
        HostBuffer::new(if is_channels_last { 0 } else { x.layout().len() }, Contents::Leftovers)?;
    if !is_channels_last {
        copy(cpu.kernels, x, RawMut::in_bytes(buffer.bytes_mut(), dtype, x.shape()));
    }
    let source = if is_channels_last { x.bytes() } else { buffer.bytes() };

    let (axes, channels, (flip, _)) =
        (windows.axes.map(Axis::from), x.shape()[4], conversion(dtype, DType::U8));
    let task = fill_block::<5>(y.shape().try_into().expect("it has five axes"), TASK);
    let cycles = CYCLES_PER_TAP * volume(axes.map(|it| it.kernel)) as f32 * y.layout().len() as f32;
    let [depth, height, width] = axes;
    let pool = |[n, d, h, w]: [usize; 4], first_channel: usize, maxima: &mut [u8]| {
        let pixels = |axis: Axis, at: usize| {
            axis.live_taps(at..at + 1).map(move |tap| axis.position(at, tap) as usize)
        };
        let columns = pixels(width, w);
        maxima.fill(0);
        for slice in pixels(depth, d).map(|it| n * depth.input + it) {
            for line in pixels(height, h).map(|it| slice * height.input + it) {
                for pixel in columns.clone().map(|it| line * width.input + it) {
                    let bytes = &source[pixel * channels + first_channel..][..maxima.len()];
                    maxima
                        .iter_mut()
                        .zip(bytes)
                        .for_each(|(most, byte)| *most = (byte ^ flip).max(*most));
                }
            }
        }
    };
    arena::open(|| {
        WorkQueue::new([(y, &task[..])]).run(cycles, |tasks| {
            arena::with_buffer::<f32, _>(TASK / size_of::<f32>(), |buffer| {
                for (block, [y]) in tasks {
                    let maxima = &mut cast_slice_mut::<f32, u8>(buffer)[..y.layout().len()];
                    let mut each = maxima.chunks_mut(block.len[4]);
                    for line in Grid::new(&block.len[..3], &[1; 3]).blocks() {
                        let [n, d, h] = [0, 1, 2].map(|axis| block.start[axis] + line.start[axis]);
                        block
                            .range(3)
                            .zip(&mut each)
                            .for_each(|(w, it)| pool([n, d, h, w], block.start[4], it));
                    }
                    maxima.iter_mut().for_each(|most| *most ^= flip);
                    cpu.kernels.copy(RawMut::in_bytes(maxima, dtype, y.shape()).as_raw(), y);
                }
            });
        });
    })
}
