//! From a number to addresses and coordinates, by multiply-shift division.

use std::array::from_fn;

use crate::arguments::{Digit, Divisor, Index, PerChannel};
use crate::builder::{Element, Global, Param, Reg, for_range};

/// The most digits of an index that the fastest loops decode.
pub const UNROLLED_DIGITS: usize = 4;

impl Param<Divisor> {
    pub(super) fn quotient(self, number: Reg<u32>) -> Reg<u32> {
        (number.mul_high(self.multiplier().get()) + number) >> self.shift().get()
    }

    pub(super) fn quotient_rounded_up(self, number: Reg<u32>) -> Reg<u32> {
        self.quotient(number + self.value().get() - 1)
    }

    /// The quotient and the remainder.
    pub(super) fn divide(self, number: Reg<u32>) -> (Reg<u32>, Reg<u32>) {
        let quotient = self.quotient(number);
        (quotient, number - quotient * self.value().get())
    }
}

/// Where a number leads: an offset into each of `T` tensors, and `C` coordinates.
#[derive(Clone, Copy)]
pub(super) struct Place<const T: usize, const C: usize> {
    pub offsets: [Reg<u64>; T],
    pub coordinates: [Reg<u32>; C],
}

impl<const T: usize, const C: usize> Place<T, C> {
    pub fn origin() -> Self {
        Self { offsets: from_fn(|_| Reg::zero()), coordinates: from_fn(|_| Reg::zero()) }
    }

    /// Moves by `units` of a digit.
    pub fn advance(&self, digit: Param<Digit>, units: Reg<u32>) {
        let wide = units.to_u64();
        for (tensor, offset) in self.offsets.iter().enumerate() {
            offset.add_product(wide, digit.strides().at(tensor).get());
        }
        for (axis, coordinate) in self.coordinates.iter().enumerate() {
            coordinate.add_product(units, digit.steps().at(axis).get());
        }
    }

    /// Moves by the lowest digit of `number`, which keeps the others.
    fn consume(&self, digit: Param<Digit>, number: Reg<u32>) {
        let (rest, units) = digit.radix().divide(number);
        self.advance(digit, units);
        number.set(rest);
    }
}

impl Param<Index> {
    pub(super) fn locate<const T: usize, const C: usize>(self, number: Reg<u32>) -> Place<T, C> {
        self.locate_each(&[number])[0]
    }

    /// Locates several numbers in one loop over the digits.
    pub(super) fn locate_each<const T: usize, const C: usize>(
        self,
        numbers: &[Reg<u32>],
    ) -> Vec<Place<T, C>> {
        let walks = Vec::from_iter(numbers.iter().map(|&n| (Place::origin(), Reg::new(n))));
        for_range(0, self.rank().get(), 1, |digit| {
            let digit = self.digits().index(digit);
            walks.iter().for_each(|(place, rest)| place.consume(digit, *rest));
        });
        walks.into_iter().map(|(place, _)| place).collect()
    }

    /// Locates a number of at most [`UNROLLED_DIGITS`] with no branch.
    pub(super) fn locate_unrolled<const T: usize, const C: usize>(
        self,
        number: Reg<u32>,
    ) -> Place<T, C> {
        let (place, rest, last) = (Place::origin(), Reg::new(number), UNROLLED_DIGITS - 1);
        (0..last).for_each(|digit| place.consume(self.digits().at(digit), rest));
        place.advance(self.digits().at(last), rest);
        place
    }
}

impl Param<PerChannel> {
    pub(super) fn is_present(self) -> Reg<bool> {
        self.address().is_set()
    }

    pub(super) fn of<T: Element>(self, channel: Reg<u32>) -> Global<T> {
        Global::new(channel.to_u64().mul_add(self.stride().get(), self.address().get()))
    }

    /// The channel's value, or `default` if there is no tensor.
    pub(super) fn load_or<T: Element>(self, channel: Reg<u32>, default: f32) -> Reg<T::Acc> {
        let is_present = self.is_present();
        let value = self.of::<T>(channel).load_if(is_present, 1)[0];
        is_present.select(T::widen(value), T::Acc::from(default))
    }
}
