//! Batch norms give what the general path does, but for rounding.
#![forbid(unsafe_code)]

use monokern::{
    BatchNorm, Element, ParamGrads, SavedStatistics, Statistics, Tensor, bf16, f16, specialize,
};
use num_traits::Float;

use crate::support::{array, assert_close, for_drawn, written};

/// The error allowed in a result of type `T`: that of the sums, and one rounding.
fn tolerance<T: Element>() -> f64 {
    256.0 * T::Acc::epsilon().widen() + T::epsilon().widen()
}

fn mapped<S: Element, T: Element>(tensor: &Tensor<S>, map: fn(f64) -> f64) -> Tensor<T> {
    let values = tensor.as_slice().unwrap();
    Tensor::from_fn(tensor.shape(), |i| T::narrow(map(values[i].widen()))).unwrap()
}

macro_rules! agree {
    ($($test:ident = $type:ty, $shape:expr, training: $training:expr;)*) => {$(
        #[test]
        fn $test() {
            type Acc = <$type as Element>::Acc;
            specialize! {
                struct Fixed = BatchNorm<$type>(x: $shape).eps(0.25).momentum(0.3).training($training);
            }
            let general = BatchNorm::new().eps(0.25).momentum(0.3);
            let (x, channels) = (&Fixed::X_SHAPE, &Fixed::WEIGHT_SHAPE);
            let shapes: [&[usize]; 6] = [x, x, channels, channels, channels, channels];
            for_drawn::<Acc, _>(shapes, |[x, dy, weight, bias, mut mean, var]| {
                let [x, dy] = [&x, &dy].map(|tensor| mapped::<_, $type>(tensor, |value| value));
                let mut var = mapped(&var, f64::abs);
                let mut fixed = Fixed::new(Some(&weight), Some(&bias))?;
                fixed.set_running(&mean, &var)?;
                let [mut centre, mut invstd, mut dweight, mut dbias, mut our_dweight, mut our_dbias] =
                    [(); 6].map(|()| Tensor::zeros(channels).unwrap());

                let statistics = if $training {
                    let updating = Statistics::batch().update_mean(&mut mean).update_var(&mut var);
                    updating.save_mean(&mut centre).save_invstd(&mut invstd)
                } else {
                    Statistics::running(&mean, &var)
                };
                let y = general.forward(&x, Some(&weight), Some(&bias), statistics)?;
                let (narrow, wide) = (tolerance::<$type>(), tolerance::<Acc>());
                assert_close("y", &written(|y| fixed.forward(array(&x), y)), &y, narrow);
                assert_close("running_mean", &fixed.running_mean().to_vec()?, &mean, wide);
                assert_close("running_var", &fixed.running_var().to_vec()?, &var, wide);

                let saved = if $training {
                    SavedStatistics::batch(&centre, &invstd)
                } else {
                    SavedStatistics::running(&mean, &var)
                };
                let grads = ParamGrads::new().weight(&mut dweight).bias(&mut dbias).scale(0.5);
                let dx = general.backward(&x, &dy, Some(&weight), saved, grads)?;
                let (x, dy) = (array(&x), array(&dy));
                let grads = ParamGrads::new().weight(&mut our_dweight).scale(0.5);
                assert_close("dx", &written(|dx| fixed.backward(x, dy, grads, dx).unwrap()), &dx, narrow);
                fixed.backward_params(x, dy, ParamGrads::new().bias(&mut our_dbias).scale(0.5))?;
                assert_close("dweight", &our_dweight.to_vec()?, &dweight, wide);
                assert_close("dbias", &our_dbias.to_vec()?, &dbias, wide);
                Ok(())
            });
        }
    )*};
}

agree! {
    one_row = f32, [1, 19], training: false;
    evaluated_plane = f16, [2, 3, 5, 7], training: false;
    rows = f64, [21, 37], training: true;
    signal = f32, [1, 4, 67], training: true;
    plane = bf16, [3, 5, 4, 6], training: true;
    volume = f32, [2, 3, 2, 3, 5], training: true;
}

#[test]
fn a_large_mean_and_a_nan_spoil_no_other_value() {
    specialize!(struct Fixed = BatchNorm<f32>(x: [2, 2]).eps(0.0).training(true));
    let mut fixed = Fixed::new(None, None).unwrap();
    let y = written(|y| fixed.forward(&[1e6 - 1.0, f32::NAN, 1e6 + 1.0, 0.0], y));
    assert_eq!([y[0], y[2]], [-1.0, 1.0]);
    assert!(y[1].is_nan() && y[3].is_nan());
}
