//! The one way from a call's tensors to the raw views that a backend takes.

use std::marker::PhantomData;

use super::scratch::Scratch;
use crate::backend::{Backend, InOut};
use crate::device::Access;
use crate::element::{Element, Storable};
use crate::error::{Error, ErrorKind, Result};
use crate::op::{Activation, Epilogue, ParamGrads, RawEpilogue, RawGrads, check_shape};
use crate::tensor::{Raw, RawMut, TensorRef};

/// One call into a backend. It admits each argument to the device, which puts the call after the
/// work already queued on that argument, and when dropped puts later work after the call.
///
/// So it must live until the kernels are queued. On the CPU it costs nothing.
pub(crate) struct Call<'a, D: Backend> {
    device: D,
    owners: D::Owners,
    /// No argument may be freed or reused before the call is dropped.
    arguments: PhantomData<&'a ()>,
}

impl<'a, D: Backend> Call<'a, D> {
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

    pub fn read<T: Storable>(
        &mut self,
        name: &'static str,
        tensor: &'a TensorRef<T, D>,
    ) -> Result<Raw<'a>> {
        self.admit(name, tensor.device(), Access::Read)?;
        Ok(tensor.raw())
    }

    pub fn write<T: Storable>(
        &mut self,
        name: &'static str,
        tensor: &'a mut TensorRef<T, D>,
    ) -> Result<RawMut<'a>> {
        self.admit(name, tensor.device(), Access::Write)?;
        Ok(tensor.raw_mut())
    }

    pub fn read_optional<T: Element>(
        &mut self,
        name: &'static str,
        tensor: Option<&'a TensorRef<T, D>>,
    ) -> Result<Option<Raw<'a>>> {
        tensor.map(|tensor| self.read(name, tensor)).transpose()
    }

    pub fn write_optional<T: Element>(
        &mut self,
        name: &'static str,
        tensor: Option<&'a mut TensorRef<T, D>>,
    ) -> Result<Option<RawMut<'a>>> {
        tensor.map(|tensor| self.write(name, tensor)).transpose()
    }

    /// The input and output of an elementwise operation, which must have one shape.
    pub fn map<T: Element>(
        &mut self,
        [input_name, output_name]: [&'static str; 2],
        input: &'a TensorRef<T, D>,
        output: &'a mut TensorRef<T, D>,
    ) -> Result<InOut<'a>> {
        check_shape(output_name, output.shape(), input.shape())?;
        let input = Some(self.read(input_name, input)?);
        Ok(InOut { input, output: self.write(output_name, output)? })
    }

    /// One tensor as the input and output of an elementwise operation.
    pub fn in_place<T: Element>(
        &mut self,
        name: &'static str,
        tensor: &'a mut TensorRef<T, D>,
    ) -> Result<InOut<'a>> {
        Ok(InOut { input: None, output: self.write(name, tensor)? })
    }

    /// The epilogue with the layer's bias, neither yet checked against the layer.
    pub fn epilogue<T: Element>(
        &mut self,
        bias: Option<&'a TensorRef<T, D>>,
        epilogue: &Epilogue<'a, T, D>,
    ) -> Result<RawEpilogue<'a>> {
        let bias = self.read_optional("bias", bias)?;
        let residual = self.read_optional("residual", epilogue.residual)?;
        let activation = match epilogue.activation {
            Activation::Identity => Activation::Identity,
            Activation::Clamp(min, max) => Activation::Clamp(min, max),
            Activation::PRelu(slopes) => Activation::PRelu(self.read("slopes", slopes)?),
        };
        Ok(RawEpilogue { bias, residual, activation })
    }

    pub fn grads<T: Element>(&mut self, grads: ParamGrads<'a, T, D>) -> Result<RawGrads<'a>> {
        let weight = self.write_optional("dweight", grads.weight)?;
        let bias = self.write_optional("dbias", grads.bias)?;
        Ok(RawGrads { weight, bias, update: grads.update })
    }

    /// The memory of a scratch that must have at least `needed` bytes.
    pub fn scratch(
        &mut self,
        scratch: &'a mut Scratch<D>,
        needed: usize,
    ) -> Result<&'a mut D::Buffer> {
        if scratch.size() < needed {
            let expected = format_args!("at least {needed} bytes");
            return Err(Error::new(ErrorKind::Scratch, "scratch", expected, scratch.size()));
        }
        self.admit("scratch", &scratch.device, Access::Write)?;
        Ok(&mut scratch.buffer)
    }
}

impl<D: Backend> Drop for Call<'_, D> {
    fn drop(&mut self) {
        self.device.release(&mut self.owners);
    }
}
