//! Borrows all of a call's arguments at once.

use std::any::Any;
use std::cell::Cell;
use std::{fmt, ptr};

use super::entry::{Entry, Exclusive, conflict};
use super::not_found;
use super::storage::{Access, Hold, Storage};
use super::tensor::DynTensor;
use super::value::Value;
use crate::backend::Backend;
use crate::element::Storable;
use crate::error::Result;
use crate::tensor::{View, ViewMut};

/// The borrow of several named values, which ends when it is dropped.
///
/// Values that share a storage are borrowed once, and mutably if any of them is to be. Every tensor
/// of a list is borrowed, and scalars are not.
///
/// Holding it does not make overlap safe. A mutable value is lent only if it shares no element with
/// any other of the batch.
///
/// ```
/// use monokern::runtime::{Access, DynTensor, MultiBorrow, Value};
/// use monokern::{Cpu, Tensor};
///
/// let whole = DynTensor::from(Tensor::from_vec(vec![1.0f32, 2.0], &[2])?);
/// let [x, y] = [whole.slice(0, 0..1)?, whole.slice(0, 1..2)?].map(Value::from);
/// let borrow = MultiBorrow::new([("x", &x, Access::Shared), ("y", &y, Access::Mutable)])?;
/// borrow.write::<f32, Cpu>("y")?.copy_from(&*borrow.read::<f32, Cpu>("x")?)?;
/// assert!(whole.to_host::<f32>().is_err());
/// drop(borrow);
/// assert_eq!(whole.to_host::<f32>()?.to_vec()?, [1.0, 1.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
pub struct MultiBorrow<'a> {
    entries: Vec<Entry<'a>>,
    _holds: Vec<Hold<'a>>,
}

/// One entry's use of one storage.
#[derive(Clone, Copy)]
struct Use<'a> {
    storage: &'a Storage,
    tensor: Option<&'a DynTensor>,
    entry: usize,
}

impl<'a> MultiBorrow<'a> {
    /// Borrows every value or none, and never waits. A conflict is an error of the kind
    /// [`SharedBorrow`](crate::ErrorKind::SharedBorrow) or
    /// [`MutableBorrow`](crate::ErrorKind::MutableBorrow), for the borrow that was asked.
    pub fn new(
        requests: impl IntoIterator<Item = (&'static str, &'a Value, Access)>,
    ) -> Result<Self> {
        let entry = |(name, value, access)| Entry {
            name,
            value,
            access,
            overlaps: None,
            loans: Cell::new(0),
        };
        let mut entries = Vec::from_iter(requests.into_iter().map(entry));
        let mut uses = Vec::with_capacity(entries.len());
        for (entry, Entry { value, .. }) in entries.iter().enumerate() {
            if let Value::Object(object) = value {
                uses.push(Use { storage: &object.storage, tensor: None, entry });
            }
            let of_tensor = |tensor: &'a DynTensor| Use {
                storage: tensor.shared.owner(),
                tensor: Some(tensor),
                entry,
            };
            uses.extend(value.tensors().iter().map(of_tensor));
        }
        // With one order for all threads, of those that contend at least one succeeds.
        uses.sort_unstable_by_key(|each| (ptr::from_ref(each.storage), each.entry));

        let mut holds = Vec::with_capacity(uses.len());
        for aliases in uses.chunk_by(|a, b| ptr::eq(a.storage, b.storage)) {
            let is_mutable = |each: &&Use| entries[each.entry].access == Access::Mutable;
            let strongest = &entries[aliases.iter().find(is_mutable).unwrap_or(&aliases[0]).entry];
            let held = aliases[0].storage.hold(strongest.access);
            holds.push(
                held.map_err(|existing| conflict(strongest.name, strongest.access, existing))?,
            );
            if aliases.len() > 1 {
                note_overlaps(aliases, &mut entries);
            }
        }
        Ok(Self { entries, _holds: holds })
    }

    /// The values in the order in which they were asked for.
    pub(super) fn entries(&self) -> &[Entry<'a>] {
        &self.entries
    }

    /// The value of that name: to read a scalar, or to see what kind it is.
    pub fn value(&self, name: &str) -> Result<&'a Value> {
        Ok(self.entry(name)?.value)
    }

    /// A tensor that was borrowed for reading.
    pub fn read<T: Storable, D: Backend>(&self, name: &str) -> Result<View<'_, T, D>> {
        self.entry(name)?.read()
    }

    /// The same for a list.
    pub fn read_list<T: Storable, D: Backend>(&self, name: &str) -> Result<Vec<View<'_, T, D>>> {
        self.entry(name)?.read_list()
    }

    /// The same for an object.
    pub fn object<X: Any>(&self, name: &str) -> Result<&X> {
        self.entry(name)?.object()
    }

    /// A tensor that was borrowed mutably. It is lent to one holder at a time.
    pub fn write<T: Storable, D: Backend>(
        &self,
        name: &str,
    ) -> Result<Exclusive<'_, ViewMut<'_, T, D>>> {
        self.entry(name)?.write()
    }

    /// The same for a list.
    pub fn write_list<T: Storable, D: Backend>(
        &self,
        name: &str,
    ) -> Result<Vec<Exclusive<'_, ViewMut<'_, T, D>>>> {
        self.entry(name)?.write_list()
    }

    /// The same for an object.
    pub fn object_mut<X: Any>(&self, name: &str) -> Result<Exclusive<'_, &mut X>> {
        self.entry(name)?.object_mut()
    }

    fn entry(&self, name: &str) -> Result<&Entry<'a>> {
        let known = self.entries.iter().map(|entry| entry.name);
        self.entries
            .iter()
            .find(|entry| entry.name == name)
            .ok_or_else(|| not_found("name", name, known))
    }
}

/// Marks the mutable entries among `aliases` that may share memory with another of them.
fn note_overlaps(aliases: &[Use], entries: &mut [Entry]) {
    for (i, own) in aliases.iter().enumerate() {
        if entries[own.entry].access == Access::Shared {
            continue;
        }
        let overlaps = |other: &&Use| {
            own.tensor
                .zip(other.tensor)
                .is_none_or(|(a, b)| a.shared.elements().may_overlap(b.shared.elements()))
        };
        if let Some(other) = aliases[..i].iter().chain(&aliases[i + 1..]).find(overlaps) {
            entries[own.entry].overlaps = Some(entries[other.entry].name);
        }
    }
}

impl fmt::Debug for MultiBorrow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.entries.iter().map(|entry| (entry.name, (entry.access, entry.value))))
            .finish()
    }
}
