//! Options, shapes and strides of any size. A call may refuse them, but must not panic or hang.

use arbitrary::{Result, Unstructured};
use monokern::{
    Add, AvgPool, BatchNorm, Cpu, Element, Linear, MaxPool, PRelu, ParamGrads, Relu,
    SavedStatistics, Statistics, Unfold,
};
use monokern_fuzz::{LooseConv, mostly, rarely, several};

use crate::operands::{Operand, layout};

pub fn call<T: Element>(u: &mut Unstructured) -> Result<()> {
    // A macro, because `Conv` and `Linear` share their methods' names but no trait.
    macro_rules! passes {
        ($layer:expr, $x:expr, $weight:expr, $channel_axis:expr) => {{
            let (layer, x, weight): (_, &[usize], &[usize]) = ($layer, $x, $weight);
            let y = layer.output_shape(x, weight).unwrap_or(x.to_vec());
            // Plans need no memory, so their tensors may be of any size.
            if rarely(u, 4)? {
                let (x, weight, y) = (layout(u, x)?, layout(u, weight)?, layout(u, &y)?);
                let threads = mostly(u, 1, 4)?;
                let sizes = [
                    layer
                        .plan_forward::<T, _>(&Cpu, &x, &weight, &y)
                        .map(|it| it.scratch_size(threads)),
                    layer
                        .plan_backward_input::<T, _>(&Cpu, &y, &weight, &x)
                        .map(|it| it.scratch_size(threads)),
                    layer
                        .plan_backward_params::<T, _>(&Cpu, &x, &y, &weight)
                        .map(|it| it.scratch_size(threads)),
                ];
                let fits =
                    layer.output_shape(x.shape(), weight.shape()).is_ok_and(|it| it == y.shape());
                assert!(fits || sizes.iter().all(|size| size.is_err()), "{sizes:?}");
                return Ok(());
            }
            let [mut bias, mut x, mut weight, mut y] =
                operands::<T, 4>(u, [&[y[$channel_axis]], x, weight, &y])?;
            y.fill(|y| layer.forward_into(&x.view(), &weight.view(), Some(&bias.view()), y));
            y.fill(|y| {
                layer.pack(x.view().layout(), &weight.view(), None)?.forward_into(&x.view(), y)
            });
            x.fill(|dx| layer.backward_input_into(&y.view(), &weight.view(), dx));
            weight.fill(|dw| {
                layer.backward_params_into(&x.view(), &y.view(), ParamGrads::new().weight(dw))
            });
            bias.fill(|db| {
                layer.backward_params_into(&x.view(), &y.view(), ParamGrads::new().bias(db))
            });
        }};
    }
    match u.int_in_range(0..=5)? {
        0 | 1 => {
            let loose = LooseConv::draw(u)?;
            let conv = if rarely(u, 8)? { loose.conv().same_padding() } else { loose.conv() };
            passes!(conv, &loose.x, &loose.weight, 1);
        }
        2 => {
            let x = shape(u, 1)?;
            let last = x.len() - 1;
            passes!(Linear::new(), &x, &[mostly(u, 1, 40)?, x[last]], last);
        }
        3 => sliding::<T>(u)?,
        4 => batch_norm::<T>(u)?,
        _ => elementwise::<T>(u)?,
    }
    Ok(())
}

fn shape(u: &mut Unstructured, least_rank: usize) -> Result<Vec<usize>> {
    let rank = u.int_in_range(least_rank..=8)?;
    several(u, rank, |u| mostly(u, 1, 3))
}

fn operands<T: Element, const N: usize>(
    u: &mut Unstructured,
    shapes: [&[usize]; N],
) -> Result<[Operand<T>; N]> {
    let drawn: Result<Vec<_>> = shapes.iter().map(|shape| Operand::draw(u, shape)).collect();
    Ok(drawn?.try_into().ok().expect("there is one for each shape"))
}

fn sliding<T: Element>(u: &mut Unstructured) -> Result<()> {
    let LooseConv { per_axis: [stride, dilation, begin, end, _], x, weight, .. } =
        LooseConv::draw(u)?;
    let (kernel, ceil_mode) = (&weight[2..], u.arbitrary()?);
    let halves =
        Vec::from_iter(kernel.iter().zip(&begin).map(|(kernel, &pad)| pad.min(kernel / 2)));
    let padding = if rarely(u, 8)? { &*begin } else { &*halves };
    match u.int_in_range(0..=2)? {
        0 => {
            let pool = AvgPool::new(kernel).stride(&*stride).padding(padding).ceil_mode(ceil_mode);
            let pool = pool.count_include_pad(u.arbitrary()?);
            let pool = if rarely(u, 4)? { pool.divisor_override(mostly(u, 1, 3)?) } else { pool };
            let [mut x, mut y] =
                operands::<T, 2>(u, [&x, &pool.output_shape(&x).unwrap_or(x.clone())])?;
            y.fill(|y| pool.forward_into(&x.view(), y));
            x.fill(|dx| pool.backward_into(&y.view(), dx));
        }
        1 => {
            let pool = MaxPool::new(kernel).stride(&*stride).padding(padding).ceil_mode(ceil_mode);
            let pool = pool.dilation(&*dilation);
            let y = pool.output_shape(&x).unwrap_or(x.clone());
            let [x, mut dx, mut y] = operands::<T, 3>(u, [&x, &x, &y])?;
            y.fill(|y| pool.forward_into(&x.view(), y));
            dx.fill(|dx| pool.backward_into(&x.view(), &y.view(), dx));
        }
        _ => {
            let unfold = Unfold::new(kernel).stride(&*stride).dilation(&*dilation);
            let unfold = unfold.asymmetric_padding(&*begin, &*end);
            let columns = unfold.output_shape(&x).unwrap_or(x.clone());
            let [mut image, mut columns] = operands::<T, 2>(u, [&x, &columns])?;
            columns.fill(|columns| unfold.im2col_into(&image.view(), columns));
            image.fill(|image| unfold.col2im_into(&columns.view(), image));
        }
    }
    Ok(())
}

fn batch_norm<T: Element>(u: &mut Unstructured) -> Result<()> {
    let (shape, mut norm) = (shape(u, 2)?, BatchNorm::new());
    if rarely(u, 4)? {
        norm = norm.eps(u.arbitrary()?).momentum(u.arbitrary()?);
    }
    let [x, mut y] = operands::<T, 2>(u, [&shape; 2])?;
    let x = &x.view();
    y.fill(|y| norm.forward_into(x, None, None, Statistics::batch(), y));
    let [given, mut result] = operands::<T::Acc, 2>(u, [&shape[1..2]; 2])?;
    let given = &*given.view();
    y.fill(|y| {
        norm.forward_in_place(y, Some(given), Some(given), Statistics::running(given, given))
    });
    result.fill(|var| norm.forward(x, None, None, Statistics::batch().update_var(var)).map(drop));
    let saved = || SavedStatistics::batch(given, given);
    y.fill(|dx| norm.backward_into(x, x, Some(given), saved(), ParamGrads::new(), dx));
    result
        .fill(|dw| norm.backward_params_into(x, &y.view(), saved(), ParamGrads::new().weight(dw)));
    Ok(())
}

fn elementwise<T: Element>(u: &mut Unstructured) -> Result<()> {
    let shape = shape(u, 0)?;
    let slopes = [*u.choose(&[1, shape.get(1).copied().unwrap_or(1)])?];
    let [x, mut y, slopes, mut dslopes] = operands::<T, 4>(u, [&shape, &shape, &slopes, &slopes])?;
    let (x, slopes) = (&x.view(), &slopes.view());
    y.fill(|y| y.copy_from(x));
    y.fill(|y| Relu::new().forward_into(x, y));
    y.fill(|y| Add::new().forward_in_place(y, x));
    y.fill(|dy| PRelu::new().backward_in_place(x, dy, slopes, ParamGrads::new()));
    dslopes
        .fill(|dw| PRelu::new().backward_params_into(x, x, slopes, ParamGrads::new().weight(dw)));
    Ok(())
}
