//! NaN through ReLU, PReLU where its slope or its input is not positive, GELU's far tails, and layer
//! norm of a large mean.

use monokern::{
    Backend, Element, Epilogue, Gelu, LayerNorm, Linear, PRelu, ParamGrads, Relu, Result,
};

use crate::{assert_holds, full, in_each_type, tensor};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

on_each_backend!(
    relu_passes_nan_on,
    prelus_gradients_at_any_slope_and_at_zero,
    gelu_has_its_limits_far_from_zero,
    layer_norm_of_a_large_mean
);

fn relu_passes_nan_on(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        // Long enough for whole vectors and a tail.
        let x = tensor::<T, D>(device, &[45, 1], &[NAN, -INFINITY, -1.0, INFINITY, 2.0].repeat(9))?;
        let rectified = [NAN, 0.0, 0.0, INFINITY, 2.0].repeat(9);
        assert_holds(&Relu::new().forward(&x)?, &rectified);
        let dx = Relu::new().backward(&x, &full(device, &[45, 1], 3.0)?)?;
        assert_holds(&dx, &[3.0, 0.0, 0.0, 3.0, 3.0].repeat(9));

        let (one, mut y) = (full(device, &[1, 1], 1.0)?, full(device, &[45, 1], 0.0)?);
        Linear::new().forward_fused(&x, &one, None, &Epilogue::new().relu(), &mut y)?;
        assert_holds(&y, &rectified);
        Linear::new().forward_fused(&x, &one, None, &Epilogue::new().clamp(0.0, 6.0), &mut y)?;
        assert_holds(&y, &[NAN, 0.0, 0.0, 6.0, 2.0].repeat(9));
        Ok(())
    }
    in_each_type!(test(device))
}

fn prelus_gradients_at_any_slope_and_at_zero(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        let x = tensor::<T, D>(device, &[1, 3, 3], &[-2.0, 0.0, 3.0].repeat(3))?;
        let dy = tensor(device, &[1, 3, 3], &[1.0, 2.0, 4.0].repeat(3))?;
        let (slopes, mut dslopes) =
            (tensor(device, &[3], &[0.0, -0.5, 0.25])?, full(device, &[3], NAN)?);
        let y = PRelu::new().forward(&x, &slopes)?;
        assert_holds(&y, &[0.0, 0.0, 3.0, 1.0, 0.0, 3.0, -0.5, 0.0, 3.0]);
        // The sign of `y` does not tell that of `x`, and zero counts as negative.
        let dx = PRelu::new().backward(&x, &dy, &slopes, ParamGrads::new().weight(&mut dslopes))?;
        assert_holds(&dx, &[0.0, 0.0, 4.0, -0.5, -1.0, 4.0, 0.25, 0.5, 4.0]);
        assert_holds(&dslopes, &[-2.0; 3]);
        Ok(())
    }
    in_each_type!(test(device))
}

fn gelu_has_its_limits_far_from_zero(device: &impl Backend) -> Result<()> {
    fn test<T: Element, D: Backend>(device: &D) -> Result<()> {
        let x =
            tensor::<T, D>(device, &[7, 1], &[-INFINITY, -64.0, 0.0, 11.0, 22.0, INFINITY, NAN])?;
        let (activated, mut y) =
            ([0.0, 0.0, 0.0, 11.0, 22.0, INFINITY, NAN], full(device, &[7, 1], 1.0)?);
        assert_holds(&Gelu::new().forward(&x)?, &activated);
        let dx = Gelu::new().backward(&x, &y)?;
        assert_holds(&dx.cast::<monokern::f16>()?, &[0.0, 0.0, 0.5, 1.0, 1.0, 1.0, NAN]);
        Linear::new().forward_fused(
            &x,
            &full(device, &[1, 1], 1.0)?,
            None,
            &Epilogue::new().gelu(),
            &mut y,
        )?;
        assert_holds(&y, &activated);
        Ok(())
    }
    in_each_type!(test(device))
}

fn layer_norm_of_a_large_mean(device: &impl Backend) -> Result<()> {
    huge_rows::<f32>(device, &[2e9, 1e18, 1.1e27, 1e30, 3e38])?;
    huge_rows::<f64>(device, &[1e100, 1e160, 1e200, 1.7e308])?;
    for len in [4, 36, 5000] {
        let alternating = (0..len).map(|i| 3e6 + f64::from(i % 2));
        let values = Vec::from_iter(alternating.chain((0..len).map(|_| 30000.1)));
        let x = tensor::<f32, _>(device, &[2, len as usize], &values)?;
        // The variance is 1/4, so the deviation is one.
        let y = LayerNorm::new().eps(0.75).forward(&x, None, None)?;
        let expected = (0..2 * len).map(|i| if i < len { f64::from(i % 2) - 0.5 } else { 0.0 });
        assert_holds(&y.cast::<monokern::f16>()?, &Vec::from_iter(expected));
    }
    Ok(())
}

/// Neither the sum of these rows nor the sum of their squares need be finite.
fn huge_rows<T: monokern::Element>(device: &impl Backend, sizes: &[f64]) -> Result<()> {
    for (&size, len) in sizes.iter().flat_map(|size| [2, 6, 78, 1024].map(|len| (size, len))) {
        let signs = Vec::from_iter((0..len).map(|i| [1.0, -1.0][i % 2]));
        let values = Vec::from_iter(signs.iter().chain(&vec![1.0; len]).map(|sign| sign * size));
        let y =
            LayerNorm::new().forward(&tensor::<T, _>(device, &[2, len], &values)?, None, None)?;
        assert_holds(&y.cast::<monokern::f16>()?, &[signs, vec![0.0; len]].concat());
    }
    Ok(())
}
