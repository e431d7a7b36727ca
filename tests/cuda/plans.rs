//! A run does what was planned, whatever the strides that are never used.

use monokern::{Algorithm, Backend, Conv, Cpu, Epilogue, Layout, ParamGrads, Result, Tensor};

use crate::fixtures::{ramp, values};
use crate::gpu::gpu;

/// Plans for tensors with the layout `planned`, and runs on ones with `strides`.
fn passes<D: Backend>(
    device: &D,
    conv: Conv,
    planned: Layout,
    strides: &[isize],
    weight: &[usize],
) -> Result<[Vec<f32>; 3]> {
    let (conv, layout) =
        (conv.algorithm(Algorithm::Direct), Layout::strided(planned.shape(), strides)?);
    let (mut x, mut y) = (Tensor::zeros_on(device, layout)?, Tensor::zeros_on(device, layout)?);
    x.copy_from(&ramp(planned.shape()))?;
    let mut weight = ramp(weight).to_device(device)?;

    let plan = conv.plan_forward(device, &planned, weight.layout(), &planned)?;
    plan.run(&x, &weight, None, &Epilogue::new(), &mut y, &mut plan.scratch()?)?;
    let forward = values(&y);
    let plan = conv.plan_backward_input(device, &planned, weight.layout(), &planned)?;
    plan.run(&x, &weight, &mut y, &mut plan.scratch()?)?;
    let plan = conv.plan_backward_params(device, &planned, &planned, weight.layout())?;
    plan.run(&x, &x, ParamGrads::new().weight(&mut weight), &mut plan.scratch()?)?;
    Ok([forward, values(&y), values(&weight)])
}

#[test]
fn an_axis_of_one_index_or_an_empty_tensor_may_have_other_strides() -> Result<()> {
    let padded = Conv::new().padding(1);
    for (conv, planned, strides, weight) in [
        (
            padded.groups(32),
            Layout::channels_last(&[1, 32, 1, 4096])?,
            [7, 1, 1, 32],
            [32, 1, 3, 3],
        ),
        (
            padded.padding([1, 0]),
            Layout::row_major(&[2, 16, 1, 40])?,
            [640, 40, 1, 1],
            [16, 16, 3, 1],
        ),
        (padded, Layout::row_major(&[0, 16, 8, 8])?, [1024, 1, 128, 16], [16, 16, 3, 3]),
    ] {
        let on_gpu = passes(&gpu(), conv, planned, &strides, &weight)?;
        assert!(on_gpu == passes(&Cpu, conv, planned, &strides, &weight)?, "{planned:?}");
    }
    Ok(())
}

#[test]
fn a_plan_names_its_path_though_its_last_phase_is_empty() -> Result<()> {
    let [pixel, weight] = [[1, 8, 1], [8, 8, 4]].map(|shape| Layout::row_major(&shape).unwrap());
    let plan = Conv::new().stride(2).padding(2).plan_backward_input::<f32, _>(
        &gpu(),
        &pixel,
        &weight,
        &pixel,
    )?;
    assert_eq!(plan.path(), "gemm");
    Ok(())
}
