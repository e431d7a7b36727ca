//! A 1-D convolution on one chunk of a stream.
//!
//! It works out which outputs the samples so far decide, and computes just those from the stretch
//! of the padded signal that they read.

use std::ops::Range;

use super::PaddingMode;
use super::fusion::Fusion;
use super::weights::Weights;
use crate::backend::{Backend, Window};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::history::{History, TIME};
use crate::nn::{Activation, Context};
use crate::op::{Conv, ConvOrLinear};
use crate::tensor::MAX_LEN;

pub(super) struct Chunked {
    pub conv: Conv,
    pub window: Window,
    pub output_padding: usize,
    pub padding_mode: PaddingMode,
    pub outputs: usize,
}

/// The work of one chunk. Positions count from the start of the input or of the output.
struct Stretch {
    /// How many outputs are decided, with those of earlier chunks.
    decided: i64,
    /// The samples to run on. Those outside the signal are padding.
    reads: Range<i64>,
    /// The output that the run starts with.
    first_output: i64,
    /// The first sample that a later chunk may read.
    needed_from: i64,
}

impl Chunked {
    pub fn forward<T: Element, D: Backend>(
        &self,
        weights: &Weights<T, D>,
        chunk: Activation<T, D>,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        if self.padding_mode == PaddingMode::Circular {
            cx.check_whole_signal("circular padding")?;
        }
        let history = cx.histories.resume(&weights.key, chunk, &cx.memory)?;
        let Range { start, end: seen } = history.positions;
        let stride = self.window.stride;
        if self.conv.transposed
            && (seen as usize).saturating_sub(1).saturating_mul(stride) > MAX_LEN
        {
            let expected = "an output that is not too large to address";
            return Err(Error::new(ErrorKind::TooLarge, "stride", expected, stride));
        }
        let stretch = if self.conv.transposed {
            self.spread(seen, history.emitted, history.is_last)
        } else {
            self.gather(seen, history.emitted, history.is_last)
        };
        if history.is_last && stretch.decided == 0 {
            let expected = "enough samples for one output";
            return Err(Error::new(ErrorKind::Shape, "stream", expected, seen));
        }
        let y = if stretch.decided > history.emitted {
            self.run(weights, &history, &stretch, fusion, cx)?
        } else {
            cx.memory
                .blank_like(&history.samples, &[history.samples.shape()[0], self.outputs, 0])?
        };
        let needed_from = stretch.needed_from.clamp(start, seen);
        cx.histories.suspend(History { emitted: stretch.decided, needed_from, ..history });
        Ok(y)
    }

    fn run<T: Element, D: Backend>(
        &self,
        weights: &Weights<T, D>,
        history: &History<T, D>,
        Stretch { decided, reads, first_output, .. }: &Stretch,
        fusion: Fusion<T, D>,
        cx: &mut Context<T, D>,
    ) -> Result<Activation<T, D>> {
        let known = &history.positions;
        let amounts = [known.start - reads.start, reads.end - known.end].map(|n| n.max(0) as usize);
        let samples = match amounts {
            [0, 0] => history.samples.clone(),
            _ => history
                .samples
                .clone()
                .apply(crate::op::Pad::new(&amounts).mode(self.padding_mode))?,
        };
        let x = samples.view().slice(TIME, indices(reads, known.start - amounts[0] as i64))?;
        let y = weights.apply(self.unpadded(), &x, fusion, cx)?;
        let wanted = indices(&(history.emitted..*decided), *first_output);
        if wanted.len() == y.shape()[TIME] {
            return Ok(y);
        }
        cx.input(&*y.view().slice(TIME, wanted)?)
    }

    /// The operation that gives only outputs whose every sample is in its input.
    fn unpadded(&self) -> ConvOrLinear {
        let (stride, reach) = (self.window.stride, self.window.reach());
        ConvOrLinear::Conv(if self.conv.transposed {
            // Each sample after the first `reach / stride` gives `stride` outputs.
            (self
                .conv
                .asymmetric_padding(reach / stride * stride, (reach + 1).saturating_sub(stride)))
            .output_padding(stride.saturating_sub(reach + 1))
        } else {
            self.conv.padding(0)
        })
    }

    /// The stride, the reach, and the padding at each end.
    fn geometry(&self) -> [i64; 4] {
        let Window { stride, pad_begin, pad_end, .. } = self.window;
        [stride, self.window.reach(), pad_begin, pad_end].map(|len| len as i64)
    }

    /// The stretch of an ordinary convolution, in which an output gathers a window of samples.
    fn gather(&self, seen: i64, emitted: i64, is_last: bool) -> Stretch {
        let [stride, reach, before, after] = self.geometry();
        let padded = before + seen + if is_last { after } else { 0 };
        let mirrors = self.padding_mode == PaddingMode::Reflect && !is_last;
        let awaited = if mirrors { before + 1 } else { 1 };
        let windows = (padded - reach - 1).div_euclid(stride) + 1;
        let decided = if seen < awaited { 0 } else { windows.max(0) };
        Stretch {
            decided,
            reads: emitted * stride - before..(decided - 1) * stride + reach + 1 - before,
            first_output: emitted,
            // The padding at the end may mirror the last samples.
            needed_from: (decided * stride - before).min(seen - after - 1),
        }
    }

    /// The stretch of a transposed convolution, in which a sample spreads over a window of outputs.
    fn spread(&self, seen: i64, emitted: i64, is_last: bool) -> Stretch {
        let [stride, reach, before, after] = self.geometry();
        let if_last = (seen - 1) * stride + reach + 1 + self.output_padding as i64 - before - after;
        let decided = if is_last { if_last } else { if_last.min(seen * stride - before) };
        let decided = if seen == 0 { 0 } else { decided.max(0) };
        // The last sample to reach an output, and how many before that one reach it too.
        let (sample_of, overlap) =
            (|output: i64| (output + before).div_euclid(stride), reach / stride);
        Stretch {
            decided,
            reads: sample_of(emitted) - overlap..sample_of(decided - 1) + 1,
            first_output: sample_of(emitted) * stride - before,
            needed_from: sample_of(decided) - overlap,
        }
    }
}

/// Where `positions` are in a tensor that starts at position `origin`.
fn indices(positions: &Range<i64>, origin: i64) -> Range<usize> {
    (positions.start - origin) as usize..(positions.end - origin) as usize
}
