//! The cost model: rough cycles on one core.
//!
//! It sees shapes, strides, the microkernels and the cache size, but never the number of threads,
//! because its choices decide the order of sums. Each microkernel carries the costs of its own
//! vectors. The factors that all share were fitted on an Intel Ice Lake, by least squares on the
//! times of each path and block size of about 800 layers. `benches/choices.rs` checks the result.

use crate::cpu::info::{CpuInfo, FarMemory};
use crate::cpu::kernel::{Cost, DOT_COLUMNS, Microkernel};
use crate::cpu::path::Path;
use crate::element::DType;
use crate::tensor::TensorDesc;

/// What a call can hope to find in the last-level cache.
const LAST_LEVEL_BYTES: f32 = 14e6;
/// A cache line comes from memory with its neighbour.
const FETCHED_BYTES: usize = 128;
/// The cycles that it takes to set up one call of a kernel or a copy.
pub const CALL: f32 = 150.0;

impl Microkernel {
    /// The cycles of an `m × n` product in tiles `nr` wide, whose loop over K takes `steps` steps in
    /// so many `segments`.
    pub fn cycles(&self, nr: usize, [m, n, steps]: [usize; 3], segments: usize) -> f32 {
        let Cost { latency, multiply, load, issue, stall, store, start, .. } = self.cost;
        let strip = |nr: usize| {
            let tiles = m.div_ceil(self.mr(nr)).max(1) as f32;
            let (rows, vectors) = (m as f32 / tiles, (nr / self.lanes) as f32);
            let (products, loads) = (rows * vectors, rows + vectors);
            // A step is bound by arithmetic, latency, loads, or its instructions and the loop's.
            let limit = (products * multiply).max(latency).max(load * loads);
            let step = limit.max((products + loads + 3.5) * issue) + stall[0] * vectors;
            let sums = steps as f32 * (step + stall[1] * rows) + start[0] * segments as f32;
            tiles * (sums + rows * (store[0] * vectors + store[1]) + start[1]) + start[2]
        };
        let (strips, rest) = (self.padded(n) / nr, self.padded(n) % nr);
        let masked = if n.is_multiple_of(self.lanes) { 0.0 } else { 2.0 * m as f32 * store[0] };
        strips as f32 * strip(nr) + if rest == 0 { 0.0 } else { strip(rest) } + masked + CALL / 3.0
    }

    /// The NR that suits such a product, and its cycles.
    pub fn best_nr(&self, shape: [usize; 3], segments: usize) -> (usize, f32) {
        let cycles = self.useful_nrs(shape[1]).map(|nr| (nr, self.cycles(nr, shape, segments)));
        cheapest(cycles).expect("there are tiles")
    }
}

/// What planning knows of the processor, for tensors of one type.
#[derive(Clone, Copy)]
pub struct Model {
    /// The type that sums are kept in.
    pub dtype: DType,
    pub lanes: usize,
    /// The sums that the second-level cache holds.
    pub l2: usize,
    /// The microkernel for operands that have been converted to the sums' type.
    pub kernel: &'static Microkernel,
    /// The microkernel for operands of the tensors' own type, if that is narrower and has one.
    pub narrow: Option<&'static Microkernel>,
    pub(in crate::cpu) memory: FarMemory,
    preferred: Option<Path>,
}

impl Model {
    pub(in crate::cpu) fn new(cpu: &CpuInfo, tensors: DType) -> Self {
        let dtype = tensors.accumulator();
        let kernel = cpu.kernels.microkernel(dtype).expect("each type of sums has a microkernel");
        let narrow = cpu.kernels.microkernel(tensors).filter(|_| tensors != dtype);
        let (l2, preferred) = (cpu.l2_bytes / dtype.size(), cpu.preferred);
        Self { dtype, lanes: kernel.lanes, l2, kernel, narrow, memory: cpu.far, preferred }
    }

    /// The fastest microkernel for operands that have `k` values side by side along K.
    pub fn kernel_for(&self, k: usize) -> &'static Microkernel {
        self.narrow.filter(|kernel| k.is_multiple_of(kernel.kr)).unwrap_or(self.kernel)
    }

    /// This model without a microkernel for narrow operands.
    pub fn widened(&self) -> Self {
        Self { narrow: None, ..*self }
    }

    /// `count` rounded up to whole vectors.
    pub fn padded(&self, count: usize) -> usize {
        count.next_multiple_of(self.lanes)
    }

    /// The key by which `path` competes, if it is estimated at `cycles`. The lowest wins.
    pub fn rank(&self, path: Path, cycles: f32) -> (bool, f32) {
        (self.preferred != Some(path), cycles)
    }

    /// Whether `path` is preferred, and so must be estimated even where it would not pay.
    pub fn insists_on(&self, path: Path) -> bool {
        self.preferred == Some(path)
    }

    /// An `m × n` product by dot products along the rows of both operands.
    pub fn dot_products(&self, [m, n, terms]: [usize; 3]) -> f32 {
        let (m, n) = (m as f32, n.next_multiple_of(DOT_COLUMNS) as f32);
        let vectors = terms.div_ceil(self.lanes) as f32;
        // More rows than a tile has take a call for each tile.
        let calls = if m > 3.0 { (m / 3.0).ceil() * 8.0 } else { 0.0 };
        n * (vectors * self.kernel.cost.dot * m.max(2.0) + 6.0 * m + calls)
    }

    /// An `m × n` product that reads B where it lies, and sums so many terms `together`.
    pub fn streamed_products(&self, [m, n, terms]: [usize; 3], together: usize) -> f32 {
        let (vectors, latency) = (n.div_ceil(self.lanes), self.kernel.cost.latency);
        // A tile of one vector waits for each of its multiply-adds.
        let waits = (vectors % 4 * m.div_ceil(3)) as f32 * latency;
        let step = (vectors - vectors % 4) as f32 * (m as f32 * 0.6).max(1.0) + waits;
        terms as f32 * step + terms.div_ceil(together) as f32 * CALL / 2.0
    }

    /// One element of a copy between `view` and a buffer that is contiguous along `run` elements
    /// of `axis`.
    pub fn copy(&self, view: &TensorDesc, axis: usize, run: usize) -> f32 {
        let waste = |len: usize| self.padded(len.max(1)) as f32 / len.max(1) as f32;
        if view.strides()[axis] == 1 && run > 1 {
            // A partial vector costs more than a whole one.
            return self.sweep() * waste(run) * waste(run);
        }
        let across = view.layout().contiguous_len(Some(axis));
        if run > 2 && across > 2 {
            // A square with few columns takes about half as long as a whole one.
            let squares = waste(run) * (1.0 + waste(across)) / 2.0;
            (self.kernel.cost.transpose / self.lanes as f32 * squares).min(2.0)
        } else {
            1.75
        }
    }

    /// One element of a simple pass over a buffer that is in the cache.
    pub fn sweep(&self) -> f32 {
        self.kernel.cost.sweep / self.lanes as f32
    }

    /// Streaming `elements` from beyond the second-level cache, with nothing else to do. The more
    /// there are, the more of them come from memory rather than the last-level cache.
    pub fn far(&self, elements: f32) -> f32 {
        let bytes = elements * self.dtype.size() as f32;
        bytes / self.memory.bytes_per_cycle * (bytes / LAST_LEVEL_BYTES).clamp(1.0, 2.5)
    }

    /// The share of `elements` that is gone from the cache on each pass, with `beside` there too.
    pub fn missing(&self, elements: f32, beside: f32) -> f32 {
        (((elements + beside) / self.l2 as f32 - 0.5) * 0.6).clamp(0.0, 1.0)
    }

    /// Reading a buffer of `elements` once during a product: free if it stays in the cache, and
    /// otherwise mostly hidden behind the arithmetic.
    pub fn revisit(&self, elements: f32, beside: f32) -> f32 {
        0.4 * self.missing(elements, beside) * self.far(elements)
    }
}

/// The elements that come from memory with those of `view`, because they share its cache lines.
pub fn fetched_len(view: &TensorDesc) -> f32 {
    let (layout, run) = (view.layout(), view.layout().contiguous_len(None));
    let pitches = layout.axes().filter(|&(len, _)| len > 1).map(|(_, step)| step.unsigned_abs());
    let pitch = pitches.filter(|&pitch| pitch > run).min().unwrap_or(run);
    layout.len() as f32 * pitch.min(run.max(FETCHED_BYTES / view.dtype().size())) as f32
        / run as f32
}

/// The candidate with the lowest rank.
pub fn cheapest<T, R: PartialOrd>(candidates: impl IntoIterator<Item = (T, R)>) -> Option<(T, R)> {
    candidates.into_iter().reduce(|best, next| if next.1 < best.1 { next } else { best })
}
