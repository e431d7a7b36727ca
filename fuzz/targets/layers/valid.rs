//! Valid cases, whose every pass is compared with the `f64` reference.

use arbitrary::{Error, Result, Unstructured};
use monokern::testing::{
    Arrangement, AvgPoolCase, Axis, BatchNormCase, Case, ConvCase, LinearCase, MaxPoolCase,
    PReluCase, Problem, Setup, Special, UnfoldCase, Values,
};
use monokern::{Algorithm, Cpu, DType};
use monokern_fuzz::{AFFORDABLE, rarely, several};

/// The most terms that the reference is asked to sum in a pass.
const MOST_TERMS: usize = 60_000;

pub fn compare(u: &mut Unstructured) -> Result<()> {
    match u.int_in_range(0..=9)? {
        0..=3 => conv(u),
        4 => linear(u),
        5 => batch_norm(u),
        6 => avg_pool(u),
        7 => max_pool(u),
        8 => unfold(u),
        _ => prelu(u),
    }
}

fn check(u: &mut Unstructured, case: impl Case) -> Result<()> {
    use Arrangement::*;
    use Special::*;
    let dtype = *u.choose(&[DType::F32, DType::F64, DType::F16, DType::Bf16])?;
    let layouts =
        *u.choose(&[RowMajor, ChannelsLast, Mixed, Permuted, Gapped, Reversed, Broadcast])?;
    let values = *u.choose(&[
        Values::Integers,
        Values::Reals,
        Values::Outliers,
        Values::Silence,
        Values::Holes,
        Values::Masks,
        Values::OneSign,
    ])?;
    let setup = Setup::new(dtype, layouts, values, u.arbitrary::<u16>()?.into());
    let mut problem = Problem::new(case, setup);
    problem.setup.shift = u.int_in_range(0..=3)?;
    if rarely(u, 4)? {
        problem.special =
            Some(*u.choose(&[Nan, Infinity, NegativeInfinity, NegativeZero, Subnormal])?);
    }
    problem.check(&Cpu).unwrap();
    Ok(())
}

fn volume(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// Abandons the input if the shapes were refused, or would take the reference too long.
fn affordable(x: &[usize], y: monokern::Result<Vec<usize>>, terms_each: usize) -> Result<()> {
    let most = volume(x).max(volume(&y.map_err(|_| Error::IncorrectFormat)?));
    let is_small = most.max(terms_each) <= AFFORDABLE && most * terms_each <= MOST_TERMS;
    is_small.then_some(()).ok_or(Error::IncorrectFormat)
}

/// From 1 to `most`, and more often small. Now and then it is 0.
fn count(u: &mut Unstructured, most: usize) -> Result<usize> {
    match u.int_in_range(0..=15)? {
        0..=9 => u.int_in_range(1..=most.min(4)),
        15 => Ok(0),
        _ => u.int_in_range(1..=most),
    }
}

fn axes(u: &mut Unstructured) -> Result<Vec<Axis>> {
    let rank = u.int_in_range(1..=3)?;
    several(u, rank, |u| {
        let len = u.int_in_range(1..=[100, 16, 7][rank - 1])?;
        let axis = Axis::new(len, *u.choose(&[1, 3, 2, 3, 4, 5, 7])?);
        let mut step = || u.choose(&[1, 1, 1, 2, 2, 3, 5]).copied();
        let axis = axis.strided(step()?).dilated(step()?);
        let mut side = || u.choose(&[0, 1, 0, 1, 2, 3, 6]).copied();
        Ok(axis.padded_unevenly(side()?, side()?))
    })
}

/// Axes with only what a pooling allows.
fn pooling_axes(u: &mut Unstructured) -> Result<Vec<Axis>> {
    Ok(axes(u)?.iter().map(|axis| axis.padded(axis.padding[0].min(axis.kernel / 2))).collect())
}

/// The shapes of images with these axes, and of the kernels over them.
fn shapes(images: [usize; 2], kernels: [usize; 2], axes: &[Axis]) -> [Vec<usize>; 2] {
    let (lens, taps) = (axes.iter().map(|it| it.len), axes.iter().map(|it| it.kernel));
    [images.into_iter().chain(lens).collect(), kernels.into_iter().chain(taps).collect()]
}

fn conv(u: &mut Unstructured) -> Result<()> {
    let (groups, inputs, outputs) = (count(u, 40)?.max(1), count(u, 70)?, count(u, 70)?);
    let groups = if u.arbitrary()? { groups } else { 1 };
    let mut case = ConvCase::new(count(u, 3)?, groups * inputs, groups * outputs, &axes(u)?);
    (case.groups, case.transposed, case.bias) = (groups, u.arbitrary()?, u.arbitrary()?);
    case.algorithm = *u.choose(&[Algorithm::Auto, Algorithm::Direct])?;
    for axis in case.axes.iter_mut().filter(|_| case.transposed) {
        axis.output_padding = u.choose_index(axis.stride.max(axis.dilation))?;
    }
    let kernels = if case.transposed { [case.inputs, outputs] } else { [case.outputs, inputs] };
    let [x, weight] = shapes([case.batch, case.inputs], kernels, &case.axes);
    let terms_each = inputs.max(outputs) * volume(&weight[2..]);
    affordable(&x, case.descriptor().output_shape(&x, &weight), terms_each)?;
    affordable(&weight, Ok(Vec::new()), 1)?;
    check(u, case)
}

fn linear(u: &mut Unstructured) -> Result<()> {
    let rank = u.int_in_range(0..=3)?;
    let leading = several(u, rank, |u| count(u, 20))?;
    let mut case = LinearCase::new(&leading, count(u, 250)?, count(u, 250)?);
    case.bias = u.arbitrary()?;
    let rows = volume(&leading).max(1);
    affordable(&[case.inputs, case.outputs], Ok(vec![case.inputs + case.outputs]), rows)?;
    check(u, case)
}

fn activation(u: &mut Unstructured) -> Result<Vec<usize>> {
    let rank = u.int_in_range(2..=5)?;
    let shape = several(u, rank, |u| count(u, 70))?;
    affordable(&shape, Ok(Vec::new()), 1).map(|()| shape)
}

fn batch_norm(u: &mut Unstructured) -> Result<()> {
    let mut case = BatchNormCase::new(&activation(u)?);
    (case.training, case.weight, case.bias) = u.arbitrary()?;
    case.training &= case.shape[0] * volume(&case.shape[2..]) != 1;
    (case.center, case.spread) = *u.choose(&[(0.0, 1.0), (5.0, 0.25), (-100.0, 30.0)])?;
    case.eps = *u.choose(&[1e-5, 0.125])?;
    check(u, case)
}

fn prelu(u: &mut Unstructured) -> Result<()> {
    let shape = activation(u)?;
    let case = PReluCase::new(&shape, u.choose(&[&[][..], &[1], &shape[1..2]])?);
    check(u, case)
}

fn avg_pool(u: &mut Unstructured) -> Result<()> {
    let axes = Vec::from_iter(pooling_axes(u)?.iter().map(|axis| axis.dilated(1)));
    let mut case = AvgPoolCase::new(count(u, 3)?, count(u, 70)?, &axes);
    (case.ceil_mode, case.count_include_pad) = u.arbitrary()?;
    case.divisor = rarely(u, 4)?.then_some(3);
    let [x, window] = shapes([case.batch, case.channels], [1, 1], &axes);
    affordable(&x, case.descriptor().output_shape(&x), volume(&window))?;
    check(u, case)
}

fn max_pool(u: &mut Unstructured) -> Result<()> {
    let mut case = MaxPoolCase::new(count(u, 3)?, count(u, 70)?, &pooling_axes(u)?);
    case.ceil_mode = u.arbitrary()?;
    let [x, window] = shapes([case.batch, case.channels], [1, 1], &case.axes);
    affordable(&x, case.descriptor().output_shape(&x), volume(&window))?;
    check(u, case)
}

fn unfold(u: &mut Unstructured) -> Result<()> {
    let case = UnfoldCase::new(count(u, 3)?, count(u, 20)?, &axes(u)?);
    let [x, _] = shapes([case.batch, case.channels], [1, 1], &case.axes);
    affordable(&x, case.descriptor().output_shape(&x), 1)?;
    check(u, case)
}
