//! Results that fit `f16`, from products and sums that do not.

use monokern::{
    Add, Algorithm, AvgPool, Backend, BatchNorm, Conv, Epilogue, Linear, MaxPool, PRelu,
    ParamGrads, Result, Statistics, Tensor, Unfold, f16,
};

use crate::{assert_holds, full, tensor};

/// Twice this is infinite in `f16`.
const LARGE: f64 = 49152.0;
/// Added up in order, these pass through twice `LARGE`.
const CANCELLING: [f64; 3] = [LARGE, LARGE, -LARGE];

on_each_backend!(
    layers_do_not_overflow,
    transforms_do_not_overflow,
    other_operations_do_not_overflow
);

fn layers_do_not_overflow(device: &impl Backend) -> Result<()> {
    let (linear, large) = (Linear::new(), tensor::<f16, _>(device, &[3, 1], &CANCELLING)?);
    let (row, ones) = (large.view().reshape(&[1, 3])?, full(device, &[3, 1], 1.0)?);
    assert_holds(&linear.forward(&row, &*ones.view().reshape(&[1, 3])?, None)?, &[LARGE]);
    assert_holds(&linear.backward_input(&row, &ones, &[1, 1])?, &[LARGE]);
    let (dweight, dbias) = linear.backward_params(&ones, &large, &[1, 1])?;
    assert_holds(&dweight, &[LARGE]);
    assert_holds(&dbias, &[LARGE]);

    // Only the bias, the residual, the clamp or the scale brings these back into range.
    let [x, two, minus, mut y] =
        [LARGE, 2.0, -LARGE, 0.0].map(|it| full::<f16, _>(device, &[1, 1], it).unwrap());
    assert_holds(&linear.forward(&x, &two, Some(&*minus.view().reshape(&[1])?))?, &[LARGE]);
    linear.forward_fused(&x, &two, None, &Epilogue::new().residual(&minus), &mut y)?;
    assert_holds(&y, &[LARGE]);
    linear.forward_fused(&x, &two, None, &Epilogue::new().clamp(0.0, 6.0), &mut y)?;
    assert_holds(&y, &[6.0]);
    linear.backward_params_into(&x, &two, ParamGrads::new().weight(&mut y).scale(0.25))?;
    assert_holds(&y, &[LARGE / 2.0]);
    Ok(())
}

/// Winograd's input transform adds up neighbours with factors larger than one.
fn transforms_do_not_overflow(device: &impl Backend) -> Result<()> {
    let x = full::<f16, _>(device, &[1, 64, 14, 14], LARGE)?.to_channels_last()?;
    let weight = full(device, &[64, 64, 3, 3], 1.0 / 1024.0)?;
    for algorithm in [Algorithm::Direct, Algorithm::Auto] {
        let y = Conv::new().algorithm(algorithm).forward(&x, &weight, None)?;
        assert_holds(&y, &[LARGE * 576.0 / 1024.0; 64 * 12 * 12]);
    }
    Ok(())
}

fn other_operations_do_not_overflow(device: &impl Backend) -> Result<()> {
    let large = full::<f16, _>(device, &[1, 1, 64], LARGE)?;
    for kernel in [2, 64] {
        assert_holds(&AvgPool::new(kernel).forward(&large)?, &vec![LARGE; 64 / kernel]);
    }
    assert_holds(&Add::new().scales(2.0, -1.0).forward(&large, &large)?, &[LARGE; 64]);

    // Each of the three windows holds the middle pixel, and picks it.
    let (dy, x) = (
        tensor::<f16, _>(device, &[1, 1, 3], &CANCELLING)?,
        tensor(device, &[1, 1, 3], &[0.0, 1.0, 0.0])?,
    );
    assert_holds(&MaxPool::new(3).stride(1).padding(1).backward(&x, &dy)?, &[0.0, LARGE, 0.0]);
    let columns = tensor::<f16, _>(
        device,
        &[1, 3, 3],
        &[0.0, 0.0, LARGE, 0.0, LARGE, 0.0, -LARGE, 0.0, 0.0],
    )?;
    assert_holds(&Unfold::new(3).padding(1).col2im(&columns, &[1, 1, 3])?, &[0.0, LARGE, 0.0]);

    let (x, mut dslope) = (full(device, &[1, 1, 3], -1.0)?, full(device, &[1], 0.0)?);
    let slope = full(device, &[1], 0.5)?;
    PRelu::new().backward_params_into(&x, &dy, &slope, ParamGrads::new().weight(&mut dslope))?;
    assert_holds(&dslope, &[-LARGE]);

    let x = tensor::<f16, _>(device, &[4, 1], &[LARGE, LARGE, -LARGE, -LARGE])?;
    let y: Tensor<f16, _> = BatchNorm::new().forward(&x, None, None, Statistics::batch())?;
    assert_holds(&y, &[1.0, 1.0, -1.0, -1.0]);
    Ok(())
}
