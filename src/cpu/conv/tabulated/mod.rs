//! The tabulated path, for passes so small that cutting them into blocks would take much of their
//! time.
//!
//! The plan works out every address. A run stages only those tensors that the microkernel cannot use
//! where they lie, each as a whole, and multiplies on the caller's thread.

mod array;
mod draft;

pub(super) use draft::{Draft, Form, PhaseFormats};

use self::array::Array;
use self::draft::{SOURCE, TARGET, WEIGHT};
use super::forward::{Output, Stored};
use crate::backend::{Activation, Update};
use crate::cpu::gemm::{IndirectGemm, carve, carved_len, try_collect};
use crate::cpu::grid::pieces;
use crate::cpu::kernel::{Along, KernelTable, MatrixA, Real};
use crate::error::Result;
use crate::lower::Lowering;
use crate::tensor::{Layout, Raw, RawMut};

pub(super) struct Tabulated {
    lowering: Lowering,
    form: Form,
    /// Whether there are pixels of the target that no tap reaches.
    has_gaps: bool,
    /// For the source, the weight and the target. Weights that are packed have none.
    arrays: [Option<Array>; 3],
    /// The lengths of their staging buffers.
    buffers: [usize; 3],
    /// For each phase that has pixels, with its index.
    products: Vec<(usize, IndirectGemm)>,
}

impl Tabulated {
    // Out of line, it takes no stack from the planning of other paths.
    #[inline(never)]
    pub fn new(&Draft { lowering, form, arrays, ref products, .. }: &Draft) -> Result<Box<Self>> {
        let tables = products.iter().map(|(phase, loops)| Ok((*phase, loops.tabulate()?)));
        // Only a run knows whether it may overwrite a gradient, and dot products add to a slice.
        let is_in_place = |i: usize, array: Array| {
            array.is_in_place && (i != form.operands()[2] || (i == TARGET && form != Form::Dot))
        };
        let buffers = [SOURCE, WEIGHT, TARGET]
            .map(|i| arrays[i].filter(|&it| !is_in_place(i, it)).map_or(0, |it| it.len()));
        let (has_gaps, products) = (lowering.needs_fill(), try_collect(products.len(), tables)?);
        Ok(Box::new(Self { lowering, form, has_gaps, arrays, buffers, products }))
    }

    pub fn scratch_len(&self) -> usize {
        carved_len(&self.buffers)
    }

    fn array(&self, tensor: usize) -> &Array {
        self.arrays[tensor].as_ref().expect("only packed weights have no array")
    }

    /// The array that holds an activation or the weight.
    #[inline]
    fn read<'a, A: Real>(
        &self,
        kernels: &KernelTable,
        tensor: usize,
        view: &Raw<'a>,
        buffer: &'a mut [A],
    ) -> &'a [A] {
        let lower = |view| match tensor {
            WEIGHT => self.lowering.oriented_weights(view),
            _ => self.lowering.activations(view, 0),
        };
        self.array(tensor).read(kernels, view, lower, buffer)
    }

    /// Runs the forward pass or the input gradient, with weights that are `dense`, or `packed` for
    /// each phase.
    pub fn correlate<A: Real>(
        &self,
        kernels: &KernelTable,
        source: &Raw,
        (dense, packed): (Option<&Raw>, &[Stored]),
        output: &Output<A>,
        target: &mut RawMut,
        mut scratch: &mut [A],
    ) {
        let [source_buffer, weight_buffer, buffer] = carve(&mut scratch, self.buffers);
        let source = self.read(kernels, SOURCE, source, source_buffer);
        let staged_weights = dense.filter(|_| self.arrays[WEIGHT].is_some());
        let weights = staged_weights.map(|it| self.read(kernels, WEIGHT, it, weight_buffer));
        let (array, buffer) = (self.array(TARGET), &mut buffer[..self.buffers[TARGET]]);
        if buffer.is_empty() {
            return self.sum(kernels, source, (weights, packed), output, target);
        }
        if self.form == Form::Dot {
            let weights = *dense.expect("the format keeps dense weights");
            let [outputs, inputs] = [0, 1].map(|axis| weights.shape()[axis]);
            let source = MatrixA::dense(source, self.array(SOURCE).len() / inputs, inputs);
            buffer.fill(A::zero());
            A::table(kernels).add_dot_products(source, weights, (buffer, [outputs, 1]));
        }
        let (mut sums, target) =
            (RawMut::flat(buffer), self.lowering.activations(target.reborrow(), 0));
        self.sum(kernels, source, (weights, packed), output, &mut sums);
        kernels.copy(array.place(sums, target.shape()).as_raw(), target);
    }

    /// Runs the products into `sums`, a dense view of the target's array, and applies the epilogue.
    fn sum<A: Real>(
        &self,
        kernels: &KernelTable,
        source: &[A],
        (dense, packed): (Option<&[A]>, &[Stored]),
        output: &Output<A>,
        sums: &mut RawMut,
    ) {
        let (table, array) = (A::table(kernels), self.array(TARGET));
        let &[n, d, h, w, groups, outputs] = array.layout.shape() else {
            unreachable!("it has six axes")
        };
        if self.has_gaps {
            kernels.zero(sums.reborrow());
        }
        let has_only_bias = matches!(output.activation, Activation::Identity);
        let is_fused = has_only_bias && self.form == Form::Direct && groups == 1 && !self.has_gaps;
        for (phase, product) in &self.products {
            let weights = dense.unwrap_or_else(|| packed[*phase].ready());
            let operands =
                if self.form == Form::Planar { [weights, source] } else { [source, weights] };
            product.run(table.gemm, operands, sums, output.bias.filter(|_| is_fused));
        }
        if let Some(residual) = &output.residual {
            let residual = self.lowering.activations(*residual, 0);
            kernels.add(residual, array.place(sums.reborrow(), residual.shape()).into_sums(), 1.0);
        }
        if is_fused || output.bias.is_none() {
            return;
        }
        let (along, [count, rows, columns]) = match self.form {
            Form::Planar => (Along::Rows, [n, groups * outputs, d * h * w]),
            _ => (Along::Columns, [1, n * d * h * w, groups * outputs]),
        };
        for image in pieces(0..count * rows, rows) {
            let all = sums.reborrow().with_dense_layout(Layout::dense(&[count * rows, columns]));
            output.finish(table, (all.narrow(0, image), along), 0);
        }
    }

    /// Computes the gradient of the weight from the source and the target.
    pub fn gradient<A: Real>(
        &self,
        kernels: &KernelTable,
        [source, target]: &[Raw; 2],
        (dweight, update): (RawMut, Update),
        mut scratch: &mut [A],
    ) {
        let [source_buffer, buffer, target_buffer] = carve(&mut scratch, self.buffers);
        let source = self.read(kernels, SOURCE, source, source_buffer);
        let target = self.read(kernels, TARGET, target, target_buffer);
        let operands =
            if self.form == Form::GradientByOutputs { [source, target] } else { [target, source] };
        let (array, mut dweight) = (self.array(WEIGHT), self.lowering.grouped_weights(dweight));
        let multiply =
            |c: &mut RawMut| self.products[0].1.run(A::table(kernels).gemm, operands, c, None);
        if array.is_in_place
            && update == Update::STORE
            && array.layout.same_addresses(dweight.layout())
        {
            return multiply(&mut dweight);
        }
        let mut sums = RawMut::flat(&mut buffer[..array.len()]);
        multiply(&mut sums);
        kernels.update(array.place(sums, dweight.shape()).as_raw(), dweight, update);
    }
}
