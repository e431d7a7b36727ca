//! Convolutions with so few channels in each group that a GEMM's tiles would be mostly empty.
//!
//! A thread works on a *strip* of outputs along one axis, and on a *run* of taps along the same
//! axis at a time. Both are spaced so that the next output's window is this one's moved on by a
//! tap. So 11 loads of the source serve 32 products, whatever the stride and the dilation.

use std::ops::Range;

use super::channelwise::Member;
use super::channelwise::reduce::merge;
use super::finish::Packet;
use super::index::Place;
use crate::arguments::{Depthwise, DepthwiseGradient, MAX_TENSORS, Strips};
use crate::builder::{Element, Global, Param, Real, Reg, block_index, for_range, when};
use monokern_formulas::Sum;

/// The outputs of a strip.
pub const STRIP_PIXELS: u32 = 8;
/// The taps of a run.
pub const STRIP_TAPS: u32 = 4;

const SOURCE: usize = 0;
const TARGET: usize = 1;
const RESIDUAL: usize = 2;
const WEIGHTS: usize = MAX_TENSORS - 1;

/// The packets that a thread finishes together.
const BATCH: usize = 4;

type Strip = Place<3, 3>;
type Run = Place<MAX_TENSORS, 3>;

impl Param<Strips> {
    /// `count` places from `first`, a strip's or a run's stride apart in `tensor`.
    fn along(self, tensor: usize, first: Reg<u64>, count: u32) -> impl Iterator<Item = Reg<u64>> {
        let stride = self.strides().at(tensor).get();
        (0..count).map(move |i| stride.mul_add(u64::from(i), first))
    }

    /// Whether each output of a strip exists (`kind` 0), or each tap of a run (`kind` 1).
    fn existing(self, kind: usize, first: Reg<u32>, count: u32) -> Vec<Reg<bool>> {
        let (spacing, len) = (self.spacings().at(kind).get(), self.lens().at(kind).get());
        (0..count).map(|i| spacing.mul_add(i, first).lt(len)).collect()
    }

    fn outputs(self, strip: &Strip) -> Vec<Reg<bool>> {
        self.existing(0, strip.coordinates[2], STRIP_PIXELS)
    }

    fn taps(self, run: &Run) -> Vec<Reg<bool>> {
        self.existing(1, run.coordinates[2], STRIP_TAPS)
    }

    /// The source's pixels under a run for a strip: tap `t` of output `o` meets the `o + t`th.
    fn window<T: Element>(
        self,
        member: &Member,
        strip: &Strip,
        run: &Run,
    ) -> Vec<(Global<T>, Reg<bool>)> {
        let origin = |axis: usize| self.origin().at(axis).get();
        let inside =
            |axis: usize, coordinate: Reg<u32>| coordinate.lt(self.bounds().at(axis).get());
        let across = |axis: usize| {
            inside(axis, strip.coordinates[axis] + run.coordinates[axis] + origin(axis))
        };
        let [stride, dilation] = [0, 1].map(|i| self.steps().at(i).get());
        let first =
            strip.coordinates[2].mul_add(stride, run.coordinates[2].mul_add(dilation, origin(2)));
        let (has_line, step) = (across(0) & across(1), stride * self.spacings().at(0).get());
        let address = self.source().get()
            + member.offsets[SOURCE]
            + strip.offsets[SOURCE]
            + run.offsets[SOURCE];
        let addresses = self.along(SOURCE, address, STRIP_PIXELS + STRIP_TAPS - 1);
        let pixel = |(i, address)| {
            (Global::read_only(address), has_line & inside(2, step.mul_add(i, first)))
        };
        (0u32..).zip(addresses).map(pixel).collect()
    }
}

fn zeros<A: Real>(packets: u32, width: u32) -> Vec<Vec<Reg<A>>> {
    (0..packets).map(|_| (0..width).map(|_| Reg::zero()).collect()).collect()
}

fn add_products<A: Real>(sums: &[Reg<A>], a: &[Reg<A>], b: &[Reg<A>]) {
    sums.iter().zip(a).zip(b).for_each(|((sum, &a), &b)| sum.add_product(a, b));
}

pub fn correlate<T: Element>(p: Param<Depthwise>, width: u32) {
    let (strips, member) = (p.strips(), Member::new(p.strips().team(), block_index(), width));
    let load = |(pointer, is_present): (Global<T>, _)| {
        Vec::from_iter(pointer.load_if(is_present, width).into_iter().map(T::widen))
    };
    member.visit(1, |visits| {
        let (strip, sums) = (visits[0].0, zeros(STRIP_PIXELS, width));
        for_range(0, strips.runs().count().get(), 1, |run| {
            let run = strips.runs().locate(run);
            let (taps, first) = (
                strips.taps(&run),
                p.weights().get() + member.offsets[WEIGHTS] + run.offsets[WEIGHTS],
            );
            let weights = strips.along(WEIGHTS, first, STRIP_TAPS).map(Global::read_only);
            let weights = Vec::from_iter(weights.zip(taps.iter().copied()).map(load));
            let window = Vec::from_iter(strips.window(&member, &strip, &run).into_iter().map(load));
            for (tap, (exists, weights)) in taps.into_iter().zip(weights).enumerate() {
                // A weight of zero would not do: it would spread a NaN beyond its windows.
                when(exists, || {
                    sums.iter()
                        .zip(&window[tap..])
                        .for_each(|(sums, pixels)| add_products(sums, pixels, &weights));
                });
            }
        });

        let coefficients =
            member.channels().into_iter().map(|channel| p.finish().coefficients::<T>(channel));
        let (biases, slopes): (Vec<_>, Vec<_>) = coefficients.map(<(_, _)>::from).unzip();
        let offsets = |tensor: usize| {
            strips.along(tensor, member.offsets[tensor] + strip.offsets[tensor], STRIP_PIXELS)
        };
        let outputs = sums
            .into_iter()
            .zip(strips.outputs(&strip))
            .zip(offsets(TARGET).zip(offsets(RESIDUAL)));
        let packets = Vec::from_iter(outputs.map(|((sums, is_present), offsets)| Packet {
            is_present,
            offsets: offsets.into(),
            sums,
            biases: biases.clone(),
            slopes: slopes.clone(),
        }));
        packets.chunks(BATCH).for_each(|packets| p.finish().store::<T>(packets));
    });
}

/// A block sums one run of taps over some of the strips.
pub fn gradient<T: Element>(p: Param<DepthwiseGradient>, width: u32) {
    // The blocks of one strip's runs are neighbours, so all but the first find it in the cache.
    let (strips, runs) = (p.strips(), p.strips().runs().count().get());
    let member = Member::new(strips.team(), block_index() / runs, width);
    let (run, sums) = (strips.runs().locate(block_index() % runs), zeros(STRIP_TAPS, width));
    member.visit(1, |visits| {
        let strip = visits[0].0;
        let (outputs, first) = (
            strips.outputs(&strip),
            p.target().get() + member.offsets[TARGET] + strip.offsets[TARGET],
        );
        let load = |range: Range<usize>, is_window: bool| {
            member.load(range.len(), || {
                let gradients =
                    strips.along(TARGET, first, STRIP_PIXELS).map(Global::<T>::read_only);
                let all = if is_window {
                    strips.window(&member, &strip, &run)
                } else {
                    gradients.zip(outputs.clone()).collect()
                };
                all[range.clone()].to_vec()
            })
        };
        // Half a strip at a time is as much as the registers hold.
        let (mut window, half) = (Vec::new(), STRIP_PIXELS as usize / 2);
        for part in [0..half, half..2 * half] {
            window.extend(load(window.len()..part.end + STRIP_TAPS as usize - 1, true));
            for (output, gradients) in part.clone().zip(load(part, false)) {
                when(outputs[output], || {
                    let pixels = sums.iter().zip(&window[output..]);
                    pixels.for_each(|(sums, pixels)| add_products(sums, pixels, &gradients));
                });
            }
        }
    });

    member.gather(&sums.concat(), |own, other| merge(Sum::PLAIN, own, other));
    let (slots, offsets) =
        (member.slots(p.slots()), strips.along(WEIGHTS, run.offsets[WEIGHTS], STRIP_TAPS));
    for ((sums, exists), offset) in sums.into_iter().zip(strips.taps(&run)).zip(offsets) {
        slots.iter().zip(sums).for_each(|(slot, sum)| slot.offset(offset).store_if(exists, &[sum]));
    }
}
