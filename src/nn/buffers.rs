//! Memory that activations take turns to use.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::device::Device;
use crate::element::Element;
use crate::error::Result;
use crate::sync::lock;
use crate::tensor::{Layout, Tensor};

/// How many times too large a buffer may be. A small result that is kept must not pin a large one.
const SLACK: usize = 8;

/// The buffers that are not in use. There are never more of about one size than were once in use
/// together.
pub(super) struct Buffers<T: Element, D: Device> {
    device: D,
    /// The most recently used come last.
    idle: Mutex<Vec<Arc<Tensor<T, D>>>>,
}

impl<T: Element, D: Device> Buffers<T, D> {
    pub fn new(device: &D) -> Arc<Self> {
        Arc::new(Self { device: device.clone(), idle: Mutex::default() })
    }

    /// An unshared tensor with arbitrary contents. No two elements of `layout` may overlap.
    pub fn take(&self, layout: Layout) -> Result<Arc<Tensor<T, D>>> {
        let (_, needed) = layout.span();
        if let Some(mut nearest) = self.take_nearest(needed)
            && let Some(tensor) = Arc::get_mut(&mut nearest).filter(|t| t.capacity() >= needed)
        {
            tensor.relabel(layout);
            return Ok(nearest);
        }
        Tensor::for_result(&self.device, layout).map(Arc::new)
    }

    pub fn give_back(&self, tensor: Arc<Tensor<T, D>>) {
        self.idle().push(tensor);
    }

    /// The smallest buffer that is large enough, or else the largest, for a new one to replace.
    fn take_nearest(&self, needed: usize) -> Option<Arc<Tensor<T, D>>> {
        let mut idle = self.idle();
        // Of equals, the last is the likeliest to be in the cache.
        let (index, _) = (idle.iter().map(|tensor| tensor.capacity()).enumerate().rev())
            .filter(|(_, capacity)| (needed / SLACK..=needed * SLACK).contains(capacity))
            .min_by_key(|&(_, capacity)| (capacity < needed, capacity.abs_diff(needed)))?;
        Some(idle.remove(index))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Arc<Tensor<T, D>>>> {
        lock(&self.idle)
    }
}
