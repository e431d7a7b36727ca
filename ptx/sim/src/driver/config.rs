//! The devices that can be simulated, and the environment variables that choose among them.

use crate::fault::{Result, Status, fail};

const KIB: usize = 1024;

#[derive(Clone, Copy)]
pub struct Model {
    /// Ten times the major compute capability plus the minor.
    pub capability: u32,
    multiprocessors: usize,
    /// The most dynamic shared memory that a kernel may ask for.
    pub shared_opt_in: usize,
    shared_per_multiprocessor: usize,
    threads_per_multiprocessor: usize,
    l2_cache: usize,
    pub has_pools: bool,
}

/// After the M10, P100, T4, A100, RTX 3090 and H100.
const MODELS: [Model; 6] = [
    Model::new(50, 5, [48, 64], 2048, 2),
    Model::new(60, 56, [48, 64], 2048, 4),
    Model::new(75, 40, [64, 64], 1024, 4),
    Model::new(80, 108, [163, 164], 2048, 40),
    Model::new(86, 82, [99, 100], 1536, 6),
    Model::new(90, 132, [227, 228], 2048, 50),
];

impl Model {
    pub const MOST_THREADS: u32 = 1024;
    pub const LARGEST_BLOCK: [u32; 3] = [1024, 1024, 64];
    pub const LARGEST_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
    pub const DEFAULT_SHARED: usize = 48 * KIB;

    const fn new(
        capability: u32,
        multiprocessors: usize,
        shared_kib: [usize; 2],
        threads_per_multiprocessor: usize,
        l2_mib: usize,
    ) -> Self {
        Self {
            capability,
            multiprocessors,
            shared_opt_in: shared_kib[0] * KIB,
            shared_per_multiprocessor: shared_kib[1] * KIB,
            threads_per_multiprocessor,
            l2_cache: l2_mib * KIB * KIB,
            has_pools: capability > 60,
        }
    }

    /// The value of a `CUdevice_attribute`.
    pub fn attribute(&self, attribute: i32) -> Result<i32> {
        Ok(match attribute {
            1 => Self::MOST_THREADS as usize,
            2..=4 => Self::LARGEST_BLOCK[attribute as usize - 2] as usize,
            5..=7 => Self::LARGEST_GRID[attribute as usize - 5] as usize,
            8 => Self::DEFAULT_SHARED,
            10 => 32,          // The size of a warp.
            12 | 82 => 65_536, // The registers of a block and of a multiprocessor.
            16 => self.multiprocessors,
            38 => self.l2_cache,
            39 => self.threads_per_multiprocessor,
            41 => 1, // Addressing is unified.
            75 => self.capability as usize / 10,
            76 => self.capability as usize % 10,
            81 => self.shared_per_multiprocessor,
            97 => self.shared_opt_in,
            115 => self.has_pools.into(),
            _ => fail!(INVALID_VALUE, "device attribute {attribute} is not modelled"),
        } as i32)
    }
}

#[derive(Clone)]
pub struct Config {
    pub devices: Vec<Model>,
    /// The bytes of each device.
    pub memory: usize,
    pub jit_fails: bool,
}

impl Config {
    pub fn from_environment() -> Result<Self> {
        let variable = |name| std::env::var(name).ok();
        let jit_fails = match variable("MONOKERN_SIM_FAIL").as_deref() {
            None | Some("") => false,
            Some("jit") => true,
            Some(other) => match other.strip_prefix("init:").map(str::parse) {
                Some(Ok(code)) if code != 0 => return Err(Status(code).into()),
                _ => fail!(INVALID_VALUE, "MONOKERN_SIM_FAIL must be `jit` or `init:<code>`"),
            },
        };
        let memory = match variable("MONOKERN_SIM_MEMORY").map(|bytes| bytes.parse()) {
            None => 80 << 30,
            Some(Ok(bytes)) => bytes,
            Some(Err(_)) => fail!(INVALID_VALUE, "MONOKERN_SIM_MEMORY must be a number of bytes"),
        };
        let names = variable("MONOKERN_SIM_DEVICES").unwrap_or_else(|| "sm_90,sm_60".into());
        if names.is_empty() {
            return Err(Status::NO_DEVICE.into());
        }
        let devices = names.split(',').map(model).collect::<Result<_>>()?;
        Ok(Self { devices, memory, jit_fails })
    }
}

fn model(name: &str) -> Result<Model> {
    match MODELS.into_iter().find(|model| name.trim() == format!("sm_{}", model.capability)) {
        Some(model) => Ok(model),
        None => fail!(INVALID_VALUE, "MONOKERN_SIM_DEVICES names an unknown device, `{name}`"),
    }
}
