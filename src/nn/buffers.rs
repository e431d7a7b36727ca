//! Memory that activations take turns to use.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::device::Device;
use crate::element::Storable;
use crate::error::Result;
use crate::sync::lock;
use crate::tensor::{Layout, MAX_LEN, SharedTensor, Tensor};

/// How many times too large a buffer may be. A small result that is kept must not pin a large one.
const SLACK: usize = 8;

/// The size classes from one power of two to the next. They bound the search for a buffer.
const CLASSES: usize = 16;

type Buffer<T, D> = Arc<Tensor<T, D>>;

/// The buffers that are not in use. There are never more of about one size than were once in use
/// together.
pub(super) struct Buffers<T: Storable, D: Device> {
    pub device: D,
    /// A stack for each size class: the last buffer to be used is the likeliest to be in the cache.
    idle: Mutex<BTreeMap<usize, Vec<Buffer<T, D>>>>,
}

impl<T: Storable, D: Device> Buffers<T, D> {
    pub fn new(device: &D) -> Arc<Self> {
        Arc::new(Self { device: device.clone(), idle: Mutex::default() })
    }

    /// An unshared tensor with arbitrary contents. No two elements of `layout` may overlap.
    pub fn take(&self, layout: Layout) -> Result<Buffer<T, D>> {
        let size = size_class(layout.span().1);
        // The thread that gave a buffer back may not have let go of it yet.
        let fits =
            |buffer: &Buffer<T, D>| buffer.capacity() >= size && Arc::strong_count(buffer) == 1;
        let mut buffer = match self.take_nearest(size).filter(fits) {
            Some(buffer) => buffer,
            None => Arc::new(Tensor::for_result(&self.device, Layout::dense(&[size]))?),
        };
        Arc::get_mut(&mut buffer).expect("it is unshared").relabel(layout);
        Ok(buffer)
    }

    pub fn give_back(&self, buffer: Buffer<T, D>) {
        lock(&self.idle).entry(buffer.capacity()).or_default().push(buffer);
    }

    /// The smallest buffer that is large enough, or else the largest, for a new one to replace.
    fn take_nearest(&self, size: usize) -> Option<Buffer<T, D>> {
        let mut idle = lock(&self.idle);
        let enough = idle.range_mut(size..=size * SLACK).find_map(|(_, stack)| stack.pop());
        enough
            .or_else(|| idle.range_mut(size / SLACK..size).rev().find_map(|(_, stack)| stack.pop()))
    }
}

/// A buffer that goes back to where it came from when its last clone or view is dropped.
#[derive(Clone)]
pub(super) struct Loan<T: Storable, D: Device> {
    pub tensor: SharedTensor<T, D>,
    pub home: Weak<Buffers<T, D>>,
}

impl<T: Storable, D: Device> Loan<T, D> {
    /// With arbitrary contents.
    pub fn new(home: &Arc<Buffers<T, D>>, layout: Layout) -> Result<Self> {
        Ok(Self { tensor: SharedTensor::new(home.take(layout)?), home: Arc::downgrade(home) })
    }
}

impl<T: Storable, D: Device> Drop for Loan<T, D> {
    fn drop(&mut self) {
        if Arc::strong_count(self.tensor.owner()) == 1
            && let Some(home) = self.home.upgrade()
        {
            home.give_back(Arc::clone(self.tensor.owner()));
        }
    }
}

/// The capacity of a buffer for `len` elements.
fn size_class(len: usize) -> usize {
    len.next_multiple_of(1 << (len / CLASSES).max(1).ilog2()).min(MAX_LEN)
}

#[test]
fn a_search_looks_at_few_stacks_however_many_buffers_are_idle() -> Result<()> {
    let buffers = Buffers::<f32, _>::new(&crate::Cpu);
    let taken = (0..20_000).map(|i| buffers.take(Layout::dense(&[i % 1000])));
    taken.collect::<Result<Vec<_>>>()?.into_iter().for_each(|buffer| buffers.give_back(buffer));
    let idle = lock(&buffers.idle);
    assert_eq!(idle.values().map(Vec::len).sum::<usize>(), 20_000);
    for size in (0..1000).map(size_class) {
        assert!(idle.range(size / SLACK..=size * SLACK).count() <= 100, "{size}");
    }
    Ok(())
}

#[test]
fn a_size_class_wastes_little() {
    for len in (0..5000).chain([MAX_LEN / 3, MAX_LEN]) {
        let size = size_class(len);
        assert!((len..=len + len / CLASSES).contains(&size) && size_class(size) == size, "{len}");
    }
}
