//! A sparse linear map along one axis. Each thread gathers one element of the output.

use super::TEAM_THREADS;
use crate::arguments::Gather;
use crate::builder::{
    Element, Global, Param, Reg, block_index, either, exit_if, repeat, thread_index,
};

pub fn gather<T: Element>(p: Param<Gather>) {
    let number = block_index().mul_add(TEAM_THREADS, thread_index());
    exit_if(number.ge(p.items().count().get()));
    let place = p.items().locate::<2, 1>(number);
    let [output, input] = [0, 1].map(|i| p.tensors().at(i).get() + place.offsets[i]);
    let starts =
        Global::<u64>::read_only(place.coordinates[0].to_u64().mul_add(8, p.starts().get()));
    let (next, end) = (starts.load(), starts.at(1).load());
    // Adding to a negative zero keeps the sign of a zero.
    let nothing = next.lt(end).select(T::Acc::from(-0.0), T::Acc::from(0.0));
    let total = Reg::new(nothing);
    let add_part = || {
        let (sum, stop) = (Reg::new(nothing), next + p.part_len().get());
        let add_tap = || {
            let tap = Global::<u64>::read_only(next.mul_add(16, p.taps().get()));
            let (address, value) = (tap.load().mul_add(p.stride().get(), input), Reg::undefined());
            either(p.are_wide().at(1).is_set(), |is_wide| {
                value.set(if is_wide {
                    Global::read_only(address).load()
                } else {
                    T::widen(Global::read_only(address).load())
                });
            });
            sum.add_product(value, T::Acc::from_f64(tap.at(1).cast().load()));
            next.increase(1);
        };
        repeat(|| next.lt(end) & next.lt(stop), add_tap);
        total.increase(sum);
    };
    repeat(|| next.lt(end), add_part);
    either(p.are_wide().at(0).is_set(), |is_wide| {
        if is_wide {
            Global::new(output).store(total)
        } else {
            Global::new(output).store(T::narrow(total))
        }
    });
}
