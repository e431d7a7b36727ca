//! Times each pass of each operation. Products count floating-point operations as their
//! elements; the others are limited by memory, and count the bytes of their tensors.
//!
//! Names are `device/operation/type/case/pass`: `cargo bench -- cpu/conv/f32/3x3` runs a few of
//! them. With the feature `cuda`, the first GPU is timed too.

use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};
use monokern::*;

type Shape = &'static [usize];
type Arrange = fn(&[usize]) -> Result<Layout>;
const LAYOUTS: [(&str, Arrange); 2] =
    [("nhwc", Layout::channels_last), ("nchw", Layout::row_major)];

/// The shape on which the memory-bound operations are timed.
const IMAGES: [usize; 4] = [8, 64, 56, 56];
const CHANNELS: [usize; 1] = [IMAGES[1]];

/// A device whose work can be timed.
trait Timed: Backend {
    const NAME: &str;

    /// Waits for the work that has been queued.
    fn finish(&self) -> Result<()>;
}

impl Timed for Cpu {
    const NAME: &str = "cpu";

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

#[cfg(feature = "cuda")]
impl Timed for monokern::Cuda {
    const NAME: &str = "cuda";

    fn finish(&self) -> Result<()> {
        self.synchronize()
    }
}

struct Bench<'a, D> {
    criterion: &'a mut Criterion,
    device: &'a D,
}

/// The passes of one operation on one set of tensors.
struct Case<'a, D> {
    group: BenchmarkGroup<'a, WallTime>,
    device: &'a D,
}

impl<D: Timed> Bench<'_, D> {
    fn case<T: Element>(&mut self, operation: &str, name: &str) -> Case<'_, D> {
        let name = format!("{}/{operation}/{}/{name}", D::NAME, T::DTYPE);
        Case { group: self.criterion.benchmark_group(name), device: self.device }
    }
}

impl<D: Timed> Case<'_, D> {
    fn time(&mut self, pass: &str, work: &Throughput, mut run: impl FnMut() -> Result<()>) {
        let mut repeat = |count: u64| {
            self.device.finish()?;
            let start = Instant::now();
            (0..count).try_for_each(|_| run())?;
            self.device.finish().map(|()| start.elapsed())
        };
        self.group.throughput(work.clone());
        self.group
            .bench_function(pass, |bencher| bencher.iter_custom(|count| repeat(count).unwrap()));
    }
}

fn bytes<T: Element, D: Backend>(tensors: &[&TensorRef<T, D>]) -> Throughput {
    let elements: usize = tensors.iter().map(|tensor| tensor.layout().len()).sum();
    Throughput::Bytes((elements * size_of::<T>()) as u64)
}

/// `N` tensors of scattered values in `-1..1`, so that no branch on a sign can be predicted.
fn noise<T: Element, D: Backend, const N: usize>(
    device: &D,
    shape: &[usize],
    arrange: Arrange,
) -> [Tensor<T, D>; N] {
    let mut state = 1u64;
    let mut next = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 32) as i32 as f32 / i32::MAX as f32
    };
    std::array::from_fn(|_| {
        let mut tensor = Tensor::zeros_on(device, arrange(shape).unwrap()).unwrap();
        tensor.copy_from(&Tensor::from_fn(shape, &mut next).unwrap()).unwrap();
        tensor
    })
}

/// Times the plans of a `Conv` or a `Linear`, whose weight has the output channels on `$axis`.
macro_rules! time_layer {
    ($case:expr, $layer:expr, $x:expr, $weight:expr, $axis:expr, $arrange:expr) => {{
        let (mut case, layer, epilogue) = ($case, $layer, Epilogue::new());
        let device = case.device;
        let y_shape = layer.output_shape($x, $weight)?;
        let ([x, mut dx], [mut y, dy]) =
            (noise::<T, D, 2>(device, $x, $arrange), noise(device, &y_shape, $arrange));
        let [w, mut dw] = noise(device, $weight, Layout::row_major);
        let [b, mut db] = noise(device, &[$weight[$axis]], Layout::row_major);
        let [x_layout, w_layout, y_layout] = [&x, &w, &y].map(|tensor| *tensor.layout());
        // Each element of `y`, or of `x` if transposed, meets one row of the weight.
        let uses = if $axis == 0 { y_layout.len() } else { x_layout.len() };
        let flops = &Throughput::Elements(2 * (uses * (w_layout.len() / $weight[0])) as u64);

        let plan = layer.pack(&x_layout, &w, Some(&b))?.plan(&x_layout, &y_layout)?;
        let scratch = &mut plan.scratch()?;
        case.time("packed", flops, || plan.run(&x, &epilogue, &mut y, scratch));

        let plan = layer.plan_forward(device, &x_layout, &w_layout, &y_layout)?;
        let scratch = &mut plan.scratch()?;
        case.time("forward", flops, || plan.run(&x, &w, Some(&b), &epilogue, &mut y, scratch));

        let plan = layer.plan_backward_input(device, &y_layout, &w_layout, &x_layout)?;
        let scratch = &mut plan.scratch()?;
        case.time("backward_input", flops, || plan.run(&dy, &w, &mut dx, scratch));

        let plan = layer.plan_backward_params(device, &x_layout, &y_layout, &w_layout)?;
        let scratch = &mut plan.scratch()?;
        case.time("backward_params", flops, || {
            plan.run(&x, &dy, ParamGrads::new().weight(&mut dw).bias(&mut db), scratch)
        });
    }};
}

fn conv<T: Element, D: Timed>(bench: &mut Bench<D>, layout: &str, arrange: Arrange) -> Result<()> {
    let padded = Conv::new().padding(1);
    let layers: [(&str, Conv, Shape, Shape, usize); _] = [
        ("stem", Conv::new().stride(2).padding(3), &[2, 3, 224, 224], &[64, 3, 7, 7], 0),
        ("3x3", padded, &[8, 128, 28, 28], &[128, 128, 3, 3], 0),
        ("strided", padded.stride(2), &[8, 128, 28, 28], &[256, 128, 3, 3], 0),
        ("1x1", Conv::new(), &[8, 1024, 14, 14], &[256, 1024, 1, 1], 0),
        ("depthwise", padded.groups(144), &[8, 144, 56, 56], &[144, 1, 3, 3], 0),
        ("transposed", padded.stride(2).transposed(true), &[4, 256, 16, 16], &[256, 128, 4, 4], 1),
        ("1d", padded, &[2, 80, 3000], &[384, 80, 3], 0),
        ("3d", padded, &[1, 32, 24, 24, 24], &[32, 32, 3, 3, 3], 0),
    ];
    for (name, conv, x, weight, output_axis) in layers {
        let case = bench.case::<T>("conv", &format!("{name}.{layout}"));
        time_layer!(case, conv, x, weight, output_axis, arrange);
    }
    Ok(())
}

fn linear<T: Element, D: Timed>(bench: &mut Bench<D>) -> Result<()> {
    for [rows, inputs, outputs] in [[512, 768, 3072], [64, 784, 128], [1, 2048, 2048]] {
        let case = bench.case::<T>("linear", &format!("{rows}x{inputs}x{outputs}"));
        time_layer!(case, Linear::new(), &[rows, inputs], &[outputs, inputs], 0, Layout::row_major);
    }
    Ok(())
}

fn batch_norm<T: Element, D: Timed>(
    bench: &mut Bench<D>,
    layout: &str,
    arrange: Arrange,
) -> Result<()> {
    let device = bench.device;
    let (mut case, norm) = (bench.case::<T>("batch_norm", layout), BatchNorm::new());
    let [x, dy, mut out] = noise::<T, D, 3>(device, &IMAGES, arrange);
    let [w, b, mut mean, mut invstd, mut dw, mut db] = noise(device, &CHANNELS, Layout::row_major);
    let var = Tensor::full(&CHANNELS, T::Acc::narrow(1.0))?.to_device(device)?;
    case.time("evaluate", &bytes(&[&x, &out]), || {
        norm.forward_into(&x, Some(&w), Some(&b), Statistics::running(&mean, &var), &mut out)
    });
    case.time("forward", &bytes(&[&x, &out]), || {
        let statistics = Statistics::batch().save_mean(&mut mean).save_invstd(&mut invstd);
        norm.forward_into(&x, Some(&w), Some(&b), statistics, &mut out)
    });
    case.time("backward", &bytes(&[&x, &dy, &out]), || {
        let grads = ParamGrads::new().weight(&mut dw).bias(&mut db);
        let saved = SavedStatistics::batch(&mean, &invstd);
        norm.backward_into(&x, &dy, Some(&w), saved, grads, &mut out)
    });
    Ok(())
}

/// The operators whose result has the shape of their input.
fn same_shape<T: Element, D: Timed>(bench: &mut Bench<D>, layout: &str, arrange: Arrange) {
    let device = bench.device;
    let [x, dy, mut out] = noise::<T, D, 3>(device, &IMAGES, arrange);
    let (two, three) = (&bytes(&[&x, &out]), &bytes(&[&x, &dy, &out]));
    macro_rules! time {
        ($($name:literal: $operator:expr),*) => {$({
            let mut case = bench.case::<T>($name, layout);
            case.time("forward", two, || $operator.forward_into(&x, &mut out));
            case.time("backward", three, || $operator.backward_into(&x, &dy, &mut out));
        })*};
    }
    time!("relu": Relu::new(), "gelu": Gelu::new(), "silu": Silu::new(), "exp": Unary::Exp, "softmax": Softmax::new(1));
    let dropout = Dropout::new(0.1, 0, 0);
    bench.case::<T>("dropout", layout).time("forward", two, || dropout.forward_into(&x, &mut out));

    let [scale, mut sums] = noise(device, &[IMAGES[1], 1, 1], Layout::row_major);
    let mut case = bench.case::<T>("mul", layout);
    case.time("forward", two, || Binary::Mul.forward_into(&x, &scale, &mut out));
    case.time("backward_b", two, || Binary::Mul.backward_b_into(&x, &scale, &dy, &mut sums));
    drop(case);
    let (variance, [mut y]) =
        (Reduce::var().axes(&[2, 3]), noise(device, &IMAGES[..2], Layout::row_major));
    bench
        .case::<T>("var", layout)
        .time("forward", &bytes(&[&x]), || variance.forward_into(&x, &mut y));

    let [w, mut dw] = noise(device, &CHANNELS, Layout::row_major);
    let ([mut mean, mut invstd], norm) =
        (noise(device, &[IMAGES[0], 8], Layout::row_major), GroupNorm::new(8));
    let mut case = bench.case::<T>("group_norm", layout);
    case.time("forward", two, || {
        norm.forward_into(&x, Some(&w), None, Some(&mut mean), Some(&mut invstd), &mut out)
    });
    case.time("backward", three, || {
        norm.backward_into(
            &x,
            &dy,
            Some(&w),
            &mean,
            &invstd,
            ParamGrads::new().weight(&mut dw),
            &mut out,
        )
    });
    drop(case);
    bench.case::<T>("layer_norm", layout).time("forward", two, || {
        LayerNorm::new().forward_into(&x, None, None, None, None, &mut out)
    });
}

fn transformer<T: Element, D: Timed>(bench: &mut Bench<D>) -> Result<()> {
    const HEADS: [usize; 4] = [2, 6, 512, 64];
    let device = bench.device;
    let [query, key, value, dy, mut y, mut dquery, mut dkey, mut dvalue] =
        noise::<T, D, 8>(device, &HEADS, Layout::row_major);
    let products =
        |count: usize| Throughput::Elements((2 * count * query.layout().len() * HEADS[2]) as u64);
    let ([mut saved], attention) =
        (noise(device, &[2, 6, 512, 2], Layout::row_major), Attention::new());
    attention.forward_into(&query, &key, &value, None, None, Some(&mut saved), &mut y)?;
    let mut case = bench.case::<T>("attention", "512");
    case.time("forward", &products(2), || {
        attention.forward_into(&query, &key, &value, None, None, None, &mut y)
    });
    case.time("backward", &products(5), || {
        attention.backward_into(
            &query,
            &key,
            &value,
            None,
            None,
            &saved,
            &y,
            &dy,
            &mut dquery,
            &mut dkey,
            &mut dvalue,
        )
    });
    drop(case);
    let [scores] = noise(device, &[2, 6, 512, 512], Layout::row_major);
    bench
        .case::<T>("matmul", "512")
        .time("forward", &products(1), || MatMul::new().forward_into(&scores, &value, &mut y));

    let [mut table] = noise::<T, D, 1>(device, &[8192, 64], Layout::row_major);
    let tokens = Tensor::from_fn(&HEADS[..3], |i| (i * i % 8192) as i64)?.to_device(device)?;
    let mut case = bench.case::<T>("embedding", "8192");
    case.time("forward", &bytes(&[&y, &y]), || {
        Embedding::new().forward_into(&table, &tokens, &mut y)
    });
    case.time("backward", &bytes(&[&dy, &table]), || {
        Embedding::new().backward_into(&dy, &tokens, &mut table)
    });
    Ok(())
}

fn prelu<T: Element, D: Timed>(bench: &mut Bench<D>, layout: &str, arrange: Arrange) {
    let device = bench.device;
    let (mut case, prelu) = (bench.case::<T>("prelu", layout), PRelu::new());
    let [x, dy, mut out] = noise::<T, D, 3>(device, &IMAGES, arrange);
    let [w, mut dw] = noise(device, &CHANNELS, Layout::row_major);
    case.time("forward", &bytes(&[&x, &out]), || prelu.forward_into(&x, &w, &mut out));
    case.time("backward", &bytes(&[&x, &dy, &out]), || {
        prelu.backward_into(&x, &dy, &w, ParamGrads::new().weight(&mut dw), &mut out)
    });
}

/// The linear operators that change an image's size.
fn resampling<T: Element, D: Timed>(
    bench: &mut Bench<D>,
    layout: &str,
    arrange: Arrange,
) -> Result<()> {
    let device = bench.device;
    let [x, mut dx] = noise::<T, D, 2>(device, &IMAGES, arrange);
    macro_rules! time {
        ($($operation:literal $name:literal: $operator:expr,)*) => {$({
            let (mut case, operator) = (bench.case::<T>($operation, &format!("{}.{layout}", $name)), $operator);
            let [mut y, dy] = noise(device, &operator.output_shape(&IMAGES)?, arrange);
            case.time("forward", &bytes(&[&x, &y]), || operator.forward_into(&x, &mut y));
            case.time("backward", &bytes(&[&dy, &dx]), || operator.backward_into(&dy, &mut dx));
        })*};
    }
    time! {
        "avg_pool" "2x2": AvgPool::new(2),
        "avg_pool" "3x3": AvgPool::new(3).stride(1).padding(1),
        "adaptive_avg_pool" "6": AdaptiveAvgPool::new(6),
        "interpolate" "linear": Interpolate::scale_factor(2.0).mode(Interpolation::Linear),
        "pad" "reflect": Pad::new(&[1; 4]).mode(PaddingMode::Reflect),
    }
    Ok(())
}

fn unfold<T: Element, D: Timed>(
    bench: &mut Bench<D>,
    layout: &str,
    arrange: Arrange,
) -> Result<()> {
    let device = bench.device;
    let (mut case, unfold) = (bench.case::<T>("unfold", layout), Unfold::new(3).padding(1));
    let [image, mut folded] = noise::<T, D, 2>(device, &[1, 64, 56, 56], arrange);
    let mut columns = unfold.im2col(&image)?;
    let moved = &bytes(&[&image, &columns]);
    case.time("im2col", moved, || unfold.im2col_into(&image, &mut columns));
    case.time("col2im", moved, || unfold.col2im_into(&columns, &mut folded));
    Ok(())
}

fn every_operation<T: Element, D: Timed>(bench: &mut Bench<D>) -> Result<()> {
    for (layout, arrange) in LAYOUTS {
        conv::<T, D>(bench, layout, arrange)?;
        batch_norm::<T, D>(bench, layout, arrange)?;
        same_shape::<T, D>(bench, layout, arrange);
        prelu::<T, D>(bench, layout, arrange);
        resampling::<T, D>(bench, layout, arrange)?;
        unfold::<T, D>(bench, layout, arrange)?;
    }
    transformer::<T, D>(bench)?;
    linear::<T, D>(bench)
}

/// The operators on 8-bit integers, which only the CPU has.
fn int8(criterion: &mut Criterion) -> Result<()> {
    let (steps, image) = (Quantization::new(1.0 / 128.0, 128), Layout::channels_last as Arrange);
    let bytes_of = |shape: &[usize], arrange| {
        steps.quantize::<u8, _>(&noise::<f32, _, 1>(&Cpu, shape, arrange)[0])
    };
    let mut time = |name: &str, work: Throughput, run: &mut dyn FnMut() -> Result<()>| {
        Case { group: criterion.benchmark_group(format!("cpu/{name}")), device: &Cpu }
            .time("forward", &work, run)
    };
    let (padded, epilogue) =
        (Conv::new().padding(1), QuantizedEpilogue::new().relu().requantize(steps));
    let layers: [(&str, Option<Conv>, Shape, Shape); _] = [
        (
            "conv/int8/stem",
            Some(Conv::new().stride(2).padding(3)),
            &[2, 3, 224, 224],
            &[64, 3, 7, 7],
        ),
        ("conv/int8/3x3", Some(padded), &[8, 128, 28, 28], &[128, 128, 3, 3]),
        ("conv/int8/1x1", Some(Conv::new()), &[8, 1024, 14, 14], &[256, 1024, 1, 1]),
        ("conv/int8/depthwise", Some(padded.groups(144)), &[8, 144, 56, 56], &[144, 1, 3, 3]),
        ("linear/int8/512x768x3072", None, &[512, 768], &[3072, 768]),
        ("linear/int8/1x2048x2048", None, &[1, 2048], &[2048, 2048]),
    ];
    for (name, conv, x, shape) in layers {
        let (weight, each) = (bytes_of(shape, Layout::row_major)?, [steps]);
        let layer = conv.map_or_else(
            || Linear::new().pack_quantized(&weight, &each),
            |it| it.pack_quantized(&weight, &each),
        )?;
        let (plan, x) = (layer.plan(x)?, bytes_of(x, image)?);
        let (mut y, mut scratch) = (layer.forward::<_, u8>(&x, steps, &epilogue)?, plan.scratch()?);
        let work =
            Throughput::Elements((2 * y.layout().len() * weight.layout().len() / shape[0]) as u64);
        time(name, work, &mut || plan.run(&x, steps, &epilogue, &mut y, &mut scratch));
    }
    let (a, mut y) =
        (bytes_of(&[12, 256, 256], Layout::row_major)?, Tensor::<u8>::zeros(&[12, 256, 256])?);
    time("matmul/int8/12x256x256x256", Throughput::Elements(24 << 24), &mut || {
        MatMul::new().forward_quantized_into((&a, steps), (&a, steps), &epilogue, &mut y)
    });

    let (x, mut y, [mut floats]) =
        (bytes_of(&IMAGES, image)?, bytes_of(&IMAGES, image)?, noise(&Cpu, &IMAGES, image));
    let (moved, mut pooled) = (
        |times: u64| Throughput::Bytes(times * x.layout().len() as u64),
        bytes_of(&[8, 64, 28, 28], image)?,
    );
    time("fit_quantization/int8/nhwc", moved(4), &mut || {
        Quantization::fit::<u8, _>(&floats).map(drop)
    });
    time("quantize/int8/nhwc", moved(5), &mut || steps.quantize_into(&floats, &mut y));
    time("dequantize/int8/nhwc", moved(5), &mut || steps.dequantize_into(&x, &mut floats));
    time("add/int8/nhwc", moved(3), &mut || {
        Add::new().forward_quantized_into((&x, steps), (&x, steps), (&mut y, steps))
    });
    time("max_pool/int8/nhwc", moved(1), &mut || {
        MaxPool::new(3).stride(2).padding(1).forward_quantized_into(&x, &mut pooled)
    });
    time("avg_pool/int8/nhwc", moved(1), &mut || {
        AvgPool::new(2).forward_quantized_into((&x, steps), (&mut pooled, steps))
    });
    Ok(())
}

fn every_type<D: Timed>(criterion: &mut Criterion, device: &D) -> Result<()> {
    let bench = &mut Bench { criterion, device };
    every_operation::<f32, D>(bench)?;
    every_operation::<f64, D>(bench)?;
    every_operation::<f16, D>(bench)?;
    every_operation::<bf16, D>(bench)
}

fn main() -> Result<()> {
    // There are over 600 benchmarks, which would take an hour at criterion's default pace.
    let criterion = &mut Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800))
        .configure_from_args();
    every_type(criterion, &Cpu)?;
    int8(criterion)?;
    #[cfg(feature = "cuda")]
    every_type(criterion, &monokern::Cuda::new(0)?)?;
    criterion.final_summary();
    Ok(())
}
