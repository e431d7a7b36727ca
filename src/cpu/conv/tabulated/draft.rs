//! The ways to cast a whole pass as matrix products, and what each costs.

use super::array::{Array, NO_MARGINS};
use crate::backend::Problem;
use crate::cpu::conv::forward::Format;
use crate::cpu::gemm::{CALL, GemmLoops, Model, try_collect};
use crate::cpu::parallel::worthwhile_threads;
use crate::cpu::path::Path;
use crate::lower::{CHANNEL, GROUP, Lowering, Phase};
use crate::tensor::{Loop, TensorDesc};

/// The three tensors of a correlation, as indices.
pub(super) const SOURCE: usize = 0;
pub(super) const WEIGHT: usize = 1;
pub(super) const TARGET: usize = 2;

/// What the other paths spend on each correlation, beyond their estimates, to cut it into blocks.
const BLOCKING: f32 = 20.0 * CALL;

/// The format in which each phase's weights are packed.
pub(in crate::cpu::conv) type PhaseFormats<'a> = &'a dyn Fn(usize) -> Format;

/// How the loops of a correlation become M, N and K.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cpu::conv) enum Form {
    /// Pixels by output channels.
    Direct,
    /// Output channels by pixels. The columns run through the whole padded image, so the sums of
    /// windows that wrap around its edge land in the target's margins.
    Planar,
    /// Dot products with the rows of a linear layer's weight, which are read where they lie.
    Dot,
    /// For the weight gradient: taps and input channels by output channels.
    GradientByOutputs,
    /// For the weight gradient: output by input channels, with a product for each tap.
    GradientByInputs,
}

impl Form {
    pub const CORRELATIONS: &[Self] = &[Self::Direct, Self::Planar, Self::Dot];
    pub const GRADIENTS: &[Self] = &[Self::GradientByOutputs, Self::GradientByInputs];

    /// Which tensors are A, B and C.
    pub(super) fn operands(self) -> [usize; 3] {
        match self {
            Self::Direct | Self::Dot => [SOURCE, WEIGHT, TARGET],
            Self::Planar => [WEIGHT, SOURCE, TARGET],
            Self::GradientByOutputs => [SOURCE, TARGET, WEIGHT],
            Self::GradientByInputs => [TARGET, SOURCE, WEIGHT],
        }
    }

    /// Whether it can serve a pass, and fill enough of its vectors to be worth estimating.
    fn applies(
        self,
        model: &Model,
        lowering: &Lowering,
        [source, weight, target]: &[TensorDesc; 3],
        packed: Option<PhaseFormats>,
    ) -> bool {
        let has_format = |path| {
            packed.is_none_or(|format| {
                (0..lowering.phase_count()).all(|it| format(it).is_whole(path))
            })
        };
        let (&[_, d, h, w, groups, outputs], inputs) = (target.shape(), source.shape()[CHANNEL])
        else {
            return false;
        };
        let is_depthwise =
            inputs * outputs == 1 && groups > 2 && !model.insists_on(Path::Tabulated);
        match self {
            Self::Direct => has_format(Path::Direct) && !is_depthwise,
            Self::Planar => {
                has_format(Path::Planar)
                    && d * h * w >= 4
                    && lowering.windows.iter().all(|axis| axis.stride == 1)
            }
            Self::Dot => {
                has_format(Path::Dot)
                    && lowering.is_linear
                    && !lowering.is_spread
                    && weight.is_contiguous(CHANNEL, weight.dtype())
            }
            Self::GradientByOutputs | Self::GradientByInputs => !is_depthwise,
        }
    }

    /// The axes that must be innermost in the source, the weight and the target.
    fn innermost(self) -> [&'static [usize]; 3] {
        const PLANES: &[usize] = &[GROUP, CHANNEL, 1, 2, 3];
        match self {
            Self::Direct | Self::GradientByOutputs => [&[], &[1], &[GROUP, CHANNEL]],
            Self::Planar => [PLANES, &[], PLANES],
            Self::Dot => [&[0, 1, 2, 3, GROUP, CHANNEL]; 3],
            Self::GradientByInputs => [&[CHANNEL], &[CHANNEL], &[]],
        }
    }
}

/// A tabulated pass whose tables are yet to be made.
pub(in crate::cpu::conv) struct Draft {
    pub(super) lowering: Lowering,
    pub(super) form: Form,
    /// For the source, the weight and the target. Packed weights have none.
    pub(super) arrays: [Option<Array>; 3],
    /// For each phase that has pixels, with its index.
    pub(super) products: Vec<(usize, GemmLoops)>,
    pub cycles: f32,
}

impl Draft {
    /// The cheapest of `forms`, if the pass is too small for threads. Weights that are `packed`
    /// have a format for each phase.
    pub fn cheapest(
        model: &Model,
        problem: &Problem,
        lowering: Lowering,
        forms: &[Form],
        packed: Option<PhaseFormats>,
    ) -> Option<Box<Self>> {
        if !Self::may_apply(model, problem, &lowering) {
            return None;
        }
        let tensors = lowering.whole(problem);
        let mut forms =
            forms.iter().filter(|it| it.applies(model, &lowering, &tensors, packed)).peekable();
        forms.peek()?;
        let phases = (0..lowering.phase_count()).map(|index| (index, lowering.phase(index)));
        let phases = phases.filter(|(_, phase)| !phase.is_empty() && !phase.is_fill);
        let phases = try_collect(lowering.phase_count(), phases.map(Ok)).ok()?;
        let mut best: Option<Box<Self>> = None;
        for &form in forms {
            let draft = Self::new(model, (lowering, &phases), &tensors, form, packed)
                .filter(|it| it.is_small());
            if draft
                .as_ref()
                .is_some_and(|it| best.as_ref().is_none_or(|best| it.cycles < best.cycles))
            {
                best = draft;
            }
        }
        best
    }

    fn is_small(&self) -> bool {
        worthwhile_threads(self.cycles) == 1
    }

    /// A quick test that rules out large layers.
    pub fn may_apply(model: &Model, problem: &Problem, lowering: &Lowering) -> bool {
        let positions = if problem.is_transposed { &problem.x } else { &problem.y };
        let pixels = positions.len() as f32 / problem.weight.shape()[0] as f32;
        let vectors = pixels * problem.weight.len() as f32 / model.lanes as f32;
        let is_small = worthwhile_threads(vectors * model.kernel.cost.multiply) == 1;
        let has_few_phases = worthwhile_threads(lowering.phase_count() as f32 * CALL) == 1;
        is_small
            && has_few_phases
            && !problem.x.is_empty()
            && !problem.weight.is_empty()
            && lowering.outer_count == 1
    }

    /// Whether this is cheaper than any other path could be, which spares estimating them.
    pub fn is_unbeatable(&self, model: &Model) -> bool {
        Path::ALL.into_iter().all(|path| self.beats(model, path, 4.0 * CALL))
    }

    /// Whether to take this rather than `path`, which is estimated at `cycles`.
    pub fn beats(&self, model: &Model, path: Path, cycles: f32) -> bool {
        let blocking = self.products.len().max(1) as f32 * BLOCKING;
        model.rank(Path::Tabulated, self.cycles) < model.rank(path, cycles + blocking)
    }

    fn new(
        model: &Model,
        (lowering, phases): (Lowering, &[(usize, Phase)]),
        tensors: &[TensorDesc; 3],
        form: Form,
        packed: Option<PhaseFormats>,
    ) -> Option<Box<Self>> {
        let [source, _, target] = tensors;
        let (inputs, outputs) = (source.shape()[CHANNEL], target.shape()[CHANNEL]);
        let mut margins = [NO_MARGINS; 3];
        for (_, phase) in phases {
            for (margin, axis) in margins[SOURCE][1..].iter_mut().zip(phase.axes()) {
                *margin = [0, 1].map(|end| margin[end].max(axis.overhang()[end]));
            }
        }
        let mut n = if form == Form::GradientByInputs { inputs } else { outputs };
        if form == Form::Planar {
            // Below its outermost axis, the target has the pitches of the padded source.
            n = 1;
            for (axis, [before, after]) in
                margins[SOURCE].into_iter().enumerate().take(GROUP).skip(1)
            {
                let (pitch, len) = (before + source.shape()[axis] + after, target.shape()[axis]);
                margins[TARGET][axis][1] = if n > 1 { pitch - len } else { 0 };
                n = (n - 1).checked_mul(pitch)?.checked_add(len).filter(|&n| n < 1 << 22)?;
            }
        }
        let (mut arrays, mut cycles) = ([None; 3], 2.0 * CALL);
        for i in (0..3).filter(|&i| i != WEIGHT || (packed.is_none() && form != Form::Dot)) {
            let slack = if i == form.operands()[1] { model.padded(n) - n } else { 0 };
            let array = Array::new(model, &tensors[i], form.innermost()[i], margins[i], slack)?;
            (arrays[i], cycles) = (Some(array), cycles + array.cycles);
        }
        let len = tensors.iter().map(|tensor| tensor.layout().len() as f32).sum();
        cycles += model.missing(len, 0.0) * model.far(len);
        // Unboxed, its copies would be most of the stack that planning takes.
        let mut draft = Box::new(Self { lowering, form, arrays, products: Vec::new(), cycles });
        if form == Form::Dot {
            let rows = target.layout().len() / outputs;
            draft.cycles += model.dot_products([rows, outputs, inputs]) + 4.0 * CALL;
            return Some(draft);
        }
        for &(index, ref phase) in phases {
            let format = packed.map(|formats| formats(index));
            let problem = draft.problem(model, phase, n, format.as_ref());
            draft.cycles += problem.cycles;
            draft.products.push((index, problem));
            draft.is_small().then_some(())?;
        }
        Some(draft)
    }

    /// The loops of one phase, which has `n` columns.
    fn problem(
        &self,
        model: &Model,
        phase: &Phase,
        n: usize,
        format: Option<&Format>,
    ) -> GemmLoops {
        // Views of nothing have addresses that count from zero.
        let view = |array: Array| TensorDesc::of(model.dtype, array.layout);
        let offset = |view: &TensorDesc| (view.address().addr() / model.dtype.size()) as isize;
        let [source, weight, target] = self.arrays;
        let (source, target) = (source.expect("it has an array"), target.expect("it has an array"));
        let weight = weight.map(|array| phase.weights(view(array)));
        let (from, to, axes) = (source.layout, phase.target(view(target)), phase.axes());
        let (x, y) = (from.strides(), to.strides());
        let w = match (format, weight) {
            (Some(format), _) => format.strides(),
            (_, weight) => std::array::from_fn(|i| weight.expect("it is not packed").strides()[i]),
        };
        let first = (0..3).map(|i| axes[i].position(0, 0) * x[1 + i]).sum::<isize>();
        let origin = [source.origin() + first, weight.as_ref().map_or(0, offset), offset(&to)];

        // A step that is never taken may be too large to compute.
        let times = |i: usize, count: usize| x[1 + i].wrapping_mul(count as isize);
        let [d, h, v] =
            [0, 1, 2].map(|i| (axes[i].output, [times(i, axes[i].stride), 0, y[1 + i]]));
        let taps = [0, 1, 2].map(|i| (axes[i].kernel, [times(i, axes[i].dilation), w[2 + i], 0]));
        let mut loops = [
            (to.shape()[0], [x[0], 0, y[0]]),
            d,
            h,
            v,
            (to.shape()[GROUP], [x[GROUP], w[0], y[GROUP]]),
            (to.shape()[CHANNEL], [0, w[1], y[CHANNEL]]),
            taps[0],
            taps[1],
            taps[2],
            (from.shape()[CHANNEL], [x[CHANNEL], w[CHANNEL], 0]),
        ];
        let columns = match self.form {
            Form::Planar => 1..4,
            Form::GradientByInputs => 9..10,
            _ => 5..6,
        };
        loops[columns].fill((1, [0; 3]));
        let operands = self.form.operands();
        let loops = loops.map(|(len, steps)| Loop { len, steps: operands.map(|i| steps[i]) });
        let panels = format.filter(|_| self.form == Form::Direct).map(Format::panels);
        GemmLoops::new(model.kernel, (&loops, operands.map(|i| origin[i])), n, panels)
    }
}
