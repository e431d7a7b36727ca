//! The dense array in which a product finds a whole tensor: the tensor itself, or a staging buffer.

use crate::cpu::gemm::{CALL, Model};
use crate::cpu::kernel::{KernelTable, Real};
use crate::lower::volume;
use crate::tensor::{Layout, Raw, RawMut, TensorDesc};

/// The room before and after a lowered tensor along each of its axes.
pub(super) type Margins = [[usize; 2]; 6];
pub(super) const NO_MARGINS: Margins = [[0; 2]; 6];

#[derive(Clone, Copy)]
pub(super) struct Array {
    /// With the margins.
    pub layout: Layout,
    /// Where the tensor starts in it.
    start: [usize; 6],
    /// The elements past its end that a partial vector reads.
    slack: usize,
    /// Whether the tensor is this array already.
    pub is_in_place: bool,
    /// Of the copy between the two, if it is not.
    pub cycles: f32,
}

impl Array {
    /// An array in the sums' type, in which the `innermost` axes come last and the others keep the
    /// order that they have in `tensor`. It is `None` if it would be far too large for the cache.
    pub fn new(
        model: &Model,
        tensor: &TensorDesc,
        innermost: &[usize],
        margins: Margins,
        slack: usize,
    ) -> Option<Self> {
        let shape: [usize; 6] =
            std::array::from_fn(|i| tensor.shape()[i] + margins[i][0] + margins[i][1]);
        let len = Some(volume(shape)).filter(|&len| len < 1 << 22)?;
        let outer = tensor.layout().memory_order().filter(|axis| !innermost.contains(axis));
        let order = outer.chain(innermost.iter().copied());
        let layout = Layout::dense_in_order(&shape, order.clone());
        let is_in_place =
            slack == 0 && tensor.dtype() == model.dtype && layout.same_addresses(tensor.layout());
        let mut cycles = 0.0;
        if !is_in_place {
            // The copy goes along the run that both have side by side, or else it transposes.
            let mut axes = order.rev().filter(|&axis| tensor.shape()[axis] > 1);
            let run = axes.clone().fold(1, |run, axis| {
                let follows = [tensor.strides()[axis], layout.strides()[axis]] == [run as isize; 2];
                if follows { run * tensor.shape()[axis] } else { run }
            });
            let axis = axes.next().unwrap_or(0);
            let copy = model.copy(tensor, axis, run.max(tensor.shape()[axis]));
            cycles = len as f32 * (copy + 0.5 * model.sweep()) + 3.0 * CALL;
        }
        Some(Self { layout, start: margins.map(|[before, _]| before), slack, is_in_place, cycles })
    }

    /// The elements of a staging buffer.
    pub fn len(&self) -> usize {
        self.layout.len() + self.slack
    }

    /// The offset of the tensor's first element.
    pub fn origin(&self) -> isize {
        self.layout.strides().iter().zip(self.start).map(|(step, at)| step * at as isize).sum()
    }

    /// The part of `array`, a dense view of all its elements, that a tensor of `shape` takes.
    #[inline]
    pub fn place<'a>(&self, array: RawMut<'a>, shape: &[usize]) -> RawMut<'a> {
        array.with_dense_layout(self.layout).block(&self.start, shape)
    }

    /// The array's elements, with zeros around `tensor`, which `lower` gives its six axes.
    #[inline]
    pub fn read<'a, A: Real>(
        &self,
        kernels: &KernelTable,
        tensor: &Raw<'a>,
        lower: impl FnOnce(Raw<'a>) -> Raw<'a>,
        buffer: &'a mut [A],
    ) -> &'a [A] {
        if self.is_in_place {
            return tensor.dense_slice().expect("the plan has checked");
        }
        let (tensor, len) = (lower(*tensor), self.layout.len());
        buffer[if tensor.layout().len() == len { len } else { 0 }..].fill(A::zero());
        kernels.copy(tensor, self.place(RawMut::flat(&mut buffer[..len]), tensor.shape()));
        buffer
    }
}
