//! What can be counted of the kernels' speed without a GPU: bank conflicts and coalescing.

use std::collections::BTreeSet;

use monokern_ptx::{Engine, Kernel};

use super::gpu::{Simulator, simulated};
use crate::cuda::Tuning;
use crate::{
    BatchNorm, Conv, Cuda, Element, Layout, ParamGrads, Result, SavedStatistics, Statistics,
    Tensor, bf16, f16,
};

type Arrange = fn(&[usize]) -> Result<Layout>;
const LAYOUTS: [Arrange; 2] = [Layout::channels_last, Layout::row_major];

/// What one memory instruction cost over a profile, in wavefronts or in sectors.
#[derive(Debug)]
struct Access {
    kernel: String,
    opcode: String,
    is_in_loop: bool,
    ideal: u64,
    actual: u64,
}

impl Access {
    fn is_shared(&self) -> bool {
        self.opcode.ends_with("(destination)") || !self.opcode.contains("global")
    }
}

fn profile(simulator: &Simulator, work: impl FnOnce(&Cuda) -> Result<()>) -> Vec<Access> {
    let gpu = Cuda::new(0).unwrap();
    let text = simulator.profile(|| work(&gpu).and_then(|()| gpu.synchronize()).unwrap());
    let access = |line: &str| {
        let [kernel, _, opcode, in_loop, _, ideal, actual] = Vec::from_iter(line.split('\t'))[..]
        else {
            return None;
        };
        let [ideal, actual] = [ideal, actual].map(|cost| cost.parse().unwrap());
        Some(Access {
            kernel: kernel.into(),
            opcode: opcode.into(),
            is_in_loop: in_loop == "true",
            ideal,
            actual,
        })
    };
    text.lines().filter_map(access).collect()
}

/// The three passes of a padded convolution.
fn passes<T: Element>(gpu: &Cuda, weight: Layout) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::<T, _>::zeros_on(gpu, Layout::channels_last(shape)?);
    let (x, mut y) = (zeros(&[1, 128, 4, 32])?, zeros(&[1, 128, 4, 32])?);
    let conv = Conv::new().padding(1).groups(128 / weight.shape()[1]);
    let mut weight = Tensor::zeros_on(gpu, weight)?;
    conv.forward_into(&x, &weight, None, &mut y)?;
    conv.backward_input_into(&x, &weight, &mut y)?;
    conv.backward_params_into(&x, &y, ParamGrads::new().weight(&mut weight))
}

/// Pointwise layers, which between them read each factor along each axis, with every tile. An
/// odd `pitch` rules out vectors.
fn every_gemm<T: Element>(gpu: &Cuda, engines: &[Engine], pitch: usize) -> Result<()> {
    for (&engine, tile) in engines.iter().flat_map(|engine| (0..3).map(move |tile| (engine, tile)))
    {
        let gpu = &gpu.tuned(Tuning {
            engine: Some(engine),
            tile: Some(tile),
            splits: Some(false),
            stages: Some(false),
            ..Tuning::default()
        })?;
        for layout in LAYOUTS {
            let zeros = |shape: &[usize]| Tensor::<T, _>::zeros_on(gpu, layout(shape)?);
            let (x, weight) = (zeros(&[1, pitch, pitch])?, zeros(&[128, pitch, 1])?);
            let (x, weight) =
                (x.view().slice(1, 0..128)?.slice(2, 0..128)?, weight.view().slice(1, 0..128)?);
            let conv = Conv::new();
            conv.forward(&x, &weight, None)?;
            conv.backward_input(&x, &weight, x.shape())?;
            conv.backward_params(&x, &x, weight.shape())?;
        }
        gpu.synchronize()?;
    }
    Ok(())
}

fn gemm_accesses(simulator: &Simulator, pitch: usize) -> Vec<Access> {
    use Engine::{Fma, LegacyFma, Tensor};
    let mut accesses = profile(simulator, |gpu| {
        every_gemm::<f16>(gpu, &[Tensor, LegacyFma], pitch)?;
        every_gemm::<bf16>(gpu, &[Tensor, LegacyFma], pitch)?;
        every_gemm::<f32>(gpu, &[Tensor, Fma, LegacyFma], pitch)?;
        every_gemm::<f64>(gpu, &[Fma, LegacyFma], pitch)
    });
    accesses.retain(|access| access.kernel.contains("gemm") && access.is_in_loop);
    let profiled = BTreeSet::from_iter(accesses.iter().map(|access| access.kernel.clone()));
    let all = Kernel::all().into_iter().filter(|kernel| matches!(kernel, Kernel::Gemm(_)));
    assert_eq!(profiled, all.map(Kernel::name).collect());
    accesses
}

fn assert_ideal<'a>(accesses: impl IntoIterator<Item = &'a Access>) {
    let (mut count, mut wasteful) = (0, BTreeSet::new());
    for Access { kernel, opcode, ideal, actual, .. } in accesses {
        count += 1;
        if actual > ideal {
            wasteful.insert(format!(
                "{kernel}: {opcode} costs {:.2} times the ideal",
                *actual as f64 / *ideal as f64
            ));
        }
    }
    assert!(count > 0 && wasteful.is_empty(), "{wasteful:#?}");
}

#[test]
fn the_loops_of_every_gemm_have_no_bank_conflict_and_waste_no_sector() {
    simulated(&[], |simulator| assert_ideal(&gemm_accesses(simulator, 128)));
}

#[test]
fn fetching_single_elements_has_no_bank_conflict() {
    simulated(&[], |simulator| {
        assert_ideal(gemm_accesses(simulator, 129).iter().filter(|it| it.is_shared()))
    });
}

fn norm<T: Element>(gpu: &Cuda, layout: Arrange) -> Result<()> {
    let (norm, x) = (BatchNorm::new(), Tensor::<T, _>::zeros_on(gpu, layout(&[4, 64, 16, 16])?)?);
    let zeros = Tensor::zeros_on(gpu, Layout::row_major(&[64])?)?;
    norm.forward(&x, None, None, Statistics::batch())?;
    norm.backward(&x, &x, None, SavedStatistics::batch(&zeros, &zeros), ParamGrads::new())?;
    x.to_row_major()?.to_channels_last().map(drop)
}

#[test]
fn padded_layers_norms_and_transposes_waste_no_sector() {
    simulated(&[], |simulator| {
        let accesses = profile(simulator, |gpu| {
            // Depthwise weights are packed, or staged for all but tiny layers, with groups the fastest.
            let depthwise = Layout::strided(&[128, 1, 3, 3], &[1, 1, 384, 128])?;
            for weight in [Layout::channels_last(&[128, 128, 3, 3])?, depthwise] {
                passes::<f32>(gpu, weight).and(passes::<f16>(gpu, weight))?;
            }
            LAYOUTS
                .into_iter()
                .try_for_each(|layout| norm::<f32>(gpu, layout).and(norm::<f16>(gpu, layout)))
        });
        let is_bulk = |access: &&Access| {
            let is_one_of = |kinds: &[&str]| kinds.iter().any(|kind| access.kernel.contains(kind));
            is_one_of(&["transpose"])
                || access.is_in_loop && is_one_of(&["gemm", "depthwise", "map", "reduce"])
        };
        assert_ideal(accesses.iter().filter(is_bulk));
    });
}
