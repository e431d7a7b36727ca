//! Sizes near the limits give an answer or an error: never an overflow, a panic or a hang.

use monokern::{
    Add, AvgPool, BatchNorm, Conv, Cpu, Layout, Linear, PRelu, ParamGrads, Relu, Result,
    SavedStatistics, Statistics, Tensor, Unfold, View,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const MAX_LEN: usize = isize::MAX as usize / 8;

fn size() -> impl Strategy<Value = usize> + Clone {
    let huge = &[0, 1 << 20, 1 << 31, MAX_LEN / 16, MAX_LEN / 2, MAX_LEN, MAX_LEN + 1, usize::MAX];
    prop_oneof![3 => 1..=3usize, 1 => select(&huge[..])]
}

/// Whether an output's shape, if there is one, is that of a tensor that can be described.
fn is_addressable(output: Result<Vec<usize>>) -> bool {
    output.ok().is_none_or(|shape| Layout::row_major(&shape).is_ok())
}

fn conv() -> impl Strategy<Value = (Conv, [usize; 4], [usize; 4])> {
    (prop::array::uniform6(size()), prop::array::uniform7(size()), any::<bool>()).prop_map(
        |([stride, dilation, begin, end, extra, groups], lens, transposed)| {
            let [batch, inputs, outputs, height, width, rows, columns] = lens;
            let conv = Conv::new().stride(stride).dilation(dilation).asymmetric_padding(begin, end);
            let extra = if transposed { extra.saturating_sub(1) } else { 0 };
            let conv = conv.groups(groups).transposed(transposed).output_padding(extra);
            let (channels, filters) =
                (inputs.saturating_mul(groups), outputs.saturating_mul(groups));
            let [outer, inner] = if transposed { [channels, outputs] } else { [filters, inputs] };
            (conv, [batch, channels, height, width], [outer, inner, rows, columns])
        },
    )
}

/// The scratch that each pass needs for one thread and for very many.
fn scratch_sizes(conv: Conv, x: &[usize], weight: &[usize]) -> Result<[[usize; 3]; 2]> {
    let y = Layout::row_major(&conv.output_shape(x, weight)?)?;
    let (x, weight) = (Layout::channels_last(x)?, Layout::row_major(weight)?);
    let forward = conv.plan_forward::<f32, _>(&Cpu, &x, &weight, &y)?;
    let input = conv.plan_backward_input::<f32, _>(&Cpu, &y, &weight, &x)?;
    let params = conv.plan_backward_params::<f32, _>(&Cpu, &x, &y, &weight)?;
    Ok([1, usize::MAX].map(|threads| {
        [forward.scratch_size(threads), input.scratch_size(threads), params.scratch_size(threads)]
    }))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn convolution_shapes((conv, x, weight) in conv()) {
        prop_assert!(is_addressable(conv.output_shape(&x, &weight)));
        prop_assert!(is_addressable(conv.stride(1).same_padding().output_shape(&x, &weight)));
    }

    #[test]
    fn other_shapes(
        x in prop::array::uniform4(size()),
        [kernel, stride, dilation, padding] in prop::array::uniform4(size()),
        ceil_mode: bool,
    ) {
        let pool = AvgPool::new(kernel).stride(stride).padding(padding / 2).ceil_mode(ceil_mode);
        let unfold = Unfold::new(kernel).stride(stride).dilation(dilation).padding(padding);
        prop_assert!(is_addressable(pool.output_shape(&x)));
        prop_assert!(is_addressable(unfold.output_shape(&x)));
        prop_assert!(is_addressable(Linear::new().output_shape(&x, &[kernel, x[3]])));
    }

    #[test]
    fn scratch_sizes_do_not_wrap((conv, x, weight) in conv()) {
        if let Ok([one, many]) = scratch_sizes(conv, &x, &weight) {
            prop_assert!(one.iter().zip(&many).all(|(one, many)| one <= many));
        }
    }
}

#[test]
fn huge_options_that_leave_a_small_result_are_served() -> Result<()> {
    let (x, weight) = (Tensor::full(&[1, 2, 4, 4], 1.0f32)?, Tensor::full(&[1, 2, 3, 3], 1.0)?);
    let (far, dy) = (MAX_LEN / 4, Tensor::full(&[1, 1, 1, 1], 1.0)?);
    // One window each: the first lies in the image, and the second has only its centre there.
    let convs = [(Conv::new(), 18.0), (Conv::new().dilation(far).padding(far), 2.0)];
    for (conv, terms) in convs.map(|(conv, terms)| (conv.stride(far), terms)) {
        let total = |tensor: Tensor<f32>| Ok::<f32, monokern::Error>(tensor.to_vec()?.iter().sum());
        assert_eq!(conv.forward(&x, &weight, None)?.to_vec()?, [terms]);
        assert_eq!(total(conv.backward_input(&dy, &weight, x.shape())?)?, terms);
        assert_eq!(total(conv.backward_params(&x, &dy, weight.shape())?.0)?, terms);
    }
    let pool = AvgPool::new(far).padding(far / 2).count_include_pad(false);
    assert_eq!(pool.forward(&x)?.to_vec()?, [1.0; 2]);
    assert_eq!(Unfold::new(3).stride(far).im2col(&x)?.to_vec()?, [1.0; 18]);
    Ok(())
}

#[test]
fn a_padding_as_long_as_memory_is_stepped_over() -> Result<()> {
    let far = [(1 << 32) + 1, MAX_LEN];
    let conv = Conv::new().stride(far).dilation([65536, 1]).asymmetric_padding(far, 0);
    let (x, weight) = (Tensor::full(&[1, 1, 1, 5], 1.0f32)?, Tensor::full(&[4, 1, 3, 2], 1.0)?);
    assert_eq!(conv.forward(&x, &weight, None)?.to_vec()?, [0.0; 8]);
    Ok(())
}

#[test]
fn the_channels_of_an_empty_tensor_are_not_visited() -> Result<()> {
    let (x, slope) = (Tensor::<f32>::zeros(&[0, MAX_LEN])?, Tensor::full(&[1], 0.5)?);
    let mut dslope = Tensor::full(&[1], 1.0)?;
    assert_eq!(PRelu::new().forward(&x, &slope)?, x);
    assert_eq!(PRelu::new().backward(&x, &x, &slope, ParamGrads::new().weight(&mut dslope))?, x);
    assert_eq!(dslope.to_vec()?, [0.0]);

    let ones = View::with_layout(&[1.0], Layout::strided(&[MAX_LEN], &[0])?)?;
    let (norm, saved) = (BatchNorm::new(), SavedStatistics::batch(&ones, &ones));
    assert_eq!(norm.forward(&x, None, None, Statistics::batch())?, x);
    assert_eq!(norm.forward(&x, None, None, Statistics::running(&ones, &ones))?, x);
    assert_eq!(norm.backward(&x, &x, None, saved, ParamGrads::new())?, x);

    // With eight axes, the slowest stands in for the channels.
    let x = Tensor::<f32>::zeros(&[MAX_LEN / 64, 2, 2, 2, 2, 2, 2, 0])?;
    assert_eq!(Relu::new().forward(&x)?, x);
    assert_eq!(Add::new().forward(&x, &x)?, x);
    Ok(())
}

#[cfg(feature = "testing")]
#[test]
fn a_pooling_whose_only_window_overhangs() -> Result<(), monokern::testing::Failure> {
    use monokern::testing::{Arrangement, AvgPoolCase, Axis, MaxPoolCase, Problem, Setup, Values};

    let axes = [Axis::new(2, 3).strided(2)];
    let (mut average, mut maximum) = (AvgPoolCase::new(1, 2, &axes), MaxPoolCase::new(1, 2, &axes));
    (average.ceil_mode, maximum.ceil_mode) = (true, true);
    let setup = Setup::new(monokern::DType::F32, Arrangement::RowMajor, Values::Reals, 0);
    Problem::new(average, setup).check(&Cpu)?;
    Problem::new(maximum, setup).check(&Cpu).map(drop)
}
