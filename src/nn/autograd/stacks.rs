//! What forward passes leave under their keys, for backward passes that are written by hand.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::nn::key::Stamp;

/// A key, the next node at the time, and a count that tells those of one time apart.
pub(super) type Slot = (Stamp, usize, u64);

/// The times whose entries can be seen: those of the pass that is being answered, and all from `since` on.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub pass: Range<usize>,
    pub since: usize,
}

/// A stack for each key.
pub(super) struct Stacks<V> {
    pub entries: BTreeMap<Slot, V>,
    pushed: u64,
}

impl<V> Stacks<V> {
    pub fn new() -> Self {
        Self { entries: BTreeMap::new(), pushed: 0 }
    }

    pub fn push(&mut self, key: Stamp, time: usize, value: V) {
        self.pushed += 1;
        self.entries.insert((key, time, self.pushed), value);
    }

    /// The slots of `key` in scope, from the last back.
    pub fn slots(&self, key: Stamp, scope: &Scope) -> impl Iterator<Item = Slot> {
        let during = move |times: Range<usize>| {
            self.entries.range((key, times.start, 0)..(key, times.end, 0)).rev()
        };
        during(scope.since..usize::MAX).chain(during(scope.pass.clone())).map(|(&slot, _)| slot)
    }
}
