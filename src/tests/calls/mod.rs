//! For each kind of case, the calls that test it and the results that they must give.

mod activation;
mod add;
mod copy;
mod gradients;
mod layer;
mod layer_variants;
mod matmul;
mod norm;
mod sliding;

pub use activation::{SPECIAL, Sweep, sweep};
pub use layer_variants::{Fused, Planned, Poisoned, PoisonedWeight, Repurposed};
