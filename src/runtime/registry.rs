//! Finds backends, and loads each on first use.

use std::sync::{Mutex, RwLock};

use super::backend::{DynBackend, DynDevice};
use super::not_found;
use super::tensor::DynTensor;
use crate::element::DType;
use crate::error::Result;
use crate::sync::{lock, read, write};

/// A backend that has names, whether or not it has been loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    dtype: DType,
    device: DynDevice,
    names: &'static [&'static str],
}

/// Each has a name of ours, and those that PyTorch once had for it.
const LISTINGS: [Listing; 8] = {
    use DType::{Bf16, F16, F32, F64};
    const fn on(device: DynDevice, dtype: DType, names: &'static [&'static str]) -> Listing {
        Listing { dtype, device, names }
    }
    let (cpu, gpu) = (DynDevice::Cpu, DynDevice::Cuda(0));
    [
        on(cpu, F32, &["cpu.f32", "THNNFloatBackend", "torch.FloatTensor"]),
        on(cpu, F64, &["cpu.f64", "THNNDoubleBackend", "torch.DoubleTensor"]),
        on(cpu, F16, &["cpu.f16", "torch.HalfTensor"]),
        on(cpu, Bf16, &["cpu.bf16", "torch.BFloat16Tensor"]),
        on(gpu, F32, &["cuda.f32", "THNNCudaBackend", "torch.cuda.FloatTensor"]),
        on(gpu, F64, &["cuda.f64", "THNNCudaDoubleBackend", "torch.cuda.DoubleTensor"]),
        on(gpu, F16, &["cuda.f16", "THNNCudaHalfBackend", "torch.cuda.HalfTensor"]),
        on(gpu, Bf16, &["cuda.bf16", "torch.cuda.BFloat16Tensor"]),
    ]
};

static BACKENDS: Registry<(DType, DynDevice), DynBackend> = Registry::new();

impl DynBackend {
    /// The backend for an element type and a device.
    ///
    /// The first call loads it, once however many threads race. If that fails, the next tries again.
    pub fn find(dtype: DType, device: DynDevice) -> Result<&'static Self> {
        BACKENDS.get_or_load((dtype, device), || Self::load(dtype, device))
    }

    /// The backend for a tensor's element type and device.
    pub fn of(tensor: &DynTensor) -> Result<&'static Self> {
        Self::find(tensor.dtype(), tensor.device())
    }

    /// The backend with one of the names that are [listed](Self::list). Those on a GPU are on the first.
    pub fn named(name: &str) -> Result<&'static Self> {
        let listing = LISTINGS.iter().find(|listing| listing.names.contains(&name));
        let known = LISTINGS.iter().flat_map(|listing| listing.names);
        listing
            .ok_or_else(|| not_found("backend", name, known))
            .and_then(|it| Self::find(it.dtype, it.device))
    }

    /// The backends that have names. This loads none.
    pub fn list() -> &'static [Listing] {
        &LISTINGS
    }
}

impl Listing {
    /// The backend's element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its device.
    pub fn device(&self) -> DynDevice {
        self.device
    }

    /// Its names, such as `"cpu.f32"` and `"THNNFloatBackend"`.
    pub fn names(&self) -> &'static [&'static str] {
        self.names
    }

    /// Whether it has been loaded.
    pub fn is_loaded(&self) -> bool {
        BACKENDS.get((self.dtype, self.device)).is_some()
    }
}

/// Values that are made once for each key, and live from then on.
struct Registry<K, V: 'static> {
    loaded: RwLock<Vec<(K, &'static V)>>,
    /// Held while loading, which so does not delay the users of what is loaded.
    loader: Mutex<()>,
}

impl<K: Copy + PartialEq, V> Registry<K, V> {
    const fn new() -> Self {
        Self { loaded: RwLock::new(Vec::new()), loader: Mutex::new(()) }
    }

    fn get(&self, key: K) -> Option<&'static V> {
        let loaded = read(&self.loaded);
        loaded.iter().find(|(known, _)| *known == key).map(|&(_, value)| value)
    }

    fn get_or_load(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<&'static V> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let _loader = lock(&self.loader);
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let value = &*Box::leak(Box::new(load()?));
        write(&self.loaded).push((key, value));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::Error;

    #[test]
    fn racing_threads_load_once_after_any_failures() {
        let (registry, attempts, start) = (Registry::new(), AtomicUsize::new(0), Barrier::new(8));
        let load = || {
            thread::sleep(Duration::from_millis(5));
            let attempt = attempts.fetch_add(1, Relaxed);
            if attempt < 2 { Err(Error::other("device", "not yet")) } else { Ok(attempt) }
        };
        let race = || {
            start.wait();
            registry.get_or_load((), load).ok().copied()
        };
        let mut outcomes =
            thread::scope(|scope| [(); 8].map(|()| scope.spawn(race)).map(|it| it.join().unwrap()));
        outcomes.sort_unstable();
        assert_eq!(outcomes[..], [[None; 2].as_slice(), &[Some(2); 6]].concat());
        assert_eq!(attempts.into_inner(), 3);
    }
}
