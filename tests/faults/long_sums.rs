//! Sums of more than 2^24 ones, of which a running total in `f32` would lose the rest.

use monokern::{
    AvgPool, Backend, BatchNorm, Conv, Linear, PRelu, ParamGrads, Result, SavedStatistics,
    Statistics, Tensor, TensorRef, specialize,
};

use crate::full;

const ROWS: usize = 17;
const COLUMNS: usize = 1 << 20;
const TERMS: usize = ROWS * COLUMNS;

#[track_caller]
fn assert_near(what: &str, got: &TensorRef<f32, impl Backend>, expected: usize) {
    for got in got.to_vec().unwrap() {
        assert!((got / expected as f32 - 1.0).abs() < 1e-4, "{what} is {got}, not {expected}");
    }
}

on_each_backend!(reductions);

/// A GPU's products would take too long on the simulator. tests/cuda/extremes.rs has shorter ones.
fn reductions(device: &impl Backend) -> Result<()> {
    let all = full::<f32, _>(device, &[TERMS], 1.0)?;
    let [mut first, mut second] = [(); 2].map(|()| full::<f32, _>(device, &[1], 0.0).unwrap());
    let (zero, one) = (full(device, &[1], 0.0)?, full(device, &[1], 1.0)?);
    for shape in [[TERMS, 1, 1], [1, 1, TERMS]] {
        let ones = all.view().reshape(&shape)?;
        Conv::new().backward_params_into(&ones, &ones, ParamGrads::new().bias(&mut first))?;
        assert_near("a bias's gradient alone", &first, TERMS);

        BatchNorm::new().forward(&ones, None, None, Statistics::batch().save_mean(&mut first))?;
        assert_near("a mean", &first, 1);
        let grads = ParamGrads::new().weight(&mut first).bias(&mut second);
        BatchNorm::new().backward_params_into(
            &ones,
            &ones,
            SavedStatistics::batch(&zero, &one),
            grads,
        )?;
        assert_near("a norm's dweight", &first, TERMS);
        assert_near("a norm's dbias", &second, TERMS);
    }
    let (ones, negative) =
        (all.view().reshape(&[1, 1, TERMS])?, full(device, &[1, 1, TERMS], -1.0)?);
    let grads = ParamGrads::new().weight(&mut first).scale(-1.0);
    PRelu::new().backward_params_into(&negative, &ones, &one, grads)?;
    assert_near("a slope's gradient", &first, TERMS);
    assert_near("a global average", &AvgPool::new(TERMS).forward(&ones)?, 1);
    Ok(())
}

#[test]
fn a_window_that_is_not_global() -> Result<()> {
    let ones = Tensor::full(&[1, 1, TERMS], 1.0)?;
    assert_near("a long average", &AvgPool::new(TERMS - 1).stride(1).forward(&ones)?, 1);
    Ok(())
}

#[cfg(feature = "cuda")]
#[test]
fn a_gpu_refuses_a_window_that_one_thread_could_not_sum() -> Result<()> {
    let x = Tensor::<f32, _>::zeros_on(
        &crate::gpu::gpu(),
        monokern::Layout::row_major(&[1, 1, TERMS])?,
    )?;
    let error = AvgPool::new(TERMS - 1).stride(1).forward(&x).unwrap_err();
    assert_eq!((error.kind(), error.argument()), (monokern::ErrorKind::TooLarge, "kernel"));
    Ok(())
}

#[test]
fn products() -> Result<()> {
    let (all, linear) = (Tensor::full(&[TERMS], 1.0f32)?, Linear::new());
    let ones = |shape: &[usize]| all.view().reshape(shape).unwrap();
    let (row, column) = (ones(&[1, TERMS]), ones(&[TERMS, 1]));
    assert_near("y", &linear.forward(&row, &row, None)?, TERMS);
    assert_near("dx", &linear.backward_input(&row, &column, &[1, 1])?, TERMS);
    let (dweight, dbias) = linear.backward_params(&column, &column, &[1, 1])?;
    assert_near("dweight", &dweight, TERMS);
    assert_near("dbias", &dbias, TERMS);

    let image = ones(&[1, COLUMNS, ROWS]);
    assert_near("a convolution", &Conv::new().forward(&image, &image, None)?, TERMS);
    let spread = Conv::new().transposed(true).stride(2);
    assert_near(
        "a transposed one",
        &spread.forward(&ones(&[1, TERMS, 1]), &ones(&[TERMS, 1, 1]), None)?,
        TERMS,
    );
    let images = ones(&[ROWS, 1, 1024, 1024]);
    let dy = images.view().slice(2, 2..)?.slice(3, 2..)?;
    let (dweight, dbias) = Conv::new().backward_params(&images, &dy, &[1, 1, 3, 3])?;
    assert_near("its dweight", &dweight, ROWS * 1022 * 1022);
    assert_near("its dbias", &dbias, ROWS * 1022 * 1022);
    Ok(())
}

#[test]
fn products_of_a_layer_fixed_at_compile_time() -> Result<()> {
    specialize! {
        struct Tall = Linear<f32>(x: [TERMS, 1], weight: [1, 1]);
        struct Images = Conv<f32>(x: [ROWS, 1, 1024, 1024], weight: [1, 1, 1, 1]);
    }
    let ones = vec![1.0; TERMS];
    let (ones, mut dbias) = (ones[..].try_into().unwrap(), Tensor::zeros(&[1])?);
    let mut dweight = Tensor::zeros(&[1, 1])?;
    Tall::new(&dweight, None)?.backward_params(
        ones,
        ones,
        ParamGrads::new().weight(&mut dweight).bias(&mut dbias),
    )?;
    assert_near("dweight", &dweight, TERMS);
    assert_near("dbias", &dbias, TERMS);
    let mut dweight = Tensor::zeros(&[1; 4])?;
    Images::new(&dweight, None)?.backward_params(
        ones,
        ones,
        ParamGrads::new().weight(&mut dweight),
    )?;
    assert_near("a convolution's dweight", &dweight, TERMS);
    Ok(())
}
