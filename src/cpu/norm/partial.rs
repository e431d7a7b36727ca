//! Batch norm's partial statistics: a count and two rows of sums for each part of a batch.

use monokern_formulas::Sum;

use super::Slab;
use crate::cpu::arena::with_buffers;
use crate::cpu::strided::pooled_moments;
use crate::tensor::{Layout, Raw, RawMut};

impl Slab<'_> {
    pub fn store_partial(&self, count: f64, [first, second]: [&[f64]; 2], mut target: RawMut) {
        let count = [count];
        let counts = Raw::of(&count, Layout::dense(&[])).repeat(0, first.len());
        for (row, values) in [counts, Raw::flat(first), Raw::flat(second)].into_iter().enumerate() {
            let target = target.reborrow().index(0, row).narrow(0, self.channels.clone());
            self.kernels().copy(values, target);
        }
    }

    /// Merges the parts of a `sum` in order. Returns the count.
    pub fn merge_parts(&self, sum: Sum, parts: Raw, [first, second]: [&mut [f64]; 2]) -> f64 {
        first.fill(0.0);
        second.fill(0.0);
        with_buffers(first.len(), |mut rows: [&mut [f64]; 3]| {
            let mut count = 0.0;
            for part in (0..parts.shape()[0]).map(|part| parts.index(0, part)) {
                for (index, row) in rows.iter_mut().enumerate() {
                    self.load(&part.index(0, index), row);
                }
                let [counts, other_first, other_second] = &rows;
                for c in (0..first.len()).filter(|&c| counts[c] > 0.0) {
                    let (own, other) = ([first[c], second[c]], [other_first[c], other_second[c]]);
                    [first[c], second[c]] = match sum {
                        Sum::Moments => pooled_moments([count, counts[c]], own, other),
                        _ => [own[0] + other[0], own[1] + other[1]],
                    };
                }
                count += counts[0];
            }
            count
        })
    }
}
