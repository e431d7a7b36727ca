//! Modules: layers that own their parameters, and that train, pack, stream and save.
//!
//! ```
//! use monokern::nn::{BatchNorm2d, Context, Conv2d, Layer, Module, Relu, Sequential};
//! use monokern::{Cpu, Tensor};
//!
//! let mut net = Sequential::new()
//!     .named("conv", Conv2d::new(3, 8, 3).padding(1).bias(false))
//!     .named("bn", BatchNorm2d::new(8))
//!     .named("relu", Relu::new());
//! net.initialize(&Cpu, 0)?;
//! net.eval();
//!
//! let image = Tensor::full(&[1, 3, 32, 32], 0.5f32)?;
//! let net = net.to_packed(&image)?;
//! let mut cx = Context::new(&Cpu);
//! let features = net.forward(cx.input(&image)?, &mut cx)?;
//! assert_eq!(features.shape(), [1, 8, 32, 32]);
//! # Ok::<(), monokern::Error>(())
//! ```
//!
//! | item | what it is |
//! | --- | --- |
//! | [`Module`](trait@Module) | a tree of named [`Parameter`]s, which a struct can [derive](macro@Module) |
//! | [`Layer`] | a module with one input and one output, and its forward pass |
//! | [`Context`] | one thread's buffers, and the graph that its backward passes follow |
//! | [`Activation`] | a shared tensor with arithmetic and views, which goes back to its context when dropped |
//! | [`CrossEntropyLoss`], [`Optimizer`] | a loss, and what turns gradients into steps |
//! | [`State`] | a module's tensors by name, on the host |
//! | [`Stream`] | runs a 1-D model on a signal that arrives in chunks |
//!
//! A module computes in its element type `T`, and keeps its parameters in
//! [`T::Acc`](crate::Element::Acc). So a 16-bit model has `f32` master weights.

mod activation;
mod autograd;
mod buffers;
mod cache;
mod collections;
mod context;
mod functions;
mod history;
mod key;
mod layer;
mod layers;
mod loss;
mod memory;
mod mode;
mod module;
mod optimizer;
mod parameter;
mod parts;
mod state;
mod stream;
mod watch;

/// Implements [`Module`](trait@Module) for a struct whose fields are modules or [`Parameter`]s.
///
/// Each field is named as in the struct, or by its position in a tuple struct. An `Option`, a
/// `Box`, a `Vec` or an array of modules is a module.
///
/// | attribute of a field | effect |
/// | --- | --- |
/// | `#[module(skip)]` | It is not a module. |
/// | `#[module(name = "fc")]` | It has another name. |
/// | `#[module(flatten)]` | Its parts are named as if they were the struct's own. |
pub use monokern_macros::Module;

pub use activation::Activation;
pub use autograd::check_gradients;
pub use context::Context;
pub use functions::Function;
pub use key::Key;
pub use layer::Layer;
pub use layers::*;
pub use loss::*;
pub use mode::Mode;
pub use module::Module;
pub use optimizer::{Adam, AdamW, Method, Optimizer, Sgd};
pub use parameter::{Init, Parameter};
pub use parts::{Parts, PartsMut};
pub use state::State;
pub use stream::Stream;
