//! Chooses how a pass runs, and runs it.

use monokern_ptx::Engine;
use monokern_ptx::arguments::Finish;

use super::correlation::{Correlation, RESIDUAL, TARGET, WEIGHTS};
use super::depthwise::Strips;
use super::gemm::{Matrices, Tiling};
use crate::backend::{Activation, Pass, Problem, RawEpilogue, Update};
use crate::cuda::gpu::Properties;
use crate::cuda::memory::{ALIGNMENT, DeviceBuffer};
use crate::cuda::nest::{element, per_channel};
use crate::cuda::{Cuda, Tuning, copy};
use crate::element::{DType, FloatType};
use crate::error::Result;
use crate::lower::Lowering;
use crate::tensor::{Layout, Raw, RawMut, Strided, TensorDesc};

/// What computes one problem.
#[derive(Clone, Copy, Debug)]
enum Path {
    Gemm(Tiling),
    /// In strips along this spatial axis.
    Depthwise(usize),
    /// There are no results.
    Nothing,
}

/// A path, and what it needs.
#[derive(Clone, Copy)]
struct Choice {
    path: Path,
    cycles: f32,
    scratch: usize,
}

/// How one pass of a layer runs on a GPU.
pub(crate) struct Plan {
    lowering: Lowering,
    dtype: DType,
    /// For each of the two inputs, the layout in which it is copied to scratch first, if any.
    staged: [Option<Layout>; 2],
    /// One for each phase, or for the weights' gradient just one.
    paths: Vec<Path>,
    /// The bytes of partial sums, which follow the copies in the scratch.
    partials: usize,
    pub(super) cycles: f32,
}

/// The dense layouts of a weight with either axis of channels as the fastest.
pub(super) fn weight_layouts(shape: &[usize]) -> [Layout; 2] {
    let order = |inner: usize| [1 - inner].into_iter().chain(2..shape.len()).chain([inner]);
    [1, 0].map(|inner| Layout::dense_in_order(shape, order(inner)))
}

fn engine(properties: &Properties, layer: &Problem) -> Engine {
    let is_built = |engine: &Engine| !engine.tiles(element(layer.dtype)).is_empty();
    properties.tuning.engine.filter(is_built).unwrap_or(match layer.dtype.as_float() {
        _ if properties.capability < 80 => Engine::LegacyFma,
        FloatType::F16 | FloatType::Bf16 => Engine::Tensor,
        FloatType::F32 if layer.allows_tf32 => Engine::Tensor,
        FloatType::F32 | FloatType::F64 => Engine::Fma,
    })
}

/// The cycles that are added to a choice for each way in which it goes against the tuning.
const PENALTY: f32 = 1e9;

/// In how many ways a path goes against the tuning.
fn misses(path: Path, tuning: &Tuning) -> u8 {
    match path {
        Path::Gemm(Tiling { variant, splits, .. }) => {
            let tiles = variant.engine.tiles(variant.element);
            let wrong_tile =
                tuning.tile.is_some_and(|tile| tiles[tile % tiles.len()] != variant.tile);
            let wrong_splits = tuning.splits.is_some_and(|wanted| wanted != (splits > 1));
            u8::from(wrong_tile) + u8::from(wrong_splits) + u8::from(tuning.strips.is_some())
        }
        // This outweighs all of a GEMM's.
        Path::Depthwise(axis) => {
            4 * u8::from(tuning.tile.is_some() || tuning.strips.is_some_and(|it| it != axis))
        }
        Path::Nothing => 0,
    }
}

/// The path with the least cost.
fn choose(properties: &Properties, engine: Engine, problem: &Correlation) -> Choice {
    if problem.is_empty() {
        return Choice { path: Path::Nothing, cycles: 0.0, scratch: 0 };
    }
    let matrices = Matrices::new(problem);
    let tilings = matrices.tilings(properties, engine).map(|tiling| Choice {
        path: Path::Gemm(tiling),
        cycles: matrices.cycles(properties, tiling),
        scratch: matrices.scratch_size(tiling),
    });
    let strips = (0..3).rev().filter_map(|axis| {
        let strips = Strips::new(properties, problem, axis)?;
        Some(Choice {
            path: Path::Depthwise(axis),
            cycles: strips.cycles(properties),
            scratch: strips.scratch_size(),
        })
    });
    let choices = tilings.chain(strips).map(|choice| {
        let penalty = f32::from(misses(choice.path, &properties.tuning)) * PENALTY;
        Choice { cycles: choice.cycles + penalty, ..choice }
    });
    choices.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("some tile fits every GPU")
}

impl Plan {
    pub(in crate::cuda) fn new(
        properties: &Properties,
        layer: &Problem,
        pass: Pass,
    ) -> Result<Self> {
        let (lowering, engine) = (Lowering::new(layer, pass), engine(properties, layer));
        let layouts = match pass {
            Pass::Forward => [layer.x, layer.weight, layer.y],
            Pass::BackwardInput => [layer.y, layer.weight, layer.x],
            Pass::BackwardParams => [layer.x, layer.y, layer.weight],
        };
        // Each input as it is, and in each other layout that kernels may read faster.
        let options = |input: usize| {
            let (layout, mut others) = (layouts[input], [None; 2]);
            if input == 1 && pass != Pass::BackwardParams {
                others = weight_layouts(layout.shape()).map(Some);
            } else if !lowering.is_linear {
                others[0] = Layout::channels_last(layout.shape()).ok();
            }
            let differs = move |other: &Option<Layout>| {
                other.is_some_and(|other| !other.same_addresses(&layout))
            };
            [None].into_iter().chain(others.into_iter().filter(differs))
        };
        let mut best: Option<Self> = None;
        for staged in options(0).flat_map(|first| options(1).map(move |second| [first, second])) {
            let mut plan = Self {
                lowering,
                dtype: layer.dtype,
                staged,
                paths: Vec::new(),
                partials: 0,
                cycles: 0.0,
            };
            plan.cycles = staged
                .iter()
                .flatten()
                .map(|layout| properties.copy_cycles(layout.len() * layer.dtype.size()))
                .sum();
            if let Some(stages) = properties.tuning.stages {
                let misses = staged.iter().filter(|layout| layout.is_some() != stages).count();
                plan.cycles = misses as f32 * 1e3 * PENALTY;
            }
            for problem in plan.descs(pass, layouts) {
                let Choice { path, cycles, scratch } = choose(properties, engine, &problem);
                plan.paths.push(path);
                (plan.cycles, plan.partials) = (plan.cycles + cycles, plan.partials.max(scratch));
            }
            best = Some(best.filter(|best| best.cycles <= plan.cycles).unwrap_or(plan));
        }
        let plan = best.expect("the inputs can stay as they are");
        plan.check_limits(properties, pass, layouts)?;
        Ok(plan)
    }

    /// The problems of a run on tensors with these layouts: the two inputs', and the result's.
    fn descs(&self, pass: Pass, layouts: [Layout; 3]) -> impl Iterator<Item = Correlation> + use<> {
        let [first, second] = [0, 1].map(|i| self.staged[i].unwrap_or(layouts[i]));
        let [first, second, result] =
            [first, second, layouts[2]].map(|layout| TensorDesc::of(self.dtype, layout));
        let (lowering, is_gradient) = (self.lowering, pass == Pass::BackwardParams);
        let gradient =
            is_gradient.then(|| Correlation::gradient(&lowering, [first, second, result]));
        let phases = (!is_gradient).then(|| phases(lowering, [first, result, result, second]));
        gradient.into_iter().chain(phases.into_iter().flatten())
    }

    /// Refuses what a kernel cannot count, before a run has written anything.
    fn check_limits(
        &self,
        properties: &Properties,
        pass: Pass,
        layouts: [Layout; 3],
    ) -> Result<()> {
        self.descs(pass, layouts).zip(&self.paths).try_for_each(|(problem, path)| match *path {
            Path::Gemm(tiling) => {
                Matrices::new(&problem).arguments(tiling, Finish::default(), 0).map(drop)
            }
            Path::Depthwise(axis) => strips(properties, &problem, axis).arguments().map(drop),
            Path::Nothing => Ok(()),
        })
    }

    pub fn path(&self) -> &'static str {
        match self.paths.iter().rfind(|path| !matches!(path, Path::Nothing)) {
            Some(Path::Gemm(Tiling { variant, .. })) if variant.engine == Engine::Tensor => {
                "tensor-gemm"
            }
            Some(Path::Gemm(_)) => "gemm",
            Some(Path::Depthwise(_)) => "depthwise",
            Some(Path::Nothing) | None => "empty",
        }
    }

    pub fn channel_axis(&self, activation: Raw) -> usize {
        self.lowering.channel_axis(activation.layout().rank())
    }

    /// Where each copy starts in the scratch, and the partial sums.
    fn offsets(&self) -> [usize; 3] {
        let bytes =
            |layout: Option<Layout>| layout.map_or(0, |layout| layout.len() * self.dtype.size());
        let [first, second] =
            self.staged.map(|layout| bytes(layout).next_multiple_of(ALIGNMENT as usize));
        [0, first, first.saturating_add(second)]
    }

    pub fn scratch_size(&self) -> usize {
        self.offsets()[2].saturating_add(self.partials)
    }

    /// Returns the inputs as the kernels read them, and the address of the partial sums.
    fn stage<'a>(
        &self,
        device: &Cuda,
        inputs: [Raw<'a>; 2],
        scratch: &'a mut DeviceBuffer,
    ) -> Result<([Raw<'a>; 2], u64)> {
        let offsets = self.offsets();
        for (i, input) in inputs.into_iter().enumerate() {
            if let Some(layout) = self.staged[i] {
                copy::copy(device, input, scratch.view_mut(offsets[i], self.dtype, layout))?;
            }
        }
        let scratch = &*scratch;
        let staged = [0, 1].map(|i| {
            self.staged[i].map_or(inputs[i], |layout| scratch.view(offsets[i], self.dtype, layout))
        });
        Ok((staged, scratch.address + offsets[2] as u64))
    }

    /// Runs a forward pass or an input gradient, given the source and the weights.
    pub fn correlate(
        &self,
        device: &Cuda,
        inputs: [Raw; 2],
        epilogue: RawEpilogue,
        target: RawMut,
        scratch: &mut DeviceBuffer,
    ) -> Result<()> {
        let (([source, weights], partials), target) =
            (self.stage(device, inputs, scratch)?, target.as_raw());
        let mut finish =
            Finish { bias: per_channel(epilogue.bias), scale: 1.0, ..Finish::default() };
        match epilogue.activation {
            Activation::Identity => {}
            Activation::Clamp(min, max) => (finish.limits, finish.clamps) = ([min, max], 1),
            Activation::PRelu(slopes) => finish.slopes = per_channel(Some(slopes)),
            Activation::Function(function) => finish.activation = function.into(),
        }
        let views = [source, target, epilogue.residual.unwrap_or(target), weights];
        phases(self.lowering, views).zip(&self.paths).try_for_each(|(problem, path)| {
            let residual = epilogue.residual.map_or(0, |_| problem.addresses[RESIDUAL]);
            let finish = Finish { target: problem.addresses[TARGET], residual, ..finish };
            match *path {
                Path::Gemm(tiling) => Matrices::new(&problem).run(device, tiling, finish, partials),
                Path::Depthwise(axis) => {
                    strips(device.properties(), &problem, axis).correlate(device, finish)
                }
                Path::Nothing => Ok(()),
            }
        })
    }

    /// Computes the weights' gradient, given `x` and `dy`.
    pub fn gradient(
        &self,
        device: &Cuda,
        inputs: [Raw; 2],
        dweight: RawMut,
        update: Update,
        scratch: &mut DeviceBuffer,
    ) -> Result<()> {
        let ([x, dy], partials) = self.stage(device, inputs, scratch)?;
        let problem = Correlation::gradient(&self.lowering, [x, dy, dweight.as_raw()]);
        let target = problem.addresses[WEIGHTS];
        let residual = if update.accumulate { target } else { 0 };
        match self.paths[0] {
            Path::Gemm(tiling) => {
                let finish = Finish { target, residual, scale: update.scale, ..Finish::default() };
                Matrices::new(&problem).run(device, tiling, finish, partials)
            }
            Path::Depthwise(axis) => strips(device.properties(), &problem, axis)
                .gradient(device, axis, self.dtype, update, partials),
            Path::Nothing => Ok(()),
        }
    }
}

fn phases<B: Copy>(
    lowering: Lowering,
    views: [Strided<B>; 4],
) -> impl Iterator<Item = Correlation> {
    (0..lowering.phase_count())
        .map(move |index| Correlation::of_phase(&lowering, &lowering.phase(index), views))
}

fn strips<'a>(properties: &Properties, problem: &'a Correlation, axis: usize) -> Strips<'a> {
    Strips::new(properties, problem, axis).expect("they suited the plan, which had the same shapes")
}
