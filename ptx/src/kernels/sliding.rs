//! Pooling and unfolding. Each thread gathers one element of the output, so no sum needs an atomic.

use std::array::from_fn;

use super::TEAM_THREADS;
use crate::Sliding;
use crate::arguments::{self, Window};
use crate::builder::{
    Element, Global, Param, Real, Reg, block_index, exit_if, for_range, thread_index, when,
};

/// Stands for the winner of a window that has not yet met a pixel. As an `i64` it is −1.
const NO_PIXEL: u64 = u64::MAX;

/// A tap of a position that lies on a pixel, as far as the axes so far tell.
#[derive(Clone, Copy)]
struct Meeting<A> {
    /// The addresses in the image, among the positions or columns, and among the winners.
    addresses: [Reg<u64>; 3],
    /// The pixel's index in its plane.
    index: Reg<u64>,
    /// How many of the window's pixels an average counts.
    counted: Reg<A>,
}

impl Param<Window> {
    /// How many pixels an average counts in the window that starts at `start` of the padded image.
    fn count<A: Real>(self, start: Reg<u32>) -> Reg<A> {
        let [first, end] = [0, 1].map(|i| self.taps_before(start, self.counted().at(i).get()));
        (end - first).to_real()
    }

    /// How many taps of the window at `start` lie before `end`.
    fn taps_before(self, start: Reg<u32>, end: Reg<u32>) -> Reg<u32> {
        self.dilation().quotient_rounded_up(end.saturating_sub(start)).min(self.kernel().get())
    }

    /// The index of `pixel`, given what the axes before this one make of it.
    fn index(self, so_far: Reg<u64>, pixel: Reg<u32>) -> Reg<u64> {
        so_far.mul_add(self.image().get().to_u64(), pixel.to_u64())
    }

    /// Visits the taps of `position` that lie on the image.
    fn pixels<A: Real>(
        self,
        position: Reg<u32>,
        so_far: Meeting<A>,
        visit: impl FnOnce(Meeting<A>),
    ) {
        let (start, pad) = (position * self.stride().value().get(), self.pad().get());
        let [first, end] = [pad, pad + self.image().get()].map(|it| self.taps_before(start, it));
        for_range(first, end, 1, |tap| {
            let pixel = tap.mul_add(self.dilation().value().get(), start - pad);
            let mut next = Meeting { index: self.index(so_far.index, pixel), ..so_far };
            next.addresses[0] =
                pixel.to_u64().mul_add(self.pixel_stride().get(), so_far.addresses[0]);
            visit(next);
        });
    }

    /// Visits the positions that have a tap on `pixel`.
    fn positions_over<A: Real>(
        self,
        pixel: Reg<u32>,
        so_far: Meeting<A>,
        visit: impl FnOnce(Meeting<A>),
    ) {
        let (padded, kernel) = (pixel + self.pad().get(), self.kernel().get());
        let reach = (kernel - 1) * self.dilation().value().get();
        let index = self.index(so_far.index, pixel);
        let end = (self.stride().quotient(padded) + 1).min(self.positions().get());
        for_range(
            self.stride().quotient_rounded_up(padded.saturating_sub(reach)),
            end,
            1,
            |position| {
                let start = position * self.stride().value().get();
                let (tap, remainder) = self.dilation().divide(padded - start);
                when(remainder.eq(0), || {
                    let ([image, values, winners], position) =
                        (so_far.addresses, position.to_u64());
                    let values = tap.to_u64().mul_add(self.tap_stride().get(), values);
                    visit(Meeting {
                        addresses: [
                            image,
                            position.mul_add(self.position_stride().get(), values),
                            position.mul_add(self.winner_stride().get(), winners),
                        ],
                        index,
                        counted: so_far.counted * self.count::<A>(start),
                    });
                });
            },
        );
    }
}

/// The thread's element of the output.
struct Item<A> {
    p: Param<arguments::Sliding>,
    /// Whether it is a pixel of the image, rather than a position.
    is_pixel: bool,
    coordinates: [Reg<u32>; 3],
    start: Meeting<A>,
}

impl<A: Real> Item<A> {
    /// The sum of `term` over the item's meetings. Each axis has its own, which keeps them short.
    fn sum(&self, term: &dyn Fn(Meeting<A>) -> Reg<A>) -> Reg<A> {
        self.sum_from(0, self.start, term)
    }

    fn sum_from(
        &self,
        axis: usize,
        so_far: Meeting<A>,
        term: &dyn Fn(Meeting<A>) -> Reg<A>,
    ) -> Reg<A> {
        let Some(&coordinate) = self.coordinates.get(axis) else { return term(so_far) };
        let (sum, window) = (Reg::zero(), self.p.windows().at(axis));
        let add = |meeting| sum.increase(self.sum_from(axis + 1, meeting, term));
        if self.is_pixel {
            window.positions_over(coordinate, so_far, add)
        } else {
            window.pixels(coordinate, so_far, add)
        }
        sum
    }
}

pub fn sliding<T: Element>(p: Param<arguments::Sliding>, operation: Sliding) {
    let number = block_index().mul_add(TEAM_THREADS, thread_index());
    exit_if(number.ge(p.items().count().get()));
    let place = p.items().locate::<3, 3>(number);
    let addresses = from_fn(|tensor| p.tensors().at(tensor).get() + place.offsets[tensor]);
    let coordinates = from_fn(|axis| place.coordinates[axis] + p.origin().at(axis).get());
    let is_pixel =
        matches!(operation, Sliding::AverageGradient | Sliding::MaximumGradient | Sliding::Fold);
    let start = Meeting { addresses, index: Reg::zero(), counted: Reg::new(T::Acc::from(1.0)) };
    let item = Item { p, is_pixel, coordinates, start };

    let (input, output) = (usize::from(is_pixel), Global::new(addresses[usize::from(!is_pixel)]));
    let read = |meeting: Meeting<_>| T::widen(Global::read_only(meeting.addresses[input]).load());
    let divisor = |counted: Reg<T::Acc>| {
        p.divisor().is_set().select(T::Acc::from_f64(p.divisor().get()), counted)
    };
    let sum = match operation {
        Sliding::Average => {
            let count = |axis: usize| {
                let window = p.windows().at(axis);
                window.count::<T::Acc>(coordinates[axis] * window.stride().value().get())
            };
            item.sum(&read) / divisor(count(0) * count(1) * count(2))
        }
        Sliding::AverageGradient => item.sum(&|meeting| read(meeting) / divisor(meeting.counted)),
        Sliding::MaximumGradient => item.sum(&|meeting| {
            let won = Global::<u64>::read_only(meeting.addresses[2]).load().eq(meeting.index);
            T::widen(Global::read_only(meeting.addresses[1]).load_if(won, 1)[0])
        }),
        Sliding::Fold => item.sum(&read),
        Sliding::Maximum => return maximum::<T>(&item),
        Sliding::Unfold => {
            let inside = |axis: usize| coordinates[axis].lt(p.windows().at(axis).image().get());
            let pixel = Global::<T>::read_only(addresses[0]);
            return output.store_vector(&pixel.load_if(inside(0) & inside(1) & inside(2), 1));
        }
    };
    output.store(T::narrow(sum));
}

/// By PyTorch's rule: the first of equal values wins, and the last NaN.
fn maximum<T: Element>(item: &Item<T::Acc>) {
    let (best, winner) = (Reg::new(T::Acc::from(f32::NEG_INFINITY)), Reg::new(NO_PIXEL));
    let pixels = |axis: usize, so_far, visit: &dyn Fn(Meeting<T::Acc>)| {
        item.p.windows().at(axis).pixels(item.coordinates[axis], so_far, visit);
    };
    let compare = |Meeting { addresses, index, .. }| {
        let value = T::widen(Global::read_only(addresses[0]).load());
        let wins = value.gt(best) | value.is_nan() | winner.eq(NO_PIXEL);
        best.set_if(wins, value);
        winner.set_if(wins, index);
    };
    pixels(0, item.start, &|plane| pixels(1, plane, &|line| pixels(2, line, &compare)));
    let [_, values, winners] = item.start.addresses;
    when(item.p.tensors().at(1).is_set(), || Global::new(values).store(T::narrow(best)));
    when(item.p.tensors().at(2).is_set(), || Global::new(winners).store(winner));
}
