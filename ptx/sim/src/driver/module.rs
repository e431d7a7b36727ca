//! Modules, their functions, and launches.

use std::ops::Range;
use std::sync::Arc;

use super::config::Model;
use super::{Driver, Handle, Work};
use crate::fault::{Result, Status, fail};
use crate::machine::Launch;
use crate::machine::program::Kernel;
use crate::ptx;

pub struct Module {
    pub device: usize,
    functions: Vec<Handle>,
}

pub struct Function {
    pub device: usize,
    kernel: Arc<Kernel>,
    shared_limit: usize,
}

/// The sizes of a launch.
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: usize,
}

impl Driver {
    pub fn load_module(&mut self, text: &str) -> Result<Handle> {
        let (device, config) = (self.current()?, self.config()?);
        if config.jit_fails {
            fail!(INVALID_PTX, "line 1: the JIT fails because MONOKERN_SIM_FAIL is `jit`");
        }
        let mut functions = Vec::new();
        for kernel in ptx::parse(text, config.devices[device].capability)? {
            let (handle, kernel) = (self.new_handle(), Arc::new(kernel));
            let function = Function { device, kernel, shared_limit: Model::DEFAULT_SHARED };
            self.functions.insert(handle, function);
            functions.push(handle);
        }
        let handle = self.new_handle();
        self.modules.insert(handle, Module { device, functions });
        self.counters.module_loads += 1;
        Ok(handle)
    }

    fn module(&self, handle: Handle) -> Result<&Module> {
        self.check_owner("module", handle, self.modules.get(&handle).map(|it| it.device))?;
        Ok(&self.modules[&handle])
    }

    fn function(&self, handle: Handle) -> Result<&Function> {
        self.check_owner("function", handle, self.functions.get(&handle).map(|it| it.device))?;
        Ok(&self.functions[&handle])
    }

    /// Launches that are already queued keep their kernels.
    pub fn unload_module(&mut self, handle: Handle) -> Result {
        for function in self.module(handle)?.functions.clone() {
            self.functions.remove(&function);
        }
        self.modules.remove(&handle);
        Ok(())
    }

    pub fn find_function(&self, module: Handle, name: &str) -> Result<Handle> {
        let mut functions = self.module(module)?.functions.iter().copied();
        Ok(functions.find(|it| self.functions[it].kernel.name == name).ok_or(Status::NOT_FOUND)?)
    }

    /// Sets a `CUfunction_attribute`.
    pub fn set_function_attribute(&mut self, handle: Handle, attribute: i32, value: i32) -> Result {
        const MOST_DYNAMIC_SHARED_BYTES: i32 = 8;
        const PREFERRED_CARVEOUT: i32 = 9;
        let most = self.config()?.devices[self.function(handle)?.device].shared_opt_in;
        match attribute {
            MOST_DYNAMIC_SHARED_BYTES if (0..=most as i32).contains(&value) => {
                self.functions.entry(handle).and_modify(|it| it.shared_limit = value as usize);
            }
            MOST_DYNAMIC_SHARED_BYTES => {
                fail!(INVALID_VALUE, "{value} shared bytes are past the device's limit of {most}")
            }
            PREFERRED_CARVEOUT if (-1..=100).contains(&value) => {}
            _ => fail!(INVALID_VALUE, "function attribute {attribute} cannot be set to {value}"),
        }
        Ok(())
    }

    /// Queues a launch. `read_parameter` fills in the bytes of the parameter with a given index.
    pub fn launch(
        &mut self,
        function: Handle,
        geometry: Geometry,
        stream: Handle,
        read_parameter: impl Fn(usize, &mut [u8]) -> Result,
    ) -> Result {
        let (function, stream) = (self.function(function)?, self.stream(stream)?);
        let (kernel, device) = (function.kernel.clone(), function.device);
        function.check(&geometry).map_err(|it| it.at(format_args!("kernel {}", kernel.name)))?;
        let mut parameters = vec![0; kernel.parameters.last().map_or(0, |last| last.end)];
        for (index, range) in kernel.parameters.iter().enumerate() {
            read_parameter(index, &mut parameters[range.clone()])?;
        }
        let buffers = self.buffers_named_in(&parameters, device);
        let Geometry { grid, block, shared_bytes } = geometry;
        let launch = Launch { kernel, device, grid, block, shared_bytes, parameters, buffers };
        self.submit(stream, Work::Launch(launch))?;
        self.counters.launches += 1;
        Ok(())
    }

    /// Parameters have no types, but device addresses look like nothing else.
    fn buffers_named_in(&self, parameters: &[u8], device: usize) -> Vec<Range<u64>> {
        let words = parameters.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
        let named = words.filter_map(|word| self.heap.near(word)).filter(|it| it.device == device);
        let mut buffers: Vec<_> = named.map(|it| it.range.clone()).collect();
        buffers.sort_unstable_by_key(|range| range.start);
        buffers.dedup();
        buffers
    }
}

impl Function {
    fn check(&self, &Geometry { grid, block, shared_bytes }: &Geometry) -> Result {
        let within =
            |size: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size[i]));
        if !within(grid, Model::LARGEST_GRID) {
            fail!(INVALID_VALUE, "a grid of {grid:?} is empty or past the device's limits");
        }
        if !within(block, Model::LARGEST_BLOCK)
            || block.iter().product::<u32>() > Model::MOST_THREADS
        {
            fail!(INVALID_VALUE, "a block of {block:?} is empty or past the device's limits");
        }
        let threads = u64::from(block.iter().product::<u32>());
        if let Some(most) = self.kernel.most_threads.filter(|&most| threads > most) {
            fail!(INVALID_VALUE, "a block of {block:?} is past the .maxntid of {most}");
        }
        if let Some(required) = self.kernel.required_block.filter(|&it| it != block) {
            fail!(INVALID_VALUE, "a block of {block:?} is not the .reqntid of {required:?}");
        }
        if shared_bytes > self.shared_limit {
            let limit = self.shared_limit;
            fail!(
                INVALID_VALUE,
                "{shared_bytes} shared bytes are past the function's limit of {limit}"
            );
        }
        Ok(())
    }
}
