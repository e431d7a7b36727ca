//! Calls on a stream that is capturing a CUDA graph.
//!
//! A capture restricts every thread, so each test has a process of its own.

use monokern::{
    Algorithm, Backend, BatchNorm, Conv, Cpu, Epilogue, ErrorKind, Layout, Relu, Result,
    Statistics, Tensor,
};

use crate::common::assert_refused;
use crate::fixtures::{ramp, values};
use crate::gpu::{alone, gpu};
use crate::neighbour::Stream;

const SHAPE: [usize; 3] = [2, 600, 4];

type Outputs<D> = [Tensor<f32, D>; 2];

/// A plan whose weights and scratch belong to `owner`, and a norm that takes temporary memory.
fn block<D: Backend>(
    owner: &D,
) -> Result<impl FnMut(&Tensor<f32, D>, &mut Outputs<D>) -> Result<()>> {
    let (layout, weight) = (Layout::row_major(&SHAPE)?, ramp(&[600, 600, 1]).to_device(owner)?);
    let plan = Conv::new()
        .algorithm(Algorithm::Direct)
        .pack(&layout, &weight, None)?
        .plan(&layout, &layout)?;
    let mut scratch = plan.scratch()?;
    Ok(move |x: &Tensor<f32, D>, [y, normalized]: &mut Outputs<D>| {
        plan.run(x, &Epilogue::new(), y, &mut scratch)?;
        BatchNorm::new().forward_into(y, None, None, Statistics::batch(), normalized)
    })
}

#[test]
fn a_graph_of_a_planned_run_computes_anew_at_each_launch() {
    alone(&[], || {
        let (gpu, stream) = (gpu(), Stream::new(0));
        let device = unsafe { gpu.with_raw_stream(stream.raw()) }.unwrap();
        let zeros =
            || Tensor::<f32, _>::zeros_on(&device, Layout::row_major(&SHAPE).unwrap()).unwrap();
        for owner in [&gpu, &gpu.new_stream().unwrap(), &device] {
            let (mut run, mut x, mut outputs) =
                (block(owner).unwrap(), zeros(), [zeros(), zeros()]);
            let graph = stream.capture(|| run(&x, &mut outputs).unwrap());
            for input in [ramp(&SHAPE), Relu::new().forward(&ramp(&SHAPE)).unwrap()] {
                let mut expected = [(); 2].map(|()| ramp(&SHAPE));
                block(&Cpu).unwrap()(&input, &mut expected).unwrap();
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
fn copies_with_the_host_are_refused_and_the_capture_goes_on() {
    alone(&[], || {
        let (gpu, stream) = (gpu(), Stream::new(0));
        let device = unsafe { gpu.with_raw_stream(stream.raw()) }.unwrap();
        let [x, mut y] = [(); 2].map(|()| ramp(&[8]).to_device(&device).unwrap());
        stream.launch(stream.capture(|| {
            assert_refused(y.copy_from(&ramp(&[8])), ErrorKind::Unsupported, "stream");
            assert_refused(x.to_vec(), ErrorKind::Unsupported, "stream");
            Relu::new().forward_into(&x, &mut y).unwrap();
        }));
        assert_eq!(values(&y), [0.0; 8]);
    });
}
