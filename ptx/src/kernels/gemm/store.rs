//! Writes a tile of sums.
//!
//! The tile passes through shared memory, so that whatever the order of the registers and whichever
//! axis of the target is its fastest, neighbouring threads write neighbouring elements.

use std::array::from_fn;
use std::collections::BTreeMap;

use super::{Block, THREADS};
use crate::arguments::{Combine, Output};
use crate::builder::{
    Element, Global, Param, Reg, Shared, barrier, either, exit_if, for_range, thread_index, when,
};
use crate::kernels::finish::Packet;
use crate::kernels::index::Place;

const ROWS: usize = 0;
const COLUMNS: usize = 1;
/// The packets that a thread finishes together.
const BATCH: u32 = 4;

/// A thread's sums, by their distance in rows and columns from its first.
pub struct Sums<A> {
    corner: [Reg<u32>; 2],
    /// How many are neighbours, and aligned, along each axis.
    runs: [u32; 2],
    values: BTreeMap<[u32; 2], Reg<A>>,
}

impl<A> Sums<A> {
    pub fn new(corner: [Reg<u32>; 2], runs: [u32; 2]) -> Self {
        Self { corner, runs, values: BTreeMap::new() }
    }

    pub fn insert(&mut self, distance: [u32; 2], sum: Reg<A>) {
        self.values.insert(distance, sum);
    }
}

/// The elements from one line of the buffer to the next. The slack keeps a warp's writes apart.
fn pitch(tile: [u32; 2], inner: usize, size: u32) -> u32 {
    tile[inner] + if inner == COLUMNS { 32 } else { 16 } / size
}

fn buffer_bytes(tile: [u32; 2], size: u32) -> u32 {
    let bytes = |inner: usize| tile[1 - inner] * pitch(tile, inner, size) * size;
    bytes(ROWS).max(bytes(COLUMNS))
}

/// The bytes of the buffer and the [`Tables`], for sums of `size` bytes.
pub fn shared_bytes(tile: [u32; 2], size: u32) -> u32 {
    buffer_bytes(tile, size) + 16 * (tile[ROWS] + tile[COLUMNS]) + 2 * size * tile[COLUMNS]
}

/// The tile in shared memory, with the `inner` axis side by side.
struct Buffer<A> {
    memory: Shared<A>,
    tile: [u32; 2],
    inner: usize,
}

/// Some of the buffer's elements, `distance` further along the outer axis than a batch's first.
struct Piece<A> {
    distance: u32,
    is_present: Reg<bool>,
    sums: Vec<Reg<A>>,
}

impl<A: Element> Buffer<A> {
    fn fill(tile: [u32; 2], inner: usize, sums: &Sums<A>) -> Self {
        let buffer = Self { memory: Shared::new(0), tile, inner };
        let (first, run) =
            (buffer.at(sums.corner[1 - inner], sums.corner[inner]), sums.runs[inner]);
        for &start in sums.values.keys().filter(|start| start[inner] % run == 0) {
            let value = |i: u32| {
                sums.values[&from_fn(|axis| start[axis] + if axis == inner { i } else { 0 })]
            };
            let values = Vec::from_iter((0..run).map(value));
            first.at(start[1 - inner] * buffer.pitch() + start[inner]).store_vector(&values);
        }
        barrier();
        buffer
    }

    fn pitch(&self) -> u32 {
        pitch(self.tile, self.inner, A::SIZE)
    }

    fn at(&self, outer: Reg<u32>, inner: Reg<u32>) -> Shared<A> {
        self.memory.index(outer.mul_add(self.pitch(), inner))
    }

    /// The thread's place on the inner axis when each takes `width` elements. It ends if that lies
    /// past the `extents`.
    fn lane(&self, extents: [Reg<u32>; 2], width: u32) -> Reg<u32> {
        let lane = thread_index() % (self.tile[self.inner] / width) * width;
        exit_if(lane.ge(extents[self.inner]));
        lane
    }

    /// Hands `write` the thread's pieces a batch at a time, with the first's place on the outer axis.
    fn drain(
        &self,
        extents: [Reg<u32>; 2],
        lane: Reg<u32>,
        width: u32,
        write: impl FnOnce(Reg<u32>, Vec<Piece<A>>),
    ) {
        let (outer, across) = (1 - self.inner, self.tile[self.inner] / width);
        let (step, end) = (THREADS / across, extents[outer].min(self.tile[outer]));
        let batch = BATCH.min(self.tile[outer] / step);
        for_range(thread_index() / across, end, batch * step, |line| {
            let first = self.at(line, lane);
            let piece = |distance: u32| Piece {
                distance,
                is_present: (line + distance).lt(end),
                sums: first.at(distance * self.pitch()).load_vector(width),
            };
            write(line, (0..batch).map(|i| piece(i * step)).collect());
        });
    }
}

/// What belongs to each row and column of a tile, in shared memory.
struct Tables<A> {
    /// For each axis, pairs of offsets into the target and the residual.
    offsets: [Shared<u64>; 2],
    /// The columns' biases and slopes.
    coefficients: [Shared<A>; 2],
}

impl<A: Element> Tables<A> {
    fn fill<T: Element<Acc = A>>(output: Param<Output>, block: Block, tile: [u32; 2]) -> Self {
        let (thread, rows) = (thread_index(), Shared::<u64>::new(buffer_bytes(tile, A::SIZE)));
        let biases = rows.at(2 * (tile[ROWS] + tile[COLUMNS])).cast();
        let tables = Self {
            offsets: [rows, rows.at(2 * tile[ROWS])],
            coefficients: [biases, biases.at(tile[COLUMNS])],
        };
        when(thread.lt(tile[ROWS]), || {
            let place = output.rows().locate::<2, 0>(block.corner[ROWS] + thread);
            tables.offsets[ROWS].index(thread * 2).store_vector(&place.offsets);
        });
        when(thread.lt(tile[COLUMNS]), || {
            let (place, columns) = (Place::<2, 0>::origin(), output.columns().get());
            let column = (block.corner[COLUMNS] + thread).min(columns - 1);
            place.advance(output.channels().at(0), column);
            place.advance(output.channels().at(1), block.group);
            tables.offsets[COLUMNS].index(thread * 2).store_vector(&place.offsets);
            let values = output.finish().coefficients::<T>(block.group.mul_add(columns, column));
            for (table, value) in tables.coefficients.iter().zip(values) {
                table.index(thread).store(value);
            }
        });
        tables
    }
}

impl Param<Output> {
    /// The columns of each group.
    pub(super) fn columns(self) -> Param<u32> {
        self.channels().at(0).radix().value()
    }

    /// The rows and the columns from a block's corner to the end.
    pub(super) fn extents(self, block: Block) -> [Reg<u32>; 2] {
        [
            self.rows().count().get() - block.corner[ROWS],
            self.columns().get() - block.corner[COLUMNS],
        ]
    }
}

/// Finishes the sums and writes them to the target.
pub fn store<T: Element>(output: Param<Output>, block: Block, tile: [u32; 2], sums: &Sums<T::Acc>) {
    let (tables, extents) = (Tables::fill::<T>(output, block, tile), output.extents(block));
    either(output.is_transposed().is_set(), |is_transposed| {
        let inner = if is_transposed { ROWS } else { COLUMNS };
        let buffer = Buffer::fill(tile, inner, sums);
        either(output.is_aligned().is_set(), |is_aligned| {
            let width = if is_aligned { 16 / T::Acc::SIZE } else { 1 };
            let lane = buffer.lane(extents, width);
            let along = tables.offsets[inner].index(lane * 2).load_vector(2);
            let own = (!is_transposed)
                .then(|| tables.coefficients.map(|table| table.index(lane).load_vector(width)));
            buffer.drain(extents, lane, width, |line, pieces| {
                let offsets = tables.offsets[1 - inner].index(line * 2);
                let packet = |Piece { distance, is_present, sums }| {
                    let across = offsets.at(2 * distance).load_vector(2);
                    let of_line = |table: Shared<_>| {
                        vec![table.index(line).at(distance).load(); width as usize]
                    };
                    let [biases, slopes] =
                        own.clone().unwrap_or_else(|| tables.coefficients.map(of_line));
                    Packet {
                        is_present,
                        offsets: from_fn(|i| along[i] + across[i]),
                        sums,
                        biases,
                        slopes,
                    }
                };
                output.finish().store::<T>(&Vec::from_iter(pieces.into_iter().map(packet)));
            });
        });
    });
}

/// The partial sums of a block's split and group.
pub struct Split<A> {
    corner: Global<A>,
    row_bytes: Reg<u64>,
    /// From one split to the next.
    pub bytes: Reg<u64>,
}

impl<A: Element> Split<A> {
    pub fn new(p: Param<Combine>, block: Block) -> Self {
        let packet = 16 / A::SIZE;
        let row_bytes = ((p.output().columns().get() + (packet - 1)) / packet).to_u64() * 16;
        let group_bytes = row_bytes * p.output().rows().count().get().to_u64();
        let bytes = group_bytes * p.blocks().groups().value().get().to_u64();
        let address = block.split.to_u64().mul_add(bytes, p.partials().get());
        let origin = Self {
            corner: Global::new(block.group.to_u64().mul_add(group_bytes, address)),
            row_bytes,
            bytes,
        };
        Self { corner: origin.at(block.corner), ..origin }
    }

    pub fn at(&self, [row, column]: [Reg<u32>; 2]) -> Global<A> {
        self.corner
            .offset(row.to_u64().mul_add(self.row_bytes, column.to_u64() * u64::from(A::SIZE)))
    }
}

/// Stores the sums, or if they are one split of several, leaves them to be combined.
pub fn store_or_split<T: Element>(
    p: Param<Combine>,
    block: Block,
    tile: [u32; 2],
    sums: &Sums<T::Acc>,
) {
    either(p.partials().is_set(), |is_split| {
        if !is_split {
            return store::<T>(p.output(), block, tile, sums);
        }
        let (buffer, width) = (Buffer::fill(tile, COLUMNS, sums), 16 / T::Acc::SIZE);
        let (split, extents) = (Split::new(p, block), p.output().extents(block));
        let lane = buffer.lane(extents, width);
        buffer.drain(extents, lane, width, |row, pieces| {
            for Piece { distance, is_present, sums } in pieces {
                split.at([row + distance, lane]).store_if(is_present, &sums);
            }
        });
    });
}
