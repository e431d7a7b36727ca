//! Uses `cust` directly, before monokern has loaded the driver, and then shares memory with it.

use cust::prelude::*;
use monokern::{Cuda, Layout, Tensor, ViewMut};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _context = cust::quick_init()?;
    let buffer = DeviceBuffer::from_slice(&[0.0f32; 2])?;
    let (first, layout) = (buffer.as_device_ptr().as_mut_ptr(), Layout::row_major(&[2])?);
    // SAFETY: the buffer holds two elements, and is next used on the same stream.
    unsafe { ViewMut::from_raw_parts_on(&Cuda::new(0)?, first, layout) }?
        .copy_from(&Tensor::full(&[2], 7.0f32)?)?;
    assert_eq!(buffer.as_host_vec()?, [7.0; 2]);
    Ok(())
}
