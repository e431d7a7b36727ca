//! Reduces small windows one by one, in a single pass, where channels lie side by side.

use bytemuck::cast_slice_mut;

use super::separable::{Corner, SPATIAL, Separable};
use crate::cpu::arena::with_buffer;
use crate::cpu::kernel::{Real, Slide, Span};
use crate::lower::volume;
use crate::tensor::{Layout, Raw, RawMut};

/// The lines of a larger window would not stay in the cache.
const MOST_TAPS: usize = 1024;
/// With fewer, a row's work does not repay finding its windows.
const FEW_CHANNELS: usize = 32;

impl Separable<'_> {
    /// Whether reading each window whole costs less than a pass for each axis.
    pub fn has_small_windows<A: Real>(&self, source: &Raw, target: &Layout) -> bool {
        let axes = self.reaches.map(|reach| reach.axis);
        let taps = volume(axes.map(|axis| axis.kernel));
        let fresh = volume(axes.map(|axis| axis.kernel.min(axis.stride)));
        let row = volume([target.shape()[SPATIAL + 2], axes[2].stride]);
        self.is_usable::<A>(source)
            && [source.strides()[2], target.strides()[2]] == [1; 2]
            && target.shape()[2] >= FEW_CHANNELS
            && taps <= MOST_TAPS.min(fresh.saturating_mul(3))
            && row.saturating_add(self.reaches[2].span()) <= Span::MOST_ROWS
    }

    /// Takes a row of `target` at a time.
    pub fn one_by_one<A: Real>(&self, source: Raw, corner: Corner, mut target: RawMut) {
        let [depths, heights, widths] =
            [0, 1, 2].map(|i| corner[i]..corner[i] + target.shape()[SPATIAL + i]);
        let (reach, inputs) = (self.reaches[2], self.reaches[2].inputs(widths.clone()));
        let source = source.narrow(SPATIAL + 2, inputs.clone());
        let outer_pitches = [0, 1].map(|i| self.pitch(i) * self.reaches[i].axis.dilation as f64);
        with_buffer::<f32, _>(widths.len(), |words| {
            let spans: &mut [Span] = cast_slice_mut(words);
            reach.tabulate(inputs.clone(), widths, spans);
            for row in depths.flat_map(|d| heights.clone().map(move |h| [d, h])) {
                let (mut source, mut target, mut label) =
                    (source, target.reborrow(), inputs.start as f64);
                for (i, output) in row.into_iter().enumerate() {
                    let (axis, index) = (self.reaches[i].axis, output - corner[i]);
                    let taps = axis.live_taps(output..output + 1);
                    let first = if taps.is_empty() { 0 } else { axis.position(output, taps.start) };
                    source = source.step(
                        SPATIAL + i,
                        first as usize,
                        axis.dilation as isize,
                        taps.len(),
                    );
                    target = target.narrow(SPATIAL + i, index..index + 1);
                    label += first as f64 * self.pitch(i);
                }
                let slide = Slide {
                    reduction: self.reduction,
                    spans,
                    dilation: reach.axis.dilation,
                    period: 1,
                    resumed: 0,
                    numbering: [label, 1.0],
                    outer_pitches: Some(outer_pitches),
                };
                self.cpu.table::<A>().slide(slide, SPATIAL + 2, source, target);
            }
        });
    }
}
