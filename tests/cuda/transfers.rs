//! Copies between the host and a GPU, in any layouts and types.

use monokern::{
    Backend, Cpu, Element, ErrorKind, Layout, Result, Tensor, View, ViewMut, bf16, f16,
};

use crate::common::assert_refused;
use crate::fixtures::{ramp, values};
use crate::gpu::{gpu, gpus, simulated};

const SHAPE: [usize; 3] = [2, 3, 4];
const POOL: usize = 2 * 6 * 8;

/// Views of [`SHAPE`] in a pool of [`POOL`] elements.
#[derive(Clone, Copy, Debug)]
enum Arrangement {
    Dense,
    Permuted,
    Reversed,
    Gapped,
}

impl Arrangement {
    const ALL: [Self; 4] = [Self::Dense, Self::Permuted, Self::Reversed, Self::Gapped];

    fn of<T: Element, D: Backend>(self, pool: &mut Tensor<T, D>) -> Result<ViewMut<'_, T, D>> {
        let pool = pool.view_mut();
        match self {
            Self::Dense => pool.slice(0, 1..25)?.reshape(&SHAPE),
            Self::Permuted => pool.slice(0, 1..25)?.reshape(&[4, 2, 3])?.permute(&[1, 2, 0]),
            Self::Reversed => pool.slice(0, 1..25)?.reshape(&SHAPE)?.step_by(1, -1),
            Self::Gapped => pool.reshape(&[2, 6, 8])?.slice(1, 2..5)?.step_by(2, 2),
        }
    }
}

/// The whole of the destination's pool after a copy, so that a write to a gap shows.
fn copied<T: Element, U: Element>(
    (from, source): (&impl Backend, Arrangement),
    (to, destination): (&impl Backend, Arrangement),
) -> Result<Vec<f64>> {
    let mut sources = ramp(&[POOL]).cast::<T>()?.to_device(from)?;
    let mut pool = Tensor::full(&[POOL], U::narrow(99.0))?.to_device(to)?;
    destination.of(&mut pool)?.copy_from(&source.of(&mut sources)?)?;
    Ok(pool.to_vec()?.into_iter().map(U::widen).collect())
}

fn agrees_with_the_cpu<T: Element, U: Element>(
    from: &impl Backend,
    to: &impl Backend,
) -> Result<()> {
    for source in Arrangement::ALL {
        for destination in Arrangement::ALL {
            assert_eq!(
                copied::<T, U>((from, source), (to, destination))?,
                copied::<T, U>((&Cpu, source), (&Cpu, destination))?,
                "{source:?} on {from:?} to {destination:?} on {to:?}"
            );
        }
    }
    Ok(())
}

fn in_several_types(from: &impl Backend, to: &impl Backend) -> Result<()> {
    agrees_with_the_cpu::<f32, f32>(from, to)?;
    agrees_with_the_cpu::<f64, f16>(from, to)?;
    agrees_with_the_cpu::<bf16, f64>(from, to)
}

#[test]
fn uploads_and_downloads_take_any_layouts_and_types() -> Result<()> {
    for gpu in gpus() {
        in_several_types(&Cpu, gpu)?;
        in_several_types(gpu, &Cpu)?;
    }
    Ok(())
}

#[test]
fn so_do_copies_between_streams() -> Result<()> {
    in_several_types(&gpu(), &gpu().new_stream()?)
}

#[test]
fn so_do_copies_between_gpus() {
    simulated(&[], |_| {
        let [first, second] = [0, 1].map(|ordinal| monokern::Cuda::new(ordinal).unwrap());
        in_several_types(&first, &second).unwrap();
    });
}

#[test]
fn a_source_may_repeat_its_elements() -> Result<()> {
    let repeated = Layout::strided(&[2, 3], &[0, 1])?;
    let row = View::with_layout(&[1.0f32, 2.0, 3.0], repeated)?.to_device(&gpu())?;
    assert_eq!(values(&row), [1.0, 2.0, 3.0, 1.0, 2.0, 3.0]);
    let repeated = unsafe { View::from_raw_parts_on(&gpu(), row.as_ptr(), repeated) }?;
    assert_eq!(values(&repeated), values(&row));
    Ok(())
}

#[test]
fn channels_last_survives_a_round_trip() -> Result<()> {
    let host = ramp(&[2, 3, 4, 5]).to_channels_last()?;
    let device = host.to_device(&gpu())?;
    let back = device.to_device(&Cpu)?;
    assert_eq!([device.layout(), back.layout()], [host.layout(); 2]);
    assert_eq!(values(&back), values(&host));
    Ok(())
}

#[test]
fn scalars_empty_tensors_and_zeros() -> Result<()> {
    assert_eq!(values(&ramp(&[]).to_device(&gpu())?), [-30.0]);
    assert!(values(&ramp(&[3, 0]).to_device(&gpu())?).is_empty());
    assert_eq!(values(&Tensor::zeros_on(&gpu(), Layout::row_major(&[5])?)?), [0.0; 5]);
    Ok(())
}

#[test]
fn shapes_must_agree() -> Result<()> {
    let mut device = ramp(&[2]).to_device(&gpu())?;
    assert_refused(device.copy_from(&ramp(&[3])), ErrorKind::Shape, "source");
    assert_refused(ramp(&[3]).copy_from(&device), ErrorKind::Shape, "source");
    Ok(())
}

#[test]
fn uploads_wait_only_when_the_pinned_memory_is_full() {
    simulated(&[], |simulator| {
        let gpu = monokern::Cuda::new(0).unwrap();
        let streams = [gpu.new_stream().unwrap(), gpu];
        // Six of these fit, and their chunks do not divide the ring evenly.
        let len = (10 << 20) / 4 + 123;
        let upload = |i: usize| {
            let host = Tensor::from_vec(vec![i as f32; len], &[len]).unwrap();
            host.to_device(&streams[i % 2]).unwrap()
        };
        let mut tensors: Vec<_> = (0..6).map(upload).collect();
        assert_eq!(simulator.counter("blocking_calls"), 0);
        tensors.extend((6..14).map(upload));
        assert_ne!(simulator.counter("blocking_calls"), 0);
        assert_eq!(simulator.counter("live_pinned_bytes"), 64 << 20);
        for (i, tensor) in tensors.iter().enumerate() {
            assert!(values(tensor) == vec![i as f32; len], "upload {i}");
        }
    });
}
