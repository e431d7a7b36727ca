//! Multiplies panels by fused multiply-adds, each thread on a tile of its own registers.

use std::array::from_fn;

use super::panel::{Cursor, Panel};
use super::store::Sums;
use super::{Multiplier, warp_corner};
use crate::Major;
use crate::builder::{Element, Real, Reg, Shared, for_range, thread_index};

/// A warp's lanes down the rows, and across the columns.
const LANES: [u32; 2] = [8, 4];

pub struct Fma<A> {
    panels: [Panel; 2],
    /// The thread's first row and first column.
    corner: [Reg<u32>; 2],
    /// For each of its rows, for each of its columns.
    sums: Vec<Vec<Reg<A>>>,
}

/// How many of a thread's lines are neighbours: as many as one load brings.
fn run(panel: Panel) -> u32 {
    if panel.major == Major::Lines { panel.chunk() } else { 1 }
}

impl<A: Real> Fma<A> {
    pub fn new(panels: [Panel; 2]) -> Self {
        let (warp, thread) = (warp_corner(&panels), thread_index());
        // Of four neighbouring lanes two read each address, which lets 16-byte loads pair up.
        let lanes = [(thread >> 1) & 7, (thread & 1) | ((thread >> 3) & 2)];
        let corner = from_fn(|side| lanes[side].mul_add(run(panels[side]), warp[side]));
        let [rows, columns] = from_fn(|side| panels[side].lines / 2 / LANES[side]);
        let sums = Vec::from_iter((0..rows).map(|_| (0..columns).map(|_| Reg::zero()).collect()));
        Self { panels, corner, sums }
    }

    /// How far the thread's `index`th line on a side is from its first.
    fn line(&self, side: usize, index: u32) -> u32 {
        let run = run(self.panels[side]);
        index / run * run * LANES[side] + index % run
    }

    /// A chunk of terms of each of a chunk of the thread's lines, from its `first`th.
    fn square(
        &self,
        stage: Shared<u32>,
        cursor: Cursor,
        side: usize,
        first: u32,
    ) -> Vec<Vec<Reg<A>>> {
        let chunk = self.panels[side].chunk();
        let load =
            |line, term| cursor.at(stage, self.line(side, first + line), term).load_vector(chunk);
        if self.panels[side].major == Major::Terms {
            return (0..chunk).map(|line| load(line, 0)).collect();
        }
        let terms = Vec::from_iter((0..chunk).map(|term| load(0, term)));
        (0..chunk as usize).map(|line| terms.iter().map(|lines| lines[line]).collect()).collect()
    }
}

impl<A: Real + Element> Multiplier for Fma<A> {
    type Acc = A;
    const IS_BRIEF: bool = false;

    fn multiply(&self, stage: Shared<u32>, meanwhile: impl FnOnce()) {
        meanwhile();
        let chunk = self.panels[0].chunk();
        let squares = |count: usize| (0..count as u32).step_by(chunk as usize);
        for_range(0, self.panels[0].depth(), chunk, |term| {
            let [left, right] = from_fn(|side| self.panels[side].cursor(self.corner[side], term));
            let rows =
                squares(self.sums.len()).flat_map(|first| self.square(stage, left, 0, first));
            let rows = Vec::from_iter(rows);
            // Columns come a square at a time, which leaves the registers to the sums.
            for first in squares(self.sums[0].len()) {
                let columns = self.square(stage, right, 1, first);
                for term in 0..chunk as usize {
                    for (sums, row) in self.sums.iter().zip(&rows) {
                        for (sum, column) in sums[first as usize..].iter().zip(&columns) {
                            sum.add_product(row[term], column[term]);
                        }
                    }
                }
            }
        });
    }

    fn sums(&self) -> Sums<A> {
        let mut sums = Sums::new(self.corner, self.panels.map(run));
        for (i, row) in (0..).zip(&self.sums) {
            for (j, &sum) in (0..).zip(row) {
                sums.insert([self.line(0, i), self.line(1, j)], sum);
            }
        }
        sums
    }
}
