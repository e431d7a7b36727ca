//! A device with no memory, whose kernels do nothing.
//!
//! On it, the typed API does its validation and no more. That is how a net is checked.

use std::ptr;

use crate::backend::{Backend, InOut, Kernels, Pass, Weights};
use crate::device::{Contents, Device, Memory, Queue};
use crate::error::Result;
use crate::op::{
    NormBackward, NormForward, Pooling, Product, RawEpilogue, RawGrads, Update, Windows,
};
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

impl Kernels for Meta {
    type Plan = ();
    type Packed = ();

    fn path((): &()) -> &'static str {
        "dry"
    }

    fn scratch_size((): &(), _: Option<usize>) -> usize {
        0
    }

    succeed! {
        plan(&Product, Pass);
        pack(&Product, Raw, Option<Raw>);
        plan_packed(&Product, &());
        forward(&(), Raw, Weights<()>, RawEpilogue, RawMut, &mut ());
        backward_input(&(), Raw, Raw, RawMut, &mut ());
        backward_params(&(), Raw, Raw, RawGrads, &mut ());
        bias_gradient(Raw, usize, RawMut, Update);
        norm_moments(Raw, RawMut);
        norm_forward(NormForward, InOut);
        norm_backward(NormBackward, InOut);
        norm_backward_params(NormBackward, Raw);
        rectify(Option<Raw>, InOut);
        rectify_backward(Option<Raw>, Raw, InOut);
        slope_gradient(Raw, Raw, RawMut, Update);
        pool_forward(&Pooling, Raw, RawMut);
        pool_backward(&Pooling, Raw, RawMut);
        max_pool_forward(&Windows, Raw, RawMut);
        max_pool_backward(&Windows, Raw, Raw, RawMut);
        im2col(&Windows, Raw, RawMut);
        col2im(&Windows, Raw, RawMut);
        add([f64; 2], Raw, InOut);
        copy(Raw, RawMut);
        upload(Raw, RawMut);
        download(Raw, RawMut);
    }
}
