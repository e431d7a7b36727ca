//! For frameworks and interpreters: operations called by name, on values whose types are known
//! only at run time.
//!
//! ```
//! use monokern::Tensor;
//! use monokern::runtime::{DynBackend, DynTensor};
//!
//! let x = DynTensor::from(Tensor::from_vec(vec![-1.0f32, 2.0], &[2])?);
//! let backend = DynBackend::named("THNNFloatBackend")?;
//! let y = backend.zeros(*x.layout())?;
//! backend.call("relu.forward", &[x.into(), y.clone().into()])?;
//! assert_eq!(y.to_host::<f32>()?.to_vec()?, [0.0, 2.0]);
//! # Ok::<(), monokern::Error>(())
//! ```
//!
//! | item | what it is |
//! | --- | --- |
//! | [`DynBackend`] | the operations for one element type on one device, each with a [`Signature`] |
//! | [`Value`] | an argument: a [`DynTensor`], a list of them, an [`Object`] or a scalar |
//! | [`MultiBorrow`] | the borrow of all of a call's arguments at once |
//! | [`Override`] | passes of your own in place of the stock ones |
//! | [`Workspace`] | named values, and nets of [`Op`]s over those names |
//!
//! Every stock operation runs the same pass as the typed API, and that does the validation.

/// Evaluates `$body` with `$device` naming the type that a [`DynDevice`] stands for.
macro_rules! with_device {
    ($place:expr, |$device:ident| $body:expr) => {
        match $place {
            #[cfg(feature = "cuda")]
            $crate::runtime::DynDevice::Cuda(_) => {
                type $device = $crate::Cuda;
                $body
            }
            // In a build without CUDA, nothing is ever on a GPU.
            _ => {
                type $device = $crate::Cpu;
                $body
            }
        }
    };
}

/// The same, with `$element` naming a float type too.
macro_rules! with_types {
    ($dtype:expr, $place:expr, |$element:ident, $device:ident| $body:expr) => {
        with_device!($place, |$device| $crate::element::with_element!($dtype, |$element| $body))
    };
}

mod backend;
mod blobs;
mod borrow;
mod call;
mod declared;
mod entry;
mod meta;
mod net;
mod op;
mod operations;
mod overrides;
mod plan_cache;
mod registry;
mod shapes;
mod signature;
mod storage;
mod tensor;
mod value;
mod workspace;

pub use backend::{DynBackend, DynDevice};
pub use borrow::MultiBorrow;
pub use call::Call;
pub use entry::Exclusive;
pub use op::Op;
pub use overrides::{Override, OverrideGuard};
pub use registry::Listing;
pub use signature::{Kind, Parameter, Role, Signature};
pub use storage::Access;
pub use tensor::DynTensor;
pub use value::{Object, Value};
pub use workspace::Workspace;

use std::fmt::Display;

use crate::error::{Error, ErrorKind};

/// The error for a `name` that is not among the `known` ones.
#[cold]
pub(crate) fn not_found(
    argument: &'static str,
    name: &str,
    known: impl IntoIterator<Item: Display>,
) -> Error {
    let known = Vec::from_iter(known.into_iter().map(|name| name.to_string())).join(", ");
    Error::new(
        ErrorKind::NotFound,
        argument,
        format_args!("one of [{known}]"),
        format_args!("{name:?}"),
    )
}
