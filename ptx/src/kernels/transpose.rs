//! A copy through a tile of shared memory, so that both its reads and its writes coalesce.

use super::TEAM_THREADS;
use crate::Type;
use crate::arguments::Transpose;
use crate::builder::{Element, Global, Param, Reg, Shared, barrier, block_index, thread_index};

/// The side of the square that a block transposes.
pub const TRANSPOSED_TILE: u32 = 32;

/// The elements from one line of the tile to the next: a word more, to reach the next bank.
fn pitch(size: u32) -> u32 {
    TRANSPOSED_TILE + 4u32.div_ceil(size)
}

pub fn shared_bytes(element: Type) -> u32 {
    TRANSPOSED_TILE * pitch(element.size()) * element.size()
}

pub fn transpose<T: Element, U: Element>(p: Param<Transpose>) {
    let (tile, thread) = (p.tiles().locate::<2, 2>(block_index()), thread_index());
    let (lane, line) = (thread % TRANSPOSED_TILE, thread / TRANSPOSED_TILE);
    // The thread's elements of a tensor, with the lanes along that tensor's fastest axis.
    let elements = |tensor: usize| {
        let lines = (0..TRANSPOSED_TILE).step_by((TEAM_THREADS / TRANSPOSED_TILE) as usize);
        Vec::from_iter(lines.map(|distance| {
            let index: [Reg<u32>; 2] =
                if tensor == 0 { [lane, line + distance] } else { [line + distance, lane] };
            let inside =
                |axis: usize| (tile.coordinates[axis] + index[axis]).lt(p.lens().at(axis).get());
            let address = (0..2).fold(
                p.tensors().at(tensor).get() + tile.offsets[tensor],
                |address, axis| {
                    index[axis].to_u64().mul_add(p.strides().at(tensor).at(axis).get(), address)
                },
            );
            let held = Shared::<U>::new(0).index(index[0].mul_add(pitch(U::SIZE), index[1]));
            (address, inside(0) & inside(1), held)
        }))
    };
    for (address, is_present, held) in elements(1) {
        held.store(T::convert(Global::<T>::read_only(address).load_if(is_present, 1)[0]));
    }
    barrier();
    for (address, is_present, held) in elements(0) {
        Global::new(address).store_if(is_present, &[held.load()]);
    }
}
