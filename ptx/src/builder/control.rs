//! Branches, loops and barriers.

use super::entry::Label;
use super::register::{Operand, Reg};

/// The thread's index in its block. Blocks and grids have one axis.
pub fn thread_index() -> Reg<u32> {
    special("%tid.x")
}

/// The block's index in the grid.
pub fn block_index() -> Reg<u32> {
    special("%ctaid.x")
}

fn special(name: &str) -> Reg<u32> {
    let register = Reg::undefined();
    emit!("mov.u32 {register},{name}");
    register
}

/// Waits for every thread of the block, and orders their accesses to memory.
pub fn barrier() {
    emit!("bar.sync 0");
}

/// Ends the threads in which `condition` holds. No barrier may follow.
pub fn exit_if(condition: Reg<bool>) {
    emit!("@{condition} ret");
}

/// Runs `body` where `condition` holds.
pub fn when(condition: Reg<bool>, body: impl FnOnce()) {
    let end = Label::new();
    emit!("@!{condition} bra {end}");
    body();
    end.place();
}

/// Writes `body(true)` for where `condition` holds, and `body(false)` for elsewhere.
pub fn either(condition: Reg<bool>, mut body: impl FnMut(bool)) {
    let end = Label::new();
    when(condition, || {
        body(true);
        emit!("bra {end}");
    });
    body(false);
    end.place();
}

/// Runs `body` for as long as `condition` holds before it.
pub fn repeat(condition: impl Fn() -> Reg<bool>, body: impl FnOnce()) {
    when(condition(), || {
        let start = Label::new();
        start.place();
        body();
        let again = condition();
        emit!("@{again} bra {start}");
    });
}

/// Runs `body` with each index from `start` that is below `end`, `step` apart.
pub fn for_range(
    start: impl Operand<u32>,
    end: impl Operand<u32>,
    step: impl Operand<u32>,
    body: impl FnOnce(Reg<u32>),
) {
    let index = Reg::new(start);
    repeat(
        || index.lt(end),
        || {
            body(index);
            index.increase(step);
        },
    );
}
