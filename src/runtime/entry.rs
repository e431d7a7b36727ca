//! One value of a batch that is borrowed, lent as a typed view.
//!
//! Views are large, so what passes one on is inlined: each further copy would show in a call's cost.
#![expect(unsafe_code, reason = "borrows are checked at run time")]

use std::any::{Any, type_name};
use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};

use super::storage::{Access, Storage};
use super::tensor::DynTensor;
use super::value::Value;
use crate::backend::{Backend, OnDevice};
use crate::device;
use crate::element::{DType, Storable, with_storable};
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Raw, RawMut, Strided, Tensor, View, ViewMut};

pub(super) type Lent<'a, T, D> = Exclusive<'a, ViewMut<'a, T, D>>;

/// Only a [`MultiBorrow`](super::MultiBorrow) hands one out. It holds the value's storages at least
/// as strongly as `access` says, and has set `overlaps`.
pub(super) struct Entry<'a> {
    pub name: &'static str,
    pub value: &'a Value,
    pub access: Access,
    /// For a mutable value, one that may share memory with it. That may be itself, if it is a list.
    pub overlaps: Option<&'static str>,
    /// How many of its tensors, or its one object, are lent for writing.
    pub loans: Cell<usize>,
}

#[cold]
pub(super) fn conflict(argument: &'static str, wanted: Access, existing: Access) -> Error {
    let word = |access| if access == Access::Shared { "shared" } else { "mutable" };
    let kind =
        if wanted == Access::Shared { ErrorKind::SharedBorrow } else { ErrorKind::MutableBorrow };
    let message =
        format!("cannot take a {} borrow while there is a {} one", word(wanted), word(existing));
    Error::with_message(kind, argument, message)
}

impl Entry<'_> {
    #[inline(always)]
    pub fn read<T: Storable, D: Backend>(&self) -> Result<View<'_, T, D>> {
        self.view(self.tensor()?)
    }

    pub fn read_list<T: Storable, D: Backend>(&self) -> Result<Vec<View<'_, T, D>>> {
        self.list()?.iter().map(|tensor| self.view(tensor)).collect()
    }

    #[inline(never)]
    pub fn object<X: Any>(&self) -> Result<&X> {
        self.check_shared()?;
        // SAFETY: the storage is held, and no entry that shares it can be lent for writing.
        Ok(unsafe { &*self.storage_of::<X>()?.content() }.downcast_ref().expect("it is an `X`"))
    }

    #[inline(always)]
    pub fn write<T: Storable, D: Backend>(&self) -> Result<Lent<'_, T, D>> {
        self.check_lendable()?;
        // SAFETY: the entry is lendable.
        unsafe { self.lend_view(self.tensor()?) }
    }

    pub fn write_list<T: Storable, D: Backend>(&self) -> Result<Vec<Lent<'_, T, D>>> {
        self.check_lendable()?;
        // SAFETY: the entry is lendable, and each of its tensors is lent once.
        self.list()?.iter().map(|tensor| unsafe { self.lend_view(tensor) }).collect()
    }

    #[expect(clippy::mut_from_ref, reason = "lent once at a time, as by a `RefCell`")]
    pub fn object_mut<X: Any>(&self) -> Result<Exclusive<'_, &mut X>> {
        self.check_lendable()?;
        // SAFETY: the entry is lendable, so nothing else reaches the content until the loan ends.
        let content = unsafe { &mut *self.storage_of::<X>()?.content() };
        Ok(self.lend(content.downcast_mut().expect("it is an `X`")))
    }

    /// As [`read`](Self::read), for a tensor of any type.
    #[inline(never)]
    pub fn read_raw<D: Backend>(&self) -> Result<OnDevice<Raw<'_>, D>> {
        self.check_shared()?;
        // SAFETY: the storage is held, and no entry that may overlap this one can be lent for writing.
        unsafe { self.raw(device::Access::Read) }
    }

    /// As [`write`](Self::write), with no loan. It is only for a stock pass, which has the entries to
    /// itself and takes each once.
    #[inline(never)]
    pub fn write_raw<D: Backend>(&self) -> Result<OnDevice<RawMut<'_>, D>> {
        self.check_lendable()?;
        // SAFETY: the entry is lendable, and nothing else is lent it while the pass runs.
        unsafe { self.raw(device::Access::Write) }
    }

    /// # Safety
    /// The tensor's elements must be free to be borrowed as `B` is.
    unsafe fn raw<B, D: Backend>(&self, access: device::Access) -> Result<OnDevice<Strided<B>, D>> {
        let tensor = self.tensor()?;
        // The tensors of a dry run may claim another type than they have.
        let device = [DType::F32, tensor.dtype()]
            .into_iter()
            .find_map(|dtype| with_storable!(dtype, |T| owner::<T, D>(tensor)));
        let device = device.ok_or_else(|| self.mismatch(type_name::<D>(), tensor))?;
        // SAFETY: the elements are on that device, and the caller vouches for the borrow.
        let view = unsafe {
            Strided::on::<D>(tensor.shared.elements().address(), tensor.dtype(), *tensor.layout())
        };
        Ok(OnDevice { view, device, access })
    }

    pub fn check_overlap(&self) -> Result<()> {
        self.overlaps.map_or(Ok(()), |other| Err(Error::overlap(self.name, other)))
    }

    fn check_shared(&self) -> Result<()> {
        if self.access == Access::Mutable {
            let expected = "a shared value: read a mutable one through its one mutable view";
            return Err(Error::new(ErrorKind::SharedBorrow, self.name, expected, "a mutable one"));
        }
        Ok(())
    }

    /// An entry is lendable if it is held mutably, shares memory with no other, and is not lent.
    fn check_lendable(&self) -> Result<()> {
        if self.access == Access::Shared || self.loans.get() > 0 {
            return Err(conflict(self.name, Access::Mutable, self.access));
        }
        self.check_overlap()
    }

    #[cold]
    fn mismatch(&self, expected: impl fmt::Display, got: impl fmt::Debug) -> Error {
        Error::new(ErrorKind::Type, self.name, expected, format_args!("{got:?}"))
    }

    fn tensor(&self) -> Result<&DynTensor> {
        self.value.as_tensor().ok_or_else(|| self.mismatch("a tensor", self.value))
    }

    fn list(&self) -> Result<&[DynTensor]> {
        let Value::List(tensors) = self.value else {
            return Err(self.mismatch("a list", self.value));
        };
        Ok(tensors)
    }

    fn storage_of<X: Any>(&self) -> Result<&Storage> {
        match self.value {
            Value::Object(object) if object.is::<X>() => Ok(&object.storage),
            _ => Err(self.mismatch(type_name::<X>(), self.value)),
        }
    }

    /// The device of one of the entry's tensors, if that is a tensor of `T` on a `D`.
    fn device<T: Storable, D: Backend>(&self, tensor: &DynTensor) -> Result<D> {
        let mismatch =
            || self.mismatch(format_args!("{} on {}", DType::of::<T>(), type_name::<D>()), tensor);
        owner::<T, D>(tensor).ok_or_else(mismatch)
    }

    #[inline(always)]
    fn view<T: Storable, D: Backend>(&self, tensor: &DynTensor) -> Result<View<'_, T, D>> {
        self.check_shared()?;
        let device = self.device::<T, D>(tensor)?;
        // SAFETY: the storage is held, and no entry that may overlap this one can be lent for writing.
        let raw = unsafe {
            Raw::on::<D>(tensor.shared.elements().address(), DType::of::<T>(), *tensor.layout())
        };
        Ok(View::from_raw(raw, device))
    }

    /// # Safety
    /// The entry must have been found [lendable](Self::check_lendable), and `tensor` not lent since.
    #[inline(always)]
    unsafe fn lend_view<T: Storable, D: Backend>(
        &self,
        tensor: &DynTensor,
    ) -> Result<Lent<'_, T, D>> {
        let device = self.device::<T, D>(tensor)?;
        // SAFETY: the elements are distinct, and nothing else reaches them until the loan ends.
        let raw = unsafe {
            RawMut::on::<D>(tensor.shared.elements().address(), DType::of::<T>(), *tensor.layout())
        };
        Ok(self.lend(ViewMut::from_raw(raw, device)))
    }

    #[inline(always)]
    fn lend<P>(&self, pointer: P) -> Exclusive<'_, P> {
        self.loans.set(self.loans.get() + 1);
        Exclusive { pointer, loans: &self.loans }
    }
}

fn owner<T: Storable, D: Backend>(tensor: &DynTensor) -> Option<D> {
    // SAFETY: nothing ever writes the content of a tensor's storage, only the elements.
    let owner = unsafe { &*tensor.shared.owner().content() }.downcast_ref::<Tensor<T, D>>();
    owner.map(|owner| owner.device().clone())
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
