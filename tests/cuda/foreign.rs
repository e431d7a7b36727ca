//! Memory, streams and contexts that another library owns.

use std::ptr::{null, null_mut, without_provenance_mut};

use cust::sys::{cuCtxSetCurrent, cuMemsetD8Async};
use monokern::{Cpu, Cuda, ErrorKind, Layout, Linear, Result, View};

use crate::common::assert_refused;
use crate::fixtures::{linear, product, square, values};
use crate::gpu::{gpu, simulated};
use crate::neighbour::{Stream, check, current_context, set_device};

#[test]
fn the_owner_needs_only_its_own_stream() -> Result<()> {
    let (gpu, theirs) = (gpu(), Stream::new(0));
    let device = unsafe { gpu.with_raw_stream(theirs.raw()) }?;
    assert_eq!(device.raw_stream(), theirs.raw());
    for runs_on in [device.clone(), gpu.new_stream()?] {
        let x = square(&runs_on);
        let (weight, mut y) = (theirs.upload(&values(&square(&Cpu))), theirs.upload(&[0.0; 64]));
        let (weight_view, mut y_view) =
            (weight.view(&device, &[8, 8]), y.view_mut(&device, &[8, 8]));
        Linear::new().forward_into(&x, &weight_view, None, &mut y_view)?;
        assert_eq!(theirs.download(&y), product());
        theirs.free(y);

        let y = linear(&x, &weight_view);
        theirs.free(weight);
        assert_eq!(values(&y), product());
    }
    Ok(())
}

#[test]
fn work_on_a_lent_stream_follows_the_readers_of_its_tensors() -> Result<()> {
    for lent_before_the_read in [true, false] {
        let (x, mut weight) = (square(&gpu().new_stream()?), square(&gpu().new_stream()?));
        let early = lent_before_the_read.then(|| weight.device().raw_stream());
        let y = linear(&x, &weight);
        let stream = early.unwrap_or_else(|| weight.device().raw_stream());
        set_device(0);
        check(unsafe { cuMemsetD8Async(weight.as_mut_ptr() as _, 0, 4 * 64, stream.cast()) });
        assert_eq!((values(&weight), values(&y)), (vec![0.0; 64], product()));
    }
    Ok(())
}

#[test]
fn the_legacy_stream_has_two_handles() -> Result<()> {
    let other = gpu().new_stream()?;
    for handle in [null_mut(), without_provenance_mut(1)] {
        assert_eq!(unsafe { other.with_raw_stream(handle) }?, gpu());
    }
    Ok(())
}

#[test]
fn a_bad_address_is_refused() -> Result<()> {
    let (x, layout) = (square(&gpu()), Layout::row_major(&[2])?);
    for first in [null(), x.as_ptr().wrapping_byte_add(1)] {
        // SAFETY: the address is refused before any view is made of it.
        let view = unsafe { View::from_raw_parts_on(x.device(), first, layout) };
        assert_refused(view, ErrorKind::Layout, "data");
    }
    Ok(())
}

#[test]
fn a_stream_of_another_gpu_is_refused() {
    simulated(&[], |_| {
        let theirs = Stream::new(1);
        let device = unsafe { Cuda::new(0).unwrap().with_raw_stream(theirs.raw()) };
        assert_refused(device, ErrorKind::DeviceMismatch, "stream");
    });
}

#[test]
fn the_current_context_is_left_alone() {
    simulated(&[], |_| {
        set_device(1);
        for context in [current_context(), null_mut()] {
            check(unsafe { cuCtxSetCurrent(context) });
            let gpu = Cuda::new(0).unwrap();
            let y = linear(&square(&gpu), &square(&gpu.new_stream().unwrap()));
            assert_eq!(values(&y), product());
            drop(y);
            assert_eq!(current_context(), context);
        }
    });
}
