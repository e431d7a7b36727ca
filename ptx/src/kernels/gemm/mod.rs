//! The implicit GEMM: every pass of convolution and linear.
//!
//! A block of four warps computes one tile of a product. Rows, columns and terms are nested axes
//! that the host describes, so one kernel serves every pass, and no patch matrix is ever formed.
//! The block steps through the terms 64 bytes at a time. While it multiplies one step's panels in
//! shared memory, those of the next steps are on their way.

mod combine;
mod fetch;
mod fma;
mod mma;
mod panel;
mod store;

pub use combine::COMBINED_TILE;
pub(super) use combine::{combine, shared_bytes as combine_shared_bytes};

use crate::arguments::{self, Blocks};
use crate::builder::{
    Bf16, Element, F16, MatrixInput, Param, Reg, Shared, WARP, barrier, block_index, commit_copies,
    either, for_range, thread_index, wait_for_copies,
};
use crate::{Engine, Gemm, Type};
use fetch::{Fetcher, Source};
use fma::Fma;
use mma::Mma;
use panel::{Panel, STEP_BYTES};
use store::Sums;

pub(super) const THREADS: u32 = 4 * WARP;

impl Gemm {
    /// The terms of one step.
    pub const fn depth(self) -> u32 {
        STEP_BYTES / self.operand().size()
    }

    /// The elements that an aligned factor is read in at a time.
    pub const fn vector(self) -> u32 {
        16 / self.operand().size()
    }

    /// The type in which the panels are kept.
    const fn operand(self) -> Type {
        if matches!(self.engine, Engine::Tensor) {
            self.element
        } else {
            self.element.accumulator()
        }
    }

    /// How many steps' panels shared memory holds. Shorter steps need more to cover a fetch.
    fn stages(self) -> u32 {
        match (self.engine, self.tile) {
            (Engine::LegacyFma, _) => 2,
            (Engine::Fma, [128, _]) | (_, [128, 64]) => 3,
            _ => 4,
        }
    }

    fn panels(self) -> [Panel; 2] {
        let panel = |side: usize, start| Panel {
            major: self.majors[side],
            lines: self.tile[side],
            size: self.operand().size(),
            start,
        };
        [panel(0, 0), panel(1, panel(0, 0).bytes())]
    }

    fn stage_bytes(self) -> u32 {
        self.panels().iter().map(Panel::bytes).sum()
    }

    pub(super) fn shared_bytes(self) -> u32 {
        let pipeline = self.stages() * self.stage_bytes() + fetch::table_bytes(self.tile);
        pipeline.max(store::shared_bytes(self.tile, self.element.accumulator().size()))
    }

    pub(super) fn resident_blocks(self) -> u32 {
        match self.tile[0] * self.tile[1] * self.element.accumulator().size() / 4 / THREADS {
            128.. => 2,
            // Rounding to TF32 needs a second copy of each fragment.
            64.. if (self.engine, self.element) == (Engine::Tensor, Type::F32) => 2,
            64.. => 3,
            _ => 4,
        }
    }
}

/// A warp's quarter of the tile: its sums, and the means to add a step's products to them.
trait Multiplier {
    type Acc: Element;

    /// Whether a step is so short that a branch in it would show.
    const IS_BRIEF: bool;

    /// Multiplies the panels of `stage`, and calls `meanwhile` where it costs least.
    fn multiply(&self, stage: Shared<u32>, meanwhile: impl FnOnce());

    fn sums(&self) -> Sums<Self::Acc>;
}

/// The first row and the first column of the warp's quarter of a tile.
fn warp_corner(panels: &[Panel; 2]) -> [Reg<u32>; 2] {
    let warp = thread_index() / WARP;
    [(warp & 1) * (panels[0].lines / 2), (warp >> 1) * (panels[1].lines / 2)]
}

/// The part of the product that a block works on.
#[derive(Clone, Copy)]
struct Block {
    /// The first row and the first column.
    corner: [Reg<u32>; 2],
    group: Reg<u32>,
    split: Reg<u32>,
}

impl Block {
    fn new(blocks: Param<Blocks>, tile: [u32; 2]) -> Self {
        let (rest, column) = blocks.columns().divide(block_index());
        let (rest, row) = blocks.rows().divide(rest);
        let (split, group) = blocks.groups().divide(rest);
        Self { corner: [row * tile[0], column * tile[1]], group, split }
    }
}

pub(super) fn gemm(p: Param<arguments::Gemm>, variant: Gemm) {
    let panels = variant.panels();
    match (variant.engine, variant.element) {
        (Engine::Tensor, Type::F16) => {
            run::<F16, F16, _>(p, variant, Mma::new(MatrixInput::F16, panels))
        }
        (Engine::Tensor, Type::Bf16) => {
            run::<Bf16, Bf16, _>(p, variant, Mma::new(MatrixInput::Bf16, panels))
        }
        (Engine::Tensor, _) => run::<f32, f32, _>(p, variant, Mma::new(MatrixInput::Tf32, panels)),
        (_, element) => with_element!(element, |T| run::<T, <T as Element>::Acc, _>(
            p,
            variant,
            Fma::new(panels)
        )),
    }
}

/// The kernel for tensors of `T`, with panels of `S`.
fn run<T: Element, S: Element, M: Multiplier<Acc = T::Acc>>(
    p: Param<arguments::Gemm>,
    variant: Gemm,
    multiplier: M,
) {
    let (stages, stage_bytes, depth) = (variant.stages(), variant.stage_bytes(), variant.depth());
    let is_asynchronous = variant.engine != Engine::LegacyFma;
    let block = Block::new(p.sums().blocks(), variant.tile);
    let first = block.split * p.split_terms().get();
    let end = (first + p.split_terms().get()).min(p.left().terms().count().get());

    let (left, right) = Source::tabulate(p, block, variant.tile, stages * stage_bytes);
    barrier();
    let [left_panel, right_panel] = variant.panels();
    let left = Fetcher::<T, S, 3>::new(left, left_panel, end);
    let right = Fetcher::<T, S, 0>::new(right, right_panel, end);

    let memory = Shared::new(0);
    let [reading, writing] = [Reg::zero(), Reg::zero()];
    let rotate = |stage: Reg<u32>| {
        stage.increase(stage_bytes);
        stage.set_if(stage.eq(stages * stage_bytes), 0);
    };
    let fetch = |term: Reg<u32>, is_plain: bool| {
        left.fetch(memory.offset(writing), term, is_plain);
        right.fetch(memory.offset(writing), term, is_plain);
        if is_asynchronous {
            commit_copies();
        }
        rotate(writing);
    };
    let lead = (stages - 1) * depth;
    let main_loop = |fetch: &dyn Fn(Reg<u32>)| {
        for_range(first, end, depth, |term| {
            if is_asynchronous {
                wait_for_copies(stages - 2);
            }
            // This step's panels have arrived, and the last step's may be overwritten.
            barrier();
            multiplier.multiply(memory.offset(reading), || fetch(term + lead));
            rotate(reading);
        });
    };
    for_range(first, first + lead, depth, |term| fetch(term, false));
    let is_plain = p.is_plain().is_set();
    if M::IS_BRIEF {
        either(is_plain, |is_plain| main_loop(&|term| fetch(term, is_plain)));
    } else {
        main_loop(&|term| either(is_plain, |is_plain| fetch(term, is_plain)));
    }

    if is_asynchronous {
        wait_for_copies(0);
    }
    barrier();
    store::store_or_split::<T>(p.sums(), block, variant.tile, &multiplier.sums());
}
