//! A device with no memory, whose kernels do nothing.
//!
//! On it, the typed API does its validation and no more. That is how a net is checked.

use std::ptr;

use crate::backend::{Backend, Kernels, Operators, Pass, Problem, RawEpilogue, RawGrads, Weights};
use crate::device::{Contents, Device, Memory, Queue};
use crate::error::Result;
use crate::tensor::{Raw, RawMut};

#[derive(Clone, Debug)]
pub(super) struct Meta;

impl Device for Meta {}
impl Backend for Meta {}

/// Defines methods that succeed at once.
macro_rules! succeed {
    ($($method:ident($($parameter:ty),*);)*) => {$(
        fn $method(&self $(, _: $parameter)*) -> Result<()> {
            Ok(())
        }
    )*};
}

impl Memory for Meta {
    type Buffer = ();

    succeed!(allocate(usize, Contents););

    fn address((): &()) -> *mut u8 {
        ptr::null_mut()
    }
}

impl Queue for Meta {
    type Owners = ();
}

/// It has no kernels, and needs none.
impl Operators for Meta {
    succeed!(lacks(&str););
}

impl Kernels for Meta {
    type Plan = ();
    type Packed = ();

    fn path((): &()) -> &'static str {
        "meta"
    }

    fn scratch_size((): &(), _: Option<usize>) -> usize {
        0
    }

    succeed! {
        plan(&Problem, Pass);
        pack(&Problem, Raw, Option<Raw>);
        plan_packed(&Problem, &());
        correlate(&(), Raw, Weights<()>, RawEpilogue, RawMut, &mut ());
        backward_params(&(), Raw, Raw, RawGrads, &mut ());
        copy(Raw, RawMut);
        upload(Raw, RawMut);
        download(Raw, RawMut);
    }
}
