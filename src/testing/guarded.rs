//! Tensors whose surroundings betray a stray access.
#![expect(unsafe_code, reason = "views of a device's memory")]

use super::array::Array;
use crate::device::Access;
use crate::{Backend, Element, Layout, Tensor, TensorRef, View, ViewMut};

/// So many elements are a whole number of cache lines in every type.
pub const LINE: usize = 64;

/// What surrounds a tensor that is written. It cannot be NaN, because that is just what a kernel
/// that runs past its input would write there.
const UNWRITTEN: f64 = -24576.0;

/// The usual margins, which put a tensor's lowest element `shift` elements past a cache line.
pub fn margins(_span: usize, shift: usize) -> [usize; 2] {
    [LINE + shift, LINE]
}

/// A tensor with known values in its gaps and margins. Around an input they are NaN, so that a stray
/// read spoils a result.
pub struct Guarded<T: Element, D: Backend> {
    /// It starts on a cache line.
    memory: Tensor<T, D>,
    layout: Layout,
    lowest: usize,
    /// Where each element is in `memory`, in row-major order.
    places: Vec<usize>,
    filler: T,
}

impl<T: Element, D: Backend> Guarded<T, D> {
    /// A tensor of NaN with that many elements before its lowest and after its highest.
    pub fn new(device: &D, layout: Layout, [lowest, after]: [usize; 2], access: Access) -> Self {
        let (origin, span) = layout.span();
        let places =
            Vec::from_iter(layout.offsets().map(|at| (lowest + origin).strict_add_signed(at)));
        let filler = T::narrow(if access == Access::Write { UNWRITTEN } else { f64::NAN });
        let mut memory = vec![filler; lowest + span + after];
        places.iter().for_each(|&place| memory[place] = T::nan());
        Self { memory: upload(device, &memory), layout, lowest, places, filler }
    }

    /// A copy with the same strides, which is misaligned if `tensor` is.
    pub fn copy_of(device: &D, tensor: &TensorRef<T>, access: Access) -> Self {
        let shift = tensor.as_ptr().addr() / size_of::<T>() % LINE;
        let (mut copy, array) =
            (Self::new(device, *tensor.layout(), margins(0, shift), access), Array::of(tensor));
        copy.fill(|flat| array.values[flat]);
        copy
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Where the element whose indices are all zero is in `memory`.
    fn first(&self) -> usize {
        self.places.first().copied().unwrap_or(self.lowest)
    }

    pub fn view(&self) -> View<'_, T, D> {
        let first = self.memory.as_ptr().wrapping_add(self.first());
        // SAFETY: the elements lie in `memory`, which is borrowed.
        unsafe { View::from_raw_parts_on(self.memory.device(), first, self.layout) }.unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T, D> {
        let first = self.memory.as_mut_ptr().wrapping_add(self.first());
        // SAFETY: the elements lie in `memory`, which is borrowed mutably.
        unsafe { ViewMut::from_raw_parts_on(self.memory.device(), first, self.layout) }.unwrap()
    }

    /// Sets element `flat` of the row-major order, and any that shares its address.
    pub fn set(&mut self, flat: usize, value: f64) {
        let mut memory = self.memory();
        memory[self.places[flat]] = T::narrow(value);
        self.memory = upload(self.memory.device(), &memory);
    }

    pub fn fill(&mut self, mut value: impl FnMut(usize) -> f64) {
        let mut memory = self.memory();
        for (flat, &place) in self.places.iter().enumerate() {
            memory[place] = T::narrow(value(flat));
        }
        self.memory = upload(self.memory.device(), &memory);
    }

    /// The elements. Panics if anything around or between them has been written.
    pub fn read(&self) -> Array {
        let memory = self.memory();
        let mut rest = memory.clone();
        self.places.iter().for_each(|&place| rest[place] = self.filler);
        let is_intact =
            |value: &T| *value == self.filler || (value.is_nan() && self.filler.is_nan());
        if let Some(place) = rest.iter().position(|value| !is_intact(value)) {
            let offset = place as isize - self.lowest as isize;
            panic!("wrote outside {:?}, at {offset} from its lowest element", self.layout);
        }
        Array::new(self.layout.shape(), self.places.iter().map(|&place| memory[place].widen()))
    }

    fn memory(&self) -> Vec<T> {
        self.memory.to_vec().unwrap()
    }
}

/// Indices lie in the bits of `f64`s. What surrounds them is then out of range.
#[cfg(test)]
impl<D: Backend> Guarded<f64, D> {
    pub fn indices(&self) -> View<'_, i64, D> {
        let first = self.view().as_ptr().cast();
        // SAFETY: the elements are the view's, and any eight bytes are an `i64`.
        unsafe { View::from_raw_parts_on(self.memory.device(), first, self.layout) }.unwrap()
    }

    pub fn indices_mut(&mut self) -> ViewMut<'_, i64, D> {
        let first = self.view_mut().as_mut_ptr().cast();
        // SAFETY: the same, and they are borrowed mutably.
        unsafe { ViewMut::from_raw_parts_on(self.memory.device(), first, self.layout) }.unwrap()
    }
}

fn upload<T: Element, D: Backend>(device: &D, memory: &[T]) -> Tensor<T, D> {
    View::new(memory, &[memory.len()]).unwrap().to_device(device).unwrap()
}

impl<T: Element, D: Backend> Clone for Guarded<T, D> {
    fn clone(&self) -> Self {
        let memory = upload(self.memory.device(), &self.memory());
        Self { memory, places: self.places.clone(), ..*self }
    }
}

#[test]
#[should_panic(expected = "wrote outside")]
fn a_write_to_a_gap_is_seen() {
    let layout = Layout::strided(&[3], &[2]).unwrap();
    let mut tensor = Guarded::<f32, _>::new(&crate::Cpu, layout, [LINE; 2], Access::Write);
    tensor.memory.as_mut_slice().unwrap()[LINE + 1] = f32::NAN;
    tensor.read();
}
