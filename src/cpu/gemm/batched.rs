//! The batched product of tensors with any strides.
//!
//! C is cut into blocks of MC × NC, or of several whole matrices if they are small. For each KC
//! along K, a thread stages its block of A, and multiplies it by one packed panel of B after another.

use bytemuck::cast_slice_mut;

use super::{CALL, Model, carve, carved_len, pack_b, packing_spare};
use crate::cpu::grid::{Block, even_part, fill_block_in_order, pieces};
use crate::cpu::info::CpuInfo;
use crate::cpu::kernel::{
    KLoop, KernelTable, MatrixA, MatrixB, MatrixC, Microkernel, Real, Rows, TileEpilogue,
};
use crate::cpu::parallel::{WorkQueue, threads_for};
use crate::device::Contents;
use crate::error::Result;
use crate::lower::volume;
use crate::tensor::{HostBuffer, MAX_RANK, Raw, RawMut, Strided, TensorDesc};

/// The most terms that are summed in a register. It alone decides the order of the sums.
const MOST_KC: usize = 256;
/// Enough columns to repay staging A.
const MOST_NC: usize = 512;
/// The most elements that the operands of several small matrices take, to stay in the first cache.
const SMALL_MATRICES: usize = 4096;

/// Computes `c = a · b`. The matrices are the last two axes, and all three have the same others.
/// `c` is not empty.
pub fn matmul<'a>(cpu: &CpuInfo, mut a: Raw<'a>, mut b: Raw<'a>, mut c: RawMut) -> Result<()> {
    if a.layout().is_empty() {
        cpu.kernels.zero(c);
        return Ok(());
    }
    let model = Model::new(cpu, c.dtype());
    let [x, y, z] = [a, b, c.as_raw()].map(|view| TensorDesc::of(view.dtype(), *view.layout()));
    let mut blocking = Blocking::new(&model, [x, y, z]);
    let other = Blocking::new(&model, [y, x, z].map(Strided::transposed));
    if other.cycles < blocking.cycles {
        (blocking, a, b, c) = (other, b.transposed(), a.transposed(), c.transposed());
    }
    let threads = threads_for(blocking.cycles);
    blocking.divide(c.shape(), threads);
    let per_thread = carved_len(&blocking.buffer_lens());
    let mut scratch =
        HostBuffer::new(per_thread * threads * model.dtype.size(), Contents::Leftovers)?;
    let block = &blocking.block[..c.shape().len()];
    with_real!(model.dtype, |A| {
        let queue = WorkQueue::new([(c, block)]);
        queue.run_with(
            blocking.cycles,
            scratch.elements_mut::<A>(),
            per_thread,
            |worker, scratch| {
                worker.for_each(|(block, [c])| {
                    blocking.compute(cpu.kernels, &block, [a, b], c, scratch)
                });
            },
        );
    });
    Ok(())
}

struct Blocking {
    kernel: &'static Microkernel,
    nr: usize,
    kc: usize,
    /// The shape of a block of C, whose rows are along the axis `row`.
    block: [usize; MAX_RANK],
    row: usize,
    /// Whether the tiles store straight into C.
    is_in_place: bool,
    cycles: f32,
}

impl Blocking {
    fn new(model: &Model, [a, b, c]: [TensorDesc; 3]) -> Self {
        let row = c.shape().len() - 2;
        let (batch, [m, n, k]) =
            (&c.shape()[..row], [c.shape()[row], c.shape()[row + 1], b.shape()[row]]);
        let kernel = model.kernel_for(k);
        let kc = even_part(k, MOST_KC, kernel.kr);
        let mc = even_part(m, (model.l2 / 2 / kc).min(MOST_NC), 1);
        let (nr, product) = kernel.best_nr([mc, n, kc / kernel.kr], 1);
        let nc = even_part(n, MOST_NC, nr).min(n);
        let mut block = [1; MAX_RANK];
        fill_block_in_order(
            batch,
            0..row,
            (SMALL_MATRICES / (kc * (mc + nr) + mc * nc)).max(1),
            &mut block,
        );
        let is_in_place = volume(block) == 1 && c.is_contiguous(row + 1, model.dtype);
        (block[row], block[row + 1]) = (mc, nc);

        let copy =
            |view: &TensorDesc, run| view.layout().len() as f32 * model.copy(view, row + 1, run);
        let products =
            volume(batch.iter().copied()) as f32 * (m.div_ceil(mc) as f32 * k.div_ceil(kc) as f32);
        let cycles = products * (product + CALL)
            + n.div_ceil(nc) as f32 * copy(&a, kc)
            + m.div_ceil(mc) as f32 * copy(&b, nr.min(n))
            + if is_in_place { 0.0 } else { copy(&c, nc) };
        Self { kernel, nr, kc, block, row, is_in_place, cycles }
    }

    /// Halves the blocks' longer side until the threads have a few each. That changes no sum.
    fn divide(&mut self, shape: &[usize], threads: usize) {
        let count =
            |block: &[usize]| volume(shape.iter().zip(block).map(|(len, &it)| len.div_ceil(it)));
        while threads > 1 && count(&self.block) < 4 * threads && count(&self.block) % threads != 0 {
            let [mc, nc] = self.block[self.row..].first_chunk_mut().expect("there are two axes");
            if *nc > self.nr.max(*mc) {
                *nc = nc.div_ceil(2).next_multiple_of(self.nr);
            } else if *mc >= 4 * self.kernel.mr(self.nr) {
                *mc = mc.div_ceil(2);
            } else {
                return;
            }
        }
    }

    /// The room for A, for a panel of B, for packing it, and for the sums.
    fn buffer_lens(&self) -> [usize; 4] {
        let (matrices, kc) =
            (volume(self.block[..self.row].iter().copied()), self.kc / self.kernel.kr);
        let (panel, sums) =
            (matrices * kc * self.nr, if self.is_in_place { 0 } else { volume(self.block) });
        [matrices * self.block[self.row] * kc, panel, packing_spare(self.kernel, panel), sums]
    }

    /// Computes `c`, which is this `block` of the product of `a` and `b`.
    fn compute<A: Real>(
        &self,
        kernels: &KernelTable,
        block: &Block,
        [a, b]: [Raw; 2],
        mut c: RawMut,
        mut scratch: &mut [A],
    ) {
        let &Self { kernel, nr, row, .. } = self;
        let [staged, panel, spare, sums] = carve(&mut scratch, self.buffer_lens());
        let (start, batch, [m, n]) =
            (&block.start[..row], &block.len[..row], [block.len[row], block.len[row + 1]]);
        let a = a.block(start, batch).narrow(row, block.range(row));
        let b = b.block(start, batch).narrow(row + 1, block.range(row + 1));
        for terms in pieces(0..b.shape()[row], self.kc) {
            let (a, b) = (a.narrow(row + 1, terms.clone()), b.narrow(row, terms.clone()));
            // A block that is as it would be staged is read where it lies.
            let is_ready = a.layout().is_row_major() && kernel.operand == A::DTYPE;
            let staged = a.dense_slice().filter(|_| is_ready).unwrap_or_else(|| {
                kernels
                    .fetch(a, RawMut::in_bytes(cast_slice_mut(staged), kernel.operand, a.shape()));
                staged
            });
            let (steps, epilogue) = (terms.len() / kernel.kr, TileEpilogue::plain(terms.start > 0));
            for columns in pieces(0..n, nr) {
                pack_b(
                    (kernels, kernel),
                    b.narrow(row + 1, columns.clone()),
                    [terms.len(), nr],
                    panel,
                    spare,
                );
                for i in 0..volume(batch.iter().copied()) {
                    let a = MatrixA::new(
                        kernel.packed(&staged[i * m * steps..]),
                        Rows::strided(m, steps),
                        1,
                    );
                    let b = MatrixB::new(kernel.packed(&panel[i * steps * nr..]), nr);
                    let mut whole = match self.is_in_place {
                        true => MatrixC::of_view(&mut c, &mut []),
                        false => MatrixC::in_slice(&mut sums[i * m * n..], Rows::strided(m, n), n),
                    };
                    kernel.multiply(
                        nr,
                        (a, b, KLoop::run(steps)),
                        whole.columns(columns.clone()),
                        epilogue,
                    );
                }
            }
        }
        if !self.is_in_place {
            kernels.copy(RawMut::dense(sums, c.shape()).as_raw(), c);
        }
    }
}
