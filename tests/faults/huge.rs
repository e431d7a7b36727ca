//! Tensors of more elements than 32 bits can index.

use monokern::{
    Algorithm, AvgPool, BatchNorm, Conv, Linear, MaxPool, Relu, Result, Statistics, Tensor,
    TensorRef, f16,
};

use crate::assert_holds;

const CHANNELS: usize = 16;
const HEIGHT: usize = 8200;
const WIDTH: usize = 16384;
const LEN: usize = CHANNELS * HEIGHT * WIDTH;

/// Asserts that a dense tensor is zero but for its last elements, and then spoils those.
#[track_caller]
fn assert_ends_with(tensor: &mut TensorRef<f16>, last: &[f32]) {
    let values = tensor.as_mut_slice().unwrap();
    let (rest, end) = values.split_at_mut(values.len() - last.len());
    assert_eq!(Vec::from_iter(end.iter().map(|it| it.to_f32())), last);
    assert_eq!(rest.iter().fold(0, |bits, value| bits | value.to_bits()) << 1, 0);
    end.fill(f16::NAN);
}

#[test]
#[ignore = "needs 10 GB of memory and a minute or two; .ci/full runs it"]
fn every_operation_reaches_the_last_of_more_than_2_to_the_31_elements() -> Result<()> {
    const { assert!(LEN > 1 << 31) };
    let (mut x, mut y) = (Tensor::<f16>::zeros(&[LEN])?, Tensor::<f16>::zeros(&[LEN])?);
    x.as_mut_slice().unwrap()[LEN - 1] = f16::from_f32(4.0);
    // The last element of `x` is the last channel of the last pixel, in either layout.
    let identity =
        Tensor::from_fn(&[CHANNELS, CHANNELS], |i| f16::from(u8::from(i % (CHANNELS + 1) == 0)))?;
    let (pointwise, depthwise) = (
        identity.view().reshape(&[CHANNELS, CHANNELS, 1, 1])?,
        Tensor::full(&[CHANNELS, 1, 1, 1], f16::ONE)?,
    );
    let conv = Conv::new().algorithm(Algorithm::Direct);
    for (shape, order) in
        [([1, CHANNELS, HEIGHT, WIDTH], [0, 1, 2, 3]), ([1, HEIGHT, WIDTH, CHANNELS], [0, 3, 1, 2])]
    {
        let image = x.view().reshape(&shape)?.permute(&order)?;
        let mut check = |pass: &dyn Fn(&mut TensorRef<f16>) -> Result<()>| {
            pass(&mut y.view_mut().reshape(&shape)?.permute(&order)?)
                .map(|()| assert_ends_with(&mut y, &[4.0]))
        };
        check(&|y| conv.forward_into(&image, &pointwise, None, y))?;
        check(&|dx| conv.groups(CHANNELS).backward_input_into(&image, &depthwise, dx))?;
        check(&|y| Relu::new().forward_into(&image, y))?;

        let (mut dweight, mut dbias) = conv.backward_params(&image, &image, pointwise.shape())?;
        assert_ends_with(&mut dweight, &[16.0]);
        assert_ends_with(&mut dbias, &[4.0]);

        let means = BatchNorm::new().partial_statistics(&image)?;
        let total = means.get(&[1, CHANNELS - 1]).unwrap() * (HEIGHT * WIDTH) as f64;
        assert!((total - 4.0).abs() < 1e-5, "{total}");
        let (zeros, ones) = (Tensor::zeros(&[CHANNELS])?, Tensor::full(&[CHANNELS], 1.0)?);
        check(&|y| {
            BatchNorm::new().eps(0.0).forward_into(
                &image,
                None,
                None,
                Statistics::running(&zeros, &ones),
                y,
            )
        })?;
    }

    let rows = [LEN / CHANNELS, CHANNELS];
    Linear::new().forward_into(
        &*x.view().reshape(&rows)?,
        &identity,
        None,
        &mut *y.view_mut().reshape(&rows)?,
    )?;
    assert_ends_with(&mut y, &[4.0]);

    drop(y);
    let image = x.view().reshape(&[1, HEIGHT, WIDTH, CHANNELS])?.permute(&[0, 3, 1, 2])?;
    let corner = |pooled: Tensor<f16>| {
        pooled
            .view()
            .slice(1, CHANNELS - 1..)?
            .slice(2, HEIGHT / 4 - 1..)?
            .slice(3, WIDTH / 4 - 2..)?
            .to_tensor()
    };
    assert_holds(&corner(MaxPool::new(4).forward(&image)?)?, &[0.0, 4.0]);
    assert_holds(&corner(AvgPool::new(4).forward(&image)?)?, &[0.0, 0.25]);
    Ok(())
}
