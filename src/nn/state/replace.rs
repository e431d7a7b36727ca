//! Changes all of a module's values at once.

use std::collections::BTreeSet;

use super::repeated;
use crate::backend::Backend;
use crate::element::Element;
use crate::error::Result;
use crate::nn::parameter::Parameter;
use crate::nn::parts::PartMut;
use crate::tensor::Tensor;

pub(super) type Named<'a, T, D> = (String, PartMut<'a, T, D>);

/// Gives every parameter and count a new value, or none of them.
pub(in crate::nn) fn replace<T: Element, D: Backend>(
    parts: Vec<Named<T, D>>,
    mut value: impl FnMut(&str, &Parameter<T, D>) -> Result<Tensor<T::Acc, D>>,
    count: impl Fn(&str) -> i64,
) -> Result<()> {
    let mut names = BTreeSet::new();
    if let Some(name) = stateful_names(&parts).find(|&name| !names.insert(name)) {
        return Err(repeated(name));
    }
    let (mut values, mut counts) = (Vec::new(), Vec::new());
    for (name, part) in parts {
        match part {
            PartMut::Parameter(parameter) => {
                let value = value(&name, parameter).map_err(|error| error.within(&name))?;
                values.push((parameter, value));
            }
            PartMut::Count(slot) => counts.push((slot, count(&name))),
            PartMut::Mode(_) | PartMut::Child(_) => {}
        }
    }
    values.into_iter().for_each(|(parameter, value)| parameter.replace(value));
    counts.into_iter().for_each(|(slot, count)| *slot = count);
    Ok(())
}

/// The names of the parts that a state holds.
pub(super) fn stateful_names<'a, T: Element, D: Backend>(
    parts: &'a [Named<T, D>],
) -> impl Iterator<Item = &'a str> {
    parts
        .iter()
        .filter(|(_, part)| !matches!(part, PartMut::Mode(_)))
        .map(|(name, _)| name.as_str())
}
