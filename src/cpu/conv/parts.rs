//! Counts the parts that large layers offer to many threads.

use super::{Packed, Plan};
use crate::backend::Pass;
use crate::cpu::grid::Grid;
use crate::cpu::info::CpuInfo;
use crate::cpu::trial::Trial;
use crate::lower::volume;
use crate::op::ConvOrLinear;
use crate::{Conv, DType, Layout, Linear};

const THREADS: usize = 64;

/// The share of their time that the threads work, if each takes the next block when it is free.
fn busy_share(tasks: &Grid) -> f64 {
    let mut loads = [0; THREADS];
    tasks.blocks().for_each(|block| *loads.iter_mut().min().unwrap() += volume(block.len));
    loads.iter().sum::<usize>() as f64 / (THREADS * loads.iter().max().unwrap()) as f64
}

#[test]
fn each_benchmark_layer_above_a_gigaflop_keeps_64_threads_busy() {
    let conv = |stride, padding| Conv::new().stride(stride).padding(padding);
    let convs: [(Conv, &[usize], &[usize]); 11] = [
        (conv(2, 3), &[8, 3, 224, 224], &[64, 3, 7, 7]),
        (conv(1, 1), &[8, 64, 56, 56], &[64, 64, 3, 3]),
        (conv(1, 1), &[8, 256, 14, 14], &[256, 256, 3, 3]),
        (conv(1, 1), &[8, 512, 7, 7], &[512, 512, 3, 3]),
        (conv(2, 1), &[8, 128, 56, 56], &[128, 128, 3, 3]),
        (conv(1, 1), &[1, 128, 112, 112], &[128, 128, 3, 3]),
        (conv(1, 1), &[2, 128, 112, 112], &[128, 128, 3, 3]),
        (conv(1, 6).dilation(6), &[1, 256, 33, 33], &[256, 256, 3, 3]),
        (conv(1, 6).dilation(6), &[2, 256, 33, 33], &[256, 256, 3, 3]),
        (conv(2, 1).transposed(true), &[8, 256, 16, 16], &[256, 128, 4, 4]),
        (conv(1, 1), &[2, 80, 3000], &[384, 80, 3]),
    ];
    let linear = (ConvOrLinear::Linear(Linear::new()), &[512, 768][..], &[3072, 768][..]);
    let layers =
        convs.map(|(conv, x, w)| (ConvOrLinear::Conv(conv), x, w)).into_iter().chain([linear]);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(THREADS).build().unwrap();
    // The emulation plans as AVX-512 does, on any processor.
    let trials = [512 << 10, 1 << 20].map(|l2_bytes| Trial {
        isa: None,
        l2_bytes,
        preferred: None,
        int8_rank: 0,
    });
    let mut uneven = Vec::new();
    for (layer, x, weight) in layers {
        let [x, weight] = [x, weight].map(|shape| Layout::channels_last(shape).unwrap());
        let y = layer.output(&x, weight.shape()).unwrap();
        let problem = layer.problem(DType::F32, [&x, &weight, &y], "y").unwrap();
        let plans = || {
            let cpu = CpuInfo::current().unwrap();
            let mut packed = Packed::allocate(cpu, &problem, Pass::Forward).unwrap();
            packed.lowering.may_transform = true;
            let passes = [Pass::Forward, Pass::BackwardInput, Pass::BackwardParams];
            let plans = passes.map(|pass| Plan::new(cpu, &problem, pass));
            let plans = plans.into_iter().chain([Plan::packed(&problem, &packed)]);
            plans.map(|plan| plan.unwrap().tasks(&problem)).collect::<Vec<_>>()
        };
        for trial in trials {
            for (pass, tasks) in pool.install(|| trial.run(plans)).into_iter().enumerate() {
                assert!(!tasks.is_empty());
                let shares =
                    tasks.iter().map(|it| (x.shape().to_vec(), pass, it.count(), busy_share(it)));
                uneven.extend(shares.filter(|&(.., share)| share < 0.7));
            }
        }
    }
    assert!(uneven.is_empty(), "{uneven:?}");
}
