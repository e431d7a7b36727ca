//! Nested loops that step through two buffers at once.

use crate::tensor::MAX_RANK;

/// A loop, and how far each of two addresses moves on each turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loop {
    pub len: usize,
    pub steps: [isize; 2],
}

impl Loop {
    pub const ONCE: Self = Self { len: 1, steps: [0, 0] };

    /// The same loop for the buffers the other way round.
    pub fn swapped(self) -> Self {
        Self { steps: [self.steps[1], self.steps[0]], ..self }
    }

    #[inline]
    pub fn new(len: usize, a: usize, b: usize) -> Self {
        Self { len, steps: [a as isize, b as isize] }
    }
}

/// Loops from outermost to innermost. None runs only once, and no two neighbours could be one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Nest {
    loops: [Loop; MAX_RANK],
    count: usize,
}

impl Nest {
    #[inline]
    pub fn new(loops: impl IntoIterator<Item = Loop>) -> Self {
        let mut nest = Self { loops: [Loop::ONCE; MAX_RANK], count: 0 };
        for inner in loops.into_iter().filter(|inner| inner.len != 1) {
            let whole = inner.steps.map(|step| step.wrapping_mul(inner.len as isize));
            match nest.loops[..nest.count].last_mut() {
                Some(outer) if outer.steps == whole => {
                    *outer = Loop { len: outer.len * inner.len, ..inner }
                }
                _ => {
                    nest.loops[nest.count] = inner;
                    nest.count += 1;
                }
            }
        }
        nest
    }

    #[inline]
    pub fn loops(&self) -> &[Loop] {
        &self.loops[..self.count]
    }

    /// Removes the innermost loop that is `wanted`.
    #[inline]
    pub fn take(&mut self, wanted: impl Fn(&Loop) -> bool) -> Option<Loop> {
        let index = self.loops().iter().rposition(wanted)?;
        let taken = self.loops[index];
        self.count -= 1;
        for i in index..self.count {
            self.loops[i] = self.loops[i + 1];
        }
        Some(taken)
    }

    /// Removes the innermost loop.
    #[inline]
    pub fn pop(&mut self) -> Loop {
        self.take(|_| true).unwrap_or(Loop::ONCE)
    }

    /// Calls `visit` with the two offsets of each turn, in order.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut([isize; 2])) {
        if self.loops().iter().any(|each| each.len == 0) {
            return;
        }
        let (inner, outer) = self.loops().split_last().unwrap_or((&Loop::ONCE, &[]));
        let (mut turns, mut offsets) = ([0; MAX_RANK], [0; 2]);
        'turn: loop {
            for turn in 0..inner.len as isize {
                visit([offsets[0] + turn * inner.steps[0], offsets[1] + turn * inner.steps[1]]);
            }
            for (turn, each) in turns.iter_mut().zip(outer).rev() {
                *turn += 1;
                let wraps = *turn == each.len;
                let moves = if wraps { 1 - each.len as isize } else { 1 };
                offsets = [offsets[0] + moves * each.steps[0], offsets[1] + moves * each.steps[1]];
                if !wraps {
                    continue 'turn;
                }
                *turn = 0;
            }
            return;
        }
    }
}
