//! The table of ATen operators that have a kernel here.
//!
//! A handler reads its arguments, allocates its results as the stock kernel would, and computes. It
//! must decline whatever the stock kernel refuses. Most of that the descriptors refuse too.

mod activation;
mod attention;
mod conv;
mod gains;
mod matmul;
mod norm;
mod parameters;
mod pool;
mod resize;
mod rms_norm;
mod softmax;

use monokern::Interpolation::{Cubic, Linear, Nearest, NearestExact};
use monokern::{DType, bf16, f16};

use super::call::{Call, Outcome, TYPE};
use activation::Kind::*;

pub struct Row {
    pub operator: &'static str,
    pub name: &'static str,
    /// With no dispatch key it is never registered, and answers `None` to a call that it leaves.
    pub key: Option<&'static str>,
    pub run: fn(&Call) -> Outcome,
}

/// Each handler is called with the type of its first argument, if that promises a gain.
/// The dispatch key is `CPU` by default.
macro_rules! table {
    ($($operator:ident {
        $($name:literal $(at $key:expr)? => $module:ident::$handler:ident($($option:expr),*) if $gain:ident,)*
    })*) => {
        pub const ROWS: &[Row] = &[$($(Row {
            operator: stringify!($operator),
            name: $name,
            key: [$($key,)? Some("CPU")][0],
            run: |call| match gains::$gain.admit(call)? {
                DType::F32 => $module::$handler::<f32>(call $(, $option)*),
                DType::F64 => $module::$handler::<f64>(call $(, $option)*),
                DType::F16 => $module::$handler::<f16>(call $(, $option)*),
                DType::Bf16 => $module::$handler::<bf16>(call $(, $option)*),
                _ => Err(TYPE),
            },
        },)*)*];
    };
}

table! {
    convolution {
        "convolution" => conv::forward() if PRODUCT,
        "convolution_backward" => conv::backward() if PRODUCT,
    }
    matmul {
        "mm" => matmul::product(2, ["self", "mat2"]) if PRODUCT,
        "mm.out" => matmul::product(2, ["self", "mat2"]) if PRODUCT,
        "addmm" => matmul::product(2, ["mat1", "mat2"]) if PRODUCT,
        "addmm.out" => matmul::product(2, ["mat1", "mat2"]) if PRODUCT,
        "bmm" => matmul::product(3, ["self", "mat2"]) if PRODUCT,
        "bmm.out" => matmul::product(3, ["self", "mat2"]) if PRODUCT,
        "baddbmm" => matmul::product(3, ["batch1", "batch2"]) if PRODUCT,
        "baddbmm.out" => matmul::product(3, ["batch1", "batch2"]) if PRODUCT,
    }
    attention {
        "_scaled_dot_product_flash_attention_for_cpu" => attention::forward() if PRODUCT,
        "_scaled_dot_product_flash_attention_for_cpu_backward" => attention::backward() if PRODUCT,
    }
    batch_norm {
        "native_batch_norm" => norm::batch() if BATCH_NORM,
        "native_batch_norm_backward" => norm::batch_backward() if NORM,
    }
    layer_norm {
        "native_layer_norm" => norm::layer() if NORM,
        "native_layer_norm_backward" => norm::layer_backward() if NORM,
    }
    group_norm {
        "native_group_norm" => norm::group() if GROUP_NORM,
        "native_group_norm_backward" => norm::group_backward() if NORM,
    }
    rms_norm {
        "rms_norm" at Some("CompositeImplicitAutograd") => rms_norm::forward() if RMS_NORM,
        "_fused_rms_norm_backward" at None => rms_norm::backward() if RMS_NORM,
    }
    max_pool {
        "max_pool2d_with_indices" => pool::max(2) if WINDOWS,
        "max_pool2d_with_indices_backward" => pool::max_backward(2) if SCATTER,
        "max_pool3d_with_indices" => pool::max(3) if WINDOWS,
        "max_pool3d_with_indices_backward" => pool::max_backward(3) if SCATTER,
    }
    avg_pool {
        "avg_pool2d" => pool::average(2) if WINDOWS,
        "avg_pool2d_backward" => pool::average_backward(2) if WINDOWS,
        "avg_pool3d" => pool::average(3) if WINDOWS,
        "avg_pool3d_backward" => pool::average_backward(3) if WINDOWS,
    }
    adaptive_avg_pool {
        "_adaptive_avg_pool2d" => pool::adaptive(2) if PLANES,
        "_adaptive_avg_pool2d_backward" => pool::adaptive_backward(2) if SPREAD,
        "_adaptive_avg_pool3d" => pool::adaptive(3) if PLANES,
        "_adaptive_avg_pool3d_backward" => pool::adaptive_backward(3) if SPREAD,
    }
    interpolate {
        "upsample_nearest1d" => resize::forward(Nearest, 1) if PLANES,
        "upsample_nearest1d_backward" => resize::backward(Nearest, 1) if PLANES,
        "upsample_nearest2d" => resize::forward(Nearest, 2) if PLANES,
        "upsample_nearest2d_backward" => resize::backward(Nearest, 2) if PLANES,
        "upsample_nearest3d" => resize::forward(Nearest, 3) if PLANES,
        "upsample_nearest3d_backward" => resize::backward(Nearest, 3) if PLANES,
        "_upsample_nearest_exact1d" => resize::forward(NearestExact, 1) if PLANES,
        "_upsample_nearest_exact1d_backward" => resize::backward(NearestExact, 1) if PLANES,
        "_upsample_nearest_exact2d" => resize::forward(NearestExact, 2) if PLANES,
        "_upsample_nearest_exact2d_backward" => resize::backward(NearestExact, 2) if PLANES,
        "_upsample_nearest_exact3d" => resize::forward(NearestExact, 3) if PLANES,
        "_upsample_nearest_exact3d_backward" => resize::backward(NearestExact, 3) if PLANES,
        "upsample_linear1d" => resize::forward(Linear, 1) if PLANES,
        "upsample_linear1d_backward" => resize::backward(Linear, 1) if WINDOWS,
        "upsample_bilinear2d" => resize::forward(Linear, 2) if PLANES,
        "upsample_bilinear2d_backward" => resize::backward(Linear, 2) if WINDOWS,
        "upsample_trilinear3d" => resize::forward(Linear, 3) if PLANES,
        "upsample_trilinear3d_backward" => resize::backward(Linear, 3) if WINDOWS,
        "upsample_bicubic2d" => resize::forward(Cubic, 2) if WINDOWS,
        "upsample_bicubic2d_backward" => resize::backward(Cubic, 2) if WINDOWS,
    }
    softmax {
        "_softmax" => softmax::forward(false) if SOFTMAX,
        "_softmax_backward_data" => softmax::backward(false) if STREAMING,
    }
    log_softmax {
        "_log_softmax" => softmax::forward(true) if SOFTMAX,
        "_log_softmax_backward_data" => softmax::backward(true) if SOFTMAX,
    }
    relu {
        "relu" => activation::forward(Relu) if STREAMING,
        "relu_" => activation::in_place(Relu) if STREAMING,
        "threshold_backward" => activation::backward(Relu) if STREAMING,
    }
    gelu {
        "gelu" => activation::forward(Gelu) if CURVED,
        "gelu_" => activation::in_place(Gelu) if CURVED,
        "gelu_backward" => activation::backward(Gelu) if CURVED,
    }
    silu {
        "silu" => activation::forward(Silu) if CURVED,
        "silu_" => activation::in_place(Silu) if CURVED,
        "silu_backward" => activation::backward(Silu) if CURVED,
    }
    sigmoid {
        "sigmoid" => activation::forward(Sigmoid) if CURVED,
        "sigmoid_" => activation::in_place(Sigmoid) if CURVED,
        "sigmoid_backward" => activation::backward_from_output(Sigmoid) if STREAMING,
    }
    tanh {
        "tanh" => activation::forward(Tanh) if CURVED,
        "tanh_" => activation::in_place(Tanh) if CURVED,
        "tanh_backward" => activation::backward_from_output(Tanh) if STREAMING,
    }
    hardswish {
        "hardswish" => activation::forward(Hardswish) if STREAMING,
        "hardswish_" => activation::in_place(Hardswish) if STREAMING,
        "hardswish_backward" => activation::backward(Hardswish) if STREAMING,
    }
    hardsigmoid {
        "hardsigmoid" => activation::forward(Hardsigmoid) if STREAMING,
        "hardsigmoid_" => activation::in_place(Hardsigmoid) if STREAMING,
        "hardsigmoid_backward" => activation::backward(Hardsigmoid) if STREAMING,
    }
    hardtanh {
        "hardtanh" => activation::forward(Hardtanh) if STREAMING,
        "hardtanh_" => activation::in_place(Hardtanh) if STREAMING,
        "hardtanh_backward" => activation::backward(Hardtanh) if STREAMING,
    }
    leaky_relu {
        "leaky_relu" => activation::forward(LeakyRelu) if STREAMING,
        "leaky_relu_" => activation::in_place(LeakyRelu) if STREAMING,
        "leaky_relu_backward" => activation::backward(LeakyRelu) if STREAMING,
    }
    elu {
        "elu" => activation::forward(Elu) if CURVED,
        "elu_" => activation::in_place(Elu) if CURVED,
        "elu_backward" => activation::backward(Elu) if CURVED,
    }
    softplus {
        "softplus" => activation::forward(Softplus) if CURVED,
        "softplus_backward" => activation::backward(Softplus) if CURVED,
    }
    mish {
        "mish" => activation::forward(Mish) if CURVED,
        "mish_" => activation::in_place(Mish) if CURVED,
        "mish_backward" => activation::backward(Mish) if CURVED,
    }
}
