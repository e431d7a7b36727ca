//! One correlation, or the gradient of its weights, as axes that step through its tensors.

use std::array::from_fn;

use monokern_ptx::Type;
use monokern_ptx::arguments::MAX_TENSORS;

use crate::cuda::nest::{Nest, Run, address, count, element, stride};
use crate::error::Result;
use crate::lower::axis::Axis;
use crate::lower::{CHANNEL, GROUP, Lowering, Phase};
use crate::tensor::Strided;

pub(super) const SOURCE: usize = 0;
pub(super) const TARGET: usize = 1;
pub(super) const RESIDUAL: usize = 2;
pub(super) const WEIGHTS: usize = 3;

/// A spatial axis.
#[derive(Clone, Copy)]
pub(super) struct Spatial {
    pub window: Axis,
    pub pixels: Run,
    pub taps: Run,
}

/// `target[pixel, group, output] = Σ source[pixel + tap, group, input] × weights[group, output, tap,
/// input]`. For the weights' gradient, the target is given and the weights are the result.
#[derive(Clone, Copy)]
pub(super) struct Correlation {
    pub element: Type,
    pub is_gradient: bool,
    /// The source's is that of the first tap of the first pixel, which may be padding.
    pub addresses: [u64; MAX_TENSORS],
    /// The axes of pixels along which no window slides: the batch, or a linear layer's rows.
    pub batch: Nest,
    pub spatial: [Spatial; 3],
    pub inputs: Run,
    pub outputs: Run,
    pub groups: Run,
}

impl Correlation {
    /// A phase of a forward pass or of an input gradient. Without a residual, pass the target.
    pub fn of_phase<B: Copy>(
        lowering: &Lowering,
        phase: &Phase,
        [source, target, residual, weights]: [Strided<B>; 4],
    ) -> Self {
        let weights = if phase.is_fill { None } else { Some(lowering.weights(weights, phase)) };
        let mut problem = if lowering.is_linear {
            Self::linear([source, target, residual], weights)
        } else {
            let [target, residual] = [target, residual].map(|view| lowering.target(view, 0, phase));
            Self::new(phase.axes(), [lowering.activations(source, 0), target, residual], weights)
        };
        if phase.is_fill {
            problem.inputs.len = 0;
        }
        problem
    }

    pub fn gradient<B: Copy>(lowering: &Lowering, [x, dy, dweight]: [Strided<B>; 3]) -> Self {
        let views = if lowering.is_spread { [dy, x, x] } else { [x, dy, dy] };
        let weights = Some(lowering.grouped_weights(dweight));
        let problem = if lowering.is_linear {
            Self::linear(views, weights)
        } else {
            Self::new(lowering.windows, views.map(|view| lowering.activations(view, 0)), weights)
        };
        Self { is_gradient: true, ..problem }
    }

    /// From views in the common form of a lowering.
    fn new<B: Copy>(
        windows: [Axis; 3],
        activations: [Strided<B>; 3],
        weights: Option<Strided<B>>,
    ) -> Self {
        let [source, target, residual] = activations;
        let weight = |axis: usize| weights.map_or(0, |weights| stride(weights, axis));
        let of_target = |axis: usize, in_source: isize, in_weights: isize| {
            Run::new(
                target.shape()[axis],
                &[in_source, stride(target, axis), stride(residual, axis), in_weights],
            )
        };
        let mut first = address(source);
        let spatial = from_fn(|i| {
            let (window, pixel) = (windows[i], stride(source, 1 + i));
            let pixels = |count: usize| pixel.wrapping_mul(count as isize);
            first = first.wrapping_sub(pixel.wrapping_mul(window.pad) as u64);
            let taps = Run::new(window.kernel, &[pixels(window.dilation), 0, 0, weight(2 + i)]);
            Spatial { window, pixels: of_target(1 + i, pixels(window.stride), 0), taps }
        });
        Self {
            element: element(source.dtype()),
            is_gradient: false,
            addresses: [first, address(target), address(residual), weights.map_or(0, address)],
            batch: Nest::from_iter([of_target(0, stride(source, 0), 0)]),
            spatial,
            inputs: Run::new(
                source.shape()[CHANNEL],
                &[stride(source, CHANNEL), 0, 0, weight(CHANNEL)],
            ),
            outputs: of_target(CHANNEL, 0, weight(1)),
            groups: of_target(GROUP, stride(source, GROUP), weight(0)),
        }
    }

    /// A linear layer has more axes of pixels than the common form has room for.
    fn linear<B: Copy>(activations: [Strided<B>; 3], weights: Option<Strided<B>>) -> Self {
        let rows = activations[0].layout().rank() - 1;
        let batch = Nest::from_iter((0..rows).rev().map(|axis| Run::along(&activations, axis)));
        let [source, target, residual] = activations;
        let weight = |axis: usize| weights.map_or(0, |weights| stride(weights, axis));
        let (one, features) = (Run::new(1, &[]), Run::along(&activations, rows));
        let [input, output, residual_output, _] = features.strides;
        Self {
            element: element(source.dtype()),
            is_gradient: false,
            addresses: [
                address(source),
                address(target),
                address(residual),
                weights.map_or(0, address),
            ],
            batch,
            spatial: [Spatial { window: Axis::pointwise(1), pixels: one, taps: one }; 3],
            inputs: Run::new(source.shape()[rows], &[input, 0, 0, weight(CHANNEL)]),
            outputs: Run::new(target.shape()[rows], &[0, output, residual_output, weight(1)]),
            groups: one,
        }
    }

    /// Whether there are no results.
    pub fn is_empty(&self) -> bool {
        let rows = if self.is_gradient { self.patch() } else { self.pixels() };
        rows.count() == 0 || self.outputs.len == 0
    }

    /// The bytes of an element.
    pub fn size(&self) -> usize {
        self.element.size() as usize
    }

    /// The axes of the pixels, in the source's order. They step its coordinates on padded axes.
    pub fn pixels(&self) -> Nest {
        let spatial = self.stepping(|axis| (axis.pixels, axis.window.stride));
        Nest::sorted(spatial.chain(self.batch.iter().copied()), SOURCE)
    }

    /// The same for the taps and the inputs.
    pub fn patch(&self) -> Nest {
        let taps = self.stepping(|axis| (axis.taps, axis.window.dilation));
        Nest::sorted([self.inputs].into_iter().chain(taps), SOURCE)
    }

    fn stepping(&self, run: impl Fn(&Spatial) -> (Run, usize)) -> impl Iterator<Item = Run> {
        self.spatial.iter().enumerate().rev().map(move |(i, axis)| {
            let (run, step) = run(axis);
            if axis.window.is_padded() { run.stepping(i, step) } else { run }
        })
    }

    /// The first of those coordinates, and their ends.
    pub fn origin_and_bounds(&self) -> Result<[[u32; 3]; 2]> {
        let mut limits = [[0; 3], [1; 3]];
        for (i, Spatial { window, .. }) in
            self.spatial.iter().enumerate().filter(|(_, axis)| axis.window.is_padded())
        {
            count("pixels along an axis", window.extent(0, 0))?;
            (limits[0][i], limits[1][i]) = (window.pad.wrapping_neg() as u32, window.input as u32);
        }
        Ok(limits)
    }
}

impl Axis {
    /// A bound on every coordinate's distance from zero, were there more outputs and taps.
    pub(super) fn extent(&self, more_outputs: usize, more_taps: usize) -> usize {
        let reach = |count: usize, step: usize| count.saturating_sub(1).saturating_mul(step);
        let last = reach(self.output.saturating_add(more_outputs), self.stride);
        let taps = reach(self.kernel.saturating_add(more_taps), self.dilation);
        last.saturating_add(taps).saturating_add(self.pad.unsigned_abs()).max(self.input)
    }
}
