//! A stretch of a trace that needs no decision on the way, as a list of steps on one device.
#![expect(unsafe_code, reason = "steps address the arena by offsets")]

use std::array::from_fn;
use std::sync::Arc;

use super::array::Array;
use super::op::{Kind, MOST_INPUTS, Product};
use super::placement::{Buffer, Memory, Place, Placement, Slot};
use super::trace::{Node, Traced};
use super::weights::Weights;
use super::{arena, kernel};
use crate::backend::{self, Backend, Dispatch, Pass, Problem, RawEpilogue};
use crate::device::Cpu;
use crate::error::{Error, Result};
use crate::plan::Scratch;
use crate::tensor::{Layout, Raw, RawMut, Strided, TensorDesc};

/// What the address of an [`Operand`] counts from.
#[derive(Clone, Copy)]
enum Base {
    Arena,
    Input(usize),
    Output(usize),
    /// From nothing: it is that of a constant on the device.
    Device,
    /// The same, on the host.
    Host,
}

#[derive(Clone, Copy)]
pub(super) struct Operand {
    base: Base,
    pub elements: TensorDesc,
}

struct Plan<D: Backend> {
    problem: Box<Problem>,
    plan: D::Plan,
    packed: Option<Arc<D::Packed>>,
}

pub(super) struct Step<D: Backend> {
    pub kind: Kind,
    /// The node of the graph that it comes from.
    pub origin: usize,
    pub output: Operand,
    inputs: Vec<Operand>,
    spare: Option<Box<Operand>>,
    plan: Option<Arc<Plan<D>>>,
}

pub(super) struct Stage<D: Backend> {
    pub steps: Vec<Step<D>>,
    pub arena_size: usize,
    /// Whether it reads what an earlier stage has left in the arena.
    pub has_predecessor: bool,
    /// Where it leaves the values that it was compiled for.
    pub results: Vec<Place>,
    plans: Vec<Arc<Plan<D>>>,
    /// These keep alive what the steps address.
    on_host: Vec<Array>,
    on_device: Vec<Array<D>>,
}

/// The memory of one run.
pub(super) struct Bases<'a> {
    pub arena: *mut u8,
    pub input: &'a dyn Fn(usize) -> *mut u8,
    pub output: &'a dyn Fn(usize) -> *mut u8,
}

/// What the products of a graph share, and how to name one that fails.
pub(super) struct Layers<'a, D: Backend> {
    pub device: &'a D,
    pub weights: &'a [Weights<D>],
    pub blame: &'a dyn Fn(Error, usize) -> Error,
}

impl<D: Backend> Stage<D> {
    /// Compiles the `nodes` that are used, which end in these `results`.
    pub fn new(layers: &Layers<D>, nodes: &[Node], results: &[Traced]) -> Result<Self> {
        let mut stage = Self::unplanned(layers.device, nodes, results)?;
        // An unrolled loop has the same product many times, and never far apart.
        const LOOKBACK: usize = 32;
        for index in 0..stage.steps.len() {
            let (earlier, [step, ..]) = stage.steps.split_at_mut(index) else {
                unreachable!("it has that step")
            };
            let Kind::Product(product) = &step.kind else { continue };
            step.plan = earlier
                .iter()
                .rev()
                .take(LOOKBACK)
                .find(|it| it.has_plan_for(step))
                .and_then(|it| it.plan.clone());
            if step.plan.is_none() {
                let plan = Plan::new(layers, product, step.problem(product))
                    .map_err(|it| (layers.blame)(it, step.origin))?;
                stage.plans.push(Arc::clone(step.plan.insert(plan)));
            }
        }
        Ok(stage)
    }

    // Out of line, it takes no stack from packing.
    #[inline(never)]
    fn unplanned(device: &D, nodes: &[Node], results: &[Traced]) -> Result<Self> {
        let mut placement = Placement::new(nodes);
        let (tasks, kept) =
            (placement.tasks(), Vec::from_iter(results.iter().map(|&it| placement.slot(it))));
        let has_predecessor =
            placement.buffers.iter().any(|it| matches!(it, Buffer::At(Memory::Arena(_))));
        let arena_size = arena::allocate(nodes, &tasks, &kept, &mut placement.buffers)?;
        let place = |slot: &Slot| match &placement.buffers[slot.buffer] {
            Buffer::At(memory) => Place { memory: memory.clone(), elements: slot.elements },
            // No step touches it, so it is empty.
            Buffer::New(_) => Place { memory: Memory::Arena(0..0), elements: slot.elements },
        };
        let (steps, results) = (Vec::with_capacity(tasks.len()), kept.iter().map(place).collect());
        let (plans, on_host, on_device) = (Vec::new(), Vec::new(), Vec::new());
        let mut stage =
            Self { steps, arena_size, has_predecessor, results, plans, on_host, on_device };
        for task in &tasks {
            let (Node { kind, origin, .. }, mut inputs) =
                (&nodes[task.node], Vec::with_capacity(task.inputs.len()));
            let mut bind = |slot: &Slot| stage.bind(device, place(slot), kind.runs_on_host());
            for input in &task.inputs {
                inputs.push(bind(input)?);
            }
            let (output, spare) =
                (bind(&task.output)?, task.spare.as_ref().map(bind).transpose()?.map(Box::new));
            stage.steps.push(Step {
                kind: kind.clone(),
                origin: *origin,
                output,
                inputs,
                spare,
                plan: None,
            });
        }
        Ok(stage)
    }

    /// The bytes of scratch that serve so many threads.
    pub fn scratch_size(&self, threads: usize) -> usize {
        self.plans.iter().map(|it| D::scratch_size(&it.plan, Some(threads))).max().unwrap_or(0)
    }

    fn bind(&mut self, device: &D, place: Place, is_for_host: bool) -> Result<Operand> {
        let Memory::Constant(array) = &place.memory else { return Ok(place.operand()) };
        let view = array.at_offset(place.elements);
        if is_for_host {
            self.on_host.push(view.clone());
            return Ok(Operand { base: Base::Host, elements: *view.elements() });
        }
        self.on_device.push(view.on(device)?);
        Ok(Operand {
            base: Base::Device,
            elements: *self.on_device[self.on_device.len() - 1].elements(),
        })
    }
}

impl Place {
    /// It must be no constant.
    pub fn operand(&self) -> Operand {
        let (base, start) = match self.memory {
            Memory::Arena(ref stretch) => {
                let ((origin, span), size) =
                    (self.elements.layout().span(), self.elements.dtype().size());
                assert!(
                    span == 0
                        || self.elements.address().addr() + (span - origin) * size <= stretch.len()
                );
                (Base::Arena, stretch.start)
            }
            Memory::Input(index) => (Base::Input(index), 0),
            Memory::Output(index) => (Base::Output(index), 0),
            Memory::Constant(_) => unreachable!("a constant is bound to a device"),
        };
        let address = self.elements.address().wrapping_add(start);
        Operand {
            base,
            elements: TensorDesc::at(address, self.elements.dtype(), *self.elements.layout()),
        }
    }
}

impl Bases<'_> {
    /// # Safety
    /// The operand must be one of the stage that these are the memory for, and be borrowed as `B` is.
    #[inline]
    pub unsafe fn view<D: Backend, B>(
        &self,
        &Operand { base, ref elements }: &Operand,
    ) -> Strided<B> {
        let (address, dtype, layout) = (elements.address(), elements.dtype(), *elements.layout());
        let first = match base {
            Base::Arena => self.arena.wrapping_add(address.addr()),
            Base::Input(index) => (self.input)(index).wrapping_add(address.addr()),
            Base::Output(index) => (self.output)(index).wrapping_add(address.addr()),
            Base::Device => address,
            // SAFETY: the stage keeps the constant alive.
            Base::Host => return unsafe { Strided::on::<Cpu>(address, dtype, layout) },
        };
        // SAFETY: the placement has put the elements within their memory, and the caller vouches for that.
        unsafe { Strided::on::<D>(first, dtype, layout) }
    }
}

impl<D: Backend> Step<D> {
    /// # Safety
    /// `bases` must be the memory of a run of its stage, in which the steps before it have run.
    pub unsafe fn run(
        &self,
        call: &mut Dispatch<D>,
        bases: &Bases,
        scratch: &mut Scratch<D>,
    ) -> Result<()> {
        // SAFETY: the inputs have been written, and the placement keeps them apart from the two that
        // are written now, except where the kernel may work in place.
        let (inputs, spare, y): ([Raw; MOST_INPUTS], Option<RawMut>, RawMut) = unsafe {
            let input =
                |index: usize| bases.view::<D, _>(self.inputs.get(index).unwrap_or(&self.output));
            (
                from_fn(input),
                self.spare.as_ref().map(|it| bases.view::<D, _>(it)),
                bases.view::<D, _>(&self.output),
            )
        };
        let inputs = &inputs[..self.inputs.len()];
        match (&self.kind, &self.plan) {
            (Kind::Product(product), Some(plan)) => plan.run(call, product, inputs, y, scratch),
            (kind, _) if kind.runs_on_host() && !D::IS_HOST => {
                self.by_way_of_host(call.device(), inputs, y)
            }
            (kind, _) => kernel::run(call.device(), kind, inputs, spare, y),
        }
    }

    #[inline(never)]
    fn by_way_of_host(&self, device: &D, inputs: &[Raw], y: RawMut) -> Result<()> {
        let dense = |view: &Raw| (view.dtype(), Layout::dense(view.shape()));
        let fetch = |(&input, operand): (&Raw, &Operand)| match operand.base {
            Base::Host => Ok(None),
            _ => {
                Array::computed(&Cpu, dense(&input), |copy| device.download(input, copy)).map(Some)
            }
        };
        let copies = inputs.iter().zip(&self.inputs).map(fetch).collect::<Result<Vec<_>>>()?;
        let inputs = Vec::from_iter(
            copies.iter().zip(inputs).map(|(copy, &it)| copy.as_ref().map_or(it, Array::raw)),
        );
        device.upload(kernel::fold(&self.kind, &inputs, dense(&y.as_raw()))?.raw(), y)
    }

    /// The layouts of a product's `x`, weight and `y`.
    fn layouts<'a>(&'a self, product: &'a Product) -> [&'a Layout; 3] {
        let weight = product
            .packed
            .as_ref()
            .map_or_else(|| self.inputs[1].elements.layout(), |(.., weight)| weight);
        [self.inputs[0].elements.layout(), weight, self.output.elements.layout()]
    }

    #[inline(never)]
    fn problem(&self, product: &Product) -> Result<Box<Problem>> {
        product
            .layer
            .problem(self.output.elements.dtype(), self.layouts(product), "y")
            .map(Box::new)
    }

    fn has_plan_for(&self, other: &Self) -> bool {
        let (Kind::Product(own), Kind::Product(others)) = (&self.kind, &other.kind) else {
            return false;
        };
        own.packed == others.packed
            && own.layer == others.layer
            && self.output.elements.dtype() == other.output.elements.dtype()
            && self.layouts(own) == other.layouts(others)
    }

    /// The name of its product's path, if it is one.
    pub fn path(&self) -> Option<&'static str> {
        self.plan.as_ref().map(|it| D::path(&it.plan))
    }
}

impl<D: Backend> Plan<D> {
    fn new(
        layers: &Layers<D>,
        product: &Product,
        problem: Result<Box<Problem>>,
    ) -> Result<Arc<Self>> {
        let (device, problem) = (layers.device, problem?);
        let packed = product
            .packed
            .map(|(number, ..)| layers.weights[number].packed(device, product.layer, &problem.x));
        Self::with_weights(device, problem, packed.transpose()?)
    }

    #[inline(never)]
    fn with_weights(
        device: &D,
        problem: Box<Problem>,
        packed: Option<Arc<D::Packed>>,
    ) -> Result<Arc<Self>> {
        let plan = match &packed {
            Some(packed) => device.plan_packed(&problem, packed)?,
            None => device.plan(&problem, Pass::Forward)?,
        };
        Ok(Arc::new(Self { problem, plan, packed }))
    }

    fn run(
        &self,
        call: &mut Dispatch<D>,
        product: &Product,
        inputs: &[Raw],
        y: RawMut,
        scratch: &mut Scratch<D>,
    ) -> Result<()> {
        let mut inputs = inputs.iter().copied();
        let mut next = || inputs.next().expect("the trace has counted them");
        let x = next();
        let weights = self
            .packed
            .as_deref()
            .map_or_else(|| backend::Weights::Dense(next()), backend::Weights::Packed);
        let (bias, residual) =
            (product.has_bias.then(&mut next), product.has_residual.then(&mut next));
        let epilogue =
            RawEpilogue { bias, residual, activation: product.activation.map(|()| next()) };
        let (epilogue, scratch) = (epilogue.check(&self.problem)?, scratch.admit(call, 0)?);
        call.device().correlate(&self.plan, x, weights, epilogue, y, scratch)
    }
}
