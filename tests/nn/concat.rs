//! Joining activations.

use monokern::nn::Context;
use monokern::{Cpu, ErrorKind, Result, Tensor};

use crate::common::assert_refused;

#[test]
fn tensors_are_joined_in_the_layout_of_the_first() -> Result<()> {
    let first = Tensor::from_fn(&[2, 2, 2], |i| i as f32)?.to_channels_last()?;
    let (empty, last) = (Tensor::zeros(&[2, 0, 2])?, Tensor::full(&[2, 1, 2], 9.0)?);
    let whole = Context::new(&Cpu).concat(&[&first, &empty, &last], 1)?;
    assert_eq!((whole.shape(), whole.strides()), (&[2, 3, 2][..], &[6, 1, 3][..]));
    assert_eq!(whole.to_vec()?, [0.0, 1.0, 2.0, 3.0, 9.0, 9.0, 4.0, 5.0, 6.0, 7.0, 9.0, 9.0]);
    Ok(())
}

#[test]
fn tensors_that_do_not_fit_are_refused() -> Result<()> {
    let (cx, x) = (Context::<f32>::new(&Cpu), Tensor::zeros(&[2, 3])?);
    assert_refused(cx.concat(&[], 0), ErrorKind::InvalidOption, "tensors");
    assert_refused(cx.concat(&[&x], 2), ErrorKind::InvalidOption, "axis");
    for shape in [&[3, 3][..], &[2], &[2, 3, 1]] {
        assert_refused(cx.concat(&[&x, &Tensor::zeros(shape)?], 1), ErrorKind::Shape, "tensors");
    }
    assert_refused(cx.input(&x)? + &Tensor::zeros(&[2])?.into(), ErrorKind::Shape, "other");
    Ok(())
}
