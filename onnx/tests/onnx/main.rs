//! Models that are written here, loaded and run. ONNX's own node tests are in `benches/peers/nodes.py`.

mod bad_files;
#[cfg(feature = "cli")]
mod command;
mod operators;
mod quantized;
mod write;
