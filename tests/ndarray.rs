//! Views pass to and from ndarray with no copy.

mod common;

use common::assert_refused;
use monokern::{Conv, ErrorKind, Layout, Result, Tensor, View, ViewMut};
use ndarray_0_17::{
    Array, ArrayD, ArrayView2, ArrayViewD, ArrayViewMut2, ArrayViewMutD, Axis, Slice, array, s,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// For each axis a length, the first index to keep and a step; then the order of the axes.
fn arrangement() -> impl Strategy<Value = (Vec<(usize, isize, isize)>, Vec<usize>)> {
    let axis = (1..5usize, 0..2isize, prop::sample::select(vec![1, 2, -1, -3]));
    vec(axis, 0..5).prop_flat_map(|axes| {
        let order = Just(Vec::from_iter(0..axes.len())).prop_shuffle();
        (Just(axes), order)
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_view_makes_the_round_trip((axes, order) in arrangement()) {
        let shape = Vec::from_iter(axes.iter().map(|axis| axis.0));
        let mut whole = ArrayD::from_shape_vec(&*shape, (0..shape.iter().product()).map(|i: usize| i as f32).collect()).unwrap();
        let mut array = whole.view_mut();
        for (axis, &(_, start, step)) in axes.iter().enumerate() {
            array.slice_axis_inplace(Axis(axis), Slice::new(start, None, step));
        }
        let mut array = array.permuted_axes(&*order);
        let (expected, first) = (array.to_owned(), array.as_ptr());

        let view = View::try_from(array.view()).unwrap();
        prop_assert_eq!(view.to_vec().unwrap(), Vec::from_iter(expected.iter().copied()));
        prop_assert_eq!(ArrayViewD::try_from(view).unwrap(), expected.view());

        let mut back = ArrayViewMutD::try_from(ViewMut::try_from(array.view_mut()).unwrap()).unwrap();
        prop_assert!(back.is_empty() || back.as_ptr() == first);
        back += 100.0;
        prop_assert_eq!(array, expected + 100.0);
    }
}

#[test]
fn a_layer_reads_a_broadcast_array_and_writes_a_reversed_one() -> Result<()> {
    let (row, weight, mut y) =
        (array![1.0f64, 2.0, 4.0], array![[[1.0, 10.0]]], Array::zeros((2, 1, 2)));
    let x = View::try_from(row.broadcast((2, 1, 3)).unwrap())?;
    let mut reversed = ViewMut::try_from(y.slice_mut(s![.., .., ..;-1]))?;
    Conv::new().forward_into(&x, &View::try_from(weight.view())?, None, &mut reversed)?;
    assert_eq!(y, array![[[42.0, 21.0]], [[42.0, 21.0]]]);
    assert_eq!(ArrayViewD::try_from(x)?.sum(), 14.0);
    Ok(())
}

#[test]
fn what_the_other_side_cannot_hold_is_refused() -> Result<()> {
    assert_refused(
        View::try_from(ArrayD::<f32>::zeros(&[1; 9][..]).view()),
        ErrorKind::Shape,
        "shape",
    );
    assert_refused(
        ArrayView2::try_from(Tensor::<f32>::zeros(&[3])?.view()),
        ErrorKind::Shape,
        "view",
    );
    let (mut data, woven) = ([0.0f32; 8], Layout::strided(&[3, 2], &[2, 3])?);
    assert_refused(
        ArrayViewMut2::try_from(ViewMut::with_layout(&mut data, woven)?),
        ErrorKind::Layout,
        "view",
    );
    ArrayView2::try_from(View::with_layout(&data, woven)?).map(drop)
}
