//! A loaded model, and its runs.

use std::collections::BTreeMap;
use std::ops::Index;
use std::path::Path;
use std::sync::Arc;

use monokern::graph::{Array, ArrayRef, Executable, StepTime};
use monokern::{Backend, Cpu};

use crate::error::{Error, Result};
use crate::file;
use crate::import::{Imported, import};
use crate::port::Port;
use crate::tensor::Tensors;

/// Where a model comes from.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// A file. Any external data lies beside it.
    Path(&'a Path),
    /// The bytes of a file that has no external data.
    Bytes(&'a [u8]),
}

/// What a model declares and needs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Info {
    /// The version of ONNX's operators that it uses.
    pub opset: i64,
    /// The inputs that a run must be given.
    pub inputs: Vec<Port>,
    /// The outputs that a run gives.
    pub outputs: Vec<Port>,
    /// The pairs of strings that its author has added.
    pub metadata: BTreeMap<String, String>,
    /// How many nodes it has of each operator.
    pub operators: BTreeMap<String, usize>,
    /// The operators, attributes and types that it needs and this crate lacks.
    pub lacks: Vec<String>,
}

/// A model that is ready to run. Threads may share it.
#[derive(Debug)]
pub struct Model<D: Backend = Cpu> {
    info: Arc<Info>,
    executable: Executable<D>,
}

/// The row-major results of a run. Indexing by a name that the model lacks panics: see [`get`](Self::get).
#[derive(Debug)]
pub struct Outputs<D: Backend = Cpu> {
    info: Arc<Info>,
    arrays: Vec<Array<D>>,
}

impl Source<'_> {
    fn import(self) -> Result<Imported> {
        match self {
            Self::Path(path) => import(file::from_path(path)?, Tensors::beside(path)),
            Self::Bytes(bytes) => import(file::from_bytes(bytes)?, Tensors::default()),
        }
    }
}

impl Info {
    /// Reads a model that need not be one that this crate can run.
    pub fn read(source: Source) -> Result<Self> {
        source.import().map(|imported| imported.info)
    }
}

impl Model {
    /// Loads a file, to run on the CPU.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(&Cpu, Source::Path(path.as_ref()))
    }

    /// The same for a file's bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(&Cpu, Source::Bytes(bytes))
    }
}

impl<D: Backend> Model<D> {
    /// Loads a model, to run on any device.
    pub fn new(device: &D, source: Source) -> Result<Self> {
        let Imported { info, graph, outputs } = source.import()?;
        if !info.lacks.is_empty() {
            return Err(Error::Unsupported(info.lacks));
        }
        Ok(Self { info: Arc::new(info), executable: graph.compile(device, &outputs)? })
    }

    /// Its inputs, its outputs and more.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Runs the model on inputs by name, in any order. They may have any layout.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<ArrayRef<'a, D>>)>,
    ) -> Result<Outputs<D>> {
        Ok(Outputs {
            arrays: self.executable.run(&self.ordered(inputs)?)?,
            info: Arc::clone(&self.info),
        })
    }

    /// The same, but returns the time of each fused step.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<ArrayRef<'a, D>>)>,
    ) -> Result<Vec<StepTime>> {
        Ok(self.executable.profile(&self.ordered(inputs)?)?)
    }

    fn ordered<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<ArrayRef<'a, D>>)>,
    ) -> Result<Vec<ArrayRef<'a, D>>> {
        let ports = &self.info.inputs;
        let mut slots = vec![None; ports.len()];
        for (name, input) in inputs {
            let (index, input) = (position(ports, name.as_ref(), "inputs")?, input.into());
            ports[index].check(input.dtype(), input.shape())?;
            if slots[index].replace(input).is_some() {
                return Err(Error::Argument {
                    name: name.as_ref().into(),
                    message: "this input is given twice".into(),
                });
            }
        }
        let missing = |port: &Port| Error::Argument {
            name: port.name.clone(),
            message: format!("this input is missing: expected {port}"),
        };
        slots.into_iter().zip(ports).map(|(slot, port)| slot.ok_or_else(|| missing(port))).collect()
    }
}

fn position(ports: &[Port], name: &str, kind: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let known = Vec::from_iter(ports.iter().map(|port| &port.name));
        Error::Argument {
            name: name.into(),
            message: format!("expected one of the model's {kind}, {known:?}"),
        }
    })
}

impl<D: Backend> Outputs<D> {
    /// The output of this name. Its clones share its elements, so it can be an input of a later run.
    pub fn get(&self, name: &str) -> Result<&Array<D>> {
        Ok(&self.arrays[position(&self.info.outputs, name, "outputs")?])
    }

    /// Each output with its name, in the model's order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Array<D>)> {
        self.info.outputs.iter().map(|port| port.name.as_str()).zip(&self.arrays)
    }
}

impl<D: Backend> Index<&str> for Outputs<D> {
    type Output = Array<D>;

    fn index(&self, name: &str) -> &Array<D> {
        self.get(name).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl<D: Backend> Index<usize> for Outputs<D> {
    type Output = Array<D>;

    fn index(&self, index: usize) -> &Array<D> {
        &self.arrays[index]
    }
}
