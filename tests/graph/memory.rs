//! What a graph allocates and keeps.

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;

use monokern::graph::{ArrayRef, Graph, Op};
use monokern::*;

use crate::builder::Builder;

thread_local! {
    /// The bytes that this thread has allocated, and those that it has freed.
    static BYTES: Cell<[usize; 2]> = const { Cell::new([0; 2]) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        BYTES.set([BYTES.get()[0] + layout.size(), BYTES.get()[1]]);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: alloc::Layout) {
        BYTES.set([BYTES.get()[0], BYTES.get()[1] + layout.size()]);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// What `work` allocates on one thread, and how much more it leaves than it found.
fn measure(work: impl FnOnce()) -> (usize, isize) {
    let before = BYTES.get();
    Cpu::with_max_threads(1, work);
    let [allocated, freed] = [0, 1].map(|it| BYTES.get()[it] - before[it]);
    (allocated, allocated as isize - freed as isize)
}

#[test]
fn a_repeated_shape_allocates_only_its_outputs() {
    let mut b = Builder::new(DType::F32, 0);
    let x = b.input(&[2, 16, 64]);
    let wide = b.conv(&x, 24, 3);
    let normal = b.norm(&wide, -1, true);
    let mixed = b.attention(&normal, 4, None, true);
    let read = b
        .graph
        .expand(&[mixed.value], 1, |trace, inputs| trace.read(inputs[0]).map(|_| inputs.to_vec()));
    let both = b.graph.apply(Binary::Mul, &[read[0], mixed.value]);
    let y = b.graph.apply(Op::concat(2), &[both, normal.value]);
    let (executable, inputs) =
        (b.graph.compile(&Cpu, &[y]).unwrap(), [ArrayRef::from(&b.inputs[0])]);
    let run = || assert_eq!(executable.run(&inputs).unwrap()[0].shape(), [2, 24, 80]);
    measure(run);
    let ((allocated, kept), output) = (measure(run), 2 * 24 * 80 * 4);
    assert!(
        (output..output + 500).contains(&allocated) && kept == 0,
        "{allocated} bytes, of which {kept} stay"
    );
}

#[test]
fn values_share_the_arena_and_packed_weights_replace_the_loose_ones() {
    const SIZE: usize = 512 * 512 * 4;
    let mut graph = Graph::new();
    let mut y = graph.input();
    for _ in 0..12 {
        let weight = graph.constant(Tensor::full(&[512, 512], 1.0f32 / 512.0).unwrap());
        y = graph.apply(MatMul::new(), &[y, weight]);
    }
    let (executable, x) =
        (graph.compile(&Cpu, &[y]).unwrap(), Tensor::full(&[512, 512], 3.0f32).unwrap());
    let (_, kept) = measure(|| {
        assert_eq!(executable.run(&[(&x).into()]).unwrap()[0].to_vec::<f32>().unwrap()[7], 3.0)
    });
    assert!(kept < 4 * SIZE as isize, "{kept} bytes stay");
}
