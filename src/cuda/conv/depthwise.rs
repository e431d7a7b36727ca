//! A problem with few channels in each group, as strips of outputs and runs of taps.

use std::array::from_fn;

use monokern_formulas::Sum;
use monokern_ptx::arguments::{self, Depthwise, DepthwiseGradient, Finish, Slots};
use monokern_ptx::{Kernel, STRIP_PIXELS, STRIP_TAPS, TEAM_THREADS};

use super::correlation::{Correlation, RESIDUAL, SOURCE, Spatial, TARGET, WEIGHTS};
use super::cost::{CACHE_RATE, ISSUE_RATE, LATENCY};
use crate::backend::Update;
use crate::cuda::Cuda;
use crate::cuda::gpu::Properties;
use crate::cuda::nest::{MAX_COUNT, Nest, Run, count};
use crate::cuda::reduce::dense_partials;
use crate::cuda::team::{Team, starts_packet};
use crate::element::DType;
use crate::error::Result;
use crate::lower::axis::Axis;
use crate::lower::volume;
use crate::tensor::gcd;

const PIXELS: usize = STRIP_PIXELS as usize;
const TAPS: usize = STRIP_TAPS as usize;
/// With more inputs times outputs in a group, even a mostly empty tile of a GEMM is faster.
const MOST_CHANNEL_PAIRS: usize = 32;
/// The instructions of a run, other than its products.
const RUN_INSTRUCTIONS: f32 = 130.0;

/// A problem, cut into strips along one of its spatial axes.
pub(super) struct Strips<'a> {
    problem: &'a Correlation,
    /// The other two axes, then that one.
    axes: [Spatial; 3],
    /// How far apart a strip's outputs are, and a run's taps.
    spacings: [usize; 2],
    team: Team,
    runs: Nest,
}

/// The first indices of the parts of `run` that each have `len` of them, `spacing` apart.
fn starts(run: Run, spacing: usize, len: usize) -> [Run; 2] {
    let run = run.stepping(2, 1);
    [run.with_len(run.len.min(spacing)), run.step_by(spacing * len)]
}

impl<'a> Strips<'a> {
    /// There are none if the problem does not suit them.
    pub fn new(properties: &Properties, problem: &'a Correlation, axis: usize) -> Option<Self> {
        let mut axes = [(axis + 1) % 3, (axis + 2) % 3, axis].map(|i| problem.spatial[i]);
        let window = &mut axes[2].window;
        // A step that is never taken may as well suit the other.
        if window.kernel == 1 {
            window.dilation = window.stride;
        }
        let common = gcd(window.stride, window.dilation);
        let spacings = [window.dilation / common, window.stride / common];
        let overhang =
            window.extent(spacings[0].saturating_mul(PIXELS), spacings[1].saturating_mul(TAPS));
        let pairs = problem.inputs.len.saturating_mul(problem.outputs.len);
        let fits = axes.iter().all(|axis| axis.window.extent(0, 0).max(overhang) <= MAX_COUNT);
        if !fits || !(1..=MOST_CHANNEL_PAIRS).contains(&pairs) || problem.pixels().count() == 0 {
            return None;
        }

        let across = [0, 1].map(|i| axes[i].pixels.stepping(i, axes[i].window.stride));
        let strips = starts(axes[2].pixels, spacings[0], PIXELS).into_iter().chain(across);
        let strips = Nest::sorted(strips.chain(problem.batch.iter().copied()), TARGET);
        let across = [0, 1].map(|i| axes[i].taps.stepping(i, axes[i].window.dilation));
        let runs = Nest::from_iter(
            starts(axes[2].taps, spacings[1], TAPS)
                .into_iter()
                .chain(across)
                .chain([problem.inputs]),
        );

        // A packet of channels needs each of them to read a pixel of its own.
        let (channels, size) = (Nest::from_iter([problem.outputs, problem.groups]), problem.size());
        let packet = problem.element.packet() as usize;
        let all = [&problem.pixels()[..], &problem.patch()];
        let tensors: &[usize] = if problem.is_gradient {
            &[SOURCE, TARGET]
        } else {
            &[SOURCE, TARGET, RESIDUAL, WEIGHTS]
        };
        let has_packets = channels.pitch(SOURCE) < strips.pitch(SOURCE)
            && tensors.iter().all(|&tensor| {
                // The gradient's kernel copes with any address, so that its order of sums need not.
                channels.has_vectors(tensor, size, packet, &all)
                    && (problem.is_gradient
                        || starts_packet(problem.addresses[tensor], problem.element, size))
            });
        let packed: &[_] = if has_packets { &[(SOURCE, size)] } else { &[] };
        let visits = if problem.is_gradient { 2..=64 } else { 1..=1 };
        let team = Team::new(properties, [channels, strips], problem.element, packed, visits);
        Some(Self { problem, axes, spacings, team, runs })
    }

    fn kernel(&self) -> Kernel {
        let kernel =
            if self.problem.is_gradient { Kernel::DepthwiseGradient } else { Kernel::Depthwise };
        kernel(self.problem.element, self.team.width)
    }

    fn blocks(&self) -> usize {
        self.team.blocks().saturating_mul(if self.problem.is_gradient {
            self.runs.count()
        } else {
            1
        })
    }

    /// The bytes of one weight's partial sums.
    fn slot_bytes(&self) -> usize {
        self.team.pixel_blocks() * self.problem.element.accumulator().size() as usize
    }

    pub fn scratch_size(&self) -> usize {
        let bytes = if self.problem.is_gradient { self.slot_bytes() } else { 0 };
        volume([
            bytes,
            self.problem.patch().count(),
            self.problem.outputs.len,
            self.problem.groups.len,
        ])
    }

    pub fn cycles(&self, properties: &Properties) -> f32 {
        let Team { channels, pixels, packet, packs_channels, .. } = &self.team;
        let visits = volume([channels.count(), pixels.count(), self.runs.count()]) as f32;
        let rounds = (visits / self.blocks() as f32 / TEAM_THREADS as f32).ceil();
        let instructions = RUN_INSTRUCTIONS + (PIXELS * TAPS * packet) as f32;
        // The first cache serves a warp's load more slowly the further apart its lanes are.
        let lanes = if *packs_channels { channels } else { pixels };
        let spread = |tensor: usize| lanes.pitch(tensor).min(128) as f32;
        let weights = if self.problem.is_gradient {
            PIXELS as f32 * spread(TARGET)
        } else {
            TAPS as f32 * spread(WEIGHTS)
        };
        let bytes = (PIXELS + TAPS) as f32 * spread(SOURCE) + weights;
        let busy = rounds
            * TEAM_THREADS as f32
            * (instructions / ISSUE_RATE).max(bytes / (3.0 * CACHE_RATE));
        let total = if self.problem.is_gradient {
            properties.copy_cycles(self.scratch_size())
        } else {
            0.0
        };
        properties.grid_cycles(self.kernel(), self.blocks(), busy, (rounds + 1.0) * LATENCY) + total
    }

    pub fn arguments(&self) -> Result<arguments::Strips> {
        let Spatial { window, pixels, taps } = self.axes[2];
        let Axis { output, kernel, stride, dilation, .. } = window;
        let is_aligned = [SOURCE, TARGET].into_iter().all(|tensor| {
            starts_packet(self.problem.addresses[tensor], self.problem.element, self.problem.size())
        });
        let [pixels, taps] = [pixels.step_by(self.spacings[0]), taps.step_by(self.spacings[1])];
        count("blocks of threads", self.blocks())?;
        Ok(arguments::Strips {
            team: self.team.arguments(is_aligned)?,
            runs: self.runs.index("taps")?,
            source: self.problem.addresses[SOURCE],
            strides: from_fn(
                |tensor| if tensor == WEIGHTS { taps } else { pixels }.strides[tensor] as u64,
            ),
            origin: self.axes.map(|axis| axis.window.pad.wrapping_neg() as u32),
            bounds: self.axes.map(|axis| axis.window.input as u32),
            lens: [output, kernel].map(|len| len as u32),
            spacings: self.spacings.map(|spacing| spacing as u32),
            steps: [stride, dilation].map(|step| step as u32),
        })
    }

    pub fn correlate(&self, device: &Cuda, finish: Finish) -> Result<()> {
        let weights = self.problem.addresses[WEIGHTS];
        device.launch(
            self.kernel(),
            self.blocks(),
            &Depthwise { strips: self.arguments()?, weights, finish },
        )
    }

    /// Leaves each block's sums in slots at `partials`, and adds those up.
    pub fn gradient(
        &self,
        device: &Cuda,
        axis: usize,
        dtype: DType,
        update: Update,
        partials: u64,
    ) -> Result<()> {
        let (mut dense, mut bytes) = (*self.problem, self.slot_bytes());
        let [depth, height, width] = dense.spatial.each_mut().map(|axis| &mut axis.taps);
        let weights =
            [width, height, depth, &mut dense.inputs, &mut dense.outputs, &mut dense.groups];
        let outputs = Nest::from_iter(weights.map(|run| {
            let output = run.through(&[WEIGHTS]);
            (run.strides[WEIGHTS], bytes) = (bytes as isize, bytes * run.len);
            output
        }));
        let strips = Strips::new(device.properties(), &dense, axis)
            .expect("only the weights' strides differ");
        let slots = Slots {
            address: partials,
            element_stride: dense.outputs.strides[WEIGHTS] as u64,
            block_stride: dtype.accumulator().size() as u64,
        };
        let gradient = DepthwiseGradient {
            strips: strips.arguments()?,
            target: dense.addresses[TARGET],
            slots,
        };
        device.launch(self.kernel(), self.blocks(), &gradient)?;
        let counts = [outputs.count(), self.team.pixel_blocks()];
        let partials = dense_partials(partials, counts, Sum::PLAIN, dtype)?;
        device.total(partials, dtype, self.problem.addresses[WEIGHTS], &outputs, update)
    }
}
