//! Every operation in `f64`, written to be plainly right. It shares nothing with the kernels or
//! with the descriptors' shape rules.

pub mod activation;
mod known_values;
mod layer;
mod max_pool;
pub mod norm;
mod sliding;
mod window;
