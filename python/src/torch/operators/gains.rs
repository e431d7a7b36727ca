//! Which calls we gain on, by the first tensor argument.
//!
//! A call through Python costs a few microseconds, and a few more for each result. Kernels that only
//! stream through memory widen 16-bit values in a pass of their own, which PyTorch's do not need.
//! The figures are from `benches/peers/run gains`.

use monokern::DType;

use crate::torch::call::{Call, Outcome, SLOWER, SMALL};
use crate::torch::strides::Format::{self, ChannelsLast, Contiguous};

pub struct Gain {
    /// The fewest elements.
    least: usize,
    /// The formats that gain in `f32` and `f64`, and in the 16-bit types.
    wide: &'static [Format],
    narrow: &'static [Format],
}

const BOTH: &[Format] = &[Contiguous, ChannelsLast];

/// Products, whose handlers decide by more than one tensor.
pub const PRODUCT: Gain = Gain { least: 0, wide: BOTH, narrow: BOTH };
/// Activations with an exponential or the like.
pub const CURVED: Gain = Gain { least: 1 << 8, wide: BOTH, narrow: BOTH };
pub const STREAMING: Gain = Gain { least: 1 << 12, wide: BOTH, narrow: &[] };
pub const SOFTMAX: Gain = Gain { least: 1 << 16, ..CURVED };
pub const RMS_NORM: Gain = Gain { least: 1 << 14, ..CURVED };
pub const BATCH_NORM: Gain = Gain { least: 1 << 16, ..STREAMING };
pub const NORM: Gain = Gain { least: 1 << 20, ..STREAMING };
pub const GROUP_NORM: Gain = Gain { wide: &[ChannelsLast], ..NORM };
pub const WINDOWS: Gain = Gain { least: 1 << 13, ..CURVED };
/// PyTorch's kernels for images use vectors only across channels.
pub const PLANES: Gain = Gain { least: 1 << 13, wide: &[Contiguous], narrow: &[Contiguous] };
pub const SCATTER: Gain = Gain { least: 1 << 16, wide: &[Contiguous], narrow: &[] };
pub const SPREAD: Gain = Gain { least: 1 << 12, wide: &[ChannelsLast], narrow: &[ChannelsLast] };

impl Gain {
    /// The type of the first argument, unless the call is declined.
    pub fn admit(&self, call: &Call) -> Outcome<DType> {
        let first = call.first()?;
        let formats =
            if matches!(first.dtype, DType::F16 | DType::Bf16) { self.narrow } else { self.wide };
        call.unless(first.layout.len() >= self.least, SMALL)?;
        call.unless(formats.contains(&Format::suggested(&first.layout)), SLOWER)?;
        Ok(first.dtype)
    }
}

/// PyTorch multiplies `bf16` with AMX, and we do not.
pub fn check_product(call: &Call, dtype: DType) -> Outcome<()> {
    call.unless(dtype != DType::Bf16 || !call.host.has_amx, SLOWER)
}
