//! Results that fit their type, from products and sums that do not.

use monokern::{
    Add, Algorithm, AvgPool, Backend, BatchNorm, Conv, Element, Epilogue, Linear, MaxPool, PRelu,
    ParamGrads, Result, SavedStatistics, Statistics, Tensor, Unfold, bf16, f16,
};

use crate::{assert_holds, full, tensor};

/// Twice this is infinite in `f16`.
const LARGE: f64 = 49152.0;
/// Added up in order, these pass through twice `LARGE`.
const CANCELLING: [f64; 3] = [LARGE, LARGE, -LARGE];

on_each_backend!(
    layers_do_not_overflow,
    transforms_do_not_overflow,
    other_operations_do_not_overflow,
    batch_norm_of_huge_values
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

/// Neither the sum of a channel, nor a distance from its mean, nor the square of that need fit `f32`.
fn batch_norm_of_huge_values(device: &impl Backend) -> Result<()> {
    let (root, third) = (2f64.sqrt(), (1.0f64 / 3.0).sqrt());
    let channels: [(&[f64], &[f64]); _] = [
        (&[1e19, -1e19], &[1.0, -1.0]),
        (&[1e20, 1.0, 2.0], &[root, -root / 2.0, -root / 2.0]),
        (&[3e38, 3e38], &[0.0, 0.0]),
        (&[3e38, -3e38, -3e38, -3e38], &[3.0 * third, -third, -third, -third]),
    ];
    for ((x, y), repeats) in channels.into_iter().flat_map(|it| [(it, 1), (it, 700)]) {
        normalizes::<f32>(device, &x.repeat(repeats), &y.repeat(repeats))?;
        normalizes::<bf16>(device, &x.repeat(repeats), &y.repeat(repeats))?;
    }

    // The gradient is about 1e-30, and the square of that would be zero.
    let x = tensor::<f32, _>(device, &[4, 1], &[1e30, 1e30, -1e30, -1e30])?;
    let (mut mean, mut invstd) = (full(device, &[1], 0.0)?, full(device, &[1], 0.0)?);
    BatchNorm::new().forward(
        &x,
        None,
        None,
        Statistics::batch().save_mean(&mut mean).save_invstd(&mut invstd),
    )?;
    let dy = tensor(device, &[4, 1], &[4.0, 0.0, 0.0, 0.0])?;
    let saved = SavedStatistics::batch(&mean, &invstd);
    let dx = BatchNorm::new().backward(&x, &dy, None, saved, ParamGrads::new())?;
    for (got, expected) in dx.to_vec()?.into_iter().zip([2.0, -2.0, 0.0, 0.0]) {
        assert!((got * 1e30 - expected).abs() < 1e-5, "{got}, not {expected}e-30");
    }
    Ok(())
}

/// Checks a channel beside an ordinary one and an infinite one, in both layouts, whole and as a part.
fn normalizes<T: Element<Acc = f32>>(device: &impl Backend, x: &[f64], y: &[f64]) -> Result<()> {
    let (len, norm) = (x.len(), BatchNorm::new());
    let x = [x, &vec![5.0; len], &vec![f64::INFINITY; len]].concat();
    let x = tensor::<T, _>(device, &[1, 3, len], &x)?;
    for x in [&x.to_channels_last()?, &x] {
        let part = norm.partial_statistics(x)?;
        for statistics in
            [Statistics::batch(), Statistics::merged(&*part.view().reshape(&[1, 3, 3])?)]
        {
            let got = norm.forward(x, None, None, statistics)?.cast::<f64>()?.to_vec()?;
            let is_near =
                |(got, y): (&f64, &f64)| (got - y).abs() <= 2.0 * T::epsilon().widen().max(1e-5);
            assert!(got.iter().zip(y).all(is_near), "{:?}, not {:?}", &got[..2], &y[..2]);
            assert!(
                got[len..2 * len].iter().all(|&y| y == 0.0)
                    && got[2 * len..].iter().all(|y| y.is_nan())
            );
        }
    }
    Ok(())
}
