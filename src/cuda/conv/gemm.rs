//! A problem as a product of matrices: which kernel takes it, and with what arguments.
//!
//! | problem | rows | columns | terms |
//! | --- | --- | --- | --- |
//! | a correlation | pixels | outputs | taps × inputs |
//! | its weights' gradient | taps × inputs | outputs | pixels |

use monokern_ptx::arguments::{self, Blocks, Combine, Divisor, Finish, Output};
use monokern_ptx::{COMBINED_TILE, Engine, Gemm, Kernel, Major, UNROLLED_DIGITS};

use super::correlation::{Correlation, RESIDUAL, SOURCE, TARGET, WEIGHTS};
use super::cost::{CACHE_RATE, ISSUE_RATE, LATENCY, MEMORY_RATE};
use crate::cuda::Cuda;
use crate::cuda::gpu::Properties;
use crate::cuda::nest::{Nest, Run, count};
use crate::cuda::team::starts_packet;
use crate::error::Result;
use crate::lower::volume;

/// The instructions that fetch a single element, and those that decode a step's terms.
const FETCH_INSTRUCTIONS: f32 = 14.0;
const STEP_INSTRUCTIONS: f32 = 100.0;

/// A kernel, and how it divides the terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    pub variant: Gemm,
    pub splits: usize,
    split_terms: usize,
}

/// One side of a product. Its axes step through it alone.
struct Factor {
    address: u64,
    lines: Nest,
    terms: Nest,
    groups: Run,
    major: Major,
}

impl Factor {
    fn new(problem: &Correlation, tensor: usize, lines: &Nest, terms: &Nest) -> Self {
        let own = |run: Run| Run {
            steps: if tensor == SOURCE { run.steps } else { [0; 3] },
            ..run.through(&[tensor])
        };
        let (lines, terms) = (lines.map(own), terms.map(own));
        let major = if lines.pitch(0) < terms.pitch(0) { Major::Lines } else { Major::Terms };
        Self {
            address: problem.addresses[tensor],
            lines,
            terms,
            groups: own(problem.groups),
            major,
        }
    }

    /// Whether the strides let it be read in vectors.
    fn has_vectors(&self, variant: Gemm) -> bool {
        let (inner, outer) = if self.major == Major::Lines {
            (&self.lines, &self.terms)
        } else {
            (&self.terms, &self.lines)
        };
        inner.has_vectors(
            0,
            variant.element.size() as usize,
            variant.vector() as usize,
            &[outer, &[self.groups]],
        )
    }

    /// The instructions and the bytes that fetching an element takes.
    fn fetch_cost(&self, variant: Gemm) -> [f32; 2] {
        let size = variant.element.size() as usize;
        if self.has_vectors(variant) {
            return [FETCH_INSTRUCTIONS / variant.vector() as f32, size as f32];
        }
        // A 16-bit element cannot be copied asynchronously.
        let instructions = FETCH_INSTRUCTIONS * if size < 4 { 2.0 } else { 1.0 };
        [instructions, moved_bytes(size, [&self.lines, &self.terms])]
    }

    fn arguments(&self, variant: Gemm) -> Result<arguments::Factor> {
        let bytes = variant.vector() * variant.element.size();
        Ok(arguments::Factor {
            address: self.address,
            group_stride: self.groups.strides[0] as u64,
            terms: self.terms.index("terms in a sum")?,
            is_aligned: (self.has_vectors(variant) && self.address.is_multiple_of(bytes.into()))
                .into(),
        })
    }
}

/// The most of a sum's `terms` that a block may add up alone.
fn longest_split(properties: &Properties, engine: Engine, terms: usize) -> usize {
    // A longer sum could stall in `f32`.
    const MOST_TERMS: usize = 1 << 18;
    // Tensor cores truncate, so errors add up: each term of one sign costs up to 0.056 ε from sm_90
    // on, and 0.105 ε before. These lengths keep that below the promised 4√n ε.
    let roots = if properties.capability >= 90 { 64 } else { 32 };
    if engine == Engine::Tensor { (roots * terms.isqrt()).clamp(1, MOST_TERMS) } else { MOST_TERMS }
}

/// The bytes that move for each element of a matrix, given that memory moves in sectors of 32.
fn moved_bytes(size: usize, axes: [&Nest; 2]) -> f32 {
    axes[0].pitch(0).min(axes[1].pitch(0)).clamp(size, 32) as f32
}

/// A problem's matrices.
pub(super) struct Matrices<'a> {
    problem: &'a Correlation,
    factors: [Factor; 2],
    /// The result's rows, columns and groups, which step through it and the residual.
    rows: Nest,
    channels: [Run; 2],
}

impl<'a> Matrices<'a> {
    pub fn new(problem: &'a Correlation) -> Self {
        let (rows, terms, right, results) = match problem.is_gradient {
            false => (problem.pixels(), problem.patch(), WEIGHTS, [TARGET, RESIDUAL]),
            true => (problem.patch(), problem.pixels(), TARGET, [WEIGHTS, WEIGHTS]),
        };
        let columns = Nest::from_iter([problem.outputs]);
        Self {
            problem,
            factors: [
                Factor::new(problem, SOURCE, &rows, &terms),
                Factor::new(problem, right, &columns, &terms),
            ],
            rows: rows.map(|run| run.through(&results)),
            channels: [problem.outputs, problem.groups].map(|run| run.through(&results)),
        }
    }

    fn terms(&self) -> usize {
        self.factors[0].terms.count()
    }

    /// The tiles down and across a matrix, and the matrices.
    fn tiles(&self, tile: [u32; 2]) -> [usize; 3] {
        let [columns, groups] = self.channels.map(|run| run.len);
        [self.rows.count().div_ceil(tile[0] as usize), columns.div_ceil(tile[1] as usize), groups]
    }

    /// Each tile of the engine, with the sum whole and with it split to fill the GPU.
    pub fn tilings(&self, properties: &Properties, engine: Engine) -> impl Iterator<Item = Tiling> {
        let (element, terms) = (self.problem.element, self.terms());
        let fewest = terms.div_ceil(longest_split(properties, engine, terms)).max(1);
        let majors = self.factors.each_ref().map(|factor| factor.major);
        let variants =
            engine.tiles(element).iter().map(move |&tile| Gemm { engine, element, tile, majors });
        let fits =
            |variant: &Gemm| Kernel::Gemm(*variant).shared_bytes() <= properties.shared_per_block;
        variants.filter(fits).flat_map(move |variant| {
            let (tiles, depth) = (volume(self.tiles(variant.tile)), variant.depth() as usize);
            let wave = properties.resident_blocks(Kernel::Gemm(variant));
            [0, 1, wave, 2 * wave].map(|blocks_each| {
                let splits =
                    (blocks_each * properties.multiprocessors as usize / tiles).max(fewest);
                let split_terms = terms.div_ceil(splits).max(1).next_multiple_of(depth);
                Tiling { variant, splits: terms.div_ceil(split_terms).max(1), split_terms }
            })
        })
    }

    pub fn scratch_size(&self, tiling: Tiling) -> usize {
        let (element, [columns, groups]) = (self.problem.element, self.channels.map(|run| run.len));
        let row = columns.next_multiple_of(element.packet() as usize);
        let size = if tiling.splits > 1 { element.accumulator().size() as usize } else { 0 };
        volume([size, row, self.rows.count(), groups, tiling.splits])
    }

    pub fn cycles(&self, properties: &Properties, tiling: Tiling) -> f32 {
        let Tiling { variant, splits, split_terms } = tiling;
        let ([rows, columns], depth) = (variant.tile.map(|len| len as f32), variant.depth() as f32);
        let [left, right] = self.factors.each_ref().map(|factor| factor.fetch_cost(variant));
        let [instructions, bytes] = [0, 1].map(|i| depth * (rows * left[i] + columns * right[i]));
        let products = rows * columns * depth / properties.products_per_cycle(variant);
        let step =
            (products + STEP_INSTRUCTIONS + instructions / ISSUE_RATE).max(bytes / CACHE_RATE);
        let steps = split_terms.min(self.terms()) as f32 / depth;
        let written = [&self.rows, &Nest::from_iter([self.channels[0]])];
        let store = rows * columns * moved_bytes(self.problem.size(), written) / MEMORY_RATE;

        let blocks = volume(self.tiles(variant.tile)).saturating_mul(splits);
        let (busy, idle) = (steps * step + store, 3.0 * LATENCY + steps * STEP_INSTRUCTIONS);
        let combining =
            properties.copy_cycles(self.scratch_size(tiling)) + splits as f32 * LATENCY / 8.0;
        properties.grid_cycles(Kernel::Gemm(variant), blocks, busy, idle)
            + if splits > 1 { combining } else { 0.0 }
    }

    /// The arguments of both kernels. Those of a plan have no addresses, but are checked the same.
    pub fn arguments(
        &self,
        tiling: Tiling,
        finish: Finish,
        partials: u64,
    ) -> Result<arguments::Gemm> {
        let [left, right] = self.factors.each_ref().map(|factor| factor.arguments(tiling.variant));
        let (left, right, [origin, bounds]) = (left?, right?, self.problem.origin_and_bounds()?);
        assert_eq!(tiling.variant.majors, self.factors.each_ref().map(|factor| factor.major));
        let is_plain = |factor: &arguments::Factor| {
            factor.is_aligned != 0 && factor.terms.rank as usize <= UNROLLED_DIGITS
        };
        count("channels", volume(self.channels.map(|run| run.len)))?;
        Ok(arguments::Gemm {
            left,
            rows: self.factors[0].lines.index("rows of a product")?,
            origin,
            bounds,
            right,
            column_stride: self.factors[1].lines.first().map_or(0, |run| run.strides[0] as u64),
            split_terms: tiling.split_terms as u32,
            is_plain: (is_plain(&left) && is_plain(&right)).into(),
            sums: Combine {
                output: self.output(finish)?,
                blocks: self.blocks(tiling.variant.tile, tiling.splits),
                partials: if tiling.splits > 1 { partials } else { 0 },
            },
        })
    }

    fn blocks(&self, tile: [u32; 2], splits: usize) -> Blocks {
        let [rows, columns, groups] = self.tiles(tile).map(|tiles| Divisor::new(tiles as u32));
        Blocks { columns, rows, groups, splits: splits as u32 }
    }

    fn output(&self, finish: Finish) -> Result<Output> {
        let (element, size) = (self.problem.element, self.problem.size());
        let columns = Nest::from_iter([self.channels[0]]);
        let is_transposed = self.rows.pitch(0) < columns.pitch(0);
        let (inner, outer) =
            if is_transposed { (&self.rows, &columns) } else { (&columns, &self.rows) };
        let is_aligned =
            [finish.target, finish.residual].into_iter().enumerate().all(|(tensor, address)| {
                inner.has_vectors(
                    tensor,
                    size,
                    element.packet() as usize,
                    &[outer, &self.channels[1..]],
                ) && starts_packet(address, element, size)
            });
        Ok(Output {
            finish,
            rows: self.rows.index("rows of a product")?,
            channels: self.channels.map(Run::digit),
            is_transposed: is_transposed.into(),
            is_aligned: is_aligned.into(),
        })
    }

    pub fn run(&self, device: &Cuda, tiling: Tiling, finish: Finish, partials: u64) -> Result<()> {
        let Tiling { variant, splits, .. } = tiling;
        let arguments = self.arguments(tiling, finish, partials)?;
        let blocks = volume(self.tiles(variant.tile)).saturating_mul(splits);
        device.launch(Kernel::Gemm(variant), blocks, &arguments)?;
        if splits == 1 {
            return Ok(());
        }
        let combine = Combine { blocks: self.blocks(COMBINED_TILE, splits), ..arguments.sums };
        device.launch(Kernel::Combine(variant.element), volume(self.tiles(COMBINED_TILE)), &combine)
    }
}
