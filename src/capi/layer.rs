//! Convolution and linear: their three passes, and packed layers.

use std::any::Any;
use std::cell::Cell;
use std::mem::MaybeUninit;

use super::borrow::{Described, Input, Output};
use super::device::{Keep, Signature};
use super::dispatch::{typed_call, with_outputs};
use super::params::ConvParams;
use super::status::{Status, guard};
use crate::{Error, Linear, PackedLayer, ParamGrads, Result};

#[derive(Clone, Copy)]
enum Kind {
    Conv(ConvParams),
    Linear,
}

thread_local! {
    static ALLOWS_TF32: Cell<bool> = const { Cell::new(false) };
}

#[unsafe(no_mangle)]
extern "C" fn monokern_allow_tf32(allowed: i32) {
    ALLOWS_TF32.set(allowed != 0);
}

/// Calls a method that `Conv` and `Linear` both have, given the layout of an activation.
macro_rules! on_layer {
    ($kind:expr, $activation:expr, $method:ident $arguments:tt) => {
        match $kind {
            Kind::Conv(params) => params.to_conv($activation.rank())?.allow_tf32(ALLOWS_TF32.get()).$method $arguments,
            Kind::Linear => Linear::new().allow_tf32(ALLOWS_TF32.get()).$method $arguments,
        }
    };
}

/// Rewords an error for a function whose three tensors are not called `x`, `weight` and `y`.
macro_rules! named {
    ($x:literal, $weight:literal, $y:literal) => {
        |error: Error| {
            let error = error.renamed("x", $x).renamed("weight", $weight).renamed("shape", $y);
            let error = error.renamed("kernel", concat!($weight, "'s kernel"));
            error.renamed("padding", "pad_begin or pad_end")
        }
    };
}

fn forward(kind: Kind, x: Input, weight: Input, bias: Input, y: Output) -> Status {
    typed_call!(x.signature("x"), |T, loans| {
        let x = loans.input::<T>("x", x)?;
        let weight = loans.input("weight", weight)?;
        let bias = loans.optional_input("bias", bias)?;
        let mut y = loans.output("y", y)?;
        on_layer!(kind, x.layout(), forward_into(&x, &weight, bias.as_deref(), &mut y))
            .map_err(named!("x", "weight", "y"))
    })
}

fn backward_input(kind: Kind, dy: Input, weight: Input, dx: Output) -> Status {
    typed_call!(dy.signature("dy"), |T, loans| {
        let dy = loans.input::<T>("dy", dy)?;
        let weight = loans.input("weight", weight)?;
        let mut dx = loans.output("dx", dx)?;
        on_layer!(kind, dx.layout(), backward_input_into(&dy, &weight, &mut dx))
            .map_err(named!("dx", "weight", "dy"))
    })
}

fn backward_params(
    kind: Kind,
    x: Input,
    dy: Input,
    dweight: Output,
    dbias: Output,
    scale: f64,
    accumulate: i32,
) -> Status {
    typed_call!(x.signature("x"), |T, loans| {
        let x = loans.input::<T>("x", x)?;
        let dy = loans.input("dy", dy)?;
        let mut dweight = loans.optional_output("dweight", dweight)?;
        let mut dbias = loans.optional_output("dbias", dbias)?;
        let grads = ParamGrads::new().scale(scale).accumulate(accumulate != 0);
        let grads = with_outputs!(grads, weight = dweight, bias = dbias);
        on_layer!(kind, x.layout(), backward_params_into(&x, &dy, grads))
            .map_err(named!("x", "dweight", "dy"))
    })
}

/// `monokern_layer`: a [`PackedLayer`] of the device and element type in `signature`.
struct Handle {
    signature: Signature,
    packed: Box<dyn Any + Send + Sync>,
}

/// Where a new handle goes, or null.
type HandleSlot<'a> = Option<&'a mut MaybeUninit<Box<Handle>>>;

fn pack(kind: Kind, example: Described, weight: Input, bias: Input, layer: HandleSlot) -> Status {
    typed_call!(example.signature("example"), |T, loans| {
        let layer = layer.ok_or_else(|| Error::option("layer", "an address to fill", "null"))?;
        let (signature, example) = (example.signature("example")?, example.layout("example")?);
        let weight = loans.input::<T>("weight", weight)?;
        let bias = loans.optional_input("bias", bias)?;
        let copy = weight.device().keep(&weight)?;
        let weight = copy.as_deref().unwrap_or(&weight);
        let packed = on_layer!(kind, example, pack(&example, weight, bias.as_deref()))
            .map_err(named!("example", "weight", "example's output"))?;
        layer.write(Box::new(Handle { signature, packed: Box::new(packed) }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_layer_forward(layer: Option<&Handle>, x: Input, y: Output) -> Status {
    let layer = || -> Result<_> { layer.ok_or_else(|| Error::option("layer", "a layer", "null")) };
    typed_call!(layer().map(|layer| layer.signature), |T, loans| {
        let packed: &PackedLayer<T, _> =
            layer()?.packed.downcast_ref().expect("the signature is the layer's");
        let (x, mut y) = (loans.input("x", x)?, loans.output("y", y)?);
        // The weights were accepted when they were packed, so a mismatch is the fault of `x`.
        packed.forward_into(&x, &mut y).map_err(named!("x", "x does not fit the weight", "y"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_layer_free(layer: Option<Box<Handle>>) {
    guard(|| {
        drop(layer);
        Ok(())
    });
}

/// Exports each function twice: for a convolution, with its options first, and for a linear layer.
macro_rules! export {
    ($($conv:ident, $linear:ident = $function:ident($($name:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $conv(params: ConvParams, $($name: $type),*) -> Status {
            $function(Kind::Conv(params), $($name),*)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $linear($($name: $type),*) -> Status {
            $function(Kind::Linear, $($name),*)
        }
    )*};
}

export! {
    monokern_conv_forward, monokern_linear_forward =
        forward(x: Input, weight: Input, bias: Input, y: Output);
    monokern_conv_backward_input, monokern_linear_backward_input =
        backward_input(dy: Input, weight: Input, dx: Output);
    monokern_conv_backward_params, monokern_linear_backward_params =
        backward_params(x: Input, dy: Input, dweight: Output, dbias: Output, scale: f64, accumulate: i32);
    monokern_conv_pack, monokern_linear_pack =
        pack(example: Described, weight: Input, bias: Input, layer: HandleSlot);
}
