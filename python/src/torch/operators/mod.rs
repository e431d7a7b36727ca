//! The table of ATen operators that have a kernel here.
//!
//! A handler reads its arguments, allocates its results as the stock kernel would, and computes. It
//! must decline whatever the stock kernel refuses. Most of that the descriptors refuse too.

mod activation;
mod attention;
mod conv;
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
    pub key: &'static str,
    pub run: fn(&Call) -> Outcome,
}

/// Each handler is called with the type of its first argument. The dispatch key is `CPU` by default.
macro_rules! table {
    ($($operator:ident {
        $($name:literal $(at $key:literal)? => $module:ident::$handler:ident($($option:expr),*),)*
    })*) => {
        pub const ROWS: &[Row] = &[$($(Row {
            operator: stringify!($operator),
            name: $name,
            key: [$($key,)? "CPU"][0],
            run: |call| match call.first_dtype()? {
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
        "convolution" => conv::forward(),
        "convolution_backward" => conv::backward(),
    }
    matmul {
        "mm" => matmul::product(2, ["self", "mat2"]),
        "mm.out" => matmul::product(2, ["self", "mat2"]),
        "addmm" => matmul::product(2, ["mat1", "mat2"]),
        "addmm.out" => matmul::product(2, ["mat1", "mat2"]),
        "bmm" => matmul::product(3, ["self", "mat2"]),
        "bmm.out" => matmul::product(3, ["self", "mat2"]),
        "baddbmm" => matmul::product(3, ["batch1", "batch2"]),
        "baddbmm.out" => matmul::product(3, ["batch1", "batch2"]),
    }
    attention {
        "_scaled_dot_product_flash_attention_for_cpu" => attention::forward(),
        "_scaled_dot_product_flash_attention_for_cpu_backward" => attention::backward(),
    }
    batch_norm {
        "native_batch_norm" => norm::batch(),
        "native_batch_norm_backward" => norm::batch_backward(),
    }
    layer_norm {
        "native_layer_norm" => norm::layer(),
        "native_layer_norm_backward" => norm::layer_backward(),
    }
    group_norm {
        "native_group_norm" => norm::group(),
        "native_group_norm_backward" => norm::group_backward(),
    }
    rms_norm {
        "rms_norm" at "AutogradCPU" => rms_norm::redirect(),
        "rms_norm" => rms_norm::redirect(),
        "_fused_rms_norm" => rms_norm::forward(),
        "_fused_rms_norm_backward" => rms_norm::backward(),
    }
    max_pool {
        "max_pool2d_with_indices" => pool::max(2),
        "max_pool2d_with_indices_backward" => pool::max_backward(2),
        "max_pool3d_with_indices" => pool::max(3),
        "max_pool3d_with_indices_backward" => pool::max_backward(3),
    }
    avg_pool {
        "avg_pool2d" => pool::average(2),
        "avg_pool2d_backward" => pool::average_backward(2),
        "avg_pool3d" => pool::average(3),
        "avg_pool3d_backward" => pool::average_backward(3),
    }
    adaptive_avg_pool {
        "_adaptive_avg_pool2d" => pool::adaptive(2),
        "_adaptive_avg_pool2d_backward" => pool::adaptive_backward(2),
        "_adaptive_avg_pool3d" => pool::adaptive(3),
        "_adaptive_avg_pool3d_backward" => pool::adaptive_backward(3),
    }
    interpolate {
        "upsample_nearest1d" => resize::forward(Nearest, 1),
        "upsample_nearest1d_backward" => resize::backward(Nearest, 1),
        "upsample_nearest2d" => resize::forward(Nearest, 2),
        "upsample_nearest2d_backward" => resize::backward(Nearest, 2),
        "upsample_nearest3d" => resize::forward(Nearest, 3),
        "upsample_nearest3d_backward" => resize::backward(Nearest, 3),
        "_upsample_nearest_exact1d" => resize::forward(NearestExact, 1),
        "_upsample_nearest_exact1d_backward" => resize::backward(NearestExact, 1),
        "_upsample_nearest_exact2d" => resize::forward(NearestExact, 2),
        "_upsample_nearest_exact2d_backward" => resize::backward(NearestExact, 2),
        "_upsample_nearest_exact3d" => resize::forward(NearestExact, 3),
        "_upsample_nearest_exact3d_backward" => resize::backward(NearestExact, 3),
        "upsample_linear1d" => resize::forward(Linear, 1),
        "upsample_linear1d_backward" => resize::backward(Linear, 1),
        "upsample_bilinear2d" => resize::forward(Linear, 2),
        "upsample_bilinear2d_backward" => resize::backward(Linear, 2),
        "upsample_trilinear3d" => resize::forward(Linear, 3),
        "upsample_trilinear3d_backward" => resize::backward(Linear, 3),
        "upsample_bicubic2d" => resize::forward(Cubic, 2),
        "upsample_bicubic2d_backward" => resize::backward(Cubic, 2),
    }
    softmax {
        "_softmax" => softmax::forward(false),
        "_softmax_backward_data" => softmax::backward(false),
    }
    log_softmax {
        "_log_softmax" => softmax::forward(true),
        "_log_softmax_backward_data" => softmax::backward(true),
    }
    relu {
        "relu" => activation::forward(Relu),
        "relu_" => activation::in_place(Relu),
        "threshold_backward" => activation::backward(Relu),
    }
    gelu {
        "gelu" => activation::forward(Gelu),
        "gelu_" => activation::in_place(Gelu),
        "gelu_backward" => activation::backward(Gelu),
    }
    silu {
        "silu" => activation::forward(Silu),
        "silu_" => activation::in_place(Silu),
        "silu_backward" => activation::backward(Silu),
    }
    sigmoid {
        "sigmoid" => activation::forward(Sigmoid),
        "sigmoid_" => activation::in_place(Sigmoid),
        "sigmoid_backward" => activation::backward_from_output(Sigmoid),
    }
    tanh {
        "tanh" => activation::forward(Tanh),
        "tanh_" => activation::in_place(Tanh),
        "tanh_backward" => activation::backward_from_output(Tanh),
    }
    hardswish {
        "hardswish" => activation::forward(Hardswish),
        "hardswish_" => activation::in_place(Hardswish),
        "hardswish_backward" => activation::backward(Hardswish),
    }
    hardsigmoid {
        "hardsigmoid" => activation::forward(Hardsigmoid),
        "hardsigmoid_" => activation::in_place(Hardsigmoid),
        "hardsigmoid_backward" => activation::backward(Hardsigmoid),
    }
    hardtanh {
        "hardtanh" => activation::forward(Hardtanh),
        "hardtanh_" => activation::in_place(Hardtanh),
        "hardtanh_backward" => activation::backward(Hardtanh),
    }
    leaky_relu {
        "leaky_relu" => activation::forward(LeakyRelu),
        "leaky_relu_" => activation::in_place(LeakyRelu),
        "leaky_relu_backward" => activation::backward(LeakyRelu),
    }
    elu {
        "elu" => activation::forward(Elu),
        "elu_" => activation::in_place(Elu),
        "elu_backward" => activation::backward(Elu),
    }
    softplus {
        "softplus" => activation::forward(Softplus),
        "softplus_backward" => activation::backward(Softplus),
    }
    mish {
        "mish" => activation::forward(Mish),
        "mish_" => activation::in_place(Mish),
        "mish_backward" => activation::backward(Mish),
    }
}
