//! Functions that overflow on the way to a small result, masks that hide everything, and large means.

use monokern::{
    Attention, Backend, Binary, Dropout, Element, Elu, GeluTanh, GroupNorm, LayerNorm, LogSoftmax,
    Mish, Reduce, Result, RmsNorm, Sigmoid, Silu, Softmax, Softplus, Tanh, Tensor, Unary, f16,
};

use crate::{assert_holds, full, in_each_type, tensor};

const INFINITY: f64 = f64::INFINITY;

on_each_backend!(
    activations_have_their_limits_far_from_zero,
    small_arguments_keep_their_digits,
    softmax_of_huge_and_hidden_scores,
    a_query_that_sees_no_key,
    a_bias_of_the_lowest_number_hides_nothing_from_a_whole_row,
    statistics_of_a_large_mean,
    half_precision_squares_do_not_overflow,
    powers_at_their_edges,
    dropping_everything_gives_zeros
);

fn activations_have_their_limits_far_from_zero(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        let x = tensor::<T, D>(device, &[3], &[-14.0, 11.0, 22.0])?;
        let y = GeluTanh::new().forward(&x)?.cast::<f32>()?;
        assert_holds(&y, &[0.0, 11.0, 22.0]);
        assert!(y.to_vec()?[0].is_sign_negative());
        let dx = GeluTanh::new().backward(&x, &full(device, &[3], 1.0)?)?;
        assert_holds(&dx.cast::<f32>()?, &[0.0, 1.0, 1.0]);

        let (x, dy) = (tensor::<T, D>(device, &[2], &[-4096.0, 4096.0])?, full(device, &[2], 1.0)?);
        macro_rules! limits {
            ($($Type:ident: $y:expr, $dx:expr;)*) => {$(
                assert_holds(&$Type::new().forward(&x)?, &$y);
                assert_holds(&$Type::new().backward(&x, &dy)?, &$dx);
            )*};
        }
        limits! {
            Sigmoid: [0.0, 1.0], [0.0, 0.0];
            Tanh: [-1.0, 1.0], [0.0, 0.0];
            Silu: [0.0, 4096.0], [0.0, 1.0];
            Mish: [0.0, 4096.0], [0.0, 1.0];
            Softplus: [0.0, 4096.0], [0.0, 1.0];
            Elu: [-1.0, 4096.0], [0.0, 1.0];
        }
        Ok(())
    }
    in_each_type!(test(device))
}

fn small_arguments_keep_their_digits(device: &impl Backend) -> Result<()> {
    let tiny = -(2f64.powi(-40));
    let x = tensor::<f32, _>(device, &[1], &[tiny])?;
    for y in [Tanh::new().forward(&x)?, Elu::new().forward(&x)?, Unary::Sin.forward(&x)?] {
        assert_holds(&y, &[tiny]);
    }
    Ok(())
}

fn softmax_of_huge_and_hidden_scores(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        let x = tensor::<T, D>(
            device,
            &[2, 3],
            &[-INFINITY, 32768.0, 32768.0, 0.0, -2048.0, -INFINITY],
        )?;
        assert_holds(&Softmax::new(1).forward(&x)?, &[0.0, 0.5, 0.5, 1.0, 0.0, 0.0]);
        let y = LogSoftmax::new(1).forward(&x)?;
        assert_holds(&*y.view().slice(0, 1..2)?, &[0.0, -2048.0, -INFINITY]);
        Ok(())
    }
    in_each_type!(test(device))
}

/// Both passes for two queries, whose keys are all alike, and whose values are 2 and 4 in turn.
fn attend<T: Element, D: Backend>(
    device: &D,
    keys: usize,
    mask: Option<&Tensor<bool, D>>,
    bias: Option<&Tensor<T, D>>,
) -> Result<[Tensor<T, D>; 4]> {
    let (mask, bias) = (mask.map(|it| &**it), bias.map(|it| &**it));
    let (query, key) = (full::<T, D>(device, &[2, 1], 1.0)?, full(device, &[keys, 1], 0.0)?);
    let value = tensor(device, &[keys, 1], &[2.0, 4.0].repeat(keys / 2))?;
    let (mut y, mut saved) = (full(device, &[2, 1], 9.0)?, full(device, &[2, 2], 9.0)?);
    Attention::new().forward_into(&query, &key, &value, mask, bias, Some(&mut saved), &mut y)?;
    let (dquery, dkey, dvalue) =
        Attention::new().backward(&query, &key, &value, mask, bias, &saved, &y, &query)?;
    Ok([y, dquery, dkey, dvalue])
}

fn a_query_that_sees_no_key(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        let mask = Tensor::from_vec(vec![false, true], &[2, 1])?.to_device(device)?;
        let bias = tensor::<T, D>(device, &[2, 1], &[-INFINITY, 0.0])?;
        for keys in [2, 512] {
            for (mask, bias) in [(Some(&mask), None), (None, Some(&bias))] {
                let ([y, dquery, dkey, dvalue], share) =
                    (attend(device, keys, mask, bias)?, 1.0 / keys as f64);
                assert_holds(&y, &[0.0, 3.0]);
                assert_holds(&dquery, &[0.0, 0.0]);
                assert_holds(&dkey, &[-share, share].repeat(keys / 2));
                assert_holds(&dvalue, &vec![share; keys]);
            }
        }
        Ok(())
    }
    in_each_type!(test(device))
}

/// Many models mask so. A single saved logarithm of the sum would lose the count of the keys.
fn a_bias_of_the_lowest_number_hides_nothing_from_a_whole_row(device: &impl Backend) -> Result<()> {
    let bias = full::<f32, _>(device, &[2, 1], f32::MIN.into())?;
    let [y, .., dvalue] = attend(device, 4, None, Some(&bias))?;
    assert_holds(&y, &[3.0; 2]);
    assert_holds(&dvalue, &[0.5; 4]);
    Ok(())
}

fn statistics_of_a_large_mean(device: &impl Backend) -> Result<()> {
    let values = [0.0, 1.0, 2.0, 3.0, 0.1, 0.1, 0.1, 0.1].map(|it| it + 30000.0);
    let x = tensor::<f32, _>(device, &[1, 2, 4], &values)?;
    for y in [
        LayerNorm::new().forward(&x, None, None)?,
        GroupNorm::instance().forward(&x, None, None)?,
        GroupNorm::new(2).forward(&x.to_channels_last()?, None, None)?,
    ] {
        let digits = Vec::from_iter(y.to_vec()?.iter().map(|it| (it * 1e4).round() as i32));
        assert_eq!(digits, [-13416, -4472, 4472, 13416, 0, 0, 0, 0]);
    }
    assert_holds(&Reduce::var().correction(0.0).axes(&[2]).forward(&x)?, &[1.25, 0.0]);
    Ok(())
}

fn half_precision_squares_do_not_overflow(device: &impl Backend) -> Result<()> {
    let x = tensor::<f16, _>(device, &[1, 4096], &[-4096.0, 4096.0].repeat(2048))?;
    assert_holds(&RmsNorm::new().forward(&x, None)?, &[-1.0, 1.0].repeat(2048));
    assert_holds(&Reduce::mean().forward(&Unary::Abs.forward(&x)?)?, &[4096.0]);
    Ok(())
}

fn powers_at_their_edges(device: &impl Backend) -> Result<()> {
    let a = tensor::<f32, _>(device, &[6], &[-2.0, -2.0, 0.0, 0.0, f64::NAN, 1.0])?;
    let b = tensor(device, &[6], &[3.0, 0.5, 0.0, 2.0, 0.0, INFINITY])?;
    assert_holds(&Binary::Pow.forward(&a, &b)?, &[-8.0, f64::NAN, 1.0, 0.0, 1.0, 1.0]);
    let (zero, b) = (full::<f32, _>(device, &[2], 0.0)?, tensor(device, &[2], &[0.0, 2.0])?);
    let dy = full(device, &[2], 1.0)?;
    assert_holds(&Binary::Pow.backward_a(&zero, &b, &dy)?, &[0.0; 2]);
    assert_holds(&Binary::Pow.backward_b(&zero, &b, &dy)?, &[0.0; 2]);
    Ok(())
}

fn dropping_everything_gives_zeros(device: &impl Backend) -> Result<()> {
    let x = full::<f32, _>(device, &[999], 3.0)?;
    assert_holds(&Dropout::new(1.0, 0, 0).forward(&x)?, &[0.0; 999]);
    assert_holds(&Dropout::new(0.0, 0, 0).forward(&x)?, &[3.0; 999]);
    Ok(())
}
