//! The one way from a call's tensors to the raw views that a backend takes.

use std::marker::PhantomData;

use super::Backend;
use crate::device::Access;
use crate::element::Storable;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::{Raw, RawMut, TensorRef};

/// One call into a backend. It admits each argument to the device, which puts the call after the
/// work already queued on that argument, and when dropped puts later work after the call.
///
/// So it must live until the kernels are queued. On the CPU it costs nothing.
pub(crate) struct Dispatch<'a, D: Backend> {
    device: D,
    owners: D::Owners,
    /// No argument may be freed or reused before the call is dropped.
    arguments: PhantomData<&'a ()>,
}

/// A tensor, or something that holds tensors, as a public function takes it.
pub(crate) trait Argument<'a, D: Backend> {
    /// The same with raw views.
    type Raw;

    fn admit(self, name: &'static str, call: &mut Dispatch<'a, D>) -> Result<Self::Raw>;
}

impl<'a, D: Backend> Dispatch<'a, D> {
    /// A call that runs on `device`, which is that of its first tensor argument.
    pub fn on(device: &D) -> Self {
        Self { device: device.clone(), owners: D::Owners::default(), arguments: PhantomData }
    }

    pub fn device(&self) -> &D {
        &self.device
    }

    /// Checks something that was made for `owner` and holds no memory there, such as a plan.
    pub fn check_device(&self, name: &'static str, owner: &D) -> Result<()> {
        if !self.device.reaches(owner) {
            let expected = format_args!("the device of the first tensor, {:?}", self.device);
            let got = format_args!("{owner:?}");
            return Err(Error::new(ErrorKind::DeviceMismatch, name, expected, got));
        }
        Ok(())
    }

    /// Admits memory that belongs to `owner`, such as packed weights.
    pub fn admit(&mut self, name: &'static str, owner: &D, access: Access) -> Result<()> {
        self.check_device(name, owner)?;
        self.device.admit(owner, access, &mut self.owners)
    }

    /// Admits an argument: for reading if it is shared, and for writing if it is mutable.
    #[inline]
    pub fn take<A: Argument<'a, D>>(&mut self, name: &'static str, argument: A) -> Result<A::Raw> {
        argument.admit(name, self)
    }

    /// One tensor as the input and the result of a pass that works in place.
    #[expect(unsafe_code, reason = "the two views share their elements")]
    pub fn in_place(
        &mut self,
        name: &'static str,
        tensor: impl Argument<'a, D, Raw = RawMut<'a>>,
    ) -> Result<(Raw<'a>, RawMut<'a>)> {
        let output = self.take(name, tensor)?;
        // SAFETY: the kernels of such a pass reach both through pointers alone, and the thread that
        // writes an element is the last to read it.
        Ok((unsafe { output.alias() }, output))
    }
}

impl<D: Backend> Drop for Dispatch<'_, D> {
    fn drop(&mut self) {
        self.device.release(&mut self.owners);
    }
}

impl<'a, T: Storable, D: Backend> Argument<'a, D> for &'a TensorRef<T, D> {
    type Raw = Raw<'a>;

    #[inline]
    fn admit(self, name: &'static str, call: &mut Dispatch<'a, D>) -> Result<Raw<'a>> {
        call.admit(name, self.device(), Access::Read)?;
        Ok(self.raw())
    }
}

impl<'a, T: Storable, D: Backend> Argument<'a, D> for &'a mut TensorRef<T, D> {
    type Raw = RawMut<'a>;

    #[inline]
    fn admit(self, name: &'static str, call: &mut Dispatch<'a, D>) -> Result<RawMut<'a>> {
        call.admit(name, self.device(), Access::Write)?;
        Ok(self.raw_mut())
    }
}

/// A raw view, with the device that owns its elements.
pub(crate) struct OnDevice<R, D> {
    pub view: R,
    pub device: D,
    pub access: Access,
}

impl<'a, R, D: Backend> Argument<'a, D> for OnDevice<R, D> {
    type Raw = R;

    fn admit(self, name: &'static str, call: &mut Dispatch<'a, D>) -> Result<R> {
        call.admit(name, &self.device, self.access).map(|()| self.view)
    }
}

impl<'a, A: Argument<'a, D>, D: Backend> Argument<'a, D> for Option<A> {
    type Raw = Option<A::Raw>;

    #[inline]
    fn admit(self, name: &'static str, call: &mut Dispatch<'a, D>) -> Result<Self::Raw> {
        self.map(|argument| argument.admit(name, call)).transpose()
    }
}
