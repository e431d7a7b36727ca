//! Reduces a layer's passes to one form, by rearranging views.
//!
//! Activations become `(batch, depth, height, width, group, channel)`, and weights become
//! `(group, output, depth, height, width, input)`. A linear layer is a pointwise convolution whose
//! pixels are its leading axes.
//!
//! An input gradient or a transposed convolution *spreads* each position over its window. The
//! pixels of the image that share a remainder by the stride meet the same taps, so each such
//! *phase* is a correlation with stride one and those taps reversed. No zeros are multiplied.

pub(crate) mod axis;

use crate::backend::{Algorithm, Pass, Problem};
use crate::tensor::{Layout, Strided, TensorDesc, gcd};
use axis::Axis;

/// The axis of a lowered activation that holds the groups, after the four of the pixels.
pub(crate) const GROUP: usize = 4;
/// The axis of a lowered activation that holds a group's channels, and of weights their inputs.
pub(crate) const CHANNEL: usize = 5;

/// A product of lengths that saturates, so that a size beyond any memory fails to allocate.
pub(crate) fn volume(lengths: impl IntoIterator<Item = usize>) -> usize {
    lengths.into_iter().fold(1, usize::saturating_mul)
}

/// `target[n, o, g, j] = Σ source[n, position(o, t), g, i] × weight[g, j, t, i]` over `t` and `i`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Correlation {
    /// How many times it is repeated, for a linear layer's leading axes beyond four.
    pub repeats: usize,
    pub batch: usize,
    pub groups: usize,
    /// The channels of one group.
    pub inputs: usize,
    pub outputs: usize,
    pub axes: [Axis; 3],
    /// Whether this is the transpose instead: the axes lead from the source's pixels to the target's.
    pub scatters: bool,
    pub source: TensorDesc,
    pub weight: TensorDesc,
    pub target: TensorDesc,
}

impl Correlation {
    /// The target's batch, depth, height and width.
    pub fn extents(&self) -> [usize; 4] {
        [0, 1, 2, 3].map(|axis| self.target.shape()[axis])
    }

    pub fn pixels(&self) -> usize {
        volume(self.extents())
    }

    pub fn kernel(&self) -> [usize; 3] {
        self.axes.map(|axis| axis.kernel)
    }

    pub fn taps(&self) -> usize {
        volume(self.kernel())
    }

    /// About how many pixels of the source each further output needs.
    pub fn spacing(&self) -> usize {
        volume(self.axes.map(|axis| axis.stride.min(axis.kernel)))
    }

    pub fn weights(&self) -> usize {
        volume([self.groups, self.outputs, self.taps(), self.inputs])
    }

    /// The axes that read one pixel at each of the windows' positions.
    pub fn positions(&self) -> [Axis; 3] {
        self.axes.map(|axis| Axis::pointwise(axis.output))
    }

    /// The source with only those pixels of a row that one tap reads.
    pub fn sampled_source(&self) -> TensorDesc {
        let stride = self.axes[2].stride;
        self.source.step(3, 0, stride as isize, self.source.shape()[3].div_ceil(stride))
    }

    /// Whether tiles can store their sums in the target as they are.
    pub fn has_native_target(&self) -> bool {
        self.target.join(GROUP).is_contiguous(GROUP, self.target.dtype().accumulator())
    }

    /// Whether the source and the target have the same pixels.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|axis| {
            axis.kernel == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output
        })
    }
}

/// The part of a pass that one correlation computes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    axes: [PhaseAxis; 3],
    /// It has no taps, and covers the whole target before any other phase runs.
    pub is_fill: bool,
}

#[derive(Clone, Copy, Debug)]
struct PhaseAxis {
    axis: Axis,
    /// The first index, the step and the count.
    pixels: (usize, isize, usize),
    /// The first index and the step.
    taps: (usize, isize),
}

impl Phase {
    pub fn axes(&self) -> [Axis; 3] {
        self.axes.map(|each| each.axis)
    }

    /// Its pixels of a whole target, which is in the common form.
    pub fn target<B>(&self, view: Strided<B>) -> Strided<B> {
        self.axes.iter().zip(1..).fold(view, |view, (each, axis)| {
            view.step(axis, each.pixels.0, each.pixels.1, each.pixels.2)
        })
    }

    /// Its taps of the [oriented](Lowering::oriented_weights) weights.
    pub fn weights<B>(&self, view: Strided<B>) -> Strided<B> {
        self.axes.iter().zip(2..).fold(view, |view, (each, axis)| {
            view.step(axis, each.taps.0, each.taps.1, each.axis.kernel)
        })
    }

    /// This phase without the taps that meet only padding.
    pub fn trimmed(self) -> Self {
        let axes = self.axes.map(|each| {
            let ((taps, axis), (first, step)) = (each.axis.trimmed(), each.taps);
            let first = first.strict_add_signed(taps.start as isize * step);
            PhaseAxis { axis, taps: (first, step), ..each }
        });
        Self { axes, ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.axes.iter().any(|each| each.pixels.2 == 0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lowering {
    pub is_linear: bool,
    /// Whether the source is the windows' positions and the target their image. For parameter
    /// gradients it is that of the forward pass.
    pub is_spread: bool,
    /// Whether to spread all at once rather than by phases.
    pub scatters: bool,
    is_forward: bool,
    pub may_transform: bool,
    pub groups: usize,
    pub outer_count: usize,
    has_weights: bool,
    pub windows: [Axis; 3],
}

impl Lowering {
    pub fn new(problem: &Problem, pass: Pass) -> Self {
        let is_forward = pass != Pass::BackwardInput;
        let leading = &problem.x.shape()[..problem.x.rank() - 1];
        let pointwise = [3, 2, 1].map(|back| {
            Axis::pointwise(leading.len().checked_sub(back).map_or(1, |axis| leading[axis]))
        });
        Self {
            is_linear: problem.windows.is_none(),
            is_spread: problem.is_transposed == is_forward,
            scatters: false,
            is_forward,
            may_transform: problem.algorithm == Algorithm::Auto,
            groups: problem.groups,
            outer_count: volume(leading[..leading.len().saturating_sub(4)].iter().copied()),
            has_weights: !problem.weight.is_empty(),
            windows: problem.windows.map_or(pointwise, |windows| windows.axes.map(Axis::from)),
        }
    }

    /// That of the pass from the image to the positions. It has one phase, whose weight gradient is
    /// the layer's.
    pub fn gathering(problem: &Problem) -> Self {
        Self::new(problem, if problem.is_transposed { Pass::BackwardInput } else { Pass::Forward })
    }

    pub fn without_transforms(self) -> Self {
        Self { may_transform: false, ..self }
    }

    pub fn channel_axis(&self, rank: usize) -> usize {
        if self.is_linear { rank - 1 } else { 1 }
    }

    pub fn source_and_target(&self, problem: &Problem) -> [Layout; 2] {
        if self.is_forward { [problem.x, problem.y] } else { [problem.y, problem.x] }
    }

    pub fn target_channels(&self, problem: &Problem) -> usize {
        let [_, target] = self.source_and_target(problem);
        target.shape()[self.channel_axis(target.rank())]
    }

    /// The `outer`th part of `view`, in the common form.
    pub fn activations<B>(&self, mut view: Strided<B>, mut outer: usize) -> Strided<B> {
        if !self.is_linear {
            return view
                .with_three_spatial_axes()
                .permute([0, 2, 3, 4, 1])
                .split(GROUP, self.groups);
        }
        while view.layout().rank() > 5 {
            let len = view.shape()[0];
            (view, outer) = if len == 0 {
                (view.join(0), 0)
            } else {
                (view.index(0, outer % len), outer / len)
            };
        }
        (view.layout().rank()..5).fold(view, |view, _| view.insert(0)).insert(GROUP)
    }

    /// The weights of the correlation from the image to the positions, in the common form.
    pub fn grouped_weights<B>(&self, view: Strided<B>) -> Strided<B> {
        Self::grouped(view, self.groups)
    }

    /// The same for a layer with so many groups.
    pub fn grouped<B>(weights: Strided<B>, groups: usize) -> Strided<B> {
        weights.with_three_spatial_axes().permute([0, 2, 3, 4, 1]).split(0, groups)
    }

    pub fn source<B>(&self, view: Strided<B>, outer: usize, phase: &Phase) -> Strided<B> {
        let view = self.activations(view, outer);
        if phase.is_fill { view.narrow(CHANNEL, 0..0) } else { view }
    }

    pub fn target<B>(&self, view: Strided<B>, outer: usize, phase: &Phase) -> Strided<B> {
        phase.target(self.activations(view, outer))
    }

    /// The weights of the correlation from the source to the target, with all their taps.
    pub fn oriented_weights<B>(&self, view: Strided<B>) -> Strided<B> {
        let view = self.grouped_weights(view);
        if self.is_spread { view.permute([0, 5, 2, 3, 4, 1]) } else { view }
    }

    pub fn weights<B>(&self, view: Strided<B>, phase: &Phase) -> Strided<B> {
        phase.weights(self.oriented_weights(view))
    }

    /// The source, the weights and the target of all the phases together.
    pub fn whole(&self, problem: &Problem) -> [TensorDesc; 3] {
        let describe = |layout| TensorDesc::of(problem.dtype, layout);
        let [source, target] = self.source_and_target(problem);
        let [source, target] = [source, target].map(|it| self.activations(describe(it), 0));
        [source, self.oriented_weights(describe(problem.weight)), target]
    }

    fn has_phases(&self) -> bool {
        self.is_spread && !self.scatters
    }

    /// This lowering with no phases, if it has any to do without.
    pub fn scattering(self) -> Option<Self> {
        (self.is_spread && self.has_weights && !self.is_linear)
            .then_some(Self { scatters: true, ..self })
    }

    /// How many remainders have taps, on each axis.
    fn phases_with_taps(&self) -> [usize; 3] {
        let spread = |axis: Axis| axis.kernel.min(axis.stride / gcd(axis.stride, axis.dilation));
        self.windows.map(|axis| if self.has_phases() { spread(axis) } else { 1 })
    }

    /// Whether there are pixels of the target that no tap reaches.
    pub fn needs_fill(&self) -> bool {
        !self.has_weights
            || (self.has_phases()
                && self.phases_with_taps() != self.windows.map(|axis| axis.stride))
    }

    /// The number and the order of the phases depend only on the layer, not on its input.
    pub fn phase_count(&self) -> usize {
        usize::from(self.needs_fill())
            + if self.has_weights { volume(self.phases_with_taps()) } else { 0 }
    }

    pub fn phase(&self, index: usize) -> Phase {
        let len = |axis: Axis| if self.is_spread { axis.input } else { axis.output };
        let whole = |axis| PhaseAxis { axis, pixels: (0, 1, len(axis)), taps: (0, 1) };
        let Some(index) = index.checked_sub(usize::from(self.needs_fill())) else {
            return Phase {
                axes: self.windows.map(|axis| whole(Axis::pointwise(len(axis)))),
                is_fill: true,
            };
        };
        let counts = self.phases_with_taps();
        let first_taps =
            [index / counts[2] / counts[1], index / counts[2] % counts[1], index % counts[2]];
        let axes = [0, 1, 2].map(|i| {
            if self.has_phases() {
                spread(self.windows[i], first_taps[i])
            } else {
                whole(self.windows[i])
            }
        });
        Phase { axes, is_fill: false }
    }

    pub fn correlation(&self, problem: &Problem, phase: &Phase) -> Correlation {
        let [mut source, mut weight, target] = self.whole(problem);
        if phase.is_fill {
            source = source.narrow(CHANNEL, 0..0);
        } else {
            weight = phase.weights(weight);
        }
        Correlation {
            repeats: self.outer_count,
            batch: target.shape()[0],
            groups: self.groups,
            inputs: source.shape()[CHANNEL],
            outputs: target.shape()[CHANNEL],
            axes: phase.axes(),
            scatters: self.scatters,
            source,
            weight,
            target: phase.target(target),
        }
    }
}

/// The phase of spreading along `window` whose lowest tap is `first_tap`.
fn spread(window: Axis, first_tap: usize) -> PhaseAxis {
    let common = gcd(window.stride, window.dilation);
    let (tap_step, dilation) = (window.stride / common, window.dilation / common);
    let kernel = (window.kernel - first_tap).div_ceil(tap_step);
    let last_tap = first_tap + (kernel - 1) * tap_step;
    // Position 0 spreads its last tap to this pixel, which is the phase's `pad`th.
    let (landing, stride) = (window.position(0, last_tap), window.stride as isize);
    let first_pixel = landing.rem_euclid(stride) as usize;
    let output = window.input.saturating_sub(first_pixel).div_ceil(window.stride);
    PhaseAxis {
        axis: Axis {
            input: window.output,
            output,
            kernel,
            stride: 1,
            dilation,
            pad: landing.div_euclid(stride),
        },
        pixels: (first_pixel, stride, output),
        taps: (last_tap, -(tap_step as isize)),
    }
}
