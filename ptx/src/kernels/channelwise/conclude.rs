//! The second stage of a sum: a warp merges an output's slots in `f64`, and stores what follows.

use monokern_formulas::Sum;

use super::map::inverse_deviation;
use super::reduce::merge;
use super::{TEAM_THREADS, merge_lanes};
use crate::arguments::{Index, NormSums, Partials, PerChannel, Statistics, Total, Update};
use crate::builder::{
    Element, Global, Param, Reg, WARP, block_index, either, exit_if, for_range, thread_index, when,
};
use crate::slot_fields;

/// The warp's output and its sums. Only the thread that holds them goes on.
fn merged<A: Element>(partials: Param<Partials>, sum: Sum) -> (Reg<u32>, Vec<Reg<f64>>) {
    Share::of_slots::<A>(partials, sum).merged(partials, sum)
}

/// A lane's share of its warp's sums.
struct Share {
    output: Reg<u32>,
    lane: Reg<u32>,
    /// How many lanes have one.
    lanes: Reg<u32>,
    sums: Vec<Reg<f64>>,
}

impl Share {
    fn of_slots<A: Element>(partials: Param<Partials>, sum: Sum) -> Self {
        let (thread, slots) = (thread_index(), partials.slots().get());
        let (output, lane) =
            (block_index().mul_add(TEAM_THREADS / WARP, thread / WARP), thread % WARP);
        exit_if(output.ge(partials.outputs().get()));
        let sums = Vec::from_iter((0..slot_fields(sum)).map(|_| Reg::zero()));
        for_range(lane, slots, WARP, |slot| {
            let [output_stride, slot_stride, field_stride] =
                [0, 1, 2].map(|i| partials.strides().at(i).get());
            let first = slot.to_u64().mul_add(
                slot_stride,
                output.to_u64().mul_add(output_stride, partials.address().get()),
            );
            let fields = Vec::from_iter(sums.iter().map(|_| Reg::undefined()));
            either(partials.are_wide().is_set(), |are_wide| {
                for (i, field) in (0u64..).zip(&fields) {
                    let pointer = Global::<A>::read_only(field_stride.mul_add(i, first));
                    field.set(if are_wide {
                        pointer.cast().load()
                    } else {
                        A::to_f64(pointer.load())
                    });
                }
            });
            merge(sum, &sums, &fields);
        });
        Self { output, lane, lanes: slots.min(WARP), sums }
    }

    /// If any lane's moments are not finite, all take theirs from the pixels instead, in `f64`.
    fn recover<T: Element>(&self, x: Param<PerChannel>, pixels: Param<Index>) {
        let squares = Reg::new(self.sums[2]);
        merge_lanes(&[squares], Reg::new(1), Reg::new(WARP), |own, other| {
            own[0].increase(other[0])
        });
        when(x.is_present() & !squares.lt(f64::INFINITY), || {
            let first = self.output.to_u64().mul_add(x.stride().get(), x.address().get());
            self.sums.iter().for_each(|sum| sum.set(0.0));
            self.lanes.set(WARP);
            for_range(self.lane, pixels.count().get(), WARP, |pixel| {
                let [offset] = pixels.locate::<1, 0>(pixel).offsets;
                let value = T::to_f64(Global::read_only(first + offset).load());
                merge(Sum::Moments, &self.sums, &[Reg::new(1.0), value, Reg::zero()]);
            });
        });
    }

    fn merged(self, partials: Param<Partials>, sum: Sum) -> (Reg<u32>, Vec<Reg<f64>>) {
        merge_lanes(&self.sums, Reg::new(1), self.lanes, |own, other| merge(sum, own, other));
        exit_if(self.lane.ne(0));
        for (field, &value) in self.sums.iter().enumerate() {
            save::<f64>(partials.merged().at(field), self.output, value);
        }
        (self.output, self.sums)
    }
}

fn update<T: Element>(how: Param<Update>, target: Global<T>, gradient: Reg<f64>) {
    let old = T::to_f64(target.load_if(how.accumulates().is_set(), 1)[0]);
    target.store(T::from_f64(gradient.mul_add(how.scale().get(), old)));
}

fn save<T: Element>(values: Param<PerChannel>, channel: Reg<u32>, value: Reg<f64>) {
    values.of(channel).store_if(values.is_present(), &[T::from_f64(value)]);
}

pub fn total<T: Element>(p: Param<Total>) {
    let (output, sums) = merged::<T::Acc>(p.partials(), Sum::PLAIN);
    let [offset] = p.outputs().locate::<1, 0>(output).offsets;
    update::<T>(p.update(), Global::new(p.target().get() + offset), sums[0]);
}

pub fn statistics<T: Element>(p: Param<Statistics>) {
    let share = Share::of_slots::<T::Acc>(p.partials(), Sum::Moments);
    share.recover::<T>(p.x(), p.pixels());
    let (channel, sums) = share.merged(p.partials(), Sum::Moments);
    let (count, mean, squares) = (sums[0], sums[1], sums[2]);
    let has_pixels = count.gt(0.0);
    let invstd = has_pixels.select(inverse_deviation(squares / count, p.eps()), 0.0);
    for (statistic, value) in [mean, invstd].into_iter().enumerate() {
        (0..2).for_each(|place| save::<T::Acc>(p.saved().at(statistic).at(place), channel, value));
    }
    for (statistic, value) in [mean, squares / (count - 1.0)].into_iter().enumerate() {
        let (running, momentum) = (p.running().at(statistic), p.momentum().get());
        when(count.gt(1.0) & running.is_present(), || {
            let running = running.of::<T::Acc>(channel);
            let kept = T::Acc::to_f64(running.load()) * (Reg::new(1.0) - momentum);
            running.store(T::Acc::from_f64(value.mul_add(momentum, kept)));
        });
    }
}

pub fn norm_sums<A: Element>(p: Param<NormSums>) {
    let (channel, sums) = merged::<A>(p.partials(), Sum::Correlation);
    let invstd = inverse_deviation(A::to_f64(p.deviation().of(channel).load()), p.eps());
    for (i, sum) in [sums[1], sums[2] * invstd].into_iter().enumerate() {
        let gradient = p.gradients().at(i);
        when(gradient.is_present(), || update::<A>(p.update(), gradient.of(channel), sum));
        save::<A>(p.means().at(i), channel, sum / sums[0]);
    }
}
