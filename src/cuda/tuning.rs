//! Options of a stream that overrule the backend's choices, so that small cases reach every kernel.

use monokern_ptx::{Engine, Kernel};

/// What to prefer where there is a choice. `None` leaves it to the costs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tuning {
    pub engine: Option<Engine>,
    /// Prefers the GEMM, with the tile that has this index among the engine's.
    pub tile: Option<usize>,
    /// Whether the GEMM splits its sums among blocks.
    pub splits: Option<bool>,
    /// Prefers the depthwise kernels, with their strips along this spatial axis.
    pub strips: Option<usize>,
    /// Whether inputs are copied into another layout first.
    pub stages: Option<bool>,
    /// The most elements of one elementwise launch, if that is fewer than a kernel can count.
    pub piece: Option<usize>,
    /// Is told of each kernel that is launched.
    pub on_launch: Option<fn(Kernel)>,
}
