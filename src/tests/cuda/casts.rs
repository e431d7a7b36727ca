//! Integers and `bool` on a GPU.
#![expect(unsafe_code, reason = "views bytes on the GPU as `bool`")]

use super::{Bench, bench, gpu};
use crate::tests::casts::check_every_pair;
use crate::tests::for_all;
use crate::{Cpu, Result, Tensor, View};

#[test]
fn every_pair_of_types_on_a_gpu() {
    for_all(24, (0..u64::MAX, bench()), |(seed, Bench(device, trial))| {
        let device = device.tuned(trial).unwrap();
        check_every_pair(&device, &device, seed).unwrap();
        device.synchronize().unwrap();
    });
}

#[test]
fn every_pair_of_types_between_devices() {
    let (first, last) = (gpu::gpu(), gpu::gpus().last().unwrap());
    for_all(4, 0..u64::MAX, |seed| {
        check_every_pair(&Cpu, &first, seed).unwrap();
        check_every_pair(&first, &Cpu, seed).unwrap();
        check_every_pair(&first, last, seed).unwrap();
    });
}

#[test]
fn any_byte_but_zero_on_a_gpu_is_true() -> Result<()> {
    let device = gpu::gpu();
    let bytes = Tensor::from_vec(vec![0u8, 1, 2, 255], &[4])?.to_device(&device)?;
    // SAFETY: `bytes` outlives the view, and a `bool` on a GPU may be any byte.
    let flags = unsafe {
        View::<bool, _>::from_raw_parts_on(&device, bytes.as_ptr().cast(), *bytes.layout())
    }?;
    assert_eq!(bytemuck::cast_slice::<bool, u8>(&flags.to_vec()?), [0, 1, 1, 1]);
    assert_eq!(flags.cast::<i32>()?.to_vec()?, [0, 1, 1, 1]);
    Ok(())
}
