//! Fused attention. A warp walks along one row or column of the scores, and keeps some columns of its
//! result in registers. So no score is stored, and no sum needs an atomic.

use std::array::from_fn;

use monokern_formulas::Arithmetic;
use monokern_formulas::attention::{score_gradient, shift_for, weight};

use super::TEAM_THREADS;
use crate::Attending;
use crate::arguments::{Attention, Matrices};
use crate::builder::{
    Element, Global, Param, Reg, WARP, block_index, exit_if, for_range, load_byte, thread_index,
    when,
};

/// The columns that each thread keeps.
const COLUMNS: usize = 4;
/// The columns of a result that one warp computes.
pub const ATTENDED_COLUMNS: u32 = COLUMNS as u32 * WARP;

/// A batch, a head of the keys, and a head of the queries that shares it.
type Head = [Reg<u32>; 3];

/// One row of some matrices.
#[derive(Clone, Copy)]
struct Line {
    address: Reg<u64>,
    stride: Param<u64>,
}

impl Param<Matrices> {
    fn line(self, [batch, head, sharer]: Head, row: Reg<u32>) -> Line {
        let along = |address, (axis, index): (usize, Reg<u32>)| {
            index.to_u64().mul_add(self.strides().at(axis).get(), address)
        };
        let address =
            [batch, head, sharer, row].into_iter().enumerate().fold(self.address().get(), along);
        Line { address, stride: self.strides().at(4) }
    }
}

impl Line {
    fn at(self, column: Reg<u32>) -> Reg<u64> {
        column.to_u64().mul_add(self.stride.get(), self.address)
    }

    fn load<T: Element>(self, column: Reg<u32>) -> Reg<T::Acc> {
        T::widen(Global::read_only(self.at(column)).load())
    }
}

struct Warp<T: Element> {
    p: Param<Attention>,
    lane: Reg<u32>,
    /// The thread's first column, and its sums for that and every 32nd after it.
    column: Reg<u32>,
    sums: [Reg<T::Acc>; COLUMNS],
}

pub fn attention<T: Element>(p: Param<Attention>, attending: Attending) {
    let (number, lane) = (
        block_index().mul_add(TEAM_THREADS / WARP, thread_index() >> WARP.ilog2()),
        thread_index() & (WARP - 1),
    );
    exit_if(number.ge(p.warps().get()));
    let mut batch = number;
    let [part, row, sharer, head] = from_fn(|i| {
        let digit;
        (batch, digit) = p.digits().at(i).divide(batch);
        digit
    });
    let (head, column) = ([batch, head, sharer], part.mul_add(ATTENDED_COLUMNS, lane));
    let warp = Warp::<T> { p, lane, column, sums: from_fn(|_| Reg::zero()) };
    match attending {
        Attending::Forward => warp.forward(head, row),
        Attending::QueryGradient => {
            let along = warp.along(head, row);
            for_range(0, warp.visible(row), 1, |key| {
                warp.add(warp.score_gradient(head, [row, key], along), p.key().line(head, key))
            });
        }
        Attending::KeyGradient => warp.for_each_query(head, row, |head, query| {
            warp.add(
                warp.score_gradient(head, [query, row], warp.along(head, query)),
                p.query().line(head, query),
            );
        }),
        Attending::ValueGradient => warp.for_each_query(head, row, |head, query| {
            warp.add(warp.weight(head, [query, row]), p.dy().line(head, query));
        }),
    }
    let (output, is_scaled) = (
        p.output().line(head, row),
        matches!(attending, Attending::QueryGradient | Attending::KeyGradient),
    );
    for (sum, column, is_present) in warp.columns() {
        let result = if is_scaled { sum * warp.scale() } else { sum };
        Global::new(output.at(column)).store_if(is_present, &[T::narrow(result)]);
    }
}

impl<T: Element> Warp<T> {
    fn scale(&self) -> Reg<T::Acc> {
        T::Acc::from_f64(self.p.scale().get())
    }

    /// Each of the thread's sums, its column, and whether the result has that column.
    fn columns(&self) -> impl Iterator<Item = (Reg<T::Acc>, Reg<u32>, Reg<bool>)> {
        (0..).zip(self.sums).map(|(i, sum)| {
            let column = self.column + i * WARP;
            (sum, column, column.lt(self.p.widths().at(2).get()))
        })
    }

    /// Adds a multiple of `line` to the sums.
    fn add(&self, factor: Reg<T::Acc>, line: Line) {
        for (sum, column, is_present) in self.columns() {
            sum.add_product(
                factor,
                T::widen(Global::read_only(line.at(column)).load_if(is_present, 1)[0]),
            );
        }
    }

    /// The sum of `term` over so many columns, in every lane.
    fn total(
        &self,
        columns: Param<u32>,
        term: impl FnOnce(Reg<u32>) -> Reg<T::Acc>,
    ) -> Reg<T::Acc> {
        let sum = Reg::zero();
        for_range(self.lane, columns.get(), WARP, |column| sum.increase(term(column)));
        (0..WARP.ilog2()).fold(sum, |sum, bit| sum + sum.exchange(Reg::new(1 << bit)))
    }

    fn dot(&self, [a, b]: [Line; 2]) -> Reg<T::Acc> {
        self.total(self.p.widths().at(1), |column| a.load::<T>(column) * b.load::<T>(column))
    }

    /// How many keys a query may see.
    fn visible(&self, query: Reg<u32>) -> Reg<u32> {
        let keys = self.p.lens().at(1).get();
        self.p.is_causal().is_set().select(keys.min(query + 1), keys)
    }

    /// Visits the queries that may see `key`, in each head that shares it.
    fn for_each_query(
        &self,
        [batch, head, _]: Head,
        key: Reg<u32>,
        visit: impl FnOnce(Head, Reg<u32>),
    ) {
        for_range(0, self.p.sharers().get(), 1, |sharer| {
            let first = self.p.is_causal().is_set().select(key, 0);
            for_range(first, self.p.lens().at(0).get(), 1, |query| {
                visit([batch, head, sharer], query)
            });
        });
    }

    fn score(&self, head: Head, [query, key]: [Reg<u32>; 2]) -> Reg<T::Acc> {
        let (p, a, b) = (self.p, self.p.query().line(head, query), self.p.key().line(head, key));
        let score = self.total(p.widths().at(0), |column| {
            a.load::<T>(column) * self.scale() * b.load::<T>(column)
        });
        when(p.bias().address().is_set(), || {
            score.increase(p.bias().line(head, query).load::<T>(key))
        });
        when(p.mask().address().is_set(), || {
            score.set_if(
                load_byte(p.mask().line(head, query).at(key)).eq(0),
                T::Acc::from(f32::NEG_INFINITY),
            );
        });
        score
    }

    fn forward(&self, head: Head, query: Reg<u32>) {
        let (max, total) = (Reg::new(T::Acc::from(f32::NEG_INFINITY)), Reg::<T::Acc>::zero());
        for_range(0, self.visible(query), 1, |key| {
            let score = self.score(head, [query, key]);
            let larger = max.maximum(score);
            let [rescale, weight] = [max, score].map(|it| weight(it, shift_for(larger)));
            max.set(larger);
            total.set(total.mul_add(rescale, weight));
            self.sums.iter().for_each(|&sum| sum.set(sum * rescale));
            self.add(weight, self.p.value().line(head, key));
        });
        // A query with no key has no sum.
        let (zero, is_empty) = (T::Acc::default(), total.eq(T::Acc::default()));
        let inverse = is_empty.select(zero, total.recip());
        self.sums.iter().for_each(|&sum| sum.set(is_empty.select(zero, sum * inverse)));
        let (statistics, is_due) = (
            self.p.statistics().line(head, query),
            self.p.statistics().address().is_set() & self.column.eq(0),
        );
        for (i, value) in (0..).zip([max, inverse]) {
            Global::new(statistics.at(Reg::new(i))).store_if(is_due, &[value]);
        }
    }

    fn weight(&self, head: Head, pair @ [query, _]: [Reg<u32>; 2]) -> Reg<T::Acc> {
        let [max, inverse] =
            [0, 1].map(|i| self.p.statistics().line(head, query).load::<T::Acc>(Reg::new(i)));
        weight(self.score(head, pair), shift_for(max)) * inverse
    }

    /// The product of a query's `y` with its `dy`.
    fn along(&self, head: Head, query: Reg<u32>) -> Reg<T::Acc> {
        self.dot([self.p.y(), self.p.dy()].map(|it| it.line(head, query)))
    }

    fn score_gradient(
        &self,
        head: Head,
        pair @ [query, key]: [Reg<u32>; 2],
        along: Reg<T::Acc>,
    ) -> Reg<T::Acc> {
        let gradient = self.dot([self.p.dy().line(head, query), self.p.value().line(head, key)]);
        score_gradient(self.weight(head, pair), gradient, along)
    }
}
