#![doc = include_str!("../README.md")]

mod batch_norm;
mod config;
mod conv;
mod linear;
mod op;

pub use candle_nn::{
    BatchNormConfig, Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig,
};

pub use batch_norm::{BatchNorm, batch_norm};
pub use config::{Conv3dConfig, ConvConfig, ConvTranspose3dConfig};
pub use conv::{
    Conv, Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d,
    conv_transpose1d, conv_transpose1d_no_bias, conv_transpose2d, conv_transpose2d_no_bias,
    conv_transpose3d, conv_transpose3d_no_bias, conv1d, conv1d_no_bias, conv2d, conv2d_no_bias,
    conv3d, conv3d_no_bias,
};
pub use linear::{Linear, linear, linear_b, linear_no_bias};
