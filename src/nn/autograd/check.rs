//! Holds a layer's gradients against finite differences.

use rand_mt::Mt;

use crate::device::Cpu;
use crate::error::{Error, Result};
use crate::nn::{Activation, Context, Layer, Module, Sequential};
use crate::op::Add;
use crate::tensor::{Tensor, TensorRef};

const STEP: f64 = 1e-6;
/// The error allowed in a slope, beside the sum of the magnitudes of its terms.
const TOLERANCE: f64 = 1e-6;
const DIRECTIONS: usize = 3;

/// Checks the gradients of `x` and of each trainable parameter of a clone of `layer`, along a few random
/// directions. The error names the first that differs from a central difference.
///
/// It checks a `backward` that is written by hand too. The layer must have its values, and be smooth at `x`.
///
/// ```
/// use monokern::nn::{Linear, Module, check_gradients};
/// use monokern::{Cpu, Tensor};
///
/// let mut layer = Linear::<f64>::new(4, 2);
/// layer.initialize(&Cpu, 0)?;
/// check_gradients(&layer, &*Tensor::from_fn(&[3, 4], |i| (i as f64).sin())?)?;
/// # Ok::<(), monokern::Error>(())
/// ```
pub fn check_gradients(
    layer: &(impl Layer<f64> + Clone + 'static),
    x: &TensorRef<f64>,
) -> Result<()> {
    let (mut net, mut cx, mut random) =
        (Sequential::new().named("", layer.clone()), Context::new(&Cpu), Mt::new(0));
    let mut noise = |shape: &[usize]| {
        Tensor::from_fn(shape, |_| f64::from(random.next_u32().cast_signed()) / f64::from(i32::MAX))
    };
    // Each run starts from the same state, and drops the same elements.
    let run = |net: &Sequential<f64>, x: Activation<f64>, cx: &mut Context<f64>| {
        cx.set_random_state([0; 2]);
        net.forward(x, cx)
    };
    net.zero_grad();
    let start = net.clone();
    let (dy, dx) = cx.record(|cx| {
        let x = cx.input(x)?;
        let y = run(&net, x.clone(), cx)?;
        let dy = cx.constant(&*noise(y.shape())?)?;
        let [dx] = cx.gradients(&(y * &dy)?.sum()?, &mut net, [&x])?;
        Ok::<_, Error>((dy, dx))
    })?;

    let parameters =
        net.parameters().into_iter().enumerate().filter(|(_, (_, it))| it.is_trainable());
    let parameters =
        parameters.map(|(index, (name, it))| Ok((Some(index), name, *it.layout()?, it.gradient())));
    for tensor in [Ok((None, "x".to_owned(), *x.layout(), Some(&dx)))].into_iter().chain(parameters)
    {
        let (index, name, layout, gradient): (_, _, _, Option<&Activation<f64>>) = tensor?;
        for _ in 0..DIRECTIONS {
            let direction = noise(layout.shape())?;
            let mut output_at = |step: f64| {
                let (mut net, mut x) = (start.clone(), cx.input(x)?);
                let nudge = |it: &mut TensorRef<f64>| {
                    Add::new().scales(1.0, step).forward_in_place(it, &direction)
                };
                match index {
                    Some(index) => nudge(net.parameters_mut()[index].1.value_mut()?)?,
                    None => nudge(x.make_mut()?)?,
                }
                run(&net, x, &mut cx)
            };
            let (after, before) = (output_at(STEP)?, output_at(-STEP)?);
            let noise_floor = dot(&after, &dy)[1] * f64::EPSILON / STEP;
            let [slope, size] = dot(&((after - before)? / (2.0 * STEP))?, &dy);
            let got = gradient.map_or(0.0, |it| dot(it, &direction)[0]);
            if (got - slope)
                .abs()
                .partial_cmp(&(TOLERANCE * size + 16.0 * noise_floor))
                .is_none_or(|it| it.is_gt())
            {
                let message = format!(
                    "that of {name} gives a slope of {got}, and a central difference {slope}"
                );
                return Err(Error::other("gradient", message));
            }
        }
    }
    Ok(())
}

/// The sum of the products, and that of their magnitudes.
fn dot(a: &TensorRef<f64>, b: &TensorRef<f64>) -> [f64; 2] {
    a.iter().zip(b.iter()).fold([0.0; 2], |[sum, size], (a, b)| [sum + a * b, size + (a * b).abs()])
}
