//! Torch7's `SpatialConvolutionMM`. See docs/torch7.md.
//!
//! Pointers arrive as [`Argument`], which Rust code cannot construct. Holding one is the caller's
//! promise that it is null or one of TH's tensors, which no other thread is using.
#![expect(unsafe_code, reason = "Torch7's interface")]

mod failure;
mod geometry;
mod host;
mod loader;
mod passes;
mod tensor;

use std::ffi::{c_int, c_void};

use geometry::Geometry;
use host::Host;
use tensor::Argument;

macro_rules! symbol {
    ($type:literal, $pass:literal) => {
        concat!("THNN_", $type, "SpatialConvolutionMM_", $pass)
    };
}

/// Exports the three passes for the element type `$T`, which Torch7 calls `$name`.
macro_rules! export {
    ($T:ty, $name:literal) => {
        const _: () = {
            static HOST: Host<$T> = Host::new($name);

            #[unsafe(export_name = symbol!($name, "updateOutput"))]
            extern "C-unwind" fn update_output(
                _state: *mut c_void,
                input: Argument<$T>,
                output: Argument<$T>,
                weight: Argument<$T>,
                bias: Argument<$T>,
                finput: Argument<$T>,
                _fgrad_input: Argument<$T>,
                kw: c_int,
                kh: c_int,
                dw: c_int,
                dh: c_int,
                pad_w: c_int,
                pad_h: c_int,
            ) {
                let geometry =
                    Geometry { kernel: [kh, kw], stride: [dh, dw], padding: [pad_h, pad_w] };
                passes::update_output(&HOST, geometry, input, output, weight, bias, finput);
            }

            #[unsafe(export_name = symbol!($name, "updateGradInput"))]
            extern "C-unwind" fn update_grad_input(
                _state: *mut c_void,
                input: Argument<$T>,
                grad_output: Argument<$T>,
                grad_input: Argument<$T>,
                weight: Argument<$T>,
                _bias: Argument<$T>,
                _finput: Argument<$T>,
                _fgrad_input: Argument<$T>,
                kw: c_int,
                kh: c_int,
                dw: c_int,
                dh: c_int,
                pad_w: c_int,
                pad_h: c_int,
            ) {
                let geometry =
                    Geometry { kernel: [kh, kw], stride: [dh, dw], padding: [pad_h, pad_w] };
                passes::update_grad_input(&HOST, geometry, input, grad_output, grad_input, weight);
            }

            #[unsafe(export_name = symbol!($name, "accGradParameters"))]
            extern "C-unwind" fn acc_grad_parameters(
                _state: *mut c_void,
                input: Argument<$T>,
                grad_output: Argument<$T>,
                grad_weight: Argument<$T>,
                grad_bias: Argument<$T>,
                _finput: Argument<$T>,
                _fgrad_input: Argument<$T>,
                kw: c_int,
                kh: c_int,
                dw: c_int,
                dh: c_int,
                pad_w: c_int,
                pad_h: c_int,
                scale: $T,
            ) {
                let geometry =
                    Geometry { kernel: [kh, kw], stride: [dh, dw], padding: [pad_h, pad_w] };
                passes::acc_grad_parameters(
                    geometry,
                    input,
                    grad_output,
                    grad_weight,
                    grad_bias,
                    scale.into(),
                );
            }
        };
    };
}

export!(f32, "Float");
export!(f64, "Double");
