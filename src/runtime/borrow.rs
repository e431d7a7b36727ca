//! Borrows all of a call's arguments at once, and lends them as typed views.
#![expect(unsafe_code, reason = "borrows are checked at run time")]

use std::any::{Any, type_name};
use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr;

use super::not_found;
use super::storage::{Access, Hold, Storage};
use super::tensor::DynTensor;
use super::value::Value;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::Backend;
use crate::tensor::{Raw, RawMut, Tensor, View, ViewMut};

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

struct Entry<'a> {
    name: &'static str,
    value: &'a Value,
    access: Access,
    /// For a mutable value, one that may share memory with it. That may be itself, if it is a list.
    overlaps: Option<&'static str>,
    /// How many of its tensors, or its one object, are lent for writing.
    loans: Cell<usize>,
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
    /// [`ErrorKind::SharedBorrow`] or [`ErrorKind::MutableBorrow`], for the borrow that was asked.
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
                storage: &tensor.storage,
                tensor: Some(tensor),
                entry,
            };
            uses.extend(value.tensors().iter().map(of_tensor));
        }
        // With one order for all threads, of those that contend at least one succeeds.
        uses.sort_by_key(|each| ptr::from_ref(each.storage));

        let mut holds = Vec::with_capacity(uses.len());
        for aliases in uses.chunk_by(|a, b| ptr::eq(a.storage, b.storage)) {
            let is_mutable = |each: &&Use| entries[each.entry].access == Access::Mutable;
            let strongest = &entries[aliases.iter().find(is_mutable).unwrap_or(&aliases[0]).entry];
            let held = aliases[0].storage.hold(strongest.access);
            holds.push(
                held.map_err(|existing| conflict(strongest.name, strongest.access, existing))?,
            );
            note_overlaps(aliases, &mut entries);
        }
        Ok(Self { entries, _holds: holds })
    }

    /// Refuses the batch if any mutable value could not be lent.
    pub(super) fn check_overlaps(&self) -> Result<()> {
        self.entries.iter().try_for_each(Entry::check_overlap)
    }

    /// The value of that name: to read a scalar, or to see what kind it is.
    pub fn value(&self, name: &str) -> Result<&'a Value> {
        Ok(self.entry(name)?.value)
    }

    /// A tensor that was borrowed for reading.
    pub fn read<T: Element, D: Backend>(&self, name: &str) -> Result<View<'_, T, D>> {
        let entry = self.shared(name)?;
        entry.view(entry.tensor()?)
    }

    /// The same for a list.
    pub fn read_list<T: Element, D: Backend>(&self, name: &str) -> Result<Vec<View<'_, T, D>>> {
        let entry = self.shared(name)?;
        entry.list()?.iter().map(|tensor| entry.view(tensor)).collect()
    }

    /// The same for an object.
    pub fn object<X: Any>(&self, name: &str) -> Result<&X> {
        let entry = self.shared(name)?;
        // SAFETY: the storage is held, and no entry that shares it is lent for writing.
        Ok(unsafe { &*entry.object::<X>()?.content() }
            .downcast_ref()
            .expect("its type was checked"))
    }

    /// A tensor that was borrowed mutably. It is lent to one holder at a time.
    pub fn write<T: Element, D: Backend>(
        &self,
        name: &str,
    ) -> Result<Exclusive<'_, ViewMut<'_, T, D>>> {
        // SAFETY: `exclusive` has made this the only way to the elements.
        self.exclusive(name, |entry| unsafe { entry.view_mut(entry.tensor()?) })
    }

    /// The same for a list.
    pub fn write_list<T: Element, D: Backend>(
        &self,
        name: &str,
    ) -> Result<Vec<Exclusive<'_, ViewMut<'_, T, D>>>> {
        let entry = self.lendable(name)?;
        // SAFETY: nothing else reaches the elements of any of them, until all the guards are gone.
        let views = entry.list()?.iter().map(|tensor| unsafe { entry.view_mut(tensor) });
        views.map(|view| view.map(|view| entry.lend(view))).collect()
    }

    /// The same for an object.
    #[expect(clippy::mut_from_ref, reason = "lent once at a time, as by a `RefCell`")]
    pub fn object_mut<X: Any>(&self, name: &str) -> Result<Exclusive<'_, &mut X>> {
        self.exclusive(name, |entry| {
            // SAFETY: `exclusive` has made this the only way to the content.
            Ok(unsafe { &mut *entry.object::<X>()?.content() }
                .downcast_mut()
                .expect("its type was checked"))
        })
    }

    fn entry(&self, name: &str) -> Result<&Entry<'a>> {
        let known = self.entries.iter().map(|entry| entry.name);
        self.entries
            .iter()
            .find(|entry| entry.name == name)
            .ok_or_else(|| not_found("name", name, known))
    }

    fn shared(&self, name: &str) -> Result<&Entry<'a>> {
        let entry = self.entry(name)?;
        if entry.access == Access::Mutable {
            let expected = "a shared value: read a mutable one through its one mutable view";
            return Err(Error::new(ErrorKind::SharedBorrow, entry.name, expected, "a mutable one"));
        }
        Ok(entry)
    }

    /// An entry that is held mutably, shares memory with no other, and is not lent.
    fn lendable(&self, name: &str) -> Result<&Entry<'a>> {
        let entry = self.entry(name)?;
        if entry.access == Access::Shared || entry.loans.get() > 0 {
            return Err(conflict(entry.name, Access::Mutable, entry.access));
        }
        entry.check_overlap().map(|()| entry)
    }

    fn exclusive<'s, P>(
        &'s self,
        name: &str,
        reach: impl FnOnce(&'s Entry<'a>) -> Result<P>,
    ) -> Result<Exclusive<'s, P>> {
        let entry = self.lendable(name)?;
        Ok(entry.lend(reach(entry)?))
    }
}

#[cold]
fn conflict(argument: &'static str, wanted: Access, existing: Access) -> Error {
    let word = |access| if access == Access::Shared { "shared" } else { "mutable" };
    let kind =
        if wanted == Access::Shared { ErrorKind::SharedBorrow } else { ErrorKind::MutableBorrow };
    let message =
        format!("cannot take a {} borrow while there is a {} one", word(wanted), word(existing));
    Error::with_message(kind, argument, message)
}

/// Marks the mutable entries among `aliases` that may share memory with another of them.
fn note_overlaps(aliases: &[Use], entries: &mut [Entry]) {
    for (i, own) in aliases.iter().enumerate() {
        if entries[own.entry].access == Access::Shared {
            continue;
        }
        let overlaps = |other: &&Use| {
            own.tensor.zip(other.tensor).is_none_or(|(a, b)| a.elements.may_overlap(&b.elements))
        };
        if let Some(other) = aliases[..i].iter().chain(&aliases[i + 1..]).find(overlaps) {
            entries[own.entry].overlaps = Some(entries[other.entry].name);
        }
    }
}

impl<'a> Entry<'a> {
    fn check_overlap(&self) -> Result<()> {
        self.overlaps.map_or(Ok(()), |other| {
            let got = format_args!("one that may overlap {other}");
            Err(Error::new(ErrorKind::Overlap, self.name, "an output with memory of its own", got))
        })
    }

    fn lend<P>(&self, pointer: P) -> Exclusive<'_, P> {
        self.loans.set(self.loans.get() + 1);
        Exclusive { pointer, loans: &self.loans }
    }

    #[cold]
    fn mismatch(&self, expected: impl fmt::Display, got: impl fmt::Debug) -> Error {
        Error::new(ErrorKind::Type, self.name, expected, format_args!("{got:?}"))
    }

    fn tensor(&self) -> Result<&'a DynTensor> {
        self.value.as_tensor().ok_or_else(|| self.mismatch("a tensor", self.value))
    }

    fn list(&self) -> Result<&'a [DynTensor]> {
        let Value::List(tensors) = self.value else {
            return Err(self.mismatch("a list", self.value));
        };
        Ok(tensors)
    }

    fn object<X: Any>(&self) -> Result<&'a Storage> {
        match self.value {
            Value::Object(object) if object.is::<X>() => Ok(&object.storage),
            _ => Err(self.mismatch(type_name::<X>(), self.value)),
        }
    }

    /// The device of one of the entry's tensors, if that is a tensor of `T` on a `D`.
    fn device<T: Element, D: Backend>(&self, tensor: &DynTensor) -> Result<D> {
        // SAFETY: the storage is held, and nothing ever writes the content of a tensor's.
        let owner = unsafe { &*tensor.storage.content() }.downcast_ref::<Tensor<T, D>>();
        let mismatch =
            || self.mismatch(format_args!("{} on {}", T::DTYPE, type_name::<D>()), tensor);
        owner.map(|owner| owner.device().clone()).ok_or_else(mismatch)
    }

    /// The entry must be a shared one.
    fn view<T: Element, D: Backend>(&self, tensor: &DynTensor) -> Result<View<'_, T, D>> {
        let device = self.device::<T, D>(tensor)?;
        // SAFETY: the storage is held, and no entry that may overlap this one is lent for writing.
        Ok(View::from_raw(
            unsafe { Raw::new(tensor.elements.first(), T::DTYPE, *tensor.layout()) },
            device,
        ))
    }

    /// # Safety
    /// The entry must be [lendable](MultiBorrow::lendable), and the view be lent.
    unsafe fn view_mut<T: Element, D: Backend>(
        &self,
        tensor: &DynTensor,
    ) -> Result<ViewMut<'_, T, D>> {
        let device = self.device::<T, D>(tensor)?;
        // SAFETY: the elements are distinct, and the caller vouches that nothing else reaches them.
        Ok(ViewMut::from_raw(
            unsafe { RawMut::new(tensor.elements.first(), T::DTYPE, *tensor.layout()) },
            device,
        ))
    }
}

impl fmt::Debug for MultiBorrow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.entries.iter().map(|entry| (entry.name, (entry.access, entry.value))))
            .finish()
    }
}

/// The one mutable way to a tensor or an object. It can be had again once this is dropped.
#[derive(Debug)]
pub struct Exclusive<'a, P> {
    pointer: P,
    loans: &'a Cell<usize>,
}

impl<P: Deref> Deref for Exclusive<'_, P> {
    type Target = P::Target;

    fn deref(&self) -> &P::Target {
        &self.pointer
    }
}

impl<P: DerefMut> DerefMut for Exclusive<'_, P> {
    fn deref_mut(&mut self) -> &mut P::Target {
        &mut self.pointer
    }
}

impl<P> Drop for Exclusive<'_, P> {
    fn drop(&mut self) {
        self.loans.set(self.loans.get() - 1);
    }
}
