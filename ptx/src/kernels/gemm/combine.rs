//! Adds up the splits of a product. Their order is fixed, so the result is the same on every run.

use super::store::{self, Split, Sums};
use super::{Block, THREADS};
use crate::Type;
use crate::arguments::Combine;
use crate::builder::{Element, Param, Reg, for_range, thread_index};

/// The rows and the columns of a block that combines. It is small because most products that are
/// split have few results.
pub const COMBINED_TILE: [u32; 2] = [32, 32];

/// The splits that a thread reads together.
const BATCH: u32 = 4;

pub fn shared_bytes(element: Type) -> u32 {
    store::shared_bytes(COMBINED_TILE, element.accumulator().size())
}

pub fn combine<T: Element>(p: Param<Combine>) {
    let (block, width) = (Block::new(p.blocks(), COMBINED_TILE), 16 / T::Acc::SIZE);
    let (thread, across) = (thread_index(), COMBINED_TILE[1] / width);
    let [row, column] = [thread / across, thread % across * width];
    let (split, [rows, columns]) = (Split::<T::Acc>::new(p, block), p.output().extents(block));

    let mut sums = Sums::new([row, column], [1, width]);
    let packets = Vec::from_iter((0..COMBINED_TILE[0]).step_by((THREADS / across) as usize).map(
        |distance| {
            let totals = Vec::from_iter((0..width).map(|_| Reg::zero()));
            (0..).zip(&totals).for_each(|(i, &total)| sums.insert([distance, i], total));
            let row = row + distance;
            (split.at([row, column]), row.lt(rows) & column.lt(columns), totals)
        },
    ));
    let splits = p.blocks().splits().get();
    for_range(0, splits, BATCH, |first| {
        let mut terms = Vec::new();
        for index in (0..BATCH).map(|i| first + i) {
            let (exists, offset) = (index.lt(splits), index.to_u64() * split.bytes);
            for (pointer, is_present, totals) in &packets {
                terms.extend(
                    totals.iter().zip(pointer.offset(offset).load_if(exists & *is_present, width)),
                );
            }
        }
        terms.into_iter().for_each(|(total, term)| total.increase(term));
    });
    store::store::<T>(p.output(), block, COMBINED_TILE, &sums);
}
