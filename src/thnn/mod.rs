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

/// Exports one pass. Each takes a state, its tensors, a buffer that is not used, and the same six integers.
macro_rules! export_pass {
    ($T:ty, $type:literal, $pass:literal, $geometry:ident,
     |$($tensor:ident),* $(; $scale:ident)?| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!("THNN_", $type, "SpatialConvolutionMM_", $pass))]
            extern "C-unwind" fn pass(
                _state: *mut c_void,
                $($tensor: Argument<$T>,)*
                _fgrad_input: Argument<$T>,
                kw: c_int,
                kh: c_int,
                dw: c_int,
                dh: c_int,
                pad_w: c_int,
                pad_h: c_int,
                $($scale: $T,)?
            ) {
                let $geometry =
                    Geometry { kernel: [kh, kw], stride: [dh, dw], padding: [pad_h, pad_w] };
                $body
            }
        };
    };
}

/// Exports the three passes for the element type `$T`, which Torch7 calls `$name`.
macro_rules! export {
    ($T:ty, $name:literal) => {
        const _: () = {
            static HOST: Host<$T> = Host::new($name);

            export_pass!($T, $name, "updateOutput", geometry, |x, y, weight, bias, finput| {
                passes::update_output(&HOST, geometry, x, y, weight, bias, finput)
            });
            export_pass!($T, $name, "updateGradInput", geometry, |x, dy, dx, weight, _bias, _finput| {
                passes::update_grad_input(&HOST, geometry, x, dy, dx, weight)
            });
            export_pass!($T, $name, "accGradParameters", geometry, |x, dy, dweight, dbias, _finput; scale| {
                passes::acc_grad_parameters(geometry, x, dy, dweight, dbias, scale.into())
            });
        };
    };
}

export!(f32, "Float");
export!(f64, "Double");
