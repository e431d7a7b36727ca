//! Calls on a stream that is capturing a CUDA graph.
//!
//! A capture restricts every thread, so each test has a process of its own.

use monokern::{
    Algorithm, Backend, BatchNorm, Conv, Cpu, Epilogue, ErrorKind, Layout, Linear, PackedPlan,
    Relu, Result, Scratch, Statistics, Tensor,
};

use crate::common::assert_refused;
use crate::fixtures::{ramp, values};
use crate::gpu::{alone, gpu, simulated};
use crate::neighbour::Stream;

const SHAPE: [usize; 3] = [2, 600, 4];

/// A planned layer whose weights and scratch belong to `owner`.
fn planned<D: Backend>(owner: &D) -> Result<(PackedPlan<f32, D>, Scratch<D>)> {
    let (layout, weight) = (Layout::row_major(&SHAPE)?, ramp(&[600, 600, 1]).to_device(owner)?);
    let plan = Conv::new()
        .algorithm(Algorithm::Direct)
        .pack(&layout, &weight, None)?
        .plan(&layout, &layout)?;
    plan.scratch().map(|scratch| (plan, scratch))
}

/// That layer, and a norm that takes temporary memory.
fn run<D: Backend>(
    (plan, scratch): &mut (PackedPlan<f32, D>, Scratch<D>),
    x: &Tensor<f32, D>,
    [y, normalized]: &mut [Tensor<f32, D>; 2],
) {
    plan.run(x, &Epilogue::new(), y, scratch).unwrap();
    BatchNorm::new().forward_into(y, None, None, Statistics::batch(), normalized).unwrap();
}

#[test]
fn a_graph_of_a_planned_run_computes_anew_at_each_launch() {
    alone(&[], || {
        let (gpu, stream) = (gpu(), Stream::new(0));
        let device = unsafe { gpu.with_raw_stream(stream.raw()) }.unwrap();
        let zeros =
            || Tensor::<f32, _>::zeros_on(&device, Layout::row_major(&SHAPE).unwrap()).unwrap();
        for owner in [&gpu, &gpu.new_stream().unwrap(), &device] {
            let (mut layer, mut x, mut outputs) =
                (planned(owner).unwrap(), zeros(), [zeros(), zeros()]);
            let graph = stream.capture(|| run(&mut layer, &x, &mut outputs));
            for input in [ramp(&SHAPE), Relu::new().forward(&ramp(&SHAPE)).unwrap()] {
                let mut expected = [(); 2].map(|()| ramp(&SHAPE));
                run(&mut planned(&Cpu).unwrap(), &input, &mut expected);
                x.copy_from(&input).unwrap();
                stream.launch(graph);
                assert!(values(&outputs[0]) == values(&expected[0]));
                let mut pairs = values(&outputs[1]).into_iter().zip(values(&expected[1]));
                assert!(pairs.all(|(got, expected)| (got - expected).abs() < 1e-4));
            }
        }
    });
}

#[test]
fn what_a_graph_cannot_hold_is_refused_and_the_capture_goes_on() {
    alone(&[], || {
        let (gpu, stream) = (gpu(), Stream::new(0));
        let device = unsafe { gpu.with_raw_stream(stream.raw()) }.unwrap();
        let [x, mut y] = [(); 2].map(|()| ramp(&[8]).to_device(&device).unwrap());
        let (matrix, elsewhere) =
            (ramp(&[8, 8]).to_device(&device).unwrap(), ramp(&[8]).to_device(&gpu).unwrap());
        stream.launch(stream.capture(|| {
            assert_refused(
                Linear::new().pack(x.layout(), &matrix, None),
                ErrorKind::Unsupported,
                "stream",
            );
            assert_refused(
                Relu::new().forward_into(&elsewhere, &mut y),
                ErrorKind::Unsupported,
                "stream",
            );
            assert_refused(y.copy_from(&ramp(&[8])), ErrorKind::Unsupported, "stream");
            assert_refused(x.to_vec(), ErrorKind::Unsupported, "stream");
            Relu::new().forward_into(&x, &mut y).unwrap();
        }));
        assert_eq!(values(&y), [0.0; 8]);
    });
}

#[test]
fn so_is_an_allocation_where_there_are_no_pools() {
    simulated(&[("MONOKERN_SIM_DEVICES", "sm_60")], |_| {
        let (gpu, stream) = (monokern::Cuda::new(0).unwrap(), Stream::new(0));
        let x =
            ramp(&[8]).to_device(&unsafe { gpu.with_raw_stream(stream.raw()) }.unwrap()).unwrap();
        stream
            .capture(|| assert_refused(Relu::new().forward(&x), ErrorKind::Unsupported, "stream"));
    });
}
