//! How weights are packed.
//!
//! They are a list of *slots*: one for each group, each panel of `width` output channels and each
//! block of `kc` input channels, in that order. A slot has the shape `(depth, kc, width)`, so that a
//! tile reads it as one stream. Its depth is the taps, or for Winograd's method the points and
//! folds. On the scatter path a row of taps lies beside the output channels instead.

use std::ops::Range;

use crate::cpu::conv::tiling::Tiling;
use crate::cpu::gemm::{Model, aligned, odd_lines};
use crate::cpu::kernel::Microkernel;
use crate::cpu::path::Path;
use crate::lower::{Correlation, volume};
use crate::tensor::Strided;

/// Where a run gets its slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cpu::conv) enum Origin {
    /// It packs them from the caller's tensor.
    Dense,
    /// It widens or transforms those of a packed layer.
    Stored,
    /// A packed layer has them ready.
    Ready,
}

/// A path, with all that decides how its weights are packed. It serves any shape of input.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct Format {
    pub path: Path,
    pub origin: Origin,
    pub(super) tiling: Tiling,
    pub(super) kernel: &'static Microkernel,
    /// The output channels of a slot.
    pub(super) width: usize,
    /// The NR of the direct path, which divides the width.
    pub(super) nr: usize,
    /// The input channels of a slot.
    pub(super) kc: usize,
    /// The [oriented](Self::orient) weights' groups, outputs, depth, height, width and inputs.
    shape: [usize; 6],
}

/// The format of a correlation's fastest plan and, if that is a transform, of the direct plan that
/// backs it up.
#[derive(Clone, Copy)]
pub(in crate::cpu::conv) struct Formats {
    pub fast: Format,
    pub exact: Option<Format>,
}

/// Some of one group's weights, with all their taps.
#[derive(Clone)]
pub(super) struct Part {
    pub group: usize,
    pub outputs: Range<usize>,
    pub inputs: Range<usize>,
}

impl Format {
    pub(super) fn new(
        (path, tiling): (Path, Tiling),
        kernel: &'static Microkernel,
        problem: &Correlation,
        [width, kc]: [usize; 2],
    ) -> Self {
        let format = Self {
            path,
            origin: Origin::Dense,
            tiling,
            kernel,
            width,
            nr: width,
            kc,
            shape: [0; 6],
        };
        let shape = format.orient(problem.weight).shape().try_into().expect("it has six axes");
        Self { shape, ..format }
    }

    /// The format of a path that reads the weights where they lie.
    pub(super) fn unpacked(path: Path, model: &Model) -> Self {
        let width = if path == Path::Stream { 64 } else { 16 };
        let (tiling, kernel) = (Tiling::NONE, model.kernel);
        Self { path, origin: Origin::Dense, tiling, kernel, width, nr: width, kc: 1, shape: [0; 6] }
    }

    /// A [whole](Self::is_whole) format for the direct or the planar path.
    pub fn whole(path: Path, model: &Model, problem: &Correlation) -> Self {
        if problem.inputs == 0 {
            return Self::unpacked(Path::Fill, model);
        }
        let shape = [problem.pixels(), problem.outputs, problem.taps() * problem.inputs];
        let width = if path == Path::Direct { model.kernel.best_nr(shape, 1).0 } else { shape[1] };
        let format =
            Self::new((path, Tiling::NONE), model.kernel, problem, [width, problem.inputs]);
        format.from(Origin::Ready)
    }

    pub fn from(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Whether it is a format of `path` in which the tabulated path can find each weight by strides.
    pub fn is_whole(&self, path: Path) -> bool {
        let [_, panels, blocks] = self.counts();
        let is_strided = blocks <= 1 && (path != Path::Planar || panels == 1);
        let is_usable =
            self.origin == Origin::Ready && !self.is_interleaved() && self.nr == self.width;
        self.path == Path::Fill || (self.path == path && is_usable && is_strided)
    }

    /// Whether its microkernel takes several inputs in each lane.
    pub fn is_interleaved(&self) -> bool {
        self.kernel.kr > 1
    }

    /// Those strides, within a panel.
    pub fn strides(&self) -> [isize; 6] {
        let ([_, _, _, h, w, _], tap) = (self.shape, self.kc * self.width);
        [self.counts()[1] * self.slot_len(), 1, h * w * tap, w * tap, tap, self.width]
            .map(|it| it as _)
    }

    /// The width of the panels, and the distance between them.
    pub fn panels(&self) -> (usize, usize) {
        (self.width, self.slot_len())
    }

    /// A depthwise layer's columns are its groups.
    pub(super) fn orient<B>(&self, weights: Strided<B>) -> Strided<B> {
        if self.path == Path::Depthwise { weights.permute([1, 0, 2, 3, 4, 5]) } else { weights }
    }

    /// The slots along the groups, the outputs and the inputs.
    pub(super) fn counts(&self) -> [usize; 3] {
        let [groups, outputs, .., inputs] = self.shape;
        [groups, outputs.div_ceil(self.width), inputs.div_ceil(self.kc)]
    }

    pub(super) fn slots(&self) -> usize {
        volume(self.counts())
    }

    pub(super) fn taps(&self) -> usize {
        volume(self.shape[2..5].iter().copied())
    }

    /// The distance between two inputs' weights in a slot.
    pub(super) fn pitch(&self) -> usize {
        match self.path {
            // A tile walks down rows that are wider than itself.
            Path::Scatter => odd_lines(self.shape[4] * self.width),
            _ => self.width,
        }
    }

    /// The distance between two points in a transformed slot. A transform writes to them all in turn.
    pub(super) fn point_pitch(&self) -> usize {
        odd_lines(volume([self.tiling.folds(), self.kc, self.width]))
    }

    pub(super) fn slot_len(&self) -> usize {
        let [_, _, d, h, w, _] = self.shape;
        let depth = match self.path {
            Path::Winograd => return volume([self.tiling.points(), self.point_pitch()]),
            Path::Scatter => d * h,
            _ => d * h * w,
        };
        aligned(volume([depth, self.kc / self.kernel.kr, self.pitch()]))
    }

    pub fn packed_len(&self) -> usize {
        volume([self.slots(), self.slot_len()])
    }

    /// The slot that holds the first weight of `part`.
    pub(super) fn slot_of(&self, part: &Part) -> usize {
        let [_, panels, blocks] = self.counts();
        (part.group * panels + part.outputs.start / self.width) * blocks
            + part.inputs.start / self.kc
    }

    /// The weights that a slot holds.
    pub(super) fn part(&self, slot: usize) -> Part {
        let ([_, panels, blocks], [_, outputs, .., inputs]) = (self.counts(), self.shape);
        let range = |index: usize, len: usize, end: usize| index * len..end.min((index + 1) * len);
        Part {
            group: slot / blocks / panels,
            outputs: range(slot / blocks % panels, self.width, outputs),
            inputs: range(slot % blocks, self.kc, inputs),
        }
    }

    /// The weights in the flat `slot` that holds `part`, unless they are transformed or interleaved.
    /// The axes are `(depth, height, width, input, output)`.
    pub(super) fn unfold<B>(&self, slot: Strided<B>, part: &Part) -> Strided<B> {
        let ([_, _, d, h, w, _], outputs) = (self.shape, part.outputs.len());
        let taps = if self.path == Path::Scatter { 1 } else { w };
        let rows = slot.narrow(0, 0..d * h * taps * self.kc * self.pitch()).split(0, d).split(1, h);
        let weights = match self.path {
            Path::Scatter => rows
                .split(2, self.kc)
                .narrow(3, 0..w * outputs)
                .split(3, w)
                .permute([0, 1, 3, 2, 4]),
            _ => rows.split(2, w).split(3, self.kc).narrow(4, 0..outputs),
        };
        weights.narrow(3, 0..part.inputs.len())
    }
}
