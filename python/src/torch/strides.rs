//! The strides that PyTorch gives its results. Programs can see them, and compiled code asserts them.

use std::cmp::Ordering;

use monokern::{Layout, Result};

/// PyTorch's two memory formats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Contiguous,
    ChannelsLast,
}

impl Format {
    /// What `suggest_memory_format` says: whether the strides rise in the order of channels-last.
    pub fn suggested(layout: &Layout) -> Self {
        let (shape, strides, rank) = (layout.shape(), layout.strides(), layout.rank());
        if !matches!(rank, 4 | 5) || strides[1] == 0 {
            return Self::Contiguous;
        }
        let after = |least, axis: usize| {
            (strides[axis] >= least).then(|| strides[axis] * shape[axis] as isize)
        };
        let image = [1].into_iter().chain((2..rank).rev()).try_fold(0, after);
        // An image of one element looks the same in both.
        match image.is_some_and(|image| image != strides[1] && strides[0] >= image) {
            true => Self::ChannelsLast,
            false => Self::Contiguous,
        }
    }

    /// The first format in which the tensor is contiguous.
    pub fn of_dense(layout: &Layout) -> Option<Self> {
        [Self::Contiguous, Self::ChannelsLast].into_iter().find(|format| format.holds(layout))
    }

    /// What `is_contiguous` says, to which the stride of an axis of length one means nothing.
    pub fn holds(self, layout: &Layout) -> bool {
        let is_same = |dense: Layout| {
            let strides = dense.strides().iter().zip(layout.strides());
            strides.zip(layout.shape()).all(|((a, b), &len)| len == 1 || a == b)
        };
        (self == Self::Contiguous || matches!(layout.rank(), 4 | 5))
            && self.layout(layout.shape()).is_ok_and(is_same)
    }

    pub fn layout(self, shape: &[usize]) -> Result<Layout> {
        match self {
            Self::Contiguous => Layout::row_major(shape),
            Self::ChannelsLast => Layout::channels_last(shape),
        }
    }
}

/// The result of an elementwise operator on `inputs` of one shape, by `TensorIterator`'s rules.
pub fn elementwise(inputs: &[&Layout]) -> Result<Layout> {
    let first = inputs[0];
    let all_are = |format: Format| inputs.iter().all(|it| format.holds(it));
    if all_are(Format::Contiguous) {
        Layout::row_major(first.shape())
    } else if first.rank() == 4 && all_are(Format::ChannelsLast) {
        Layout::channels_last(first.shape())
    } else if inputs.iter().all(|&it| it == first) {
        like(first)
    } else {
        dense_like(inputs)
    }
}

/// What `empty_like` gives.
pub fn like(input: &Layout) -> Result<Layout> {
    let mut axes = Vec::from_iter(input.strides().iter().zip(input.shape()).filter(|it| *it.1 > 1));
    axes.sort_unstable();
    let covered = |covered, (&stride, &len)| (stride == covered).then(|| covered * len as isize);
    if axes.into_iter().try_fold(1, covered).is_some() { Ok(*input) } else { dense_like(&[input]) }
}

/// The dense layout whose axes nest as those of the first input that can tell.
fn dense_like(inputs: &[&Layout]) -> Result<Layout> {
    let shape = inputs[0].shape();
    let compare = |a: usize, b: usize| {
        let known = inputs.iter().map(|it| it.strides()).filter(|it| it[a] != 0 && it[b] != 0);
        let by_length = shape[a].cmp(&shape[b]).max(Ordering::Equal);
        known.map(|it| it[a].cmp(&it[b]).then(by_length)).find(|it| it.is_ne())
    };
    // That is no total order, so the method matters: an insertion sort that steps over ties.
    let mut order = Vec::from_iter((0..shape.len()).rev());
    for start in 1..order.len() {
        let mut moving = start;
        for earlier in (0..start).rev() {
            match compare(order[earlier], order[moving]) {
                Some(Ordering::Less) => break,
                Some(_) => order.swap(earlier, std::mem::replace(&mut moving, earlier)),
                None => {}
            }
        }
    }
    let (mut strides, mut stride) = (vec![0; shape.len()], 1);
    for axis in order {
        strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    Layout::strided(shape, &strides)
}
