//! Convolutions and linear layers give exactly what the general path does.
#![forbid(unsafe_code)]

use monokern::{Algorithm, Conv, Element, Linear, ParamGrads, Tensor, bf16, f16, specialize};

use crate::support::{array, assert_close, for_drawn, written};

macro_rules! general {
    (Conv) => {
        Conv::new().algorithm(Algorithm::Direct)
    };
    (Linear) => {
        Linear::new()
    };
}

macro_rules! agree {
    ($($test:ident = $op:ident<$type:ty>($($shapes:tt)*) $(.$option:ident($($value:expr),*))*;)*) => {$(
        #[test]
        fn $test() {
            specialize!(struct Fixed = $op<$type>($($shapes)*) $(.$option($($value),*))*);
            let general = general!($op) $(.$option($($value),*))*;
            let (x, weight, y) = (&Fixed::X_SHAPE, &Fixed::WEIGHT_SHAPE, &Fixed::Y_SHAPE);
            assert_eq!(general.output_shape(x, weight).unwrap(), y);
            let bias = &[y[if stringify!($op) == "Conv" { 1 } else { y.len() - 1 }]];
            let shapes: [&[usize]; 6] = [x, y, weight, bias, weight, bias];
            for_drawn::<$type, _>(shapes, |[mut x, mut dy, weight, bias, other, other_bias]| {
                let mut fixed = Fixed::new(&other, Some(&other_bias))?;
                let mut grads = [other, other_bias];
                let mut expected = [grads[0].to_tensor()?, grads[1].to_tensor()?];
                fixed.backward_params(array(&x), array(&dy), step(&mut grads))?;
                general.backward_params_into(&x, &dy, step(&mut expected))?;
                assert_close("dweight", &grads[0].to_vec()?, &expected[0], 0.0);
                assert_close("dbias", &grads[1].to_vec()?, &expected[1], 0.0);

                // A gradient that is overwritten may have any strides too.
                let mut reversed = grads[0].view_mut().step_by(1, -1)?;
                fixed.backward_params(array(&x), array(&dy), ParamGrads::new().weight(&mut reversed))?;
                let (dweight, _) = general.backward_params(&x, &dy, weight.shape())?;
                assert_close("dweight", &reversed.to_vec()?, &dweight, 0.0);

                // The second round has a NaN, and the third must keep no trace of it.
                let weight = weight.view().step_by(0, -1)?;
                for (bias, middle) in [(Some(&*bias), 1.0), (None, f64::NAN), (Some(&*bias), 0.0)] {
                    x.as_mut_slice().unwrap()[Fixed::X_LEN / 2] = Element::narrow(middle);
                    dy.as_mut_slice().unwrap()[Fixed::Y_LEN / 2] = Element::narrow(middle);
                    fixed.set_weights(&weight, bias)?;
                    let y = written(|y| fixed.forward(array(&x), y));
                    assert_close("y", &y, &*general.forward(&x, &weight, bias)?, 0.0);
                    let dx = written(|dx| fixed.backward_input(array(&dy), dx));
                    assert_close("dx", &dx, &*general.backward_input(&dy, &weight, x.shape())?, 0.0);
                }
                Ok(())
            });
        }
    )*};
}

fn step<T: Element>([dweight, dbias]: &mut [Tensor<T>; 2]) -> ParamGrads<'_, T> {
    ParamGrads::new().weight(dweight).bias(dbias).scale(-0.5).accumulate(true)
}

const STRIDES: [usize; 2] = [3, 1];

agree! {
    one_element = Conv<f32>(x: [1, 1, 1], weight: [1, 1, 1]);
    whole_vectors = Conv<f32>(x: [2, 4, 34], weight: [5, 4, 3]);
    causal = Conv<f32>(x: [1, 16, 37], weight: [16, 16, 3]).dilation(4).asymmetric_padding(8, 0);
    only_padding = Conv<f64>(x: [2, 3, 2], weight: [4, 3, 2]).padding(5).stride(3);
    huge_steps = Conv<f32>(x: [1, 2, 3, 4], weight: [3, 2, 1, 1]).stride(1 << 28).dilation(1 << 28);
    few_channels = Conv<f32>(x: [2, 1, 13, 17], weight: [3, 1, 5, 4]).same_padding();
    many_channels = Conv<f32>(x: [2, 5, 4, 5], weight: [75, 5, 3, 3]).padding([1, 0]);
    pointwise = Conv<f64>(x: [3, 9, 4, 4], weight: [7, 9, 1, 1]);
    strided = Conv<f16>(x: [2, 3, 11, 9], weight: [10, 3, 2, 3]).stride(STRIDES).dilation([2, 1]);
    grouped = Conv<bf16>(x: [2, 6, 7, 6], weight: [33, 2, 3, 3]).groups(3).stride(2).padding(1);
    depthwise = Conv<f16>(x: [2, 5, 9, 9], weight: [10, 1, 3, 3]).groups(5).padding(1);
    volume = Conv<f32>(x: [2, 4, 5, 6, 7], weight: [4, 2, 2, 3, 2]).groups(2).dilation([2, 1, 3]);
    strided_volume = Conv<f64>(x: [1, 3, 6, 5, 7], weight: [9, 3, 3, 1, 2]).stride([2, 1, 3]).padding(1);
    transposed = Conv<f32>(x: [2, 6, 9], weight: [6, 35, 4]).transposed(true).stride(2).padding(1);
    transposed_plane = Conv<bf16>(x: [1, 3, 8, 12], weight: [3, 2, 3, 3]).transposed(true).dilation(2).output_padding(1);
    transposed_volume = Conv<f64>(x: [2, 4, 2, 3, 4], weight: [4, 3, 2, 1, 3])
        .transposed(true).groups(2).stride([3, 2, 1]).output_padding([2, 0, 0]).padding([0, 1, 1]);
    in_blocks = Conv<f32>(x: [2, 24, 20, 20], weight: [40, 24, 3, 3]).stride(2).padding(1);
    large_depthwise = Conv<f16>(x: [1, 48, 30, 30], weight: [48, 1, 3, 3]).groups(48).padding(1);
    large_transposed = Conv<f32>(x: [1, 32, 24, 24], weight: [32, 3, 4, 4]).transposed(true).stride(2);
    large_linear = Linear<bf16>(x: [2, 600], weight: [400, 600]);
    vector = Linear<f32>(x: [48], weight: [80, 48]);
    rows = Linear<f64>(x: [13, 37], weight: [21, 37]);
    leading_axes = Linear<bf16>(x: [2, 1, 3, 2, 2, 70], weight: [3, 70]);
    one_feature = Linear<f16>(x: [9, 1], weight: [1, 1]);
}
