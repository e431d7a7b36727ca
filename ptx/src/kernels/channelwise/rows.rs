//! Formulas on rows. A group of threads shares a row, and passes over it as often as the formula asks.

use std::array::from_fn;
use std::marker::PhantomData;

use monokern_formulas::{ROW_OPERANDS, Row, RowFormula};

use super::{TEAM_THREADS, merge_lanes};
use crate::arguments::{MAX_TENSORS, Rows};
use crate::builder::{
    Element, Global, Param, Reg, Shared, WARP, barrier, block_index, for_range, thread_index, when,
};

pub fn rows<T: Element>(p: Param<Rows>, formula: RowFormula) {
    let (thread, shift) = (thread_index(), p.shift().get());
    let wanted = block_index().mul_add(Reg::new(TEAM_THREADS) >> shift, thread >> shift);
    // A thread with no row touches no element, but still takes part in shuffles and barriers.
    let row = wanted.min(p.rows().count().get() - 1);
    formula.run(&mut Group::<T> {
        p,
        inputs: formula.inputs(),
        lane: thread & (p.lanes().get() - 1),
        has_row: row.eq(wanted),
        offsets: p.rows().locate::<MAX_TENSORS, 0>(row).offsets,
        value_offsets: p.value_rows().locate::<MAX_TENSORS, 0>(row).offsets,
        element: PhantomData,
    });
}

/// A thread's share of a row.
struct Group<T> {
    p: Param<Rows>,
    inputs: usize,
    lane: Reg<u32>,
    has_row: Reg<bool>,
    offsets: [Reg<u64>; MAX_TENSORS],
    value_offsets: [Reg<u64>; MAX_TENSORS],
    element: PhantomData<T>,
}

impl<T: Element> Group<T> {
    /// Hands `visit` the operands at each of the thread's indices, and the output's place.
    fn pass(&self, visit: impl FnOnce([Reg<T::Acc>; ROW_OPERANDS], Global<T>)) {
        let (p, columns) = (self.p, self.p.columns());
        for_range(
            self.lane,
            self.has_row.select(columns.count().get(), 0),
            p.lanes().get(),
            |column| {
                let place = columns.locate::<MAX_TENSORS, 0>(column);
                let offset = |tensor: usize| self.offsets[tensor] + place.offsets[tensor];
                let element =
                    |tensor: usize| Global::<T>::new(p.tensors().at(tensor).get() + offset(tensor));
                let operand = |i: usize| {
                    if i < self.inputs {
                        T::widen(element(1 + i).load())
                    } else {
                        load_or(p.tensors().at(1 + i), offset(1 + i), p.scalars().at(i))
                    }
                };
                visit(from_fn(operand), element(0));
            },
        );
    }
}

/// An element of an optional tensor, or else `scalar`.
fn load_or<A: Element>(address: Param<u64>, offset: Reg<u64>, scalar: Param<f64>) -> Reg<A> {
    let value = Reg::new(A::from_f64(scalar.get()));
    Global::read_only(address.get() + offset).load_into_if(address.is_set(), &[value]);
    value
}

impl<T: Element> Row<Reg<T::Acc>> for Group<T> {
    fn mean<const K: usize>(
        &mut self,
        terms: impl Fn([Reg<T::Acc>; ROW_OPERANDS]) -> [Reg<T::Acc>; K],
    ) -> [Reg<T::Acc>; K] {
        let add = |sums: &[Reg<T::Acc>], terms: &[Reg<T::Acc>]| {
            sums.iter().zip(terms).for_each(|(sum, &term)| sum.increase(term));
        };
        let (sums, lanes) = (from_fn(|_| Reg::zero()), self.p.lanes().get());
        self.pass(|operands, _| add(&sums, &terms(operands)));
        merge_lanes(&sums, Reg::new(1), lanes.min(WARP), add);
        when(lanes.gt(WARP), || {
            let slot = |thread: Reg<u32>, k: usize| {
                Shared::new(0).index(thread).at(k as u32 * TEAM_THREADS)
            };
            (0..K).for_each(|k| slot(thread_index(), k).store(sums[k]));
            barrier();
            sums.iter().for_each(|sum| sum.set(T::Acc::default()));
            let first = thread_index() - self.lane;
            for_range(first, first + lanes, WARP, |warp| {
                add(&sums, &from_fn::<_, K, _>(|k| slot(warp, k).load()))
            });
            // The next mean overwrites the slots.
            barrier();
        });
        let len = self.p.columns().count().get().to_real::<T::Acc>();
        sums.map(|sum| sum / len)
    }

    fn write(&mut self, element: impl Fn([Reg<T::Acc>; ROW_OPERANDS]) -> Reg<T::Acc>) {
        self.pass(|operands, output| output.store(T::narrow(element(operands))));
    }

    fn given(&self, index: usize) -> Reg<T::Acc> {
        load_or(self.p.values().at(index), self.value_offsets[index], self.p.given().at(index))
    }

    fn save(&mut self, index: usize, value: Reg<T::Acc>) {
        let address = self.p.values().at(2 + index);
        let is_due = address.is_set() & self.has_row & self.lane.eq(0);
        Global::new(address.get() + self.value_offsets[2 + index]).store_if(is_due, &[value]);
    }
}
