//! How much scratch plans need, and what they do with the least.

use monokern::{Conv, Cpu, Epilogue, Layout, ParamGrads, Result, Scratch, Tensor};

type DenseLayout = fn(&[usize]) -> Result<Layout>;

const DENSE_LAYOUTS: [DenseLayout; 2] = [Layout::row_major, Layout::channels_last];

#[test]
fn scratch_holds_no_patch_matrix() -> Result<()> {
    for dense in DENSE_LAYOUTS {
        for (kernel, side, groups) in [(3, 1024, 1), (11, 512, 1), (11, 4096, 1), (31, 1024, 32)] {
            let conv = Conv::new().same_padding().groups(groups);
            let image = dense(&[1, 32, side, side])?;
            let weight = dense(&[32, 32 / groups, kernel, kernel])?;
            let sizes = [
                conv.plan_forward::<f32, _>(&Cpu, &image, &weight, &image)?.scratch_size(1),
                conv.plan_backward_input::<f32, _>(&Cpu, &image, &weight, &image)?.scratch_size(1),
                conv.plan_backward_params::<f32, _>(&Cpu, &image, &image, &weight)?.scratch_size(1),
            ];
            // A patch matrix would be the image's size once for each tap.
            let one_image = image.len() * size_of::<f32>();
            assert!(sizes.iter().all(|&size| size < one_image), "{sizes:?}: {image:?}, {weight:?}");
        }
    }
    Ok(())
}

/// The results of all three passes, with scratch that is sized for `threads`.
fn results(dense: DenseLayout, threads: usize) -> Result<Vec<Vec<f32>>> {
    let zeros = |shape: &[usize]| Tensor::<f32>::zeros_on(&Cpu, dense(shape)?);
    let noise = |shape: &[usize]| {
        let mut tensor = zeros(shape)?;
        tensor.copy_from(&Tensor::from_fn(shape, |i| (i as f32).sin())?).map(|()| tensor)
    };
    let conv = Conv::new().padding(1);
    let (x, weight) = (noise(&[4, 48, 30, 30])?, noise(&[40, 48, 3, 3])?);
    let (mut y, mut dx) = (zeros(&[4, 40, 30, 30])?, zeros(x.shape())?);
    let mut dweight = zeros(weight.shape())?;

    let plan = conv.plan_forward(&Cpu, x.layout(), weight.layout(), y.layout())?;
    // A scratch need not be a whole number of elements.
    let scratch = &mut Scratch::new(plan.scratch_size(threads) + 3)?;
    plan.run(&x, &weight, None, &Epilogue::new(), &mut y, scratch)?;

    let plan = conv.plan_backward_input(&Cpu, y.layout(), weight.layout(), dx.layout())?;
    plan.run(&y, &weight, &mut dx, &mut Scratch::new(plan.scratch_size(threads))?)?;

    let plan = conv.plan_backward_params(&Cpu, x.layout(), y.layout(), dweight.layout())?;
    let scratch = &mut Scratch::new(plan.scratch_size(threads))?;
    plan.run(&x, &y, ParamGrads::new().weight(&mut dweight), scratch)?;

    [y, dx, dweight].iter().map(|tensor| tensor.to_vec()).collect()
}

#[test]
fn scratch_for_fewer_threads_than_the_pool_has_gives_the_same_results() -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
    for dense in DENSE_LAYOUTS {
        let ample = pool.install(|| results(dense, 5))?;
        for threads in [1, 2] {
            let same = pool.install(|| results(dense, threads))? == ample;
            assert!(same, "scratch for {threads} threads changed a result");
        }
    }
    Ok(())
}
