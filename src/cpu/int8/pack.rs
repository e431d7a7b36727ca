//! Weights in the order that the kernels read them.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::conversion;
use crate::backend::zeros;
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::int8_winograd::{WIDTH, Winograd};
use crate::cpu::kernel::{Int8Kernels, Microkernel};
use crate::device::Contents;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::lower::volume;
use crate::tensor::{HostBuffer, Raw, RawMut};

/// The channels of a pixel are padded to whole groups of any microkernel.
const GROUP_BYTES: usize = 4;
/// The largest weight that a microkernel for small ones takes: two products with 255 fit 16 bits.
const SMALL: u8 = 64;

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// Each group has its outputs in panels this wide, and then one of ones if it needs the sums of the rows.
    Panels(&'static Microkernel, usize),
    /// For each vector of groups, a vector for each pair of taps. They are `i16`, less their zero points.
    Depthwise,
}

/// What the weights are for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Each group is a matrix of a batch, whose activations lie apart from the others'.
    Matrices,
    Layer,
    /// A convolution with no stride and no dilation, which may use Winograd's method.
    Transformable,
}

pub(crate) struct Packed {
    pub(super) cpu: CpuInfo,
    pub(super) format: Format,
    /// Narrow groups are merged into fewer, in which most weights stand for zero.
    pub(super) groups: usize,
    /// The output channels of one group.
    pub(super) outputs: usize,
    /// Its input channels with their padding, whose weights stand for zero.
    pub(super) pitch: usize,
    pub(super) kernel: [usize; 3],
    pub(super) weights: HostBuffer,
    /// For each output channel, the sum of its weights less their zero point.
    pub(super) totals: Vec<i32>,
    /// The negated zero points, with room to a whole vector past them, unless the sums need none.
    pub(super) row_factors: Option<Vec<i32>>,
    /// The kernels of Winograd's method, if it may be used.
    pub(super) winograd: Option<&'static Winograd>,
    /// The largest magnitude that a sum can have.
    bound: u64,
}

impl Packed {
    /// Packs `(group, output, depth, height, width, input)`, given the zero point of each output
    /// channel.
    pub fn new(weight: Raw, zero_point: impl Fn(usize) -> i32, role: Role) -> Result<Self> {
        let (cpu, &[groups, outputs, depth, height, width, inputs]) =
            (CpuInfo::current()?, weight.shape())
        else {
            unreachable!("it is in the common form")
        };
        let groups_adjoin = role != Role::Matrices;
        let (kernels, is_depthwise) =
            (cpu.int8(), groups_adjoin && groups > 1 && [inputs, outputs] == [1, 1]);
        let most =
            if groups_adjoin && !is_depthwise { kernels.lanes() / outputs.max(1) } else { 1 };
        let merged = (1..=most).rfind(|&it| groups.is_multiple_of(it)).unwrap_or(1);
        let pitch = if is_depthwise { 1 } else { (merged * inputs).next_multiple_of(GROUP_BYTES) };
        let mut packed = Self {
            cpu,
            format: Format::Depthwise,
            groups: groups / merged,
            outputs: merged * outputs,
            pitch,
            kernel: [depth, height, width],
            weights: HostBuffer::new(0, Contents::Zeros)?,
            totals: zeros(groups * outputs)?,
            row_factors: None,
            winograd: None,
            bound: 0,
        };
        let (flip, shift) = conversion(weight.dtype(), DType::I8);
        let mut dense = packed.dense(weight, merged, &zero_point)?;
        dense.iter_mut().for_each(|byte| *byte ^= flip);
        let (dense, zero_point) = (cast_slice(&dense), |channel| zero_point(channel) + shift);
        packed.sum(dense, zero_point)?;
        let suits_winograd =
            role == Role::Transformable && packed.kernel == [1, 3, 3] && pitch >= 2 * WIDTH;
        // Its sums are four times as large.
        packed.winograd =
            kernels.winograd.filter(|_| suits_winograd && packed.bound <= i32::MAX as u64 / 4);
        if is_depthwise {
            packed.pair(kernels.lanes(), dense, zero_point)?;
        } else {
            packed.cut_into_panels(kernels, dense, zero_point)?;
        }
        Ok(packed)
    }

    /// Refuses a bias of this magnitude if a sum could pass `i32` with it.
    pub fn check_room(&self, name: &'static str, bias: u32) -> Result<()> {
        let bound = self.bound.saturating_add(bias.into());
        if bound > i32::MAX as u64 {
            let got = format_args!("values with which one could reach {bound}");
            return Err(Error::new(
                ErrorKind::TooLarge,
                name,
                "values with which every sum fits i32",
                got,
            ));
        }
        Ok(())
    }

    /// The groups in which it takes its activations.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The terms of a sum, padding included.
    pub(super) fn terms(&self) -> usize {
        volume(self.kernel).saturating_mul(self.pitch)
    }

    /// The pairs of taps of a depthwise layer.
    pub(super) fn pairs(&self) -> usize {
        self.kernel[0] * self.kernel[1] * self.kernel[2].div_ceil(2)
    }

    /// The panels of one group.
    pub(super) fn panels(&self, nr: usize) -> usize {
        self.outputs.div_ceil(nr) + usize::from(self.row_factors.is_some())
    }

    /// A row of terms for each output channel.
    fn dense(
        &self,
        weight: Raw,
        merged: usize,
        zero_point: impl Fn(usize) -> i32,
    ) -> Result<Vec<u8>> {
        let mut dense = zeros::<u8>(self.totals.len().saturating_mul(self.terms()))?;
        for (channel, row) in dense.chunks_mut(self.terms().max(1)).enumerate() {
            row.fill(zero_point(channel) as u8);
        }
        let ([depth, height, width], outputs, inputs) =
            (self.kernel, weight.shape()[1], weight.shape()[5]);
        let shape = [self.groups, merged, outputs, depth, height, width, self.pitch];
        for member in (0..merged).filter(|_| !weight.layout().is_empty()) {
            let rows = RawMut::in_bytes(&mut dense, weight.dtype(), &shape).index(1, member);
            let block = rows.narrow(5, member * inputs..(member + 1) * inputs);
            self.cpu.kernels.copy(weight.step(0, member, merged as isize, self.groups), block);
        }
        Ok(dense)
    }

    fn sum(&mut self, dense: &[i8], zero_point: impl Fn(usize) -> i32) -> Result<()> {
        /// So many terms sum in 16 bits, which vectorizes best.
        const PIECE: usize = 128;
        for (channel, row) in dense.chunks(self.terms().max(1)).enumerate() {
            let (zero, mut total, mut magnitude) = (zero_point(channel) as i16, 0i32, 0u64);
            for piece in row.chunks(PIECE) {
                let centred = piece.iter().map(|&weight| i16::from(weight).wrapping_sub(zero));
                total = total.wrapping_add(centred.clone().fold(0, i16::wrapping_add).into());
                magnitude += u64::from(centred.map(i16::unsigned_abs).fold(0, u16::wrapping_add));
            }
            (self.totals[channel], self.bound) = (total, self.bound.max(255 * magnitude));
        }
        self.check_room("weight", 0)
    }

    fn pair(
        &mut self,
        lanes: usize,
        dense: &[i8],
        zero_point: impl Fn(usize) -> i32,
    ) -> Result<()> {
        let (pairs, width) = (self.pairs(), self.kernel[2]);
        let len = volume([self.groups.next_multiple_of(lanes), pairs, size_of::<i32>()]);
        self.weights = HostBuffer::new(len, Contents::Zeros)?;
        let weights = cast_slice_mut::<u8, [i16; 2]>(self.weights.bytes_mut());
        for (group, taps) in dense.chunks(volume(self.kernel)).enumerate() {
            for (index, pair) in taps.chunks(width).flat_map(|line| line.chunks(2)).enumerate() {
                let place = &mut weights[(group / lanes * pairs + index) * lanes + group % lanes];
                for (half, &weight) in place.iter_mut().zip(pair) {
                    *half = i16::from(weight) - zero_point(group) as i16;
                }
            }
        }
        Ok(())
    }

    fn cut_into_panels(
        &mut self,
        kernels: &Int8Kernels,
        dense: &[i8],
        zero_point: impl Fn(usize) -> i32,
    ) -> Result<()> {
        let channels = self.totals.len();
        if (0..channels).any(|channel| zero_point(channel) != 0) {
            let factors = self.row_factors.insert(zeros(channels + kernels.lanes())?);
            (0..channels).for_each(|channel| factors[channel] = -zero_point(channel));
        }
        let are_small = || dense.iter().fold(0, |most, it| it.unsigned_abs().max(most)) <= SMALL;
        let gemm = kernels
            .small_gemm
            .filter(|_| self.winograd.is_none() && are_small())
            .unwrap_or(kernels.gemm);
        // The panels are as few as can be, and then as narrow.
        let widest = gemm.useful_nrs(self.outputs).last().expect("there is a tile");
        let nr = gemm.padded(self.outputs.div_ceil(self.outputs.div_ceil(widest).max(1)).max(1));
        self.winograd = self.winograd.filter(|_| (2 * nr).is_multiple_of(WIDTH));
        let (terms, panels) = (self.terms(), self.panels(nr));
        self.format = Format::Panels(gemm, nr);
        self.weights = HostBuffer::new(volume([self.groups, panels, nr, terms]), Contents::Zeros)?;
        if dense.is_empty() {
            return Ok(());
        }
        let groups = self.weights.bytes_mut().chunks_mut(panels * nr * terms);
        for (group, rows) in groups.zip(dense.chunks(self.outputs * terms)) {
            let mut panels = group.chunks_mut(nr * terms);
            for (rows, panel) in rows.chunks(nr * terms).zip(&mut panels) {
                if gemm.kr == 2 {
                    transpose::<2>(rows, panel, nr)
                } else {
                    transpose::<4>(rows, panel, nr)
                }
            }
            panels.for_each(|ones| ones.fill(1));
        }
        Ok(())
    }
}

/// Makes each of some `rows` a column of groups in a panel that is `nr` wide.
fn transpose<const KR: usize>(rows: &[i8], panel: &mut [u8], nr: usize) {
    let (terms, (panel, _)) = (panel.len() / nr, panel.as_chunks_mut::<KR>());
    for (column, row) in rows.chunks(terms).enumerate() {
        for (line, group) in panel.chunks_exact_mut(nr).zip(row.as_chunks::<KR>().0) {
            line[column] = group.map(cast);
        }
    }
}
