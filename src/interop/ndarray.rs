//! Views to and from ndarray's, with no copy.
#![expect(unsafe_code, reason = "raw views")]

use ndarray_0_17::{
    ArrayBase, ArrayView, ArrayViewMut, Axis, Dimension, RawData, ShapeBuilder, StrideShape,
};

use crate::{Error, ErrorKind, Layout, Result, Storable, View, ViewMut};

/// It fails if there are more than 8 axes.
///
/// ```
/// # use ndarray_0_17 as ndarray;
/// use monokern::{Relu, View, ViewMut};
/// use ndarray::{array, s};
///
/// let (x, mut y) = (array![-1.0f32, 2.0, 3.0], array![0.0, 0.0, 0.0]);
/// let reversed = View::try_from(x.slice(s![..;-1]))?;
/// Relu::new().forward_into(&reversed, &mut ViewMut::try_from(y.view_mut())?)?;
/// assert_eq!(y, array![3.0, 2.0, 0.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
impl<'a, T: Storable, I: Dimension> TryFrom<ArrayView<'a, T, I>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, I>) -> Result<Self> {
        // SAFETY: the array's borrow of these elements passes to the view.
        unsafe {
            Self::from_raw_parts(array.as_ptr(), Layout::strided(array.shape(), array.strides())?)
        }
    }
}

/// It fails if there are more than 8 axes.
impl<'a, T: Storable, I: Dimension> TryFrom<ArrayViewMut<'a, T, I>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, I>) -> Result<Self> {
        let layout = Layout::strided(array.shape(), array.strides())?;
        // SAFETY: the array's exclusive borrow of these elements passes to the view.
        unsafe { Self::from_raw_parts(array.as_mut_ptr(), layout) }
    }
}

/// It fails if `I` has another number of axes.
impl<'a, T: Storable, I: Dimension> TryFrom<View<'a, T>> for ArrayView<'a, T, I> {
    type Error = Error;

    fn try_from(view: View<'a, T>) -> Result<Self> {
        let (shape, lowest) = ascending(view.layout())?;
        // SAFETY: these are the view's elements, whose borrow passes to the array.
        let array = unsafe { Self::from_shape_ptr(shape, view.as_ptr().sub(lowest)) };
        Ok(reversed(array, view.layout()))
    }
}

/// It fails if `I` has another number of axes, or if the axes interleave in memory, which ndarray
/// does not allow in a mutable view.
impl<'a, T: Storable, I: Dimension> TryFrom<ViewMut<'a, T>> for ArrayViewMut<'a, T, I> {
    type Error = Error;

    fn try_from(mut view: ViewMut<'a, T>) -> Result<Self> {
        let layout = *view.layout();
        let (shape, lowest) = ascending(&layout)?;
        if !layout.is_empty() && interleaves(&layout) {
            let (expected, got) = ("axes that nest in memory", format_args!("{layout:?}"));
            return Err(Error::new(ErrorKind::Layout, "view", expected, got));
        }
        // SAFETY: these are the view's elements, which are distinct, and whose exclusive borrow
        // passes to the array.
        Ok(reversed(unsafe { Self::from_shape_ptr(shape, view.as_mut_ptr().sub(lowest)) }, &layout))
    }
}

/// The layout with no negative stride, as ndarray's constructors want it, and how far before the
/// first element that starts.
fn ascending<I: Dimension>(layout: &Layout) -> Result<(StrideShape<I>, usize)> {
    if let Some(rank) = I::NDIM.filter(|&rank| rank != layout.rank()) {
        return Err(Error::shape("view", format_args!("{rank} axes"), layout.shape()));
    }
    let (mut shape, mut strides) = (I::zeros(layout.rank()), I::zeros(layout.rank()));
    for (axis, (len, stride)) in layout.axes().enumerate() {
        (shape[axis], strides[axis]) = (len, if len > 1 { stride.unsigned_abs() } else { 0 });
    }
    // An empty view has no memory to move in, and ndarray gives an empty shape strides of zero.
    Ok(if layout.is_empty() {
        (shape.into(), 0)
    } else {
        (shape.strides(strides), layout.span().0)
    })
}

fn reversed<S: RawData, I: Dimension>(
    mut array: ArrayBase<S, I>,
    layout: &Layout,
) -> ArrayBase<S, I> {
    for axis in (0..layout.rank()).filter(|&axis| layout.strides()[axis] < 0) {
        array.invert_axis(Axis(axis));
    }
    array
}

/// Whether some axis steps by no more than the faster ones reach.
fn interleaves(layout: &Layout) -> bool {
    let mut reach = 0;
    layout.memory_order().rev().filter(|&axis| layout.shape()[axis] > 1).any(|axis| {
        let (stride, faster) = (layout.strides()[axis].unsigned_abs(), reach);
        reach += stride * (layout.shape()[axis] - 1);
        stride <= faster
    })
}
