//! The modules, as a user meets them.

mod allocation;
mod attention;
mod autograd;
mod by_hand;
#[path = "../common/mod.rs"]
mod common;
mod concat;
mod derive;
#[cfg(feature = "safetensors")]
mod files;
mod fine_tuning;
#[cfg(feature = "cuda")]
#[path = "../common/gpu.rs"]
mod gpu;
mod graphs;
mod losses;
mod map;
mod operators;
mod optimizers;
mod packing;
#[cfg(feature = "safetensors")]
mod pytorch;
mod refusals;
#[cfg(all(unix, feature = "safetensors"))]
mod saving;
mod scale;
#[cfg(feature = "safetensors")]
mod shards;
mod state;
mod streaming;
mod streaming_own;
mod support;
mod synchronized;
mod training;
mod wrappers;
mod zoo;

#[cfg(feature = "cuda")]
use monokern::Cuda;
