//! Formulas on rows. A group of threads shares a row, and passes over it as often as the formula asks.

use std::array::from_fn;
use std::marker::PhantomData;

use monokern_formulas::{Arithmetic, ROW_OPERANDS, Row, RowFormula, RowSweep};

use super::{TEAM_THREADS, merge_lanes};
use crate::arguments::{MAX_TENSORS, Rows};
use crate::builder::{
    Element, Global, Param, Real, Reg, Shared, Value, WARP, barrier, block_index, for_range,
    thread_index, when,
};

pub fn rows<T: Element>(p: Param<Rows>, formula: RowFormula) {
    let (thread, shift) = (thread_index(), p.shift().get());
    let wanted = block_index().mul_add(Reg::new(TEAM_THREADS) >> shift, thread >> shift);
    // A thread with no row touches no element, but still takes part in shuffles and barriers.
    let row = wanted.min(p.rows().count().get() - 1);
    let group = Group::<T> {
        p,
        formula,
        lane: thread & (p.lanes().get() - 1),
        has_row: row.eq(wanted),
        offsets: p.rows().locate::<MAX_TENSORS, 0>(row).offsets,
        value_offsets: p.value_rows().locate::<MAX_TENSORS, 0>(row).offsets,
        element: PhantomData,
    };
    if formula.is_norm() {
        when(p.addends().at(0).is_set(), || group.add(row));
    }
    formula.sweep(group);
}

/// A thread's share of a row.
struct Group<T> {
    p: Param<Rows>,
    formula: RowFormula,
    lane: Reg<u32>,
    has_row: Reg<bool>,
    offsets: [Reg<u64>; MAX_TENSORS],
    value_offsets: [Reg<u64>; MAX_TENSORS],
    element: PhantomData<T>,
}

impl<T: Element> Group<T> {
    /// Hands `visit` each of the thread's indices, and a function from a tensor to its offset there.
    fn visit(&self, visit: impl FnOnce(Reg<u32>, &dyn Fn(usize) -> Reg<u64>)) {
        let (p, columns) = (self.p, self.p.columns());
        for_range(
            self.lane,
            self.has_row.select(columns.count().get(), 0),
            p.lanes().get(),
            |column| {
                let place = columns.locate::<MAX_TENSORS, 0>(column);
                visit(column, &|tensor| self.offsets[tensor] + place.offsets[tensor]);
            },
        );
    }

    /// Hands `visit` each of the thread's indices, the operands there, and the output's place.
    fn pass(&self, visit: impl FnOnce(Reg<u32>, [Reg<T::Acc>; ROW_OPERANDS], Global<T>)) {
        let p = self.p;
        self.visit(|column, offset| {
            let element =
                |tensor: usize| Global::<T>::new(p.tensors().at(tensor).get() + offset(tensor));
            let operand = |i: usize| {
                if i < self.formula.inputs() {
                    T::widen(element(1 + i).load())
                } else {
                    load_or(p.tensors().at(1 + i), offset(1 + i), p.scalars().at(i))
                }
            };
            visit(column, from_fn(operand), element(0));
        });
    }

    /// Stores the sum of the addends in the first operand. Each thread later reads only what it wrote.
    fn add(&self, row: Reg<u32>) {
        let (p, axes) = (self.p, self.p.addend_axes());
        let first = axes.at(0).locate::<2, 0>(row).offsets;
        self.visit(|column, offset| {
            let further = axes.at(1).locate::<2, 0>(column).offsets;
            let [a, b] = [0, 1].map(|i| {
                T::widen(Global::new(p.addends().at(i).get() + first[i] + further[i]).load())
            });
            Global::new(p.tensors().at(1).get() + offset(1)).store(T::narrow(a + b));
        });
    }

    /// Gives each of the row's threads what `merge` makes of the `values` of all.
    fn share<A: Real>(&self, values: &[Reg<A>], merge: impl Fn(Reg<A>, Reg<A>) -> Reg<A>) {
        let merge = |own: &[Reg<A>], other: &[Reg<A>]| {
            own.iter().zip(other).for_each(|(&own, &other)| own.set(merge(own, other)))
        };
        let lanes = self.p.lanes().get();
        merge_lanes(values, Reg::new(1), lanes.min(WARP), merge);
        when(lanes.gt(WARP), || {
            let slots = |thread: Reg<u32>| {
                (0..values.len() as u32)
                    .map(move |k| Shared::<A>::new(0).index(thread).at(k * TEAM_THREADS))
            };
            slots(thread_index()).zip(values).for_each(|(slot, &value)| slot.store(value));
            barrier();
            let first = thread_index() - self.lane;
            slots(first).zip(values).for_each(|(slot, value)| value.set(slot.load()));
            for_range(first + WARP, first + lanes, WARP, |warp| {
                merge(values, &Vec::from_iter(slots(warp).map(Shared::load)))
            });
            // The next pass overwrites the slots.
            barrier();
        });
    }

    /// Stores one of the two numbers for the row, if the caller wants it.
    fn store<S: Value>(&self, index: usize, value: Reg<S>) {
        let address = self.p.values().at(2 + index);
        let is_due = address.is_set() & self.has_row & self.lane.eq(0);
        Global::new(address.get() + self.value_offsets[2 + index]).store_if(is_due, &[value]);
    }
}

/// An element of an optional tensor, or else `scalar`.
fn load_or<A: Element>(address: Param<u64>, offset: Reg<u64>, scalar: Param<f64>) -> Reg<A> {
    let value = Reg::new(A::from_f64(scalar.get()));
    Global::read_only(address.get() + offset).load_into_if(address.is_set(), &[value]);
    value
}

impl<T: Element> RowSweep<Reg<T::Acc>> for Group<T> {
    type Row = Self;

    fn run(mut self, formula: impl Fn(&mut Self)) {
        formula(&mut self);
    }
}

impl<T: Element> Row<Reg<T::Acc>> for Group<T> {
    fn count(&self) -> Reg<T::Acc> {
        self.p.columns().count().get().to_real()
    }

    fn sum<const K: usize>(
        &mut self,
        terms: impl Fn([Reg<T::Acc>; ROW_OPERANDS]) -> [Reg<T::Acc>; K],
    ) -> [Reg<T::Acc>; K] {
        let sums = from_fn(|_| Reg::zero());
        self.pass(|_, operands, _| {
            sums.iter().zip(terms(operands)).for_each(|(sum, term)| sum.increase(term))
        });
        self.share(&sums, |a, b| a + b);
        sums
    }

    fn max(&mut self, term: impl Fn([Reg<T::Acc>; ROW_OPERANDS]) -> Reg<T::Acc>) -> Reg<T::Acc> {
        let max = Reg::new(T::Acc::from(f32::NEG_INFINITY));
        self.pass(|_, operands, _| max.set(max.maximum(term(operands))));
        self.share(&[max], Arithmetic::maximum);
        max
    }

    fn write(&mut self, element: impl Fn([Reg<T::Acc>; ROW_OPERANDS]) -> Reg<T::Acc>) {
        let activation = self.p.activation();
        self.pass(|_, operands, output| {
            let result = Reg::new(T::narrow(element(operands)));
            if self.formula.is_norm() {
                when(activation.is_present(), || {
                    result.set(T::narrow(activation.choice().apply(&[T::widen(result)])))
                });
            }
            output.store(result);
        });
    }

    fn save_first(&mut self, term: impl Fn([Reg<T::Acc>; ROW_OPERANDS]) -> Reg<T::Acc>) {
        // An `f64` holds any index.
        let first = Reg::new(f64::INFINITY);
        self.pass(|column, operands, _| {
            first.set_if(term(operands).gt(T::Acc::default()), first.minimum(column.to_real()))
        });
        self.share(&[first], Arithmetic::minimum);
        self.store(0, first.truncate(0, i64::MAX));
    }

    fn given(&self, index: usize) -> Reg<T::Acc> {
        load_or(self.p.values().at(index), self.value_offsets[index], self.p.given().at(index))
    }

    fn save(&mut self, index: usize, value: Reg<T::Acc>) {
        self.store(index, value);
    }
}
