//! Nested loops that step through several tensors at once.
//!
//! Every walk over strides is one of these, on either backend: copies, elementwise operators, sums,
//! and the address tables of products.

use std::array::from_fn;
use std::ops::Deref;

use super::layout::MAX_RANK;

/// One loop of a [`Nest`].
pub(crate) trait Level: Copy {
    /// A loop of one turn.
    const ONCE: Self;

    fn turns(&self) -> usize;

    /// The one loop that does the work of this one inside `outer`, if there is one.
    fn joined(&self, outer: &Self) -> Option<Self>;
}

/// A loop, and how far each of `N` addresses moves on each turn. A step of zero broadcasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loop<const N: usize = 2> {
    pub len: usize,
    pub steps: [isize; N],
}

impl<const N: usize> Loop<N> {
    pub const ONCE: Self = Self { len: 1, steps: [0; N] };

    /// Adds the steps of `turns` turns to `offsets`.
    #[inline]
    pub fn advance(&self, offsets: &mut [isize; N], turns: isize) {
        *offsets = from_fn(|i| offsets[i].wrapping_add(turns.wrapping_mul(self.steps[i])));
    }

    /// Makes the loop run backwards, and moves `start` to what was its last turn.
    #[inline]
    pub fn reverse(&mut self, start: &mut [isize; N]) {
        self.advance(start, self.len as isize - 1);
        self.steps = self.steps.map(isize::wrapping_neg);
    }
}

impl Loop {
    #[inline]
    pub fn new(len: usize, a: usize, b: usize) -> Self {
        Self { len, steps: [a as isize, b as isize] }
    }

    /// The same loop for the buffers the other way round.
    pub fn swapped(self) -> Self {
        Self { steps: [self.steps[1], self.steps[0]], ..self }
    }
}

impl<const N: usize> Level for Loop<N> {
    const ONCE: Self = Self::ONCE;

    #[inline]
    fn turns(&self) -> usize {
        self.len
    }

    #[inline]
    fn joined(&self, outer: &Self) -> Option<Self> {
        let follows = |i: usize| outer.steps[i] == self.steps[i].wrapping_mul(self.len as isize);
        (0..N).all(follows).then(|| Self { len: self.len.saturating_mul(outer.len), ..*self })
    }
}

/// A list of loops, the innermost first. None has just one turn, and no two neighbours could be one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nest<L = Loop> {
    levels: [L; MAX_RANK],
    depth: usize,
}

impl<L> Deref for Nest<L> {
    type Target = [L];

    #[inline]
    fn deref(&self) -> &[L] {
        &self.levels[..self.depth]
    }
}

/// Takes the loops innermost first.
impl<L: Level> FromIterator<L> for Nest<L> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = L>>(levels: I) -> Self {
        let mut nest = Self::NONE;
        levels.into_iter().for_each(|outer| nest.wrap(outer));
        nest
    }
}

impl<L: Level> Nest<L> {
    /// No loops, and so one turn.
    pub const NONE: Self = Self { levels: [L::ONCE; MAX_RANK], depth: 0 };

    /// Takes the loops outermost first, as a program or a shape lists them.
    #[inline]
    pub fn new(levels: impl IntoIterator<Item = L, IntoIter: DoubleEndedIterator>) -> Self {
        levels.into_iter().rev().collect()
    }

    /// Puts a loop around the others.
    #[inline]
    pub fn wrap(&mut self, outer: L) {
        if outer.turns() == 1 {
            return;
        }
        match self.last().and_then(|inner| inner.joined(&outer)) {
            Some(joined) => self.levels[self.depth - 1] = joined,
            None => (self.levels[self.depth], self.depth) = (outer, self.depth + 1),
        }
    }

    /// Nests the loops anew, with the least `stride` innermost. More of them may then join.
    #[inline]
    pub fn sort_by(&mut self, stride: impl Fn(&L) -> isize) {
        let key = |level: &L| stride(level).unsigned_abs();
        if !self.is_sorted_by_key(key) {
            // An insertion sort keeps ties in order, and is far less code than the library's.
            for last in 1..self.depth {
                let level = self.levels[last];
                let place = self[..last].partition_point(|inner| key(inner) <= key(&level));
                self.levels.copy_within(place..last, place + 1);
                self.levels[place] = level;
            }
            *self = self.iter().copied().collect();
        }
    }

    /// The turns of all the loops together, or the maximum if that overflows.
    #[inline]
    pub fn count(&self) -> usize {
        self.iter().map(L::turns).fold(1, usize::saturating_mul)
    }

    /// Removes the innermost loop that is `wanted`.
    #[inline]
    pub fn take(&mut self, wanted: impl Fn(&L) -> bool) -> Option<L> {
        let index = self.iter().position(wanted)?;
        let taken = self.levels[index];
        self.depth -= 1;
        for i in index..self.depth {
            self.levels[i] = self.levels[i + 1];
        }
        Some(taken)
    }

    /// Removes the innermost loop.
    #[inline]
    pub fn pop(&mut self) -> L {
        self.take(|_| true).unwrap_or(L::ONCE)
    }
}

impl<const N: usize> Nest<Loop<N>> {
    /// Reverses the loops in which `operand` runs backwards, and moves `start` to match.
    #[inline]
    pub fn turn_forwards(&mut self, operand: usize, start: &mut [isize; N]) {
        if self.iter().any(|each| each.steps[operand] < 0) {
            let backwards =
                self.levels.iter_mut().take(self.depth).filter(|each| each.steps[operand] < 0);
            backwards.for_each(|each| each.reverse(start));
            *self = self.iter().copied().collect();
        }
    }

    /// Adds the offsets of the turn with this number to `offsets`.
    #[inline]
    pub fn advance(&self, offsets: &mut [isize; N], mut turn: usize) {
        for each in self.iter() {
            if turn < each.len {
                return each.advance(offsets, turn as isize);
            }
            each.advance(offsets, (turn % each.len) as isize);
            turn /= each.len;
        }
    }

    /// Calls `visit` with the offsets of each turn, in order.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut([isize; N])) {
        if self.iter().any(|each| each.len == 0) {
            return;
        }
        let (inner, outer) = self.split_first().unwrap_or((&Loop::ONCE, &[]));
        let (mut turns, mut offsets) = ([0; MAX_RANK], [0; N]);
        'turn: loop {
            for turn in 0..inner.len as isize {
                visit(from_fn(|i| offsets[i] + turn * inner.steps[i]));
            }
            for (turn, each) in turns.iter_mut().zip(outer) {
                *turn += 1;
                if *turn < each.len {
                    each.advance(&mut offsets, 1);
                    continue 'turn;
                }
                each.advance(&mut offsets, 1 - each.len as isize);
                *turn = 0;
            }
            return;
        }
    }
}
