//! The operations for one element type on one device.

use std::any::Any;
use std::fmt;

use super::call::Call;
use super::operations::{Body, SIGNATURES, position, stock};
use super::overrides::Overrides;
use super::plan_cache::PlanCache;
use super::signature::Signature;
use super::tensor::DynTensor;
use super::value::Value;
use crate::device::{Cpu, Device};
use crate::element::{DType, with_storable};
use crate::error::Result;
use crate::tensor::{Layout, Tensor};

/// A device as a run-time value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DynDevice {
    /// The host.
    Cpu,
    /// The GPU of this ordinal. Using it needs the feature `cuda`.
    Cuda(usize),
}

impl DynDevice {
    pub(crate) fn of(device: &dyn Any) -> Self {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = device.downcast_ref::<crate::Cuda>() {
            return Self::Cuda(gpu.ordinal());
        }
        debug_assert!(device.is::<Cpu>());
        Self::Cpu
    }

    fn open(self) -> Result<Box<dyn Any + Send + Sync>> {
        match self {
            Self::Cpu => Cpu::isa().map(|_| Box::new(Cpu) as _),
            #[cfg(feature = "cuda")]
            Self::Cuda(ordinal) => Ok(Box::new(crate::Cuda::new(ordinal)?)),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda(_) => {
                let (kind, expected) =
                    (crate::ErrorKind::NoDriver, "monokern built with the feature `cuda`");
                Err(crate::Error::new(kind, "device", expected, "a build without it"))
            }
        }
    }
}

impl fmt::Display for DynDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// The table of operations for one element type on one device. There is one of each in the process,
/// which loads when it is first [found](Self::find), and stays.
pub struct DynBackend {
    dtype: DType,
    device: DynDevice,
    handle: Box<dyn Any + Send + Sync>,
    stock: Vec<Body>,
    pub(super) overrides: Overrides,
}

impl DynBackend {
    pub(super) fn load(dtype: DType, device: DynDevice) -> Result<Self> {
        dtype.check_float("dtype")?;
        let (handle, stock) = (device.open()?, with_types!(dtype, device, |T, D| stock::<T, D>()));
        Ok(Self { dtype, device, handle, stock, overrides: Overrides::default() })
    }

    /// The element type of its tensors.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where they live.
    pub fn device(&self) -> DynDevice {
        self.device
    }

    /// Its device for the typed API, if that is a `D`. A GPU's is its primary context and its
    /// default stream. As there, a call is queued on the stream of its first tensor.
    pub fn handle<D: Device>(&self) -> Option<&D> {
        self.handle.downcast_ref()
    }

    /// A new tensor of zeros.
    pub fn zeros(&self, layout: Layout) -> Result<DynTensor> {
        self.zeros_of(self.dtype, layout)
    }

    /// The same of any type.
    pub(super) fn zeros_of(&self, dtype: DType, layout: Layout) -> Result<DynTensor> {
        with_device!(self.device, |D| with_storable!(dtype, |T| {
            Tensor::<T, D>::zeros_on(self.handle().expect("it is this device's"), layout)
                .map(Into::into)
        }))
    }

    /// Every pass of every operation.
    pub fn operations(&self) -> &'static [Signature] {
        &SIGNATURES
    }

    /// The signature of a pass, such as `"conv.forward"`.
    pub fn signature(&self, name: &str) -> Result<&'static Signature> {
        Ok(&SIGNATURES[position(name)?])
    }

    /// Calls a pass, such as `"conv.forward"`, or the newest override of it.
    ///
    /// The arguments are in the order of its [`Signature`], outputs included. They are borrowed for
    /// the call, and an output that may overlap another is refused.
    pub fn call(&self, name: &str, arguments: &[Value]) -> Result<()> {
        self.dispatch(position(name)?, arguments, PlanCache { plan: &mut None, scratch: &mut None })
    }

    pub(super) fn dispatch<'a>(
        &self,
        pass: usize,
        arguments: &'a [Value],
        cache: PlanCache<'a>,
    ) -> Result<()> {
        SIGNATURES[pass].check(arguments, self.dtype, self.device)?;
        let mut call = Call::new(&SIGNATURES[pass], arguments, self.stock[pass], cache)?;
        match self.overrides.newest(pass) {
            Some(function) => function(&mut call),
            None => call.stock(),
        }
    }
}

impl fmt::Debug for DynBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} backend on {}", self.dtype, self.device)
    }
}
