//! Finding backends, and what they list.

use std::sync::Barrier;
use std::{ptr, thread};

use monokern::runtime::{DynBackend, DynDevice, Kind, Role};
use monokern::{Cpu, DType, ErrorKind, Result};

use crate::common::assert_refused;
use crate::{assert_mentions, tensor};

#[test]
fn every_way_to_a_backend_gives_the_same_one() -> Result<()> {
    let float = DynBackend::find(DType::F32, DynDevice::Cpu)?;
    for name in ["cpu.f32", "THNNFloatBackend", "torch.FloatTensor"] {
        assert!(ptr::eq(DynBackend::named(name)?, float), "{name}");
    }
    let double = DynBackend::of(&tensor::<f64>(&[1.0]))?;
    for name in ["THNNDoubleBackend", "torch.DoubleTensor"] {
        assert!(ptr::eq(DynBackend::named(name)?, double), "{name}");
    }
    assert_eq!(
        (double.dtype(), double.device(), double.handle()),
        (DType::F64, DynDevice::Cpu, Some(&Cpu))
    );
    Ok(())
}

#[test]
fn the_old_names_of_gpu_backends_are_listed() {
    for (dtype, names) in [
        (DType::F32, ["THNNCudaBackend", "torch.cuda.FloatTensor"]),
        (DType::F16, ["THNNCudaHalfBackend", "torch.cuda.HalfTensor"]),
        (DType::F64, ["THNNCudaDoubleBackend", "torch.cuda.DoubleTensor"]),
    ] {
        let listing =
            DynBackend::list().iter().find(|it| names.iter().all(|name| it.names().contains(name)));
        assert_eq!(listing.map(|it| (it.dtype(), it.device())), Some((dtype, DynDevice::Cuda(0))));
    }
}

#[test]
fn an_unknown_name_is_refused_with_the_known_ones() -> Result<()> {
    assert_refused(DynBackend::named("torch.IntTensor"), ErrorKind::NotFound, "backend");
    let known = Vec::from_iter(DynBackend::list().iter().flat_map(|it| it.names()).copied());
    assert_mentions(
        DynBackend::named("torch.IntTensor"),
        &[&known[..], &["torch.IntTensor"]].concat(),
    );
    assert_mentions(
        DynBackend::named("cpu.f32")?.call("conv", &[]),
        &["conv.forward", "relu.backward"],
    );
    Ok(())
}

#[test]
fn listing_loads_nothing_and_racing_threads_load_one() {
    let listing = DynBackend::list().iter().find(|it| it.names()[0] == "cpu.bf16").unwrap();
    assert!(!listing.is_loaded());
    let start = Barrier::new(8);
    let race = || {
        start.wait();
        DynBackend::named("cpu.bf16").unwrap()
    };
    let found =
        thread::scope(|scope| [(); 8].map(|()| scope.spawn(race)).map(|it| it.join().unwrap()));
    assert!(listing.is_loaded() && found.iter().all(|&backend| ptr::eq(backend, found[0])));
}

#[test]
#[cfg(not(feature = "cuda"))]
fn a_gpu_backend_says_which_feature_it_needs_each_time() {
    for _ in 0..2 {
        assert_refused(DynBackend::named("THNNCudaBackend"), ErrorKind::NoDriver, "device");
    }
    assert_mentions(DynBackend::named("THNNCudaBackend"), &["feature `cuda`"]);
}

#[test]
fn signatures_describe_their_parameters() -> Result<()> {
    let conv = DynBackend::named("cpu.f32")?.signature("conv.forward")?;
    let declaration =
        "conv.forward(x: tensor, weight: tensor, bias?: tensor, y: out tensor, conv?: Conv)";
    assert_eq!(
        (conv.operation(), conv.pass(), conv.to_string().as_str()),
        ("conv", "forward", declaration)
    );
    let y = &conv.parameters()[3];
    assert_eq!(
        (y.name(), y.kind(), y.role(), y.is_optional()),
        ("y", Kind::Tensor, Role::Output, false)
    );
    Ok(())
}

#[test]
fn the_manual_lists_every_signature() -> Result<()> {
    let listed =
        Vec::from_iter(DynBackend::named("cpu.f32")?.operations().iter().map(ToString::to_string))
            .join("\n");
    assert!(
        include_str!("../../docs/runtime.md").contains(&listed),
        "docs/runtime.md must have\n{listed}"
    );
    Ok(())
}
