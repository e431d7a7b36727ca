//! The cost model: rough cycles for a core with two vector multiply-add units and two load ports.
//!
//! It sees shapes, strides, the tiles and the cache size, but never the number of threads, because
//! its choices decide the order of sums.

use super::Path;
use crate::cpu::machine::Machine;
use crate::element::DType;
use crate::tensor::Outline;

/// The cycles from one multiply-add to the next that needs its result.
const LATENCY: f32 = 4.0;
/// What a core streams from beyond its second-level cache when it has nothing else to do.
const FAR_BYTES_PER_CYCLE: f32 = 10.0;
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
    preferred: Option<Path>,
}

impl Model {
    pub fn new(machine: &Machine, dtype: DType) -> Self {
        let (lanes, tile_rows) = with_real!(dtype, |A| {
            let table = machine.table::<A>();
            (
                table.lanes,
                [1, 2, 3, 4].map(|vectors| {
                    if vectors <= table.tile_vectors() { table.tile_rows(vectors) } else { 0 }
                }),
            )
        });
        let dtype = dtype.accumulator();
        Self {
            dtype,
            lanes,
            l2: machine.l2_bytes / dtype.size(),
            tile_rows,
            preferred: machine.preferred,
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
        (products / 2.0).max(LATENCY).max(loads / 2.0).max((products + loads + 3.0) / 5.0)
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
                    + 1.5 * height * vectors
                    + 12.0)
                + 20.0
        };
        let total = columns.div_ceil(self.lanes);
        let rest = if total % vectors > 0 { strip(total % vectors) } else { 0.0 };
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
    pub fn lanewise(&self, rows: f32, columns: usize, terms: f32) -> f32 {
        rows * columns.div_ceil(self.lanes) as f32 * (0.65 * terms + 3.0)
    }

    /// One element of a copy between `view` and a buffer that is contiguous along `run` elements
    /// of `axis`.
    pub fn copy(&self, view: &Outline, axis: usize, run: usize) -> f32 {
        let lanes = self.lanes as f32;
        let waste = |len: usize| self.padded(len.max(1)) as f32 / len.max(1) as f32;
        let contiguous = |axis: usize| view.shape()[axis] > 1 && view.strides()[axis].abs() == 1;
        if view.strides()[axis] == 1 && run > 1 {
            1.5 / lanes * waste(run)
        } else if run > 2 && (0..view.layout().rank()).any(contiguous) {
            (4.0 / lanes * waste(run)).min(2.0)
        } else {
            1.5
        }
    }

    /// One vector in or out of one pass of a transform, per element.
    pub fn transform(&self) -> f32 {
        1.0 / self.lanes as f32
    }

    /// Streaming `elements` from beyond the second-level cache, with nothing else to do.
    pub fn far(&self, elements: f32) -> f32 {
        elements * self.dtype.size() as f32 / FAR_BYTES_PER_CYCLE
    }

    /// Reading a buffer of `elements` once during a product: free if it stays in the cache, and
    /// otherwise mostly hidden behind the arithmetic.
    pub fn revisit(&self, elements: f32, beside: f32) -> f32 {
        let missing = ((elements + beside) / self.l2 as f32 - 0.6).clamp(0.0, 1.0);
        0.35 * missing * self.far(elements)
    }
}

/// The candidate with the lowest rank.
pub(super) fn cheapest<T, R: PartialOrd>(
    candidates: impl IntoIterator<Item = (T, R)>,
) -> Option<(T, R)> {
    candidates.into_iter().reduce(|best, next| if next.1 < best.1 { next } else { best })
}
