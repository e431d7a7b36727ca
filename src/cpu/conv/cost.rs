//! The cost model: rough cycles for a core with two vector multiply-add units and two load ports.
//!
//! It sees shapes, strides, the tiles and the cache size, but never the number of threads, because
//! its choices decide the order of sums. Its constants were fitted on an AMD Zen 3.

use super::Path;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::Real;
use crate::element::DType;
use crate::lower::{CHANNEL, GROUP};
use crate::tensor::TensorDesc;

/// The cycles from one multiply-add to the next that needs its result.
const LATENCY: f32 = 4.0;
/// What a core streams from beyond its second-level cache when it has nothing else to do.
const FAR_BYTES_PER_CYCLE: f32 = 10.0;
/// What a call can hope to find in the last-level cache.
const LAST_LEVEL_BYTES: f32 = 14e6;
/// The cycles that it takes to set up one call of a kernel or a copy.
pub(super) const CALL: f32 = 150.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Model {
    /// The type that sums are kept in.
    pub dtype: DType,
    pub lanes: usize,
    /// The elements that the second-level cache holds.
    pub l2: usize,
    /// The tallest tile of each width, or zero.
    tile_rows: [usize; 4],
    /// Whether the operands are `bf16` and the processor multiplies them in pairs.
    pub has_pairs: bool,
    preferred: Option<Path>,
}

impl Model {
    pub fn new(cpu: &CpuInfo, dtype: DType) -> Self {
        let (lanes, tile_rows) = with_real!(dtype, |A| {
            let table = cpu.table::<A>();
            (
                table.lanes,
                [1, 2, 3, 4].map(|vectors| {
                    if vectors <= table.tile_vectors() { table.tile_rows(vectors) } else { 0 }
                }),
            )
        });
        let (has_pairs, dtype) =
            (dtype == DType::Bf16 && f32::pairs(cpu.kernels).is_some(), dtype.accumulator());
        Self {
            dtype,
            lanes,
            l2: cpu.l2_bytes / dtype.size(),
            tile_rows,
            has_pairs,
            preferred: cpu.preferred,
        }
    }

    pub fn padded(&self, count: usize) -> usize {
        count.next_multiple_of(self.lanes)
    }

    /// What `path` is judged by, if it is estimated at `cycles`.
    pub fn rank(&self, path: Path, cycles: f32) -> (bool, f32) {
        (self.preferred != Some(path), cycles)
    }

    /// Whether `path` is worth estimating, given that it is not expected to win.
    pub fn insists_on(&self, path: Path) -> bool {
        self.preferred == Some(path)
    }

    /// One term of one tile: bound by arithmetic, latency, loads or instruction issue.
    fn term(rows: f32, vectors: f32) -> f32 {
        let (products, loads) = (rows * vectors, rows + vectors);
        (products / 2.0).max(LATENCY).max(0.7 * loads).max((products + loads + 3.5) / 5.0)
            + 0.1 * vectors
            + 0.02 * rows
    }

    /// A product of `rows` by `columns` with tiles `vectors` wide, whose sums have `terms` terms
    /// in `segments` runs.
    pub fn product(
        &self,
        vectors: usize,
        rows: usize,
        columns: usize,
        terms: usize,
        segments: usize,
    ) -> f32 {
        let strip = |vectors: usize| {
            let tiles = rows.div_ceil(self.tile_rows[vectors - 1]).max(1) as f32;
            let (height, vectors) = (rows as f32 / tiles, vectors as f32);
            tiles
                * (terms as f32 * Self::term(height, vectors)
                    + 1.5 * segments as f32
                    + height * (1.2 * vectors + 2.5)
                    + 8.0)
                + 20.0
        };
        let total = columns.div_ceil(self.lanes);
        let rest = if total.is_multiple_of(vectors) { 0.0 } else { strip(total % vectors) };
        (total / vectors) as f32 * strip(vectors) + rest + CALL / 3.0
    }

    /// The width of tile, in vectors, that suits a product, and its cycles.
    pub fn best_product(
        &self,
        rows: usize,
        columns: usize,
        terms: usize,
        segments: usize,
    ) -> (usize, f32) {
        let widths = (1..=columns.div_ceil(self.lanes).clamp(1, 4))
            .filter(|vectors| self.tile_rows[vectors - 1] > 0);
        let costs =
            widths.map(|vectors| (vectors, self.product(vectors, rows, columns, terms, segments)));
        costs.min_by(|a, b| a.1.total_cmp(&b.1)).expect("a tile one vector wide exists")
    }

    /// The height of the tallest tile that is `vectors` wide.
    pub fn tile_rows(&self, vectors: usize) -> usize {
        self.tile_rows[vectors - 1]
    }

    /// Sums of lane-by-lane products, which load an operand for each.
    pub fn depthwise(&self, rows: f32, columns: usize, terms: f32) -> f32 {
        rows * columns.div_ceil(self.lanes) as f32 * (0.65 * terms + 3.0)
    }

    /// One element of a copy between `view` and a buffer that is contiguous along `run` elements
    /// of `axis`.
    pub fn copy(&self, view: &TensorDesc, axis: usize, run: usize) -> f32 {
        let lanes = self.lanes as f32;
        let waste = |len: usize| self.padded(len.max(1)) as f32 / len.max(1) as f32;
        let contiguous = |axis: usize| view.shape()[axis] > 1 && view.strides()[axis].abs() == 1;
        if view.strides()[axis] == 1 && run > 1 {
            // A partial vector costs more than a whole one.
            self.sweep() * waste(run) * waste(run)
        } else if run > 2 && (0..view.layout().rank()).any(contiguous) {
            (4.0 / lanes * waste(run)).min(2.0)
        } else {
            1.5
        }
    }

    /// One element of a simple pass over a buffer that is in the cache.
    pub fn sweep(&self) -> f32 {
        1.5 / self.lanes as f32
    }

    /// One vector in or out of one pass of a transform, per element.
    pub fn transform(&self) -> f32 {
        1.15 / self.lanes as f32
    }

    /// Streaming `elements` from beyond the second-level cache, with nothing else to do. The more
    /// there are, the more of them come from memory rather than the last-level cache.
    pub fn far(&self, elements: f32) -> f32 {
        let bytes = elements * self.dtype.size() as f32;
        bytes / FAR_BYTES_PER_CYCLE * (bytes / LAST_LEVEL_BYTES).clamp(1.0, 2.5)
    }

    /// The share of `elements` that is gone from the cache on each pass, with `beside` there too.
    pub fn missing(&self, elements: f32, beside: f32) -> f32 {
        ((elements + beside) / self.l2 as f32 - 0.6).clamp(0.0, 1.0)
    }

    /// Reading a buffer of `elements` once during a product: free if it stays in the cache, and
    /// otherwise mostly hidden behind the arithmetic.
    pub fn revisit(&self, elements: f32, beside: f32) -> f32 {
        0.35 * self.missing(elements, beside) * self.far(elements)
    }

    /// What copies that nothing overlaps wait for one pass over a caller's tensor, if they take it
    /// `run` channels at a time. Parts of cache lines waste the rest.
    pub fn exposed(&self, view: &TensorDesc, run: usize) -> f32 {
        let (elements, size) = (view.layout().len() as f32, view.dtype().size());
        let is_piecemeal =
            view.strides()[CHANNEL] == 1 && run < view.shape()[GROUP] * view.shape()[CHANNEL];
        let waste = if is_piecemeal { (96.0 / (run * size) as f32).clamp(1.0, 4.0) } else { 1.0 };
        0.6 * waste * self.missing(elements, 0.0) * self.far(elements) * size as f32
            / self.dtype.size() as f32
    }
}

/// The candidate with the lowest rank.
pub(super) fn cheapest<T, R: PartialOrd>(
    candidates: impl IntoIterator<Item = (T, R)>,
) -> Option<(T, R)> {
    candidates.into_iter().reduce(|best, next| if next.1 < best.1 { next } else { best })
}
