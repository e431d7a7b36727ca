//! Layouts, borrowed views and owned tensors.

mod layout;
mod nest;
mod overlap;
mod owned;
mod raw;
pub(crate) mod rearrange;
mod reference;
mod shared;
mod storage;
mod view;

pub use layout::Layout;
pub(crate) use layout::{MAX_LEN, MAX_RANK};
#[cfg(feature = "cuda")]
pub(crate) use nest::Level;
pub(crate) use nest::{Loop, Nest};
pub(crate) use overlap::gcd;
pub use owned::Tensor;
pub(crate) use raw::{Raw, RawMut, RawSums, Strided, TensorDesc};
pub use reference::TensorRef;
pub(crate) use shared::{Shared, SharedTensor, reshaped};
pub(crate) use storage::{HostBuffer, Spare, check_room};
#[cfg(any(feature = "capi", all(feature = "thnn", target_os = "linux")))]
pub(crate) use view::check_address;
pub(crate) use view::check_distinct;
pub use view::{View, ViewMut};
