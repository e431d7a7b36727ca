//! Sliced weights, channel multipliers, a bias's gradient alone, and subnormal weights.

use monokern::{Algorithm, Backend, Conv, Element, Linear, ParamGrads, Result, Tensor};

use crate::{assert_holds, full, in_each_type, tensor};

const NAN: f64 = f64::NAN;

on_each_backend!(
    a_weight_may_be_a_slice_of_a_larger_tensor,
    a_depthwise_layer_may_multiply_its_channels,
    the_bias_gradient_can_be_had_alone,
    packing_zeroes_subnormal_weights_only_when_asked,
);

fn direct() -> Conv {
    Conv::new().algorithm(Algorithm::Direct)
}

fn a_weight_may_be_a_slice_of_a_larger_tensor(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        let around = |[a, b, c, d]: [f64; 4]| {
            [[NAN; 4], [NAN, a, b, NAN], [NAN; 4], [NAN, c, d, NAN]].concat()
        };
        let mut larger = tensor::<T, D>(device, &[2, 2, 4], &around([1.0, 2.0, 3.0, 4.0]))?;
        let weight = larger.view().slice(1, 1..)?.slice(2, 1..3)?;
        let x = tensor(device, &[1, 1, 3], &[1.0, 2.0, 3.0])?;
        let dy = tensor(device, &[1, 2, 2], &[1.0, 0.0, 0.0, 1.0])?;
        assert_holds(&direct().forward(&x, &weight, None)?, &[5.0, 8.0, 11.0, 18.0]);
        assert_holds(
            &direct().pack(x.layout(), &weight, None)?.forward(&x)?,
            &[5.0, 8.0, 11.0, 18.0],
        );
        assert_holds(&direct().backward_input(&dy, &weight, x.shape())?, &[1.0, 5.0, 4.0]);

        let mut dweight = larger.view_mut().slice(1, 1..)?.slice(2, 1..3)?;
        direct().backward_params_into(&x, &dy, ParamGrads::new().weight(&mut dweight))?;
        assert_holds(&larger, &around([1.0, 2.0, 2.0, 3.0]));
        Ok(())
    }
    in_each_type!(test(device))
}

fn a_depthwise_layer_may_multiply_its_channels(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        // Outputs 0 to 2 read channel 0, and outputs 3 to 5 read channel 1.
        let (conv, counting) = (direct().groups(2), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let x = tensor::<T, D>(device, &[1, 2, 1], &[1.0, 10.0])?;
        let (weight, dy) =
            (tensor(device, &[6, 1, 1], &counting)?, tensor(device, &[1, 6, 1], &counting)?);
        let products = [1.0, 2.0, 3.0, 40.0, 50.0, 60.0];
        assert_holds(&conv.forward(&x, &weight, None)?, &products);
        assert_holds(&conv.backward_input(&dy, &weight, x.shape())?, &[14.0, 77.0]);
        assert_holds(&conv.backward_params(&x, &dy, weight.shape())?.0, &products);
        Ok(())
    }
    in_each_type!(test(device))
}

fn the_bias_gradient_can_be_had_alone(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        // The gradient owes nothing to `x`.
        let (x, mut dbias) = (full::<T, D>(device, &[2, 2, 2], NAN)?, full(device, &[2], NAN)?);
        let dy = tensor(device, &[2, 2, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?;
        for conv in [Conv::new(), Conv::new().groups(2), Conv::new().transposed(true)] {
            conv.backward_params_into(&x, &dy, ParamGrads::new().bias(&mut dbias))?;
            assert_holds(&dbias, &[14.0, 22.0]);
        }
        Linear::new().backward_params_into(&x, &dy, ParamGrads::new().bias(&mut dbias))?;
        assert_holds(&dbias, &[16.0, 20.0]);
        Ok(())
    }
    in_each_type!(test(device))
}

fn packing_zeroes_subnormal_weights_only_when_asked(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D, weight: f64, is_subnormal: bool) -> Result<()> {
        let (x, weights) =
            (full::<T, D>(device, &[1, 1, 1], 4.0)?, full(device, &[1, 1, 1], weight)?);
        let matrix = weights.view().reshape(&[1, 1])?;
        for asked in [false, true] {
            let expected = [if asked && is_subnormal { 0.0 } else { 4.0 * weight }];
            let conv = Conv::new().pack_without_subnormals(asked);
            assert_holds(&conv.pack(x.layout(), &weights, None)?.forward(&x)?, &expected);
            let linear = Linear::new().pack_without_subnormals(asked);
            assert_holds(&linear.pack(x.layout(), &matrix, None)?.forward(&x)?, &expected);
            assert_holds(&conv.forward(&x, &weights, None)?, &[4.0 * weight]);
        }
        Ok(())
    }
    let least = f64::from(f32::MIN_POSITIVE);
    test::<f32, _>(device, -least / 16.0, true)?;
    test::<f32, _>(device, least, false)?;
    test::<f64, _>(device, least / 16.0, false)?;
    test::<f64, _>(device, f64::MIN_POSITIVE / 16.0, true)?;
    // This is subnormal in `f16`, but not in the `f32` that it is multiplied in.
    test::<monokern::f16, _>(device, 1.0 / f64::from(1 << 20), false)
}

#[test]
fn no_thread_flushes_subnormal_numbers() -> Result<()> {
    let tiny = f32::MIN_POSITIVE / 1024.0;
    let (x, weight) = (Tensor::full(&[256, 256], 1.0f32)?, Tensor::full(&[256, 256], tiny)?);
    assert!(
        Linear::new()
            .forward(&x, &weight, None)?
            .iter()
            .all(|y| y.to_bits() == 256 * tiny.to_bits())
    );
    assert_eq!((std::hint::black_box(tiny) * 2.0).to_bits(), 2 * tiny.to_bits());
    Ok(())
}
