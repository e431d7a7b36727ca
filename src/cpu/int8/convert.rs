//! Elementwise operators between bytes and floats, and the range of some floats.

use std::sync::Mutex;

use bytemuck::cast_slice_mut;

use super::epilogue::{self, Epilogue, staged};
use crate::backend::{Quantization, Requantization, Temporary};
use crate::cpu::arena;
use crate::cpu::grid::block_of;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Source;
use crate::cpu::parallel::WorkQueue;
use crate::cpu::strided::for_each_run;
use crate::device::Cpu;
use crate::element::DType;
use crate::error::Result;
use crate::sync::lock;
use crate::tensor::{Raw, RawMut, Strided};

/// The elements that a thread takes at a time.
const TASK: usize = 1 << 14;
const CYCLES_PER_ELEMENT: f32 = 0.5;

/// Writes `given` of `x` to `y`, which has its shape. `x` holds bytes with this zero point, or floats
/// that are only to be quantized. There is nothing to apply to each channel.
pub(crate) fn convert(
    (x, zero_point): (Raw, i32),
    given: &Requantization,
    y: RawMut,
) -> Result<()> {
    let (cpu, layout) = (CpuInfo::current()?, *y.layout());
    if layout.is_empty() {
        return Ok(());
    }
    // The last axis is to be the target's fastest. One of a single element has no say.
    fn ordered<B>(
        view: Strided<B>,
        order: impl Iterator<Item = usize> + Clone,
        shape: &[usize],
    ) -> Strided<B> {
        let axes = |is_long: bool| order.clone().filter(move |&axis| (shape[axis] > 1) == is_long);
        let view = view.permute(axes(false).chain(axes(true)));
        if shape.is_empty() { view.insert(0) } else { view }
    }
    let (order, shape) = (layout.memory_order(), layout.shape());
    let (x, y) = (ordered(x, order.clone(), shape), ordered(y, order.clone(), shape));
    let residual = given.residual.map(|(view, it)| (ordered(view, order, shape), it));

    let epilogue = Epilogue::new(given, y.dtype());
    let source = match x.dtype() {
        DType::F32 => Source::Floats(epilogue.unit),
        _ => Source::Bytes(Quantization::new(given.scale / epilogue.unit, zero_point)),
    };
    let (last, task) = (y.shape().len() - 1, block_of(y.shape(), 0..y.shape().len(), TASK));
    let cycles = CYCLES_PER_ELEMENT
        * layout.len() as f32
        * if given.activation.is_some() { 2.0 } else { 1.0 };
    arena::open(|| {
        WorkQueue::new([(y, &task[..=last])]).run(cycles, |tasks| {
            arena::with_buffer::<f32, _>(TASK + epilogue::room(TASK), |buffer| {
                let (buffer, room) = cast_slice_mut::<f32, i32>(buffer).split_at_mut(TASK);
                for (block, [y]) in tasks {
                    let x = block.of(x);
                    let x = if x.is_contiguous(last, x.dtype()) {
                        x
                    } else {
                        staged(&cpu, x, cast_slice_mut(buffer))
                    };
                    epilogue.store(
                        &cpu,
                        (source, &x),
                        residual.map(|(view, it)| (block.of(view), it)),
                        y,
                        room,
                    );
                }
            });
        });
    })
}

/// Replaces each byte of `x` with the one at that index of `table`.
#[expect(unsafe_code, reason = "a new result is not initialized, so it cannot be a slice")]
pub(crate) fn look_up(table: &[u8; 256], x: Raw, y: RawMut) -> Result<()> {
    assert!(x.dtype().size() == 1 && matches!(y.dtype(), DType::I8 | DType::U8));
    for_each_run(y, [x], &|run| {
        // SAFETY: the run has `len` bytes of each, and those of `y` are this call's alone.
        unsafe {
            let (words, rest) =
                std::slice::from_raw_parts(run.sources[0], run.len).as_chunks::<4>();
            let word = |bytes: &[u8; 4]| bytes.map(|byte| table[usize::from(byte)]);
            (0..)
                .zip(words)
                .for_each(|(i, bytes)| run.target.cast::<[u8; 4]>().add(i).write(word(bytes)));
            (4 * words.len()..)
                .zip(rest)
                .for_each(|(i, &byte)| run.target.add(i).write(table[usize::from(byte)]));
        }
    })
}

/// The least and the greatest of the `f32` in `x` and zero. Both are NaN unless all are finite.
pub(crate) fn extremes(x: Raw) -> Result<[f32; 2]> {
    let kernels = CpuInfo::current()?.int8();
    let copy = Temporary::unless(x.is_dense(DType::F32), &Cpu, x, DType::F32)?;
    let values = copy.as_ref().map_or(x, Temporary::raw).dense_slice().unwrap_or_default();
    let (tasks, range) = (WorkQueue::of_tasks(values.len().div_ceil(TASK)), Mutex::new([0f32; 2]));
    tasks.run(CYCLES_PER_ELEMENT * values.len() as f32, |worker| {
        let parts =
            worker.tasks().map(|task| &values[task * TASK..values.len().min((task + 1) * TASK)]);
        let own = parts.map(|part| kernels.extremes(part)).fold([0.0; 2], merged);
        let mut range = lock(&range);
        *range = merged(*range, own);
    });
    Ok(*lock(&range))
}

fn merged(a: [f32; 2], b: [f32; 2]) -> [f32; 2] {
    if a[0].is_nan() || b[0].is_nan() { [f32::NAN; 2] } else { [a[0].min(b[0]), a[1].max(b[1])] }
}
