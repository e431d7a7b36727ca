//! Average pooling and its gradient.

use super::separable::{SPATIAL, Separable};
use crate::backend::{Divisor, Pooling, Stage, Taps, Window};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Reduction;
use crate::element::DType;
use crate::error::Result;
use crate::lower::axis::{Axis, for_each_region};
use crate::tensor::{Raw, RawMut};

/// Longer sums along an axis are kept in `f64`.
const MOST_NARROW_TERMS: usize = 1 << 16;

pub(in crate::cpu) fn forward(cpu: &CpuInfo, pooling: &Pooling, x: Raw, y: RawMut) {
    let sums = Separable::new(cpu, &pooling.windows, Reduction::Sum);
    let finish = |corner, sums: RawMut| divide(cpu, pooling, corner, sums);
    with_real!(sum_type(pooling, x), |A| sums.fill::<A>(x, y, finish));
}

pub(in crate::cpu) fn backward(cpu: &CpuInfo, pooling: &Pooling, dy: Raw, dx: RawMut) {
    if super::spread::suits(&pooling.windows, &dx) {
        return with_real!(dy.dtype(), |A| super::spread::backward::<A>(cpu, pooling, dy, dx));
    }
    let sums = Separable::gradient(cpu, pooling);
    with_real!(sum_type(pooling, dy), |A| sums.fill::<A>(dy, dx, |_, _| ()));
}

fn sum_type(pooling: &Pooling, input: Raw) -> DType {
    let is_long = pooling.windows.axes.iter().any(|window| window.kernel > MOST_NARROW_TERMS);
    if is_long { DType::F64 } else { input.dtype() }
}

/// The gradient with dilation, under which a pixel's windows are no run of neighbours. It is the
/// transpose of the forward pass as a sparse map.
pub(in crate::cpu) fn dilated_stages(pooling: &Pooling) -> Result<Vec<Stage>> {
    let stage = |(axis, &window): (usize, &Window)| {
        let (pixels, counted) = (Axis::from(window), counted(pooling, window));
        let factor = if let (Divisor::Fixed(divisor), 2) = (pooling.divisor, axis) {
            divisor as f64
        } else {
            1.0
        };
        let taps = Taps::new([pixels.input, pixels.output], |it| {
            let share = (factor * counted.live_taps(it..it + 1).len() as f64).recip();
            pixels.live_taps(it..it + 1).map(move |tap| (pixels.position(it, tap) as usize, share))
        });
        Ok(Stage { axis, taps: taps?.transposed()? })
    };
    (2..).zip(pooling.windows.spatial()).map(stage).collect()
}

/// An axis on which the taps that meet the input are those that count towards a window's divisor.
fn counted(pooling: &Pooling, window: Window) -> Axis {
    match pooling.divisor {
        Divisor::Fixed(_) => Axis::pointwise(window.positions),
        Divisor::Inside => window.into(),
        Divisor::Padded => {
            let image = window.pad_begin + window.image + window.pad_end;
            Window { image, pad_begin: 0, ..window }.into()
        }
    }
}

/// Divides a value for each window from `corner` on by that window's divisor.
pub(super) fn divide(cpu: &CpuInfo, pooling: &Pooling, corner: [usize; 3], values: RawMut) {
    let counted = pooling.windows.axes.map(|window| counted(pooling, window));
    let factor = if let Divisor::Fixed(divisor) = pooling.divisor { divisor as f64 } else { 1.0 };
    let values = values.into_sums();
    let runs = |i: usize| counted[i].runs(corner[i]..corner[i] + values.shape()[SPATIAL + i]);
    for_each_region([0, 1, 2].map(runs), |runs| {
        let region = (0..3).fold(values, |values, i| {
            let outputs = &runs[i].outputs;
            values.narrow(SPATIAL + i, outputs.start - corner[i]..outputs.end - corner[i])
        });
        let taps: f64 = runs.iter().map(|run| run.taps.len() as f64).product();
        if factor * taps != 1.0 {
            cpu.kernels.divide(region, factor * taps);
        }
    });
}
