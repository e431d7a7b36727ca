//! Where a tensor lies in a buffer.

use crate::element::Element;
use crate::error::Result;
use crate::tensor::{Layout, RawMut};

/// How the axes of `(batch, channels, spatial...)` nest in memory.
#[derive(Clone, Copy)]
pub(super) enum Order {
    RowMajor,
    ChannelsLast,
    /// For a weight, with its first axis innermost and its taps outermost.
    TapsFirst,
}

/// A dense array that holds a tensor, and perhaps margins around it.
pub(super) struct Frame {
    /// The tensor as its owner has it: row-major.
    pub tensor: Layout,
    /// The whole array.
    pub outer: Layout,
    order: Vec<usize>,
    start: Vec<usize>,
}

impl Frame {
    /// A frame with no margins.
    pub fn new(shape: &[usize], order: Order) -> Result<Self> {
        Self::with_margins(shape, order, [])
    }

    /// `margins` has the room before and after each of the first spatial axes.
    pub fn with_margins(
        shape: &[usize],
        order: Order,
        margins: impl IntoIterator<Item = [usize; 2]>,
    ) -> Result<Self> {
        let (mut outer, mut start) = (shape.to_vec(), vec![0; shape.len()]);
        for (axis, [before, after]) in (2..).zip(margins) {
            (outer[axis], start[axis]) = (before + shape[axis] + after, before);
        }
        Layout::row_major(&outer)?;
        let spatial = 2..shape.len();
        let order: Vec<_> = match order {
            Order::RowMajor => (0..shape.len()).collect(),
            Order::ChannelsLast => [0].into_iter().chain(spatial).chain([1]).collect(),
            Order::TapsFirst => spatial.chain([1, 0]).collect(),
        };
        let outer = Layout::dense_in_order(&outer, order.iter().copied());
        Ok(Self { tensor: Layout::dense(shape), outer, order, start })
    }

    /// The distance between neighbours along `axis`.
    pub fn step(&self, axis: usize) -> usize {
        self.outer.strides()[axis] as usize
    }

    /// Whether the array is just the row-major tensor.
    pub fn is_plain(&self) -> bool {
        self.outer.same_addresses(&self.tensor)
    }

    /// The tensor within `array`.
    pub fn place<'a, A: Element>(&self, array: &'a mut [A]) -> RawMut<'a> {
        RawMut::dense_in_order(array, self.outer.shape(), &self.order)
            .block(&self.start, self.tensor.shape())
    }
}
