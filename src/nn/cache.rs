//! What a module has worked out, kept for its next run.

use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::sync::lock;

/// The values of the `CAPACITY` keys that were used last. Threads share it.
pub(super) struct Cache<K, V, const CAPACITY: usize> {
    /// The most recently used come first.
    entries: Mutex<Vec<(K, Arc<V>)>>,
}

/// How many plans a layer keeps for one pass: enough for the few shapes that most programs alternate between.
pub(super) const PLANS: usize = 8;

pub(super) type Plans<K, V> = Cache<K, V, PLANS>;

impl<K: PartialEq, V, const CAPACITY: usize> Cache<K, V, CAPACITY> {
    /// The value of `key`. If it has to be made, other threads wait rather than make it too.
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut entries = lock(&self.entries);
        match entries.iter().position(|(known, _)| *known == key) {
            Some(index) => entries[..=index].rotate_right(1),
            None => {
                entries.truncate(CAPACITY - 1);
                let value = Arc::new(make()?);
                entries.insert(0, (key, value));
            }
        }
        Ok(Arc::clone(&entries[0].1))
    }
}

impl<K, V, const CAPACITY: usize> Default for Cache<K, V, CAPACITY> {
    fn default() -> Self {
        Self { entries: Mutex::default() }
    }
}

impl<K: Clone, V, const CAPACITY: usize> Clone for Cache<K, V, CAPACITY> {
    fn clone(&self) -> Self {
        Self { entries: Mutex::new(lock(&self.entries).clone()) }
    }
}
