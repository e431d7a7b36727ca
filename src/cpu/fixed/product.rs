//! A product whose addresses have all been worked out.

use crate::cpu::grid::pieces;
use crate::cpu::kernel::{
    KLoop, MatrixA, MatrixB, MatrixC, Microkernels, Real, Rows, Segment, TileEpilogue,
};
use crate::error::{Error, Result};

/// The multiply-adds that must be in flight to hide their latency.
const IN_FLIGHT: usize = 8;
/// What a tile costs beside its sums, for each vector that it stores, in multiply-adds.
const STORE_COST: usize = 4;
/// The most terms that are summed in a register, so that a long sum neither drifts nor stalls.
const MOST_TERMS: usize = 4096;

/// A loop, and how far each turn moves in `a`, `b` and `c`.
#[derive(Clone, Copy)]
pub(super) struct Loop(pub usize, pub [usize; 3]);

/// The loops of `c = a · b`, outermost first. The columns are side by side in `b` and in `c`.
pub(super) struct Loops {
    /// Each turn is a product of its own.
    pub repeats: Vec<Loop>,
    pub rows: Vec<Loop>,
    pub terms: Vec<Loop>,
    pub tiling: Tiling,
    /// The distance in `b` between the columns of one tile and the next, if they are apart.
    pub strip: Option<usize>,
}

/// The width of the tiles that cover a matrix.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub columns: usize,
    pub vectors: usize,
    /// An estimate of the time, in multiply-adds.
    pub cost: usize,
}

impl Tiling {
    pub fn cheapest<A: Real>(table: &Microkernels<A>, [rows, columns, terms]: [usize; 3]) -> Self {
        let across = columns.div_ceil(table.lanes);
        let strip_cost = |vectors: usize| {
            let tiles = rows.div_ceil(table.gemm.mr(vectors * table.lanes));
            let sums = rows.saturating_mul(vectors);
            // Two loads issue as fast as two multiply-adds, and the loop itself takes one.
            let turn = sums.max(tiles * IN_FLIGHT).max(rows + tiles * vectors) + tiles;
            turn.saturating_mul(terms).saturating_add(sums.saturating_mul(STORE_COST))
        };
        let tilings = (1..=table.gemm.nrs().count().min(across)).map(|vectors| {
            let rest = across % vectors;
            let cost = strip_cost(vectors).saturating_mul(across / vectors);
            let cost = cost.saturating_add(if rest > 0 { strip_cost(rest) } else { 0 });
            Self { columns, vectors, cost }
        });
        tilings.min_by_key(|tiling| tiling.cost).expect("there are columns")
    }
}

pub(super) struct Product {
    starts: Vec<[usize; 3]>,
    a_rows: RowStarts,
    c_rows: RowStarts,
    segments: Vec<Segment>,
    /// The loop within each segment.
    run: Loop,
    /// How many segments are summed at a time.
    together: usize,
    tiling: Tiling,
    strip: Option<usize>,
}

impl Product {
    pub fn new(Loops { repeats, rows, mut terms, tiling, strip }: Loops) -> Result<Self> {
        let longest = (0..terms.len()).max_by_key(|&i| terms[i].0).expect("there are terms");
        let run = terms.remove(longest);
        Ok(Self {
            starts: tabulate(&repeats, |starts| starts)?,
            a_rows: RowStarts::new(tabulate(&rows, |[a, _, _]| a as isize)?),
            c_rows: RowStarts::new(tabulate(&rows, |[_, _, c]| c as isize)?),
            segments: tabulate(&terms, |[a, b, _]| Segment { a, b })?,
            run,
            together: (MOST_TERMS / run.0.max(1)).max(1),
            tiling,
            strip,
        })
    }

    /// Stores the product in `c`, or adds it.
    pub fn run<A: Real>(
        &self,
        table: &Microkernels<A>,
        a: &[A],
        b: &[A],
        c: &mut [A],
        accumulate: bool,
    ) {
        let Loop(len, [a_step, b_step, _]) = self.run;
        let (a_rows, c_rows) = (self.a_rows.rows(), self.c_rows.rows());
        let mut epilogue = TileEpilogue::plain(accumulate);
        for segments in self.segments.chunks(self.together) {
            for run in pieces(0..len, MOST_TERMS) {
                let (a, b) = (&a[run.start * a_step..], &b[run.start * b_step..]);
                let terms = KLoop::new(segments, run.len());
                for &[a_start, b_start, c_start] in &self.starts {
                    table.gemm.multiply(
                        self.tiling.vectors * table.lanes,
                        (
                            MatrixA::new(&a[a_start..], a_rows, a_step),
                            MatrixB::new(&b[b_start..], b_step).in_panels(self.strip),
                            terms,
                        ),
                        MatrixC::in_slice(&mut c[c_start..], c_rows, self.tiling.columns),
                        epilogue,
                    );
                }
                epilogue = TileEpilogue::plain(true);
            }
        }
    }
}

/// A stride where one will do, because a table's bounds take time to check.
enum RowStarts {
    Even { count: usize, stride: usize },
    Microkernels(Vec<isize>),
}

impl RowStarts {
    fn new(table: Vec<isize>) -> Self {
        let stride = table.get(1).copied().unwrap_or(0);
        if table.windows(2).all(|pair| pair[1] - pair[0] == stride) {
            Self::Even { count: table.len(), stride: stride as usize }
        } else {
            Self::Microkernels(table)
        }
    }

    #[inline]
    fn rows(&self) -> Rows<'_> {
        match self {
            Self::Even { count, stride } => Rows::strided(*count, *stride),
            Self::Microkernels(table) => Rows::table(table),
        }
    }
}

/// An item for each turn of `loops`, made from its offsets.
fn tabulate<T>(loops: &[Loop], item: impl Fn([usize; 3]) -> T) -> Result<Vec<T>> {
    let count = loops.iter().fold(1usize, |count, each| count.saturating_mul(each.0));
    let mut table = Vec::new();
    table
        .try_reserve_exact(count)
        .map_err(|_| Error::out_of_memory(count.saturating_mul(size_of::<T>())))?;
    table.extend((0..count).map(|mut turn| {
        let mut offsets = [0; 3];
        for Loop(len, steps) in loops.iter().rev() {
            offsets = std::array::from_fn(|side| offsets[side] + turn % len * steps[side]);
            turn /= len;
        }
        item(offsets)
    }));
    Ok(table)
}
