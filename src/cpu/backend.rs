//! Connects the device seam to the module of each operation.

use super::info::CpuInfo;
use super::{activation, add, arena, channelwise, conv, max_pool, norm, sliding};
use crate::backend::{Backend, InOut, Kernels, Pass, Weights};
use crate::device::Cpu;
use crate::error::Result;
use crate::op::{
    NormBackward, NormForward, Pooling, Product, RawEpilogue, RawGrads, Update, Windows,
};
use crate::tensor::{HostBuffer, Raw, RawMut};

impl Backend for Cpu {}

/// Calls a function that is generic over the type of `$dtype`'s sums, on this processor.
macro_rules! dispatch {
    ($dtype:expr, $module:ident::$function:ident($($argument:expr),*)) => {
        with_arena(|cpu| with_real!($dtype, |A| $module::$function::<A>(&cpu, $($argument),*)))
    };
}

/// Runs `work` on this processor, with this thread's arena open.
fn with_arena(work: impl FnOnce(CpuInfo)) -> Result<()> {
    let cpu = CpuInfo::current()?;
    arena::open(|| work(cpu))
}

impl Kernels for Cpu {
    type Plan = conv::Plan;
    type Packed = conv::Packed;

    fn plan(&self, product: &Product, pass: Pass) -> Result<conv::Plan> {
        if matches!(pass, Pass::BackwardParams) {
            // The bias gradient may need the arena, and a run must not be the one to allocate it.
            arena::open(|| ())?;
        }
        conv::Plan::new(CpuInfo::current()?, product, pass)
    }

    fn pack(&self, example: &Product, weight: Raw, bias: Option<Raw>) -> Result<conv::Packed> {
        conv::Packed::new(CpuInfo::current()?, example, weight, bias)
    }

    fn plan_packed(&self, product: &Product, packed: &conv::Packed) -> Result<conv::Plan> {
        conv::Plan::packed(product, packed)
    }

    fn path(plan: &conv::Plan) -> &'static str {
        plan.path().name()
    }

    fn scratch_size(plan: &conv::Plan, threads: Option<usize>) -> usize {
        plan.scratch_size(threads.unwrap_or_else(Cpu::num_threads))
    }

    fn forward(
        &self,
        plan: &conv::Plan,
        x: Raw,
        weights: Weights<conv::Packed>,
        epilogue: RawEpilogue,
        y: RawMut,
        scratch: &mut HostBuffer,
    ) -> Result<()> {
        plan.correlate(&x, &weights, &epilogue, y, scratch);
        Ok(())
    }

    fn backward_input(
        &self,
        plan: &conv::Plan,
        dy: Raw,
        weight: Raw,
        dx: RawMut,
        scratch: &mut HostBuffer,
    ) -> Result<()> {
        self.forward(plan, dy, Weights::Dense(weight), RawEpilogue::default(), dx, scratch)
    }

    fn backward_params(
        &self,
        plan: &conv::Plan,
        x: Raw,
        dy: Raw,
        grads: RawGrads,
        scratch: &mut HostBuffer,
    ) -> Result<()> {
        arena::open(|| plan.gradients(x, dy, grads, scratch))
    }

    fn bias_gradient(&self, dy: Raw, axis: usize, dbias: RawMut, update: Update) -> Result<()> {
        dispatch!(dy.dtype(), channelwise::total(dy, axis, dbias, update))
    }

    fn norm_moments(&self, x: Raw, partial: RawMut) -> Result<()> {
        dispatch!(x.dtype(), norm::moments(x, partial))
    }

    fn norm_forward(&self, arguments: NormForward, data: InOut) -> Result<()> {
        dispatch!(data.output.dtype(), norm::forward(arguments, data))
    }

    fn norm_backward(&self, arguments: NormBackward, data: InOut) -> Result<()> {
        dispatch!(arguments.x.dtype(), norm::backward(arguments, data.input, Some(data.output)))
    }

    fn norm_backward_params(&self, arguments: NormBackward, dy: Raw) -> Result<()> {
        dispatch!(dy.dtype(), norm::backward(arguments, Some(dy), None))
    }

    fn rectify(&self, slopes: Option<Raw>, data: InOut) -> Result<()> {
        dispatch!(data.output.dtype(), activation::forward(slopes, data))
    }

    fn rectify_backward(&self, slopes: Option<Raw>, x: Raw, data: InOut) -> Result<()> {
        dispatch!(x.dtype(), activation::backward(slopes, x, data))
    }

    fn slope_gradient(&self, x: Raw, dy: Raw, dslopes: RawMut, update: Update) -> Result<()> {
        dispatch!(x.dtype(), activation::slope_gradient(x, dy, dslopes, update))
    }

    fn pool_forward(&self, pooling: &Pooling, x: Raw, y: RawMut) -> Result<()> {
        with_arena(|cpu| sliding::pool_forward(cpu.kernels, pooling, x, y))
    }

    fn pool_backward(&self, pooling: &Pooling, dy: Raw, dx: RawMut) -> Result<()> {
        with_arena(|cpu| sliding::pool_backward(cpu.kernels, pooling, dy, dx))
    }

    fn max_pool_forward(&self, windows: &Windows, x: Raw, y: RawMut) -> Result<()> {
        dispatch!(x.dtype(), max_pool::forward(windows, x, y))
    }

    fn max_pool_backward(&self, windows: &Windows, x: Raw, dy: Raw, dx: RawMut) -> Result<()> {
        dispatch!(x.dtype(), max_pool::backward(windows, x, dy, dx))
    }

    fn im2col(&self, windows: &Windows, image: Raw, columns: RawMut) -> Result<()> {
        CpuInfo::current().map(|cpu| sliding::im2col(cpu.kernels, windows, image, columns))
    }

    fn col2im(&self, windows: &Windows, columns: Raw, image: RawMut) -> Result<()> {
        with_arena(|cpu| sliding::col2im(cpu.kernels, windows, columns, image))
    }

    fn add(&self, scales: [f64; 2], other: Raw, data: InOut) -> Result<()> {
        dispatch!(other.dtype(), add::forward(scales, other, data))
    }

    fn copy(&self, source: Raw, destination: RawMut) -> Result<()> {
        CpuInfo::current().map(|cpu| channelwise::copy(cpu.kernels, source, destination))
    }

    fn upload(&self, source: Raw, destination: RawMut) -> Result<()> {
        self.copy(source, destination)
    }

    fn download(&self, source: Raw, destination: RawMut) -> Result<()> {
        self.copy(source, destination)
    }
}
