//! Leaves the GPU to `cust`, so that no call of monokern's makes the linker take the forwarders.

use cust::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _context = cust::quick_init()?;
    let values = monokern::Tensor::full(&[2], 7.0f32)?.to_vec()?;
    assert_eq!(DeviceBuffer::from_slice(&values)?.as_host_vec()?, values);
    Ok(())
}
