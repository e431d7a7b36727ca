//! Every operation in `f64`, written to be plainly right. It shares nothing with the kernels or
//! with the descriptors' shape rules.

pub mod activation;
#[cfg(test)]
mod known_values;
mod layer;
mod max_pool;
pub mod norm;
mod scales;
mod sliding;
mod window;

use super::case::{Case, validated};
use super::inputs::{Inputs, Pass, find};
use super::tolerance::Expected;
use crate::op::check_shape;
use crate::{Element, Error, ErrorKind, Result};

/// Computes one pass of `case` in `f64`, on tensors of your own. Every pass takes all the inputs
/// of the forward one.
///
/// ```
/// use monokern::testing::{Inputs, LinearCase, Pass, reference};
/// use monokern::{Linear, Tensor};
///
/// let mut case = LinearCase::new(&[], 3, 1);
/// case.bias = false;
/// let (x, weight) = (Tensor::full(&[3], 0.1f32)?, Tensor::full(&[1, 3], 7.0)?);
/// let inputs = Inputs::new([("x", x.view()), ("weight", weight.view())]);
///
/// let expected = reference(&case, Pass::Forward, &inputs)?;
/// assert_eq!(expected.values()?.to_vec()?, [21.0 * f64::from(0.1f32)]);
/// expected.check(&Linear::new().forward(&x, &weight, None)?)?;
/// assert!(expected.check(&Tensor::full(&[1], 2.1001f32)?).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn reference<T: Element>(case: &impl Case, pass: Pass, inputs: &Inputs<T>) -> Result<Expected> {
    let shapes = validated(case)?;
    if shapes.result(pass).is_none() {
        return Err(Error::option("pass", "one that the case has", format_args!("{pass:?}")));
    }
    let mut wanted = Vec::new();
    for (name, shape) in shapes.inputs_of(pass) {
        let missing = || Error::new(ErrorKind::NotFound, name, "a tensor of this name", "none");
        let input = inputs.get(name).ok_or_else(missing)?;
        check_shape(name, input.shape(), shape)?;
        wanted.push((name, input.view()));
    }
    if let Some((name, _)) =
        inputs.0.iter().find(|(name, _)| *name != "dy" && find(&wanted, name).is_none())
    {
        return Err(Error::option(name, "no such input for this case", "one"));
    }
    Ok(case
        .sums(pass, &Inputs(wanted).arrays())
        .expect::<T>(pass.result_name(), case.tolerance(false)))
}
