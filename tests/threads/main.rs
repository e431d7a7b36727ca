//! What a call takes from the thread that makes it, and which threads help.

#[path = "../common/child.rs"]
mod child;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod float_mode;
mod lent;
mod parking;
#[cfg(target_os = "linux")]
mod pools;
mod stack;

use monokern::{Linear, Tensor};

/// Whether a product that is worth many threads comes out right.
fn computes() -> bool {
    let ones = Tensor::full(&[256, 256], 1.0f32).unwrap();
    Linear::new().forward(&ones, &ones, None).is_ok_and(|y| y.iter().all(|y| y == 256.0))
}
