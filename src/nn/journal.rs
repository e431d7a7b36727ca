//! Values in the order of their arrival, which can also be found by key.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher, Hash};
use std::ops::Index;

/// Where a value is, until it is removed.
#[derive(Clone, Copy)]
pub(super) struct Slot(usize);

/// Each value is in two doubly linked lists: that of all values, and that of its key's. So every
/// operation takes constant time, and none allocates once the journal has been as full before.
pub(super) struct Journal<K, V> {
    nodes: Vec<Option<Node<K, V>>>,
    vacant: Vec<Slot>,
    last: Option<Slot>,
    /// A random hasher would make it a matter of chance when the table grows.
    last_by_key: HashMap<K, Slot, BuildHasherDefault<DefaultHasher>>,
}

struct Node<K, V> {
    key: K,
    value: V,
    /// The neighbours in each list.
    before: [Option<Slot>; 2],
    after: [Option<Slot>; 2],
}

const ALL: usize = 0;
const SAME_KEY: usize = 1;

impl<K: Copy + Eq + Hash, V> Journal<K, V> {
    pub fn new() -> Self {
        Self { nodes: Vec::new(), vacant: Vec::new(), last: None, last_by_key: HashMap::default() }
    }

    pub fn push(&mut self, key: K, value: V) {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(None);
            Slot(self.nodes.len() - 1)
        });
        let before = [self.last.replace(slot), self.last_by_key.insert(key, slot)];
        for list in [ALL, SAME_KEY] {
            if let Some(before) = before[list] {
                self.node_mut(before).after[list] = Some(slot);
            }
        }
        self.nodes[slot.0] = Some(Node { key, value, before, after: [None; 2] });
    }

    /// The last value under `key`.
    pub fn last(&self, key: K) -> Option<Slot> {
        self.last_by_key.get(&key).copied()
    }

    /// The value before the one in `slot`, under any key.
    pub fn before(&self, slot: Slot) -> Option<Slot> {
        self.node(slot).before[ALL]
    }

    pub fn remove(&mut self, slot: Slot) -> V {
        let Node { key, value, before, after } = self.nodes[slot.0].take().expect("it is filled");
        self.vacant.push(slot);
        for list in [ALL, SAME_KEY] {
            if let Some(before) = before[list] {
                self.node_mut(before).after[list] = after[list];
            }
            if let Some(after) = after[list] {
                self.node_mut(after).before[list] = before[list];
            }
        }
        if after[ALL].is_none() {
            self.last = before[ALL];
        }
        if after[SAME_KEY].is_none() {
            match before[SAME_KEY] {
                Some(before) => self.last_by_key.insert(key, before),
                None => self.last_by_key.remove(&key),
            };
        }
        value
    }

    /// Takes time for the values that are left, where clearing the table would for its capacity.
    pub fn clear(&mut self) {
        while let Some(last) = self.last {
            self.remove(last);
        }
    }
}

impl<K, V> Journal<K, V> {
    fn node(&self, slot: Slot) -> &Node<K, V> {
        self.nodes[slot.0].as_ref().expect("it is filled")
    }

    fn node_mut(&mut self, slot: Slot) -> &mut Node<K, V> {
        self.nodes[slot.0].as_mut().expect("it is filled")
    }
}

impl<K, V> Index<Slot> for Journal<K, V> {
    type Output = V;

    fn index(&self, slot: Slot) -> &V {
        &self.node(slot).value
    }
}

#[cfg(test)]
mod tests {
    use std::hash::Hasher;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_keys_compared_do_not_grow_with_the_values_held() {
        static COMPARED: AtomicUsize = AtomicUsize::new(0);

        #[derive(Clone, Copy, Eq)]
        struct Counted(usize);

        impl PartialEq for Counted {
            fn eq(&self, other: &Self) -> bool {
                COMPARED.fetch_add(1, Relaxed);
                self.0 == other.0
            }
        }

        impl Hash for Counted {
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                self.0.hash(hasher);
            }
        }

        let (mut journal, count) = (Journal::new(), 10_000);
        (0..count).for_each(|i| journal.push(Counted(i), i));
        // The oldest is the one that a search from the end finds last.
        for i in 0..count {
            assert_eq!(journal.remove(journal.last(Counted(i)).unwrap()), i);
        }
        assert!(COMPARED.load(Relaxed) < 4 * count);
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_list(steps in prop::collection::vec((0..4u8, prop::option::of(0..4usize)), 0..80)) {
            let (mut journal, mut list) = (Journal::new(), Vec::new());
            for (value, (key, back)) in steps.into_iter().enumerate() {
                let found = list.iter().rposition(|&(known, _)| known == key);
                prop_assert_eq!(journal.last(key).is_some(), found.is_some());
                if let Some(back) = back
                    && let Some(index) = found.and_then(|index| index.checked_sub(back))
                {
                    let slot = (0..back).try_fold(journal.last(key).unwrap(), |slot, _| journal.before(slot));
                    prop_assert_eq!(journal.remove(slot.unwrap()), list.remove(index).1);
                } else {
                    journal.push(key, value);
                    list.push((key, value));
                }
            }
            journal.clear();
            prop_assert!(journal.last_by_key.is_empty() && journal.vacant.len() == journal.nodes.len());
        }
    }
}
