//! Multiplies panels on tensor cores.

use std::array::from_fn;

use super::panel::{Cursor, Panel};
use super::store::Sums;
use super::{Multiplier, warp_corner};
use crate::Major;
use crate::builder::{
    MatrixInput, Reg, Shared, WARP, load_matrices, multiply_matrices, thread_index,
};

/// The lines of a fragment, which has 32 bytes of each: four matrices of 8 lines by 16 bytes.
const LINES: u32 = 16;

/// For each side, which half of a fragment's lines and of its terms each matrix holds. These are
/// the orders in which the instruction takes its registers, so none has to be moved.
const HALVES: [[(u32, u32); 4]; 2] =
    [[(0, 0), (1, 0), (0, 1), (1, 1)], [(0, 0), (0, 1), (1, 0), (1, 1)]];

pub struct Mma {
    input: MatrixInput,
    panels: [Panel; 2],
    cursors: [Cursor; 2],
    /// For each 16 rows, for each 8 columns.
    sums: Vec<Vec<[Reg<f32>; 4]>>,
}

impl Mma {
    pub fn new(input: MatrixInput, panels: [Panel; 2]) -> Self {
        let (corner, lane) = (warp_corner(&panels), thread_index() % WARP);
        let cursors = from_fn(|side| {
            let (panel, row) = (panels[side], lane % 8);
            let halves = [(lane >> 3) & 1, lane >> 4];
            let (line, term) = (halves[side] * 8, halves[1 - side] * panel.chunk());
            let (line, term) = match (panel.major, input) {
                (Major::Terms, _) => (line + row, term),
                (Major::Lines, MatrixInput::Tf32) => (lane / 4, lane % 4),
                (Major::Lines, _) => (line, term + row),
            };
            panel.cursor(corner[side] + line, term)
        });
        let row = || Vec::from_iter((0..panels[1].lines / 2 / 8).map(|_| from_fn(|_| Reg::zero())));
        let sums = Vec::from_iter((0..panels[0].lines / 2 / LINES).map(|_| row()));
        Self { input, panels, cursors, sums }
    }

    /// The warp's fragments of one side, in the first or the second half of a step.
    fn fragments(&self, stage: Shared<u32>, side: usize, half: u32) -> Vec<[Reg<u32>; 4]> {
        let (panel, cursor) = (self.panels[side], self.cursors[side]);
        let fragment = |line: u32, term: u32| {
            let transposed = panel.major == Major::Lines;
            if transposed && self.input == MatrixInput::Tf32 {
                // `ldmatrix` transposes only 16-bit elements.
                let load = |(l, t)| cursor.at(stage, line + 8 * l, term + 4 * t).load();
                return HALVES[side].map(load);
            }
            load_matrices(cursor.at::<u32>(stage, line, term), transposed)
        };
        let lines = (0..panel.lines / 2).step_by(LINES as usize);
        lines.map(|line| fragment(line, half * panel.depth() / 2)).collect()
    }

    fn accumulate(&self, mut fragments: [Vec<[Reg<u32>; 4]>; 2]) {
        if self.input == MatrixInput::Tf32 {
            // The hardware would truncate, which biases every product.
            for bits in fragments.iter_mut().flatten().flatten() {
                *bits = Reg::from_bits(*bits).to_tf32();
            }
        }
        let [rows, columns] = fragments;
        for (sums, rows) in self.sums.iter().zip(&rows) {
            for (sums, columns) in sums.iter().zip(columns.as_flattened().as_chunks().0) {
                multiply_matrices(self.input, sums, rows, columns);
            }
        }
    }
}

impl Multiplier for Mma {
    type Acc = f32;
    const IS_BRIEF: bool = true;

    fn multiply(&self, stage: Shared<u32>, meanwhile: impl FnOnce()) {
        let fragments = |half: u32| from_fn(|side| self.fragments(stage, side, half));
        let first = fragments(0);
        meanwhile();
        self.accumulate(first);
        self.accumulate(fragments(1));
    }

    fn sums(&self) -> Sums<f32> {
        let ([row, column], lane) = (warp_corner(&self.panels), thread_index() % WARP);
        let mut sums = Sums::new([row + lane / 4, column + lane % 4 * 2], [1, 2]);
        for (i, tiles) in (0..).zip(&self.sums) {
            for (j, tile) in (0..).zip(tiles) {
                for (k, &sum) in (0..).zip(tile) {
                    sums.insert([LINES * i + k / 2 * 8, 8 * j + k % 2], sum);
                }
            }
        }
        sums
    }
}
