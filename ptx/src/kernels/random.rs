//! Random flags.

use monokern_formulas::random::philox;

use super::TEAM_THREADS;
use crate::arguments::Bernoulli;
use crate::builder::{Param, block_index, store_byte_if, thread_index};

pub fn bernoulli(p: Param<Bernoulli>) {
    let draw = block_index().to_u64().mul_add(u64::from(TEAM_THREADS), thread_index().to_u64());
    let [key, [third, fourth]] = [p.key(), p.counter()].map(|it| [0, 1].map(|i| it.at(i).get()));
    for (i, word) in (0..).zip(philox([draw.to_u32(), (draw >> 32).to_u32(), third, fourth], key)) {
        let (index, is_set) = (draw.mul_add(4, i), (word >> 1).to_u64().ge(p.threshold().get()));
        store_byte_if(index.lt(p.len().get()), p.flags().get() + index, is_set.select::<u32>(1, 0));
    }
}
