//! An output depends on its own window alone, under the default algorithm too.
//!
//! The layers are large enough for Winograd's method to be chosen on every processor.

use monokern::{Algorithm, Conv, Cpu, Layout, Result, Tensor, TensorRef};

/// Seeded values from -1 to 1.
fn noise(shape: &[usize], seed: u64) -> Result<Tensor<f32>> {
    Tensor::from_fn(shape, |i| {
        let mixed = (i as u64 + (seed << 40) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed >> 40) as f32 / (1 << 23) as f32 - 1.0
    })
}

/// Weights that keep the outputs at about the scale of the inputs.
fn weights(shape: &[usize]) -> Result<Tensor<f32>> {
    let scale = (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
    changed(&noise(shape, 1)?, |_, weight| weight * scale)
}

/// `tensor` with each element replaced by a function of its index and its value.
fn changed(tensor: &TensorRef<f32>, change: impl Fn(&[usize], f32) -> f32) -> Result<Tensor<f32>> {
    let (shape, values) = (tensor.shape(), tensor.to_vec()?);
    Tensor::from_fn(shape, |flat| {
        let index = |axis: usize| flat / shape[axis + 1..].iter().product::<usize>() % shape[axis];
        change(&Vec::from_iter((0..shape.len()).map(index)), values[flat])
    })
}

/// The output in row-major order: unpacked and packed, from each of the usual layouts.
fn outputs(conv: Conv, x: &TensorRef<f32>, weight: &TensorRef<f32>) -> Result<Vec<Tensor<f32>>> {
    let mut all = Vec::new();
    for x in [x.to_row_major()?, x.to_channels_last()?] {
        all.push(conv.forward(&x, weight, None)?.to_row_major()?);
        all.push(conv.pack(x.layout(), weight, None)?.forward(&x)?.to_row_major()?);
    }
    Ok(all)
}

fn direct(conv: Conv) -> Conv {
    conv.algorithm(Algorithm::Direct)
}

fn padded() -> Conv {
    Conv::new().padding(1)
}

/// Checks that `got` is close to `exact` wherever `reach` is zero.
#[track_caller]
fn assert_close_outside(got: &TensorRef<f32>, exact: &TensorRef<f32>, reach: &TensorRef<f32>) {
    let unreached = got.iter().zip(exact.iter()).zip(reach.iter()).filter(|&(_, it)| it == 0.0);
    let errors = Vec::from_iter(unreached.map(|((got, exact), _)| (got - exact).abs()));
    assert!(errors.len() > got.layout().len() / 2);
    assert_eq!(errors.into_iter().find(|error| error.is_nan() || *error > 1e-4), None);
}

#[test]
fn these_layers_are_transformed() -> Result<()> {
    let [x, weight] =
        [[2, 64, 56, 56], [64, 64, 3, 3]].map(|it| Layout::channels_last(&it).unwrap());
    assert_eq!(padded().plan_forward::<f32, _>(&Cpu, &x, &weight, &x)?.path(), "winograd");
    assert_eq!(padded().plan_backward_input::<f32, _>(&Cpu, &x, &weight, &x)?.path(), "winograd");
    assert_eq!(padded().plan_backward_params::<f32, _>(&Cpu, &x, &x, &weight)?.path(), "winograd");
    // Ordinary data stays on that path, and so does most of a sample with an outlier.
    let (x, weight) = (noise(x.shape(), 0)?.to_channels_last()?, weights(weight.shape())?);
    let spoiled = changed(&x, |i, x| if i[2..] == [20, 21] { f32::NAN } else { x })?;
    let [auto, exact] = [padded(), direct(padded())].map(|conv| conv.forward(&x, &weight, None));
    let again = padded().forward(&*spoiled.to_channels_last()?, &weight, None)?;
    let same =
        |a: &Tensor<f32>, b: &Tensor<f32>| a.iter().zip(b.iter()).filter(|(a, b)| a == b).count();
    let (auto, len) = (auto?, x.layout().len());
    assert!(same(&auto, &exact?) < len / 4 && same(&auto, &again) > len * 9 / 10);
    Ok(())
}

#[test]
fn a_fill_value_spoils_only_the_windows_that_hold_it() -> Result<()> {
    for (conv, x, weight) in [
        (padded(), &[1, 64, 56, 56][..], &[64, 64, 3, 3][..]),
        (padded(), &[1, 64, 900], &[64, 64, 3]),
        (padded().dilation(3), &[1, 64, 900], &[64, 64, 7]),
        (padded(), &[1, 32, 12, 12, 12], &[32, 32, 3, 3, 3]),
        (padded().groups(4), &[1, 128, 28, 28], &[128, 32, 3, 3]),
        (Conv::new().stride(2).padding(3), &[1, 3, 112, 112], &[64, 3, 7, 7]),
        (padded().stride(2).transposed(true), &[1, 64, 24, 24], &[64, 64, 4, 4]),
    ] {
        let (x, weight) = (noise(x, 0)?, weights(weight)?);
        let is_filled = |i: &[usize]| i[1] == 1 && i[2..].iter().all(|&i| i == 5);
        let marks = changed(&x, |i, _| f32::from(is_filled(i)))?;
        let reach = direct(conv).forward(&marks, &weight, None)?;
        let exact = direct(conv).forward(&x, &weight, None)?;
        for fill in [40.0, -9999.0, 1e6, 9.97e36, f32::NAN, f32::INFINITY] {
            let x = changed(&x, |i, x| if is_filled(i) { fill } else { x })?;
            for y in outputs(conv, &x, &weight)? {
                assert_close_outside(&y, &exact, &reach);
            }
        }
    }
    Ok(())
}

#[test]
fn an_outlier_in_dy_spoils_only_the_gradients_that_it_reaches() -> Result<()> {
    let (dy, weight) = (noise(&[2, 64, 28, 28], 0)?, weights(&[64, 64, 3, 3])?);
    let gradient = |conv: Conv, dy: &Tensor<f32>| conv.backward_input(dy, &weight, dy.shape());
    let with =
        |outlier, rest| changed(&dy, |i, dy| if i == [1, 3, 9, 9] { outlier } else { dy * rest });
    let reach = gradient(direct(padded()), &with(1.0, 0.0)?)?;
    let exact = gradient(direct(padded()), &dy)?;
    assert_close_outside(&gradient(padded(), &with(1e8, 1.0)?)?, &exact, &reach);
    Ok(())
}

#[test]
fn a_masked_loss_hides_an_outlier_from_the_weight_gradient() -> Result<()> {
    [30.0, -9999.0, 5e4, 1e8].into_iter().try_for_each(check_masked_outlier)
}

fn check_masked_outlier(outlier: f32) -> Result<()> {
    let is_within = |i: &[usize], radius| i[2..].iter().all(|&i| i.abs_diff(21) <= radius);
    let x =
        changed(&noise(&[1, 64, 56, 56], 0)?, |i, x| if is_within(i, 0) { outlier } else { x })?;
    let dy = changed(&noise(x.shape(), 2)?, |i, dy| if is_within(i, 1) { 0.0 } else { dy })?;
    // The second order has the outlier in `dy`, over a hole in `x`.
    for [x, dy] in [[&x, &dy], [&dy, &x]] {
        let [x, dy] = [x.to_channels_last()?, dy.to_channels_last()?];
        let (got, _) = padded().backward_params(&x, &dy, &[64, 64, 3, 3])?;
        let (exact, _) = padded().backward_params(&*x.cast::<f64>()?, &*dy.cast()?, got.shape())?;
        let squares = |values: &mut dyn Iterator<Item = f64>| values.map(|it| it * it).sum::<f64>();
        let error = squares(&mut got.iter().zip(exact.iter()).map(|(a, b)| f64::from(a) - b));
        assert!((error / squares(&mut exact.iter())).sqrt() < 1e-5);
    }
    Ok(())
}

#[test]
fn a_window_of_zeros_gives_exactly_the_bias() -> Result<()> {
    let x = changed(&noise(&[1, 32, 12, 12], 0)?, |i, _| f32::from(i[2..] == [0, 0]))?;
    let bias = noise(&[32], 2)?;
    for weight in [Tensor::full(&[32, 32, 3, 3], 1.0)?, weights(&[32, 32, 3, 3])?] {
        let packed = padded().pack(x.layout(), &weight, Some(&bias))?;
        for y in [padded().forward(&x, &weight, Some(&bias))?, packed.forward(&x)?] {
            let bias = bias.to_vec()?;
            assert!(y == changed(&y, |i, y| if i[2].max(i[3]) > 1 { bias[i[1]] } else { y })?);
        }
    }
    Ok(())
}

#[test]
fn no_pixel_deep_in_a_masks_hole_is_valid() -> Result<()> {
    let is_within = |i: &[usize], radius| i[2..].iter().all(|&i| i.abs_diff(27) <= radius);
    let mask = changed(&noise(&[1, 64, 56, 56], 0)?, |i, _| f32::from(!is_within(i, 14)))?;
    for weight in [Tensor::full(&[64, 64, 3, 3], 1.0)?, weights(&[64, 64, 3, 3])?] {
        for y in outputs(padded(), &mask, &weight)? {
            assert!(y == changed(&y, |i, y| if is_within(i, 13) { 0.0 } else { y })?);
        }
    }
    Ok(())
}

#[test]
fn terms_of_one_sign_give_sums_of_that_sign() -> Result<()> {
    // Every pixel has a large value in channel 0, which the weights and `dy` all but ignore.
    let sparse = |i: &[usize], x: f32| if i[1] == 0 { 1.0 } else { (x - 0.99).max(0.0) };
    let x = changed(&noise(&[2, 32, 40, 40], 0)?, sparse)?;
    let weight = changed(&noise(&[32, 32, 3, 3], 1)?, |i, w| w.abs() * [1e-12, 1.0][i[1].min(1)])?;
    let dy = changed(&noise(x.shape(), 2)?, sparse)?;
    let mut results = outputs(padded(), &x, &weight)?;
    results.push(padded().backward_input(&dy, &weight, x.shape())?);
    results.push(padded().backward_params(&x, &dy, weight.shape())?.0);
    assert!(results.iter().all(|result| result.iter().all(|value| value >= 0.0)));
    Ok(())
}

#[test]
fn a_masked_kernel_ignores_later_pixels() -> Result<()> {
    let is_later = |i: &[usize], than: [usize; 2]| i[2..] >= than[..];
    let weight =
        changed(&weights(&[64, 64, 3, 3])?, |i, w| if is_later(i, [1, 1]) { 0.0 } else { w })?;
    let x = noise(&[1, 64, 28, 28], 0)?;
    let other = changed(&x, |i, x| if is_later(i, [13, 14]) { -2.0 * x } else { x })?;
    let earlier = |y: &Tensor<f32>| changed(y, |i, y| if is_later(i, [13, 15]) { 0.0 } else { y });
    for (y, again) in
        outputs(padded(), &x, &weight)?.iter().zip(&outputs(padded(), &other, &weight)?)
    {
        assert!(earlier(y)? == earlier(again)?);
    }
    let dx = padded().backward_input(&*earlier(&x)?, &weight, x.shape())?;
    assert!(dx == changed(&dx, |i, dx| if is_later(i, [13, 14]) { 0.0 } else { dx })?);
    Ok(())
}

#[test]
fn a_causal_layer_is_silent_until_the_sound() -> Result<()> {
    for (taps, dilation, onset) in [(3, 1, 1001), (7, 1, 1002), (3, 4, 1003)] {
        let conv = Conv::new().dilation(dilation).asymmetric_padding((taps - 1) * dilation, 0);
        let silenced = |x: &Tensor<f32>| changed(x, |i, x| if i[2] < onset { 0.0 } else { x });
        let x = changed(&silenced(&noise(&[1, 64, 2000], 0)?)?, |_, x| 1000.0 * x)?;
        for y in outputs(conv, &x, &weights(&[64, 64, taps])?)? {
            assert!(y == silenced(&y)?);
        }
    }
    Ok(())
}

#[test]
fn no_sample_changes_the_bits_of_another() -> Result<()> {
    for (conv, x, weight) in [
        (padded(), [4, 64, 28, 28], [64, 64, 3, 3]),
        (padded(), [4, 128, 7, 7], [128, 128, 3, 3]),
        (padded().groups(16), [4, 128, 28, 28], [128, 8, 3, 3]),
    ] {
        // Sample 1 has suspects of its own.
        let x = changed(&noise(&x, 0)?, |i, x| if i == [1, 0, 0, 0] { 1e6 } else { x })?;
        let (weight, odd) = (weights(&weight)?, |y| changed(y, |i, y| [0.0, y][i[0] % 2]));
        let before = outputs(conv, &x, &weight)?;
        for (bad, every) in [(f32::NAN, 100), (f32::NAN, 1), (3e38, 100), (1e9, 3)] {
            let is_bad = |i: &[usize]| i[0].is_multiple_of(2) && i[2] % every + i[3] % every == 0;
            let x = changed(&x, |i, x| if is_bad(i) { bad } else { x })?;
            for (y, again) in before.iter().zip(outputs(conv, &x, &weight)?) {
                assert!(odd(y)? == changed(&again, |i, y| [0.0, y][i[0] % 2])?);
            }
        }
    }
    Ok(())
}

#[test]
fn tiny_factors_keep_their_precision() -> Result<()> {
    let (large, tiny) = (|_: &[usize], it| it * 1e15, |_: &[usize], it| it * 1e-41);
    let (x, weight) = (noise(&[1, 64, 900], 0)?, noise(&[64, 64, 3], 1)?);
    for (x, weight) in [
        (changed(&x, large)?, changed(&weight, tiny)?),
        (changed(&x, tiny)?, changed(&weight, large)?),
    ] {
        let exact = direct(padded()).forward(&x, &weight, None)?;
        for y in outputs(padded(), &x, &weight)? {
            assert!(y.iter().zip(exact.iter()).all(|(y, exact)| (y - exact).abs() < 1e-4 * 1e-26));
        }
    }
    let (x, dy) = (changed(&x, tiny)?, changed(&noise(x.shape(), 2)?, large)?);
    let [got, exact] =
        [padded(), direct(padded())].map(|it| it.backward_params(&x, &dy, &[64, 64, 3]));
    assert!(got?.0.iter().zip(exact?.0.iter()).all(|(a, b)| (a - b).abs() < 1e-4 * 1e-26));
    Ok(())
}
