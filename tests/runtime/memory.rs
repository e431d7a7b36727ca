//! What a workspace keeps, and what it frees.
#![expect(unsafe_code, reason = "an allocator")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use monokern::{Cpu, Result};

use crate::nets::{expected, fed, steps};

/// Plans, scratch and this test's tensors are at least this large, and the rest is smaller.
const LARGE: usize = 4096;

thread_local! {
    /// How many large blocks the thread has allocated, and how many it has freed.
    static COUNTS: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

struct Counting;

fn note(kind: usize, layout: Layout) {
    let mut counts = COUNTS.get();
    counts[kind] += usize::from(layout.size() >= LARGE);
    COUNTS.set(counts);
}

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(0, layout);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        note(1, layout);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_net_keeps_its_outputs_and_scratch_until_the_workspace_is_dropped() -> Result<()> {
    // A small layer would need no scratch.
    const SHAPE: &[usize] = &[1, 16, 40000];
    // The threads and their own buffers outlive any workspace.
    expected(SHAPE)?;
    let [allocated, freed] = COUNTS.get();
    let workspace = fed(&Cpu, SHAPE)?;
    workspace.create_net("net", steps())?;
    let allocations = |run: &dyn Fn() -> Result<()>| {
        let before = COUNTS.get()[0];
        run().map(|()| COUNTS.get()[0] - before)
    };
    let run_net = || workspace.run_net("net");
    assert!(allocations(&run_net)? >= 3);
    assert_eq!(allocations(&run_net)?, 0);
    drop(workspace);
    assert_eq!(COUNTS.get()[0] - allocated, COUNTS.get()[1] - freed);
    Ok(())
}
