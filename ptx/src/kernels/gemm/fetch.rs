//! Brings a step of a factor from global to shared memory.
//!
//! An element's address is its line's plus its term's, and so are its coordinates. The lines are
//! decoded once, into a table. In each step a thread decodes one term, and fetches it for several
//! lines. Neighbouring threads run along the panel's major axis, so that their reads coalesce.

use std::array::from_fn;
use std::marker::PhantomData;

use super::panel::{Cursor, Panel};
use super::{Block, THREADS};
use crate::Major;
use crate::arguments::{Factor, Gemm};
use crate::builder::{
    Element, Global, Param, Reg, Shared, Target, either, for_range, thread_index, when,
};
use crate::kernels::index::Place;

/// The lines that the block's threads cover with one vector each.
const VECTOR_LINES: u32 = 32;
/// The single elements that a thread has in flight.
const BATCH: u32 = 8;

/// The bytes of both factors' tables: an address for each line, and four words for each row.
pub fn table_bytes([rows, columns]: [u32; 2]) -> u32 {
    24 * rows + 8 * columns
}

/// A factor whose elements have `C` coordinates, with the table of a tile's lines.
pub struct Source<const C: usize> {
    factor: Param<Factor>,
    bounds: Param<[u32; 3]>,
    addresses: Shared<u64>,
    coordinates: Shared<u32>,
}

impl Source<3> {
    /// Fills the tables of both factors, from byte `start` of shared memory.
    pub fn tabulate(
        p: Param<Gemm>,
        block: Block,
        [rows, columns]: [u32; 2],
        start: u32,
    ) -> (Self, Source<0>) {
        let (thread, bounds, coordinates) = (thread_index(), p.bounds(), Shared::new(start));
        let addresses = coordinates.at(4 * rows).cast();
        let left = Self { factor: p.left(), bounds, addresses, coordinates };
        let right =
            Source { factor: p.right(), bounds, addresses: addresses.at(rows), coordinates };
        // A line past the end reads the first instead, which needs no mask. Its sums are dropped.
        let line = |side: usize, count: Param<u32>| {
            let line = block.corner[side] + thread;
            line.lt(count.get()).select(line, 0)
        };
        let group = |factor: Param<Factor>| {
            block.group.to_u64().mul_add(factor.group_stride().get(), factor.address().get())
        };
        when(thread.lt(rows), || {
            let place = p.rows().locate::<1, 3>(line(0, p.rows().count()));
            left.addresses.index(thread).store(group(left.factor) + place.offsets[0]);
            let [d, h, w] = from_fn(|axis| place.coordinates[axis] + p.origin().at(axis).get());
            coordinates.index(thread * 4).store_vector(&[d, h, w, w]);
        });
        when(thread.lt(columns), || {
            let column = line(1, p.sums().output().columns()).to_u64();
            let address = column.mul_add(p.column_stride().get(), group(right.factor));
            right.addresses.index(thread).store(address);
        });
        (left, right)
    }
}

impl<const C: usize> Source<C> {
    /// The table's entries for `count` lines from `first`, `step` apart.
    fn lines(&self, first: Reg<u32>, step: u32, count: u32) -> Vec<Place<1, C>> {
        let (addresses, coordinates) =
            (self.addresses.index(first), self.coordinates.index(first * 4));
        Vec::from_iter((0..count).map(|i| {
            let words =
                if C > 0 { coordinates.at(4 * i * step).load_vector(4) } else { Vec::new() };
            Place {
                offsets: [addresses.at(i * step).load()],
                coordinates: from_fn(|axis| words[axis]),
            }
        }))
    }
}

/// A thread's share in fetching a factor of `T` into panels of `S`.
pub struct Fetcher<T, S, const C: usize> {
    source: Source<C>,
    panel: Panel,
    /// The end of the block's terms.
    end: Reg<u32>,
    /// Where its vectors go, and their term and lines, which stay in registers.
    cursor: Cursor,
    term: Reg<u32>,
    lines: Vec<Place<1, C>>,
    types: PhantomData<(T, S)>,
}

/// A term, and whether it is one of the block's.
type Term<const C: usize> = (Place<1, C>, Reg<bool>);

impl<T: Element, S: Element, const C: usize> Fetcher<T, S, C> {
    pub fn new(source: Source<C>, panel: Panel, end: Reg<u32>) -> Self {
        let (line, mut term) = Self::share(panel, panel.chunk());
        if panel.major == Major::Lines && S::SIZE == 2 {
            // Eight threads write two terms together, and those four apart share no bank.
            term = (term & !7) | ((term & 1) << 2) | ((term >> 1) & 3);
        }
        let lines = source.lines(line, VECTOR_LINES, panel.lines / VECTOR_LINES);
        Self {
            source,
            panel,
            end,
            cursor: panel.cursor(line, term),
            term,
            lines,
            types: PhantomData,
        }
    }

    /// The thread's first line and its term, when each thread fetches `width` elements at a time.
    fn share(panel: Panel, width: u32) -> (Reg<u32>, Reg<u32>) {
        let thread = thread_index();
        match panel.major {
            Major::Terms => {
                let across = panel.depth() / width;
                (thread / across, thread % across * width)
            }
            Major::Lines => {
                let across = THREADS / panel.depth();
                (thread % across * width, thread / across)
            }
        }
    }

    /// Fetches the step that starts at term `first`. A plain product needs no branch for that.
    pub fn fetch(&self, stage: Shared<u32>, first: Reg<u32>, is_plain: bool) {
        let terms = self.source.factor.terms();
        let vectors = |locate: &dyn Fn(Reg<u32>) -> Place<1, C>| {
            let term = first + self.term;
            let target = |i: u32| self.cursor.at(stage, i * VECTOR_LINES, 0);
            self.copy(&self.lines, (locate(term), term.lt(self.end)), self.panel.chunk(), target);
        };
        if is_plain {
            return vectors(&|term| terms.locate_unrolled(term));
        }
        either(self.source.factor.is_aligned().is_set(), |is_aligned| {
            if is_aligned {
                vectors(&|term| terms.locate(term))
            } else {
                self.fetch_singly(stage, first)
            }
        });
    }

    fn fetch_singly(&self, stage: Shared<u32>, first: Reg<u32>) {
        let ((line, within), step) = (Self::share(self.panel, 1), THREADS / self.panel.depth());
        let (term, batch) = (first + within, BATCH.min(self.panel.lines / step));
        let term = (self.source.factor.terms().locate(term), term.lt(self.end));
        for_range(0, self.panel.lines, batch * step, |done| {
            let line = line + done;
            let cursor = self.panel.cursor(line, within);
            self.copy(&self.source.lines(line, step, batch), term, 1, |i| {
                cursor.at(stage, i * step, 0)
            });
        });
    }

    /// Copies `width` elements at the term of each line, or zeros in place of padding.
    fn copy(
        &self,
        lines: &[Place<1, C>],
        (term, exists): Term<C>,
        width: u32,
        target: impl Fn(u32) -> Shared<S>,
    ) {
        let bounds: [Reg<u32>; C] = from_fn(|axis| self.source.bounds.at(axis).get());
        let sources = lines.iter().map(|line| {
            let inside =
                |axis: usize| (line.coordinates[axis] + term.coordinates[axis]).lt(bounds[axis]);
            let is_present = (0..C).fold(exists, |all, axis| all & inside(axis));
            (Global::<T>::read_only(line.offsets[0] + term.offsets[0]), is_present)
        });
        let bytes = width * T::SIZE;
        if Target::current() >= Target::Sm80 && bytes >= 4 {
            for (i, (source, is_present)) in (0..).zip(sources) {
                target(i).start_copy(source, bytes, is_present);
            }
            return;
        }
        let loaded =
            Vec::from_iter(sources.map(|(source, is_present)| source.load_if(is_present, width)));
        for (i, values) in (0..).zip(loaded) {
            if T::SIZE == S::SIZE {
                target(i).cast().store_vector(&values);
            } else {
                target(i).store_vector(&Vec::from_iter(values.into_iter().map(T::convert)));
            }
        }
    }
}
