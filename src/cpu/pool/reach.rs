//! Which inputs each output of a pooling takes, along one axis.

use std::ops::Range;

use crate::backend::Windows;
use crate::cpu::kernel::Span;
use crate::lower::axis::Axis;
use crate::tensor::gcd;

/// The outputs of one axis, each with its inputs.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub axis: Axis,
    /// Whether the outputs are the pixels, and the inputs the windows over each, as for a gradient.
    /// Such an axis has no dilation.
    pub is_transposed: bool,
}

impl Reach {
    pub fn forward(windows: &Windows) -> [Self; 3] {
        windows.axes.map(|window| Self { axis: window.into(), is_transposed: false })
    }

    /// Whether each output is just one input, which makes them a strided view of the inputs.
    pub fn is_pointwise(&self) -> bool {
        self.axis.kernel == 1 && (!self.is_transposed || self.axis.input == self.axis.output)
    }

    /// The pixels from a window's first tap to its last.
    pub fn span(&self) -> usize {
        (self.axis.kernel - 1) * self.axis.dilation + 1
    }

    /// Whether most inputs lie between the windows.
    pub fn is_sparse(&self) -> bool {
        !self.is_transposed && self.axis.stride >= 2 * self.span()
    }

    /// The outputs and the inputs after which the pattern repeats.
    pub fn repeat(&self) -> [usize; 2] {
        if self.is_transposed { [self.axis.stride, 1] } else { [1, self.axis.stride] }
    }

    /// The distance between windows whose taps are in step.
    pub fn period(&self) -> usize {
        self.axis.dilation / gcd(self.axis.stride, self.axis.dilation)
    }

    /// The outputs that no edge affects.
    pub fn interior(&self) -> Range<usize> {
        let axis = self.axis;
        let whole = axis.outputs_inside(0).start..axis.outputs_inside(axis.kernel - 1).end;
        if !self.is_transposed || whole.is_empty() {
            return whole;
        }
        let start = axis.position(whole.start, axis.kernel.saturating_sub(axis.stride));
        start as usize..axis.position(whole.end, 0) as usize
    }

    /// About how many inputs there are from the first of so many outputs to the last.
    pub fn extent(&self, outputs: usize) -> f32 {
        let Axis { input, output, stride, .. } = self.axis;
        if self.is_transposed {
            (outputs + self.span() - 1).div_ceil(stride).min(output) as f32
        } else {
            ((outputs - 1) * stride.min(2 * self.span()) + self.span()).min(input) as f32
        }
    }

    /// The inputs from the first that `outputs` take to the last.
    pub fn inputs(&self, outputs: Range<usize>) -> Range<usize> {
        if self.is_transposed { self.windows_over(outputs) } else { self.axis.inputs(outputs) }
    }

    /// The outputs from the first that takes any of `inputs` to the last.
    pub fn outputs(&self, inputs: Range<usize>) -> Range<usize> {
        if self.is_transposed { self.axis.inputs(inputs) } else { self.windows_over(inputs) }
    }

    fn windows_over(&self, pixels: Range<usize>) -> Range<usize> {
        self.axis.within(pixels).live_outputs()
    }

    /// The start of `inputs`, or a later one if dilation makes all of `outputs` skip it.
    pub fn first_needed(&self, outputs: Range<usize>, inputs: Range<usize>) -> usize {
        if self.axis.dilation == 1 {
            return inputs.start;
        }
        let axis = self.axis.within(inputs.clone());
        let skipped = axis.position(outputs.start, axis.live_taps(outputs).start);
        inputs.start + skipped.clamp(0, inputs.len() as isize) as usize
    }

    /// Fills `spans` with the part of `piece`, which is some inputs, that each of `outputs` takes.
    pub fn tabulate(&self, piece: Range<usize>, outputs: Range<usize>, spans: &mut [Span]) {
        let (axis, slots) = (self.axis, outputs.zip(spans));
        if self.is_transposed {
            let (mut start, mut end) = (piece.start, piece.start);
            for (pixel, span) in slots {
                while end < piece.end && axis.position(end, 0) <= pixel as isize {
                    end += 1;
                }
                while start < end && axis.position(start, axis.kernel - 1) < pixel as isize {
                    start += 1;
                }
                *span = Span::new(start - piece.start..end - piece.start);
            }
            return;
        }
        let axis = axis.within(piece);
        if axis.dilation == 1 {
            return slots
                .for_each(|(window, span)| *span = Span::new(axis.inputs(window..window + 1)));
        }
        for (window, span) in slots {
            let (taps, at) =
                (axis.live_taps(window..window + 1), |tap| axis.position(window, tap) as usize);
            *span = Span::new(if taps.is_empty() {
                0..0
            } else {
                at(taps.start)..at(taps.end - 1) + 1
            });
        }
    }
}
