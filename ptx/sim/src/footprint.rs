//! The memory that a queued operation used, which shows whether two of them race.

use std::ops::Range;

/// The addresses that an operation read and wrote, as sorted ranges that do not overlap.
#[derive(Default)]
pub struct Footprint {
    pub read: Vec<Range<u64>>,
    pub written: Vec<Range<u64>>,
}

impl Footprint {
    /// An address that one of the two wrote and the other used.
    pub fn conflict(&self, other: &Self) -> Option<u64> {
        let pairs = [
            (&self.written, &other.written),
            (&self.written, &other.read),
            (&self.read, &other.written),
        ];
        pairs.into_iter().find_map(|(ours, theirs)| {
            ours.iter().find_map(|range| {
                let next = theirs.get(theirs.partition_point(|it| it.end <= range.start))?;
                overlap(range, next).then_some(range.start.max(next.start))
            })
        })
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}
