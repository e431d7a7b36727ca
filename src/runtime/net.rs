//! Runs a list of operations over blobs, first dry and then in earnest.

use std::collections::BTreeMap;

use super::backend::{DynBackend, DynDevice};
use super::blobs::Blobs;
use super::borrow::MultiBorrow;
use super::call::Call;
use super::op::{Op, Operand, Resolved};
use super::operations::DRY_RUN;
use super::plan_cache::{PlanCache, Slot};
use super::signature::{Kind, Parameter, Role};
use super::storage::Access;
use super::tensor::DynTensor;
use super::value::Value;
use crate::element::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::Layout;

/// Operations in order, with what they keep between runs.
pub(super) struct Net {
    steps: Vec<Resolved>,
    /// For each step, its plan and the device that this is for.
    plans: Vec<(DynDevice, Slot)>,
    scratch: BTreeMap<DynDevice, Slot>,
}

/// A step's arguments, and the backend that they call for.
struct Prepared {
    arguments: Vec<Value>,
    dtype: DType,
    device: DynDevice,
    /// The places of the outputs that are not yet blobs.
    made: Vec<usize>,
}

impl Net {
    pub fn new(ops: impl IntoIterator<Item = Op>) -> Result<Self> {
        let resolve = |(index, op): (usize, Op)| {
            op.resolve().map_err(|error| error.within(&index.to_string()))
        };
        let steps: Vec<_> = ops.into_iter().enumerate().map(resolve).collect::<Result<_>>()?;
        let plans = steps.iter().map(|_| (DynDevice::Cpu, None)).collect();
        Ok(Self { steps, plans, scratch: BTreeMap::new() })
    }

    /// Finds whatever the stock operations would refuse, and changes nothing.
    pub fn check(&self, blobs: &Blobs) -> Result<()> {
        let named = self.steps.iter().flat_map(|step| &step.operands).flat_map(Operand::blobs);
        walk(&self.steps, &blobs.dry(named)?, DynTensor::dry, |_, step, prepared| {
            let (signature, Prepared { arguments, dtype, device, .. }) =
                (step.signature(), prepared);
            signature.check(arguments, *dtype, *device)?;
            let (stock, cache) =
                (DRY_RUN[step.pass], PlanCache { plan: &mut None, scratch: &mut None });
            Call::new(signature, arguments, stock, cache)?.stock()
        })
    }

    pub fn run(&mut self, blobs: &Blobs) -> Result<()> {
        // The blobs may have changed, and a refusal halfway would leave the first steps done.
        self.check(blobs)?;
        let zeros = |dtype: DType, device, layout| {
            // Indices and flags have no backend of their own.
            let element = if dtype.is_float() { dtype } else { DType::F32 };
            DynBackend::find(element, device)?.zeros_of(dtype, layout)
        };
        walk(
            &self.steps,
            blobs,
            zeros,
            |index, step, &Prepared { ref arguments, dtype, device, .. }| {
                if self.plans[index].0 != device {
                    self.plans[index] = (device, None);
                }
                let cache = PlanCache {
                    plan: &mut self.plans[index].1,
                    scratch: self.scratch.entry(device).or_default(),
                };
                DynBackend::find(dtype, device)?.dispatch(step.pass, arguments, cache)
            },
        )
    }
}

type Allocate = fn(DType, DynDevice, Layout) -> Result<DynTensor>;

/// Hands `run` each step with its arguments, and then makes blobs of its new outputs.
fn walk(
    steps: &[Resolved],
    blobs: &Blobs,
    allocate: Allocate,
    mut run: impl FnMut(usize, &Resolved, &Prepared) -> Result<()>,
) -> Result<()> {
    steps.iter().enumerate().try_for_each(|(index, step)| {
        let outcome = prepare(step, blobs, allocate).and_then(|prepared| {
            run(index, step, &prepared)?;
            for place in prepared.made {
                blobs.insert(&step.operands[place].blobs()[0], prepared.arguments[place].clone());
            }
            Ok(())
        });
        outcome.map_err(|error| error.within(step.signature().name).within(&index.to_string()))
    })
}

fn prepare(step: &Resolved, blobs: &Blobs, allocate: Allocate) -> Result<Prepared> {
    let (signature, bound) =
        (step.signature(), || step.signature().parameters.iter().zip(&step.operands));
    let given = |(parameter, operand): (&Parameter, _)| match (parameter.role, operand) {
        (Role::Output, &Operand::Blob(_)) => Ok(Value::None),
        _ => blobs.value(parameter.name, operand),
    };
    let mut arguments: Vec<Value> = bound().map(given).collect::<Result<_>>()?;
    // A condition has no element type.
    let lead = usize::from(signature.parameters[0].kind == Kind::BoolTensor);
    let Some((dtype, device)) =
        arguments[lead].tensors().first().map(|first| (first.dtype(), first.device()))
    else {
        let (name, got) = (signature.parameters[lead].name, format_args!("{:?}", arguments[lead]));
        return Err(Error::new(ErrorKind::Type, name, "a tensor, which chooses the backend", got));
    };
    dtype.check_float(signature.parameters[lead].name)?;

    let inputs = signature
        .bind(&arguments)
        .map(|(parameter, value)| (parameter.name, value, Access::Shared));
    let (inputs, mut outputs, mut made) = (MultiBorrow::new(inputs)?, Vec::new(), Vec::new());
    for (place, (parameter, operand)) in bound().enumerate() {
        let (Some(rule), Operand::Blob(name)) = (parameter.rule, operand) else { continue };
        let (dtype, existing) = (parameter.dtype(dtype), blobs.find(name));
        let fits = |value: &Value, layout: &Layout| {
            value.as_tensor().is_some_and(|it| {
                (it.dtype(), it.device(), it.shape()) == (dtype, device, layout.shape())
            })
        };
        outputs.push((
            place,
            match (rule(&inputs)?, existing) {
                (Some(layout), Some(existing)) if fits(&existing, &layout) => existing,
                (Some(layout), _) => {
                    made.push(place);
                    allocate(dtype, device, layout)?.into()
                }
                (None, Some(existing)) => existing,
                (None, None) => {
                    let expected = format_args!(
                        "a blob that exists, or the input of {signature} that gives its shape"
                    );
                    let got = format_args!("{name:?}");
                    return Err(Error::new(ErrorKind::NotFound, parameter.name, expected, got));
                }
            },
        ));
    }
    drop(inputs);
    outputs.into_iter().for_each(|(place, output)| arguments[place] = output);
    Ok(Prepared { arguments, dtype, device, made })
}
