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
    #[inline]
    pub fn inputs(&self, outputs: Range<usize>) -> Range<usize> {
        if self.is_transposed { self.windows_over(outputs) } else { self.axis.inputs(outputs) }
    }

    /// The outputs from the first that takes any of `inputs` to the last.
    pub fn outputs(&self, inputs: Range<usize>) -> Range<usize> {
        if self.is_transposed { self.axis.inputs(inputs) } else { self.windows_over(inputs) }
    }

    #[inline]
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

    /// The part of `piece`, which is some inputs, that `output` takes.
    #[inline]
    pub fn span_in(&self, piece: &Range<usize>, output: usize) -> Span {
        let (start, end) = if self.axis.dilation == 1 {
            let taken = self.inputs(output..output + 1);
            (
                taken.start.saturating_sub(piece.start),
                taken.end.min(piece.end).saturating_sub(piece.start),
            )
        } else {
            let axis = self.axis.within(piece.clone());
            let taps = axis.live_taps(output..output + 1);
            if taps.is_empty() {
                return Span::EMPTY;
            }
            (
                axis.position(output, taps.start) as usize,
                axis.position(output, taps.end - 1) as usize + 1,
            )
        };
        if start < end { Span { start: start as u16, end: end as u16 } } else { Span::EMPTY }
    }
}
