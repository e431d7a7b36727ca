//! Calls any pass of the runtime's table by its name.

use std::ffi::{CStr, c_char};

use super::device::{Location, Signature as Placement};
use super::dlpack::DLTensor;
use super::options::Options;
use super::status::{Status, guard};
use crate::foreign::Place;
use crate::runtime::{DynBackend, DynDevice, DynTensor, Kind, Role, Signature, Value, not_found};
use crate::tensor::check_distinct;
use crate::{Backend, Cpu, DType, Error, Result};

/// No pass takes nearly so many tensors, unless they are in lists.
const MAX_ARGUMENTS: usize = 1 << 10;

/// Null, or a string that ends with a zero byte and outlives the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Text(*const c_char);

/// A `monokern_argument`, whose tensor keeps the header's contract for its parameter.
#[repr(C)]
struct Argument<'a> {
    name: Text,
    tensor: Option<&'a DLTensor>,
}

/// Null, or as many arguments as the call says.
#[repr(transparent)]
struct Arguments<'a>(*const Argument<'a>);

/// A tensor, with the position of its parameter.
struct Given {
    position: usize,
    place: Place,
    location: Location,
}

impl Text {
    pub fn get<'a>(self, name: &'static str) -> Result<Option<&'a str>> {
        // SAFETY: the pointer is not null, and the type vouches for the rest.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        text.map(|it| it.to_str().map_err(|_| Error::option(name, "UTF-8", format_args!("{it:?}"))))
            .transpose()
    }

    fn required<'a>(self, name: &'static str) -> Result<&'a str> {
        self.get(name)?.ok_or_else(|| Error::option(name, "a name", "null"))
    }
}

#[unsafe(no_mangle)]
extern "C" fn monokern_call(pass: Text, arguments: Arguments, count: i32, options: Text) -> Status {
    guard(|| {
        let signature = DynBackend::named("cpu.f32")?.signature(pass.required("pass")?)?;
        let (Ok(count @ 1..=MAX_ARGUMENTS), false) =
            (usize::try_from(count), arguments.0.is_null())
        else {
            return Err(Error::option(
                "arguments",
                format_args!("1 to {MAX_ARGUMENTS} of them"),
                format_args!("{count} at {:p}", arguments.0),
            ));
        };
        // SAFETY: the pointer is not null, and its type vouches for the rest.
        let given = bind(signature, unsafe { std::slice::from_raw_parts(arguments.0, count) })?;
        let values = Options::read(options.get("options")?, |it| it.values(signature))?;
        let is_element = |it: &&Given| {
            matches!(signature.parameters()[it.position].kind(), Kind::Tensor | Kind::List)
        };
        let first = given.iter().find(is_element).ok_or_else(|| {
            Error::option(
                "arguments",
                format_args!("the tensors of {signature}"),
                "none of the element type",
            )
        })?;
        let call = (signature, first.place.elements.dtype(), &given[..], values);
        match first.location {
            Location::Cpu => run(&Cpu, call),
            #[cfg(feature = "cuda")]
            Location::Cuda(ordinal) => run(&super::device::cuda(ordinal)?, call),
        }
    })
}

/// Finds each tensor's parameter. All are on one device, and each that is written is apart from the rest.
fn bind(signature: &Signature, arguments: &[Argument]) -> Result<Vec<Given>> {
    let (parameters, mut given) = (signature.parameters(), Vec::<Given>::new());
    for argument in arguments {
        let wanted = argument.name.required("arguments")?;
        let position = parameters
            .iter()
            .position(|it| it.name() == wanted)
            .ok_or_else(|| not_found("arguments", wanted, [signature]))?;
        let (name, Some(tensor)) = (parameters[position].name(), argument.tensor) else { continue };
        let Placement { location, dtype } = tensor.any_signature(name)?;
        let place = tensor.place(name, dtype)?;
        let is_written = |position: usize| parameters[position].role() != Role::Input;
        if is_written(position) {
            check_distinct(place.layout()).map_err(|error| error.blaming(name))?;
        }
        for other in &given {
            if other.location != location {
                return Err(Error::option(
                    name,
                    format_args!("the device of the first argument, {}", other.location),
                    location,
                ));
            }
            if other.position == position && parameters[position].kind() != Kind::List {
                return Err(Error::option(name, "one tensor", "two"));
            }
            match [is_written(position), is_written(other.position)] {
                [true, _] => place.check_apart([&other.place])?,
                [false, true] => other.place.check_apart([&place])?,
                [false, false] => {}
            }
        }
        given.push(Given { position, place, location });
    }
    Ok(given)
}

/// `values` has one for each parameter, but as yet no tensors.
fn run(
    device: &impl Backend,
    (signature, dtype, given, mut values): (&Signature, DType, &[Given], Vec<Value>),
) -> Result<()> {
    for Given { position, place, .. } in given {
        // SAFETY: the caller of the C function vouches for the elements during the call, which these do
        // not outlive. `bind` has checked those that are written.
        let tensor = unsafe { DynTensor::foreign(device, place.elements) }?;
        match (&mut values[*position], signature.parameters()[*position].kind()) {
            (Value::List(list), _) => list.push(tensor),
            (value, Kind::List) => *value = Value::List(vec![tensor]),
            (value, _) => *value = tensor.into(),
        }
    }
    DynBackend::find(dtype, DynDevice::of(device))?.call(signature.name(), &values)
}
