//! Takes a block of sums, bytes or floats to its target, in any layout.

use bytemuck::cast_slice_mut;

use super::pack::Packed;
use crate::backend::{Activation, Nonlinearity, Quantization, Requantization, byte_range};
use crate::cpu::gemm::{aligned, carve};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{Recipe, Source};
use crate::element::DType;
use crate::tensor::{Raw, RawMut};

const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// The words that [`Epilogue::store`] may need for a block of `len` elements.
pub(super) fn room(len: usize) -> usize {
    2 * aligned(len)
}

/// What follows the sum of a source and a residual.
#[derive(Clone, Copy)]
pub(super) struct Epilogue {
    /// What both are to be divided by: the target's scale, unless a function needs real numbers.
    pub unit: f32,
    multiplies: bool,
    /// An activation that is no clamp.
    function: Option<Nonlinearity>,
    /// In steps of the target's scale.
    bounds: [f32; 2],
    output: Quantization,
}

impl Epilogue {
    pub fn new(
        &Requantization { multiplies, activation, output, .. }: &Requantization,
        target: DType,
    ) -> Self {
        let (function, bounds) = match activation.map_or(Activation::<()>::Identity, Activation::of)
        {
            Activation::Function(function) => (Some(function), UNBOUNDED),
            Activation::Clamp(min, max) => (None, [min, max].map(|it| it as f32 / output.scale)),
            Activation::Identity | Activation::PRelu(()) => (None, UNBOUNDED),
        };
        let ends = byte_range("y", target).map(|it| [*it.start(), *it.end()]);
        let [low, high] =
            ends.map_or(UNBOUNDED, |it| it.map(|end| (end - output.zero_point) as f32));
        let unit = if function.is_some() { 1.0 } else { output.scale };
        Self { unit, multiplies, function, bounds: bounds.map(|it| it.clamp(low, high)), output }
    }

    /// Writes a block, whose `source` has a contiguous last axis and counts in [`unit`](Self::unit)s.
    pub fn store(
        &self,
        cpu: &CpuInfo,
        source: (Source, &Raw),
        residual: Option<(Raw, Quantization)>,
        mut target: RawMut,
        mut room: &mut [i32],
    ) {
        let (kernels, shape) = (cpu.int8(), source.1.shape());
        let [first, second] =
            carve(&mut room, [target.layout().len(); 2]).map(cast_slice_mut::<i32, u8>);
        let has_rows = |view: &Raw| view.is_contiguous(shape.len() - 1, view.dtype());
        let residual = residual.map(|(view, Quantization { scale, zero_point })| {
            let view = if has_rows(&view) { view } else { staged(cpu, view, first) };
            (
                view,
                Quantization::new(
                    if self.multiplies { scale } else { scale / self.unit },
                    zero_point,
                ),
            )
        });
        let (residual, zero_point) =
            (residual.as_ref().map(|(view, it)| (view, *it)), self.output.zero_point);
        let recipe = Recipe {
            source: source.0,
            residual,
            multiplies: self.multiplies,
            bounds: self.bounds,
            zero_point,
        };
        let (dtype, is_direct) = (target.dtype(), has_rows(&target.as_raw()));
        let apply = |function, mut reals: RawMut| {
            kernels.requantize(&Recipe { bounds: UNBOUNDED, ..recipe }, source.1, reals.reborrow());
            cpu.table::<f32>().apply(function, reals);
        };
        let result = match self.function {
            None if is_direct => return kernels.requantize(&recipe, source.1, target),
            Some(function) if is_direct && dtype == DType::F32 => return apply(function, target),
            None => {
                let mut result = RawMut::in_bytes(second, dtype, shape);
                kernels.requantize(&recipe, source.1, result.reborrow());
                result
            }
            Some(function) => {
                let mut reals = RawMut::in_bytes(second, DType::F32, shape);
                apply(function, reals.reborrow());
                let source = Source::Floats(self.output.scale);
                let recipe = Recipe {
                    source,
                    residual: None,
                    multiplies: false,
                    bounds: self.bounds,
                    zero_point,
                };
                if is_direct {
                    return kernels.requantize(&recipe, &reals.as_raw(), target.reborrow());
                }
                let mut result = RawMut::in_bytes(first, dtype, shape);
                kernels.requantize(&recipe, &reals.as_raw(), result.reborrow());
                result
            }
        };
        cpu.kernels.copy(result.as_raw(), target);
    }
}

/// A row-major copy of `view` in `buffer`.
pub(super) fn staged<'a>(cpu: &CpuInfo, view: Raw, buffer: &'a mut [u8]) -> Raw<'a> {
    let mut copy = RawMut::in_bytes(buffer, view.dtype(), view.shape());
    cpu.kernels.fetch(view, copy.reborrow());
    copy.into_raw()
}

/// What turns the sums of each output channel into real numbers. The lists run to a whole vector past the last.
#[derive(Clone, Copy)]
pub(super) struct Channels<'a> {
    offsets: &'a [i32],
    scales: &'a [f32],
    bias: &'a [f32],
    row_factors: Option<&'a [i32]>,
}

impl<'a> Channels<'a> {
    pub fn len(packed: &Packed) -> usize {
        packed.totals.len() + packed.cpu.int8().lanes()
    }

    /// For a source with this zero point, in the type that is multiplied.
    pub fn new(
        packed: &'a Packed,
        zero_point: i32,
        (given, unit): (&Requantization, f32),
        scratch: &mut &'a mut [i32],
    ) -> Self {
        let [offsets, scales, bias] = carve(scratch, [Self::len(packed); 3]);
        let (scales, bias) = (cast_slice_mut::<i32, f32>(scales), cast_slice_mut::<i32, f32>(bias));
        offsets.fill(0);
        scales.fill(1.0);
        bias.fill(0.0);
        let bias_list = match given.bias {
            Some(it) if it.dtype() == DType::I32 => cast_slice_mut(&mut *offsets),
            _ => cast_slice_mut(&mut *bias),
        };
        for (view, list) in [(given.scales, cast_slice_mut(&mut *scales)), (given.bias, bias_list)]
        {
            if let Some(view) = view {
                packed.cpu.kernels.copy(view, RawMut::in_bytes(list, view.dtype(), view.shape()));
            }
        }
        for (offset, total) in offsets.iter_mut().zip(&packed.totals) {
            *offset = offset.wrapping_sub(total.wrapping_mul(zero_point));
        }
        scales.iter_mut().for_each(|scale| *scale = *scale * given.scale / unit);
        bias.iter_mut().for_each(|bias| *bias /= unit);
        Self { offsets, scales, bias, row_factors: packed.row_factors.as_deref() }
    }

    /// The sums whose first column is this `channel`.
    pub fn source<'b>(&'b self, channel: usize, row_sums: Option<&'b Raw>) -> Source<'b> {
        Source::Sums {
            offsets: &self.offsets[channel..],
            scales: &self.scales[channel..],
            bias: &self.bias[channel..],
            rows: self.row_factors.map(|factors| &factors[channel..]).zip(row_sums),
        }
    }
}
