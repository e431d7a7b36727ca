//! Backends and workspaces on GPUs.

use std::ptr;

use monokern::runtime::{DynBackend, DynDevice, DynTensor};
use monokern::{Cuda, DType, ErrorKind, Result};

use crate::common::assert_refused;
use crate::gpu::{Simulator, alone, gpu, simulated, without_driver};
use crate::nets::{expected, fed, steps};
use crate::{ramp, tensor, values};

#[test]
fn a_backend_carries_its_gpu() -> Result<()> {
    let x = DynTensor::from(ramp::<f32>(&[3], 0).to_device(&gpu().new_stream()?)?);
    let backend = DynBackend::of(&x)?;
    for name in ["THNNCudaBackend", "torch.cuda.FloatTensor"] {
        assert!(ptr::eq(DynBackend::named(name)?, backend), "{name}");
    }
    assert_eq!(backend.handle(), Some(&gpu()));
    let y = backend.zeros(*x.layout())?;
    backend.call("relu.forward", &[(&x).into(), (&y).into()])?;
    assert_eq!(values(y), [0.0, 2.0, 0.0]);
    let on_host = tensor::<f32>(&[0.0; 3]).into();
    assert_refused(
        backend.call("relu.forward", &[x.into(), on_host]),
        ErrorKind::DeviceMismatch,
        "y",
    );
    Ok(())
}

#[test]
fn a_failed_load_can_be_tried_again() {
    alone(&[("LD_LIBRARY_PATH", &without_driver())], || {
        assert_refused(DynBackend::named("THNNCudaHalfBackend"), ErrorKind::NoDriver, "device");
        assert!(DynBackend::list().iter().all(|listing| !listing.is_loaded()));
        Simulator::load();
        assert_eq!(DynBackend::named("THNNCudaHalfBackend").unwrap().dtype(), DType::F16);
        assert_refused(
            DynBackend::find(DType::F16, DynDevice::Cuda(9)),
            ErrorKind::NoDevice,
            "device",
        );
    });
}

#[test]
fn a_net_moves_between_gpus_and_dropping_frees_their_memory() {
    simulated(&[], |simulator| {
        let (gpus, shape) = ([0, 1].map(|ordinal| Cuda::new(ordinal).unwrap()), [2, 16, 9]);
        let [kept, dropped] = [(); 2].map(|()| fed(&gpus[0], &shape).unwrap());
        let live = || {
            gpus.iter().for_each(|gpu| gpu.synchronize().unwrap());
            simulator.counter("live_device_allocations")
        };
        let each = live() / 2;
        dropped.create_net("net", steps()).unwrap();
        for gpu in &gpus {
            let source = fed(gpu, &shape).unwrap();
            for name in ["x", "weight"] {
                dropped.feed(name, source.remove_blob(name)).unwrap();
            }
            dropped.run_net("net").unwrap();
            assert_eq!(values(dropped.fetch("y").unwrap()), expected(&shape).unwrap());
        }
        drop(dropped);
        assert_eq!((live(), each), (2, 2));
        assert_eq!(values(kept.fetch("x").unwrap()), ramp::<f64>(&shape, 0).to_vec().unwrap());
    });
}
