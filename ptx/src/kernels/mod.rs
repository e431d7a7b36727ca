//! The kernels' code.

/// Evaluates `$body` with `$element` naming the builder's type for a [`Type`].
macro_rules! with_element {
    ($type:expr, |$element:ident| $body:expr) => {
        with_element!(@over $type, $element, $body,
            F16 => crate::builder::F16, Bf16 => crate::builder::Bf16, F32 => f32, F64 => f64)
    };
    (@over $type:expr, $element:ident, $body:expr, $($variant:ident => $named:ty),*) => {
        match $type {
            $(crate::Type::$variant => {
                type $element = $named;
                $body
            })*
        }
    };
}

mod attention;
mod cast;
mod channelwise;
mod choice;
mod depthwise;
mod finish;
mod gather;
mod gemm;
mod index;
mod random;
mod sliding;
mod transpose;

pub use attention::ATTENDED_COLUMNS;
pub use cast::{CAST_BLOCK, Storable};
pub use channelwise::TEAM_THREADS;
pub use depthwise::{STRIP_PIXELS, STRIP_TAPS};
pub use gemm::COMBINED_TILE;
pub use index::UNROLLED_DIGITS;
pub use transpose::TRANSPOSED_TILE;

use crate::builder::Entry;
use crate::{Kernel, Type, slot_fields};
use channelwise::{conclude, map, reduce, rows};

impl Kernel {
    /// The threads of a block.
    pub fn threads(self) -> u32 {
        match self {
            Self::Gemm(_) | Self::Combine(_) => gemm::THREADS,
            _ => TEAM_THREADS,
        }
    }

    /// The bytes of dynamic shared memory that a block needs.
    pub fn shared_bytes(self) -> u32 {
        let sums =
            |fields: u32, element: Type| fields * TEAM_THREADS * element.accumulator().size();
        match self {
            Self::Gemm(gemm) => gemm.shared_bytes(),
            Self::Combine(element) => gemm::combine_shared_bytes(element),
            Self::DepthwiseGradient(element, width) => {
                sums(STRIP_TAPS * width.of(element), element)
            }
            Self::Reduce(sum, element, width) => {
                sums(slot_fields(sum) * width.of(element), element)
            }
            // Two sums, or one index as an `f64`.
            Self::Rows(_, element) => sums(2, element),
            Self::Transpose(_, to) => transpose::shared_bytes(to),
            _ => 0,
        }
    }

    /// How many blocks fit in a multiprocessor's 65,536 registers, at the least.
    pub fn resident_blocks(self) -> u32 {
        match self {
            Self::Gemm(gemm) => gemm.resident_blocks(),
            Self::Depthwise(..) | Self::DepthwiseGradient(..) => 2,
            Self::Map(..) | Self::Reduce(..) => 3,
            // Old cards hold its many constants in registers.
            Self::Function(_, Type::F64, _) => 1,
            Self::Function(..) | Self::Attention(..) => 2,
            _ => 4,
        }
    }

    /// The text of a module that holds this kernel alone.
    pub fn ptx(self) -> String {
        let (name, threads, blocks) = (&self.name(), self.threads(), self.resident_blocks());
        let entry = Entry { name, target: self.target(), threads, blocks };
        macro_rules! build {
            ($element:expr, $function:path $(, $option:expr)*) => {{
                use $function as function;
                with_element!($element, |T| entry.build(|p| function::<T>(p $(, $option)*)))
            }};
        }
        match self {
            Self::Gemm(variant) => entry.build(|p| gemm::gemm(p, variant)),
            Self::Combine(t) => build!(t, gemm::combine),
            Self::Depthwise(t, width) => build!(t, depthwise::correlate, width.of(t)),
            Self::DepthwiseGradient(t, width) => build!(t, depthwise::gradient, width.of(t)),
            Self::Map(formula, t, width) => build!(t, map::formula, formula, width.of(t)),
            Self::Function(inputs, t, width) => build!(t, map::function, inputs, width.of(t)),
            Self::Gather(t) => build!(t, gather::gather),
            Self::Bernoulli => entry.build(random::bernoulli),
            Self::Attention(attending, t) => build!(t, attention::attention, attending),
            Self::Copy(from, to, width) => with_element!(from, |T| with_element!(to, |U| {
                entry.build(|p| map::copy::<T, U>(p, width.of(from.max(to))))
            })),
            Self::Cast => entry.build(cast::cast),
            Self::Transpose(from, to) => with_element!(from, |T| with_element!(to, |U| {
                entry.build(transpose::transpose::<T, U>)
            })),
            Self::Reduce(sum, t, width) => build!(t, reduce::reduce, sum, width.of(t)),
            Self::Rows(formula, t) => build!(t, rows::rows, formula),
            Self::Total(t) => build!(t, conclude::total),
            Self::Statistics(t) => build!(t, conclude::statistics),
            Self::NormSums(t) => build!(t, conclude::norm_sums),
            Self::Sliding(operation, t) => build!(t, sliding::sliding, operation),
        }
    }
}
