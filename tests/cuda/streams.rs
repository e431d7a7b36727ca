//! Calls whose arguments belong to different streams.

use std::thread;

use monokern::{
    Backend, BatchNorm, Cpu, Cuda, Epilogue, Layout, Linear, ParamGrads, Result, Statistics, Tensor,
};

use crate::fixtures::{clear, linear, product, ramp, square, values};
use crate::gpu::{gpu, gpus, simulated};

#[test]
fn devices_are_equal_if_they_are_one_stream() -> Result<()> {
    let (gpu, stream) = (gpu(), gpu().new_stream()?);
    assert_eq!((&gpu, &stream), (&Cuda::new(0)?, &stream.clone()));
    assert_ne!(stream, gpu);
    assert_ne!(stream, gpu.new_stream()?);
    assert_eq!(format!("{gpu:?}"), "Cuda(0)");
    Ok(())
}

#[test]
fn a_result_belongs_to_the_stream_of_the_first_tensor() -> Result<()> {
    let (x, weight) = (square(&gpu().new_stream()?), square(&gpu()));
    assert_eq!(linear(&x, &weight).device(), x.device());
    assert_eq!(Linear::new().pack(x.layout(), &weight, None)?.forward(&x)?.device(), x.device());
    Ok(())
}

#[test]
fn a_read_comes_before_the_next_write_or_free() -> Result<()> {
    for gpu in gpus() {
        let afterwards: [fn(Tensor<f32, Cuda>); 3] = [
            drop,
            |mut weight| clear(&mut weight),
            |mut weight| {
                let x = square(&weight.device().new_stream().unwrap());
                Linear::new().forward_into(&x, &x, None, &mut weight).unwrap();
            },
        ];
        for after in afterwards {
            let (x, weight) = (square(&gpu.new_stream()?), square(gpu));
            let y = linear(&x, &weight);
            after(weight);
            gpu.synchronize()?;
            assert_eq!(values(&y), product());
        }
    }
    Ok(())
}

#[test]
fn so_do_the_reads_of_many_streams() -> Result<()> {
    let mut weight = square(&gpu().new_stream()?);
    let read = |_| Ok(linear(&square(&gpu().new_stream()?), &weight));
    let results = (0..40).map(read).collect::<Result<Vec<_>>>()?;
    clear(&mut weight);
    assert_eq!(values(&weight), [0.0; 64]);
    results.iter().for_each(|y| assert_eq!(values(y), product()));
    Ok(())
}

/// Runs calls with every kind of argument, each on the next device, and returns what they wrote.
fn with_every_kind_of_argument<D: Backend>(device: impl Fn() -> D) -> Result<[Vec<f32>; 6]> {
    let (square, row) = (|| square(&device()), || ramp(&[8]).to_device(&device()));
    let (x, layout) = (square(), Layout::row_major(&[8, 8])?);
    let (mut y, mut dweight, mut dbias) = (square(), square(), row()?);
    let plan = Linear::new().plan_forward(&device(), &layout, &layout, &layout)?;
    let mut scratch = plan.scratch()?;
    let (residual, slopes) = (square(), row()?);
    let epilogue = Epilogue::new().residual(&residual).prelu(&slopes);
    plan.run(&x, &square(), Some(&*row()?), &epilogue, &mut y, &mut scratch)?;
    drop((residual, slopes, scratch, plan));

    let grads = ParamGrads::new().weight(&mut dweight).bias(&mut dbias).accumulate(true);
    Linear::new().backward_params_into(&square(), &x, grads)?;

    let (mut running, mut saved) = (row()?, row()?);
    let mut pair = Tensor::from_fn(&[2, 8], |i| (i / 8 * 4) as f32)?.to_device(&device())?;
    let statistics = Statistics::batch().update_mean(&mut running).save_mean(&mut saved);
    let norm = BatchNorm::new().eps(0.0).momentum(0.5);
    norm.forward_in_place(&mut pair, Some(&*row()?), Some(&*row()?), statistics)?;
    Ok([y, dweight, dbias, running, saved, pair].map(|tensor| values(&tensor)))
}

#[test]
fn every_argument_may_have_a_stream_of_its_own() -> Result<()> {
    let expected = with_every_kind_of_argument(|| Cpu)?;
    for gpu in gpus() {
        assert_eq!(with_every_kind_of_argument(|| gpu.new_stream().unwrap())?, expected);
    }
    Ok(())
}

#[test]
fn readers_do_not_wait_for_each_other() {
    simulated(&[], |simulator| {
        let gpu = Cuda::new(0).unwrap();
        let weight = square(&gpu);
        let layer = Linear::new().pack(weight.layout(), &weight, None).unwrap();
        let [first, second] = [(); 2].map(|()| square(&gpu.new_stream().unwrap()));
        gpu.synchronize().unwrap();
        let earlier = (linear(&first, &weight), layer.forward(&first).unwrap());
        let queued = simulator.counter("queued_operations");
        let later = (linear(&second, &weight), layer.forward(&second).unwrap());
        second.device().synchronize().unwrap();
        // All that has run of what was queued then is the second stream's allocation and upload.
        assert_eq!(simulator.counter("queued_operations"), queued - 2);
        for y in [earlier.0, earlier.1, later.0, later.1] {
            assert_eq!(values(&y), product());
        }
    });
}

#[test]
fn threads_share_weights_and_streams() -> Result<()> {
    let (shared, mut weight) = (gpu().new_stream()?, square(&gpu().new_stream()?));
    let work = |device: Cuda| (0..4).map(|_| linear(&square(&device), &weight)).collect::<Vec<_>>();
    let devices = [gpu(), shared.clone(), shared, gpu().new_stream()?, weight.device().clone()];
    let results = thread::scope(|scope| {
        devices.map(|device| scope.spawn(|| work(device))).map(|thread| thread.join().unwrap())
    });
    clear(&mut weight);
    assert_eq!(values(&weight), [0.0; 64]);
    results.iter().flatten().for_each(|y| assert_eq!(values(y), product()));
    Ok(())
}
