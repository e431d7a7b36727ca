//! A compiled graph: the programs that it keeps for the inputs it has met, and the loop that runs them.
#![expect(unsafe_code, reason = "lends the memory of a run to its steps")]

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::array::{Array, ArrayRef};
use super::builder::{Graph, Value};
use super::fuse;
use super::infer::Shape;
use super::op::Kind;
use super::placement::{Memory, Place};
use super::stage::{Bases, Layers, Stage};
use super::trace::{Node, Runner, Trace, Traced};
use super::tracer::Subgraph;
use super::weights::{self, Weights};
use crate::backend::{Backend, Dispatch};
use crate::device::{Access, Cpu};
use crate::element::{DType, Storable};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::{Scratch, SharedScratch};
use crate::sync::lock;
use crate::tensor::{Layout, Raw, RawMut, TensorDesc, TensorRef};

/// About the most bytes that the programs beside the newest take.
const MOST_BYTES: usize = 32 << 20;
/// About what a step takes, with its plan.
const STEP_BYTES: usize = 2 << 10;
/// The most times that one run stops to read a value.
const MOST_READS: usize = 1024;
/// What folding may cost for one set of shapes. It bounds the constants that a program keeps.
const FOLDING_BUDGET: usize = 4 << 20;

/// A compiled [`Graph`]. Threads may share it.
pub struct Executable<D: Backend = Cpu> {
    device: D,
    body: Subgraph,
    weights: Vec<Weights<D>>,
    /// The most recently used come first.
    programs: Mutex<Vec<Arc<Program<D>>>>,
    /// There are as many as threads have run it at once.
    idle: Mutex<Vec<Workspace<D>>>,
}

/// The stages for one set of inputs' layouts, and for one outcome of each read between them.
struct Program<D: Backend> {
    inputs: Vec<(DType, Layout)>,
    /// That of the one output, if the caller gives it.
    output: Option<(DType, Layout)>,
    stages: Vec<Arc<Stage<D>>>,
    /// What each stage but the last must give, for the next one to follow.
    guards: Vec<Array>,
    /// About the bytes that it keeps alive.
    size: usize,
}

/// The memory that a run works in.
pub(crate) struct Workspace<D: Backend> {
    arena: Option<Scratch<D>>,
    pub scratch: SharedScratch<D>,
}

/// How long one step of a run took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepTime {
    /// What it computes, such as `Conv+Add+Relu`. It is for people to read, and may change.
    pub operation: String,
    /// The path that a convolution or a linear layer takes, such as `winograd`.
    pub path: Option<&'static str>,
    /// The [label](Graph::set_label) of the last operator that it stands for.
    pub label: String,
    /// The shape of its result.
    pub shape: Vec<usize>,
    /// On a GPU, this is only the time to queue it.
    pub time: Duration,
}

impl Graph {
    /// Compiles the graph for `device`. A run returns these `outputs`.
    pub fn compile<D: Backend>(mut self, device: &D, outputs: &[Value]) -> Result<Executable<D>> {
        let uses = self.prune(outputs)?;
        let weights = weights::extract(&mut self, &uses);
        weights::extract_integers(&mut self);
        let (body, programs, idle) =
            (self.into_subgraph(outputs)?, Mutex::default(), Mutex::default());
        Ok(Executable { device: device.clone(), body, weights, programs, idle })
    }
}

impl<D: Backend> Workspace<D> {
    pub fn new(device: &D) -> Self {
        Self { arena: None, scratch: SharedScratch::new(device) }
    }
}

impl<D: Backend> Executable<D> {
    /// Computes the outputs, which are row-major. The inputs may have any layout.
    pub fn run(&self, inputs: &[ArrayRef<D>]) -> Result<Vec<Array<D>>> {
        self.run_timed(inputs, None)
    }

    /// Runs the graph, and returns the time of each step.
    pub fn profile(&self, inputs: &[ArrayRef<D>]) -> Result<Vec<StepTime>> {
        let mut times = Vec::new();
        self.run_timed(inputs, Some(&mut times)).map(|_| times)
    }

    /// Runs a graph of one output in the caller's memory. It panics unless `y` fits that output.
    pub(crate) fn run_into<T: Storable>(
        &self,
        workspace: &mut Workspace<D>,
        inputs: &[ArrayRef<D>],
        y: &mut TensorRef<T, D>,
    ) -> Result<()> {
        let mut run = Run::new(self, workspace, inputs, None)?;
        run.given = Some(run.call.take("y", y)?);
        run.finish().map(drop)
    }

    fn run_timed(
        &self,
        inputs: &[ArrayRef<D>],
        times: Option<&mut Vec<StepTime>>,
    ) -> Result<Vec<Array<D>>> {
        let mut workspace = lock(&self.idle).pop().unwrap_or_else(|| Workspace::new(&self.device));
        let outputs = Run::new(self, &mut workspace, inputs, times).and_then(Run::finish);
        lock(&self.idle).push(workspace);
        outputs
    }

    /// The most recent program that `fits`, which then counts as used.
    fn find(&self, fits: impl Fn(&Program<D>) -> bool) -> Option<Arc<Program<D>>> {
        let mut programs = lock(&self.programs);
        let index = programs.iter().position(|program| fits(program))?;
        programs[..=index].rotate_right(1);
        Some(Arc::clone(&programs[0]))
    }

    fn keep(&self, program: Program<D>) {
        let (mut programs, mut bytes) = (lock(&self.programs), 0);
        programs.truncate(self.body.graph.most_programs.saturating_sub(1));
        programs.retain(|program| {
            bytes += program.size;
            bytes <= MOST_BYTES
        });
        programs.insert(0, Arc::new(program));
    }

    fn blame(&self, error: Error, origin: usize) -> Error {
        error.within(self.body.graph.nodes.get(origin).map_or("", |node| &node.label))
    }
}

impl<D: Backend> fmt::Debug for Executable<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable")
            .field("device", &self.device)
            .field("graph", &self.body.graph)
            .finish_non_exhaustive()
    }
}

/// One run, which follows a program for as long as its guards hold, and traces the rest.
struct Run<'a, D: Backend> {
    executable: &'a Executable<D>,
    call: Dispatch<'a, D>,
    workspace: &'a mut Workspace<D>,
    inputs: &'a [ArrayRef<'a, D>],
    /// The new outputs, unless the caller gives the one that there is.
    outputs: Vec<Array<D>>,
    given: Option<RawMut<'a>>,
    times: Option<&'a mut Vec<StepTime>>,
    /// While it traces: the stages that have run, and how many of them the trace has come to.
    program: Program<D>,
    reached: usize,
}

impl<'a, D: Backend> Run<'a, D> {
    fn new(
        executable: &'a Executable<D>,
        workspace: &'a mut Workspace<D>,
        inputs: &'a [ArrayRef<D>],
        times: Option<&'a mut Vec<StepTime>>,
    ) -> Result<Self> {
        if inputs.len() != executable.body.graph.inputs {
            return Err(Error::option("inputs", executable.body.graph.inputs, inputs.len()));
        }
        let mut call = Dispatch::on(&executable.device);
        inputs.iter().try_for_each(|input| call.admit("inputs", &input.device, Access::Read))?;
        let program = Program {
            inputs: Vec::new(),
            output: None,
            stages: Vec::new(),
            guards: Vec::new(),
            size: 0,
        };
        Ok(Self {
            executable,
            call,
            workspace,
            inputs,
            outputs: Vec::new(),
            given: None,
            times,
            program,
            reached: 0,
        })
    }

    fn finish(mut self) -> Result<Vec<Array<D>>> {
        let (inputs, mut done) = (self.inputs.iter().map(|it| (it.dtype(), *it.raw.layout())), 0);
        let output = self.given.as_ref().map(|it| (it.dtype(), *it.layout()));
        let mut next = self.executable.find(|program| {
            program.output == output && program.inputs.iter().copied().eq(inputs.clone())
        });
        while let Some(program) = next {
            let stage = &program.stages[done];
            let Some(guard) = program.guards.get(done) else {
                return self.run_last(stage).map(|()| self.outputs);
            };
            self.run_stage(stage)?;
            next = Some(Arc::clone(&program));
            if !self.gives(stage, guard)? {
                let value = self.read(stage)?;
                let follows = |it: &Program<D>| {
                    it.stages.get(done).is_some_and(|it| Arc::ptr_eq(it, stage))
                        && it.guards[done].bytes() == value.bytes()
                };
                next = self.executable.find(follows);
                self.program.stages = program.stages[..=done].to_vec();
                self.program.guards = [&program.guards[..done], &[value]].concat();
            }
            done += 1;
        }
        (self.program.inputs, self.program.output) = (inputs.collect(), output);
        self.trace()
    }

    // Out of line, it takes no stack from a run that has its program.
    #[inline(never)]
    fn trace(mut self) -> Result<Vec<Array<D>>> {
        let (executable, inputs, given) = (self.executable, self.inputs, self.program.output);
        let mut trace = Trace::new(FOLDING_BUDGET, Some(&mut self));
        let input = |(index, input): (usize, &ArrayRef<D>)| {
            let place = Place {
                memory: Memory::Input(index),
                elements: TensorDesc::of(input.dtype(), *input.raw.layout()),
            };
            trace.add_node(
                Kind::Stored(Box::new(place)),
                &[],
                input.dtype(),
                Shape::new(input.shape())?,
            )
        };
        let inputs = inputs.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let mut results = trace.visit(&executable.body, &inputs, true)?;
        for (index, result) in results.iter_mut().enumerate() {
            let (dtype, layout) = given.unwrap_or((result.dtype(), Layout::dense(result.shape())));
            assert!(dtype == result.dtype() && layout.shape() == result.shape());
            *result = trace.lower(Kind::Output(index, Box::new(layout)), &[*result])?;
        }
        let (nodes, folded) = (trace.nodes, FOLDING_BUDGET - trace.budget);
        let stage = self.compile(&nodes, &results)?;
        self.run_last(&stage)?;
        self.program.stages.push(stage);
        let Program { stages, guards, .. } = &self.program;
        let steps = stages.iter().map(|stage| STEP_BYTES * stage.steps.len());
        self.program.size =
            folded + steps.chain(guards.iter().map(|it| it.bytes().len())).sum::<usize>();
        executable.keep(self.program);
        Ok(self.outputs)
    }

    fn compile(&self, nodes: &[Node], results: &[Traced]) -> Result<Arc<Stage<D>>> {
        let executable @ Executable { device, weights, body, .. } = self.executable;
        let (nodes, results) = fuse::fuse(nodes, results, body.graph.fuses)?;
        let layers =
            Layers { device, weights, blame: &|error, origin| executable.blame(error, origin) };
        Stage::new(&layers, &nodes, &results).map(Arc::new)
    }

    fn run_last(&mut self, stage: &Stage<D>) -> Result<()> {
        let new = &stage.results[usize::from(self.given.is_some())..];
        self.outputs.reserve_exact(new.len());
        for Place { elements, .. } in new {
            // SAFETY: the stage writes all of each output, which is handed out only if it succeeds.
            self.outputs.push(unsafe {
                Array::blank(&self.executable.device, elements.dtype(), *elements.layout())
            }?);
        }
        self.run_stage(stage)
    }

    fn run_stage(&mut self, stage: &Stage<D>) -> Result<()> {
        let Self {
            executable,
            call,
            workspace: Workspace { arena, scratch },
            inputs,
            outputs,
            given,
            times,
            ..
        } = self;
        let arena = match arena {
            Some(arena) if arena.size() >= stage.arena_size => arena,
            _ => grow(call.device(), arena, stage)?,
        };
        let scratch = scratch.get(|threads| stage.scratch_size(threads))?;
        let bases = Bases {
            arena: arena.address(),
            input: &|index| inputs[index].raw.address(),
            output: &|index| {
                given.as_ref().map_or_else(|| outputs[index].elements().address(), RawMut::address)
            },
        };
        for step in &stage.steps {
            let start = times.is_some().then(Instant::now);
            // SAFETY: the stage was compiled for inputs and outputs of these layouts, the arena is as
            // large as it needs, and that holds what the stages before it have left there.
            unsafe { step.run(call, &bases, scratch) }
                .map_err(|error| executable.blame(error, step.origin))?;
            if let (Some(times), Some(time)) = (times.as_mut(), start.map(|it| it.elapsed())) {
                let label = executable
                    .body
                    .graph
                    .nodes
                    .get(step.origin)
                    .map(|it| it.label.to_string())
                    .unwrap_or_default();
                let shape = step.output.elements.shape().to_vec();
                times.push(StepTime {
                    operation: step.kind.name(),
                    path: step.path(),
                    label,
                    shape,
                    time,
                });
            }
        }
        Ok(())
    }

    /// The row-major value that a stage was run for, once it has run.
    fn wanted(&self, stage: &Stage<D>) -> Raw<'_> {
        let arena = self.workspace.arena.as_ref().expect("a stage has run").address();
        let bases = Bases {
            arena,
            input: &|index| self.inputs[index].raw.address(),
            output: &|_| unreachable!(),
        };
        // SAFETY: the stage has written it, and no step runs while this run is borrowed.
        unsafe { bases.view::<D, _>(&stage.results[0].operand()) }
    }

    fn read(&self, stage: &Stage<D>) -> Result<Array> {
        if let Memory::Constant(array) = &stage.results[0].memory {
            return array.at_offset(stage.results[0].elements).to_device(&Cpu);
        }
        ArrayRef { device: self.executable.device.clone(), raw: self.wanted(stage) }.to_device(&Cpu)
    }

    fn gives(&self, stage: &Stage<D>, guard: &Array) -> Result<bool> {
        Ok(match stage.results[0].memory {
            Memory::Constant(_) => true,
            _ if D::IS_HOST => self.wanted(stage).bytes() == guard.bytes(),
            _ => self.read(stage)?.bytes() == guard.bytes(),
        })
    }
}

impl<D: Backend> Runner for Run<'_, D> {
    fn run(
        &mut self,
        nodes: &[Node],
        wanted: Traced,
        kept: &[Traced],
    ) -> Result<(Array, Vec<Place>)> {
        if self.reached == MOST_READS {
            return Err(Error::new(
                ErrorKind::TooLarge,
                "graph",
                "at most 1024 shapes that depend on data",
                "more",
            ));
        }
        let results = [&[wanted], kept].concat();
        if self.reached == self.program.stages.len() {
            let stage = self.compile(nodes, &results)?;
            self.run_stage(&stage)?;
            self.program.guards.push(self.read(&stage)?);
            self.program.stages.push(stage);
        }
        let (stage, guard) =
            (&self.program.stages[self.reached], &self.program.guards[self.reached]);
        let fits = |(place, value): (&Place, &Traced)| {
            (place.elements.dtype(), place.elements.shape()) == (value.dtype(), value.shape())
        };
        if stage.results.len() != results.len() || !stage.results.iter().zip(&results).all(fits) {
            return Err(Error::option(
                "expansion",
                "one that does the same whenever it sees the same",
                "another",
            ));
        }
        self.reached += 1;
        Ok((guard.clone(), stage.results[1..].to_vec()))
    }
}

/// Makes the arena as large as `stage` needs, and keeps what earlier stages have left in it.
#[cold]
fn grow<'a, D: Backend>(
    device: &D,
    arena: &'a mut Option<Scratch<D>>,
    stage: &Stage<D>,
) -> Result<&'a mut Scratch<D>> {
    let old = arena.take().filter(|_| stage.has_predecessor);
    let new = Scratch::new_on(device, stage.arena_size)?;
    if let Some(old) = old.filter(|it| it.size() > 0) {
        let layout = Layout::dense(&[old.size()]);
        // SAFETY: both buffers have these bytes, which are initialized, and nothing else borrows them.
        let (from, to) = unsafe {
            (
                Raw::on::<D>(old.address(), DType::U8, layout),
                RawMut::on::<D>(new.address(), DType::U8, layout),
            )
        };
        device.copy(from, to)?;
    }
    Ok(arena.insert(new))
}
