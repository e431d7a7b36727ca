//! Times every path of seeded random layers, and reports how much slower than the fastest the one
//! is that the cost model chooses.

use std::time::Instant;

use clap::Parser;
use monokern::testing::with_cpu_path;
use monokern::{Conv, Cpu, Epilogue, Layout, ParamGrads, Result, Scratch, Tensor};
use rand_mt::Mt64;

const PATHS: [&str; 8] =
    ["direct", "planar", "scatter", "depthwise", "winograd", "dot", "stream", "tabulated"];

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, default_value_t = 200)]
    layers: usize,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug)]
enum Pass {
    Infer,
    Forward,
    Input,
    Params,
}

struct Layer {
    conv: Conv,
    x: Tensor<f32>,
    weight: Tensor<f32>,
    y: Tensor<f32>,
    description: String,
}

/// A planned pass, which overwrites one of a layer's tensors.
type Run = Box<dyn FnMut(&mut Layer) -> Result<()>>;

fn pick<T: Copy>(random: &mut Mt64, values: &[T]) -> T {
    values[random.next_u64() as usize % values.len()]
}

impl Layer {
    /// `None` if the draw is too small or too large to time well.
    fn draw(random: &mut Mt64) -> Result<Option<Self>> {
        let widths = [3, 8, 16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 384, 512];
        let (inputs, other) = (pick(random, &widths), pick(random, &widths));
        let groups = pick(random, &[1, 1, 1, 1, 1, (inputs / 8).max(1), inputs]);
        let outputs = if groups > 1 { inputs } else { pick(random, &[inputs, other]) };
        let (kernel, stride, dilation) = pick(
            random,
            &[
                (1, 1, 1),
                (3, 1, 1),
                (3, 1, 1),
                (3, 1, 2),
                (3, 2, 1),
                (4, 2, 1),
                (5, 1, 1),
                (7, 2, 1),
            ],
        );
        let side: usize = pick(random, &[1, 4, 7, 14, 20, 28, 40, 56, 80, 112]);
        let image = match pick(random, &[1, 2, 2, 2, 2, 3]) {
            1 => vec![side * side],
            2 => vec![side, pick(random, &[side, (side * 3).div_ceil(4)])],
            _ => vec![side.min(20); 3],
        };
        let transposed = stride > 1 && pick(random, &[false, false, true]);
        let conv = Conv::new().stride(stride).dilation(dilation).padding(kernel / 2 * dilation);
        let conv = conv.groups(groups).transposed(transposed);
        let x = [&[pick(random, &[1, 1, 2, 4, 8, 16]), inputs], &image[..]].concat();
        let channels =
            if transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        let weight = [&channels[..], &vec![kernel; image.len()]].concat();
        let Ok(y) = conv.output_shape(&x, &weight) else { return Ok(None) };

        let len = |shape: &[usize]| shape.iter().product::<usize>();
        let products = len(if transposed { &x } else { &y }) * len(&weight[1..]);
        if !(4_000_000..600_000_000).contains(&(products + 30 * (len(&x) + len(&weight) + len(&y))))
        {
            return Ok(None);
        }
        let channels_last = pick(random, &[true, true, false]);
        let description = format!(
            "x {x:?}, weight {weight:?}, stride {stride}, dilation {dilation}{}{}",
            if transposed { ", transposed" } else { "" },
            if channels_last { "" } else { ", row-major" },
        );
        let mut tensor = |shape: &[usize]| {
            let layout =
                if channels_last { Layout::channels_last(shape) } else { Layout::row_major(shape) };
            let mut tensor = Tensor::zeros_on(&Cpu, layout?)?;
            tensor.iter_mut().for_each(|value| *value = random.next_u32() as i32 as f32 / 2e9);
            Result::<_>::Ok(tensor)
        };
        Ok(Some(Self {
            conv,
            x: tensor(&x)?,
            weight: tensor(&weight)?,
            y: tensor(&y)?,
            description,
        }))
    }

    /// The path that `pass` takes, and the way to run it.
    fn plan(&self, pass: Pass) -> Result<(String, Run)> {
        let (conv, [x, weight, y]) =
            (self.conv, [&self.x, &self.weight, &self.y].map(|it| it.layout()));
        macro_rules! planned {
            ($plan:expr, |$name:ident, $layer:ident, $scratch:ident| $run:expr) => {{
                let $name = $plan?;
                let mut $scratch = Scratch::new($name.scratch_size(Cpu::num_threads()))?;
                Ok(($name.path().to_owned(), Box::new(move |$layer: &mut Layer| $run) as Run))
            }};
        }
        match pass {
            Pass::Infer => {
                planned!(conv.pack(x, &self.weight, None)?.plan(x, y), |plan, it, scratch| {
                    plan.run(&it.x, &Epilogue::new(), &mut it.y, &mut scratch)
                })
            }
            Pass::Forward => {
                planned!(conv.plan_forward(&Cpu, x, weight, y), |plan, it, scratch| {
                    plan.run(&it.x, &it.weight, None, &Epilogue::new(), &mut it.y, &mut scratch)
                })
            }
            Pass::Input => {
                planned!(conv.plan_backward_input(&Cpu, y, weight, x), |plan, it, scratch| {
                    plan.run(&it.y, &it.weight, &mut it.x, &mut scratch)
                })
            }
            Pass::Params => {
                planned!(conv.plan_backward_params(&Cpu, x, y, weight), |plan, it, scratch| {
                    plan.run(&it.x, &it.y, ParamGrads::new().weight(&mut it.weight), &mut scratch)
                })
            }
        }
    }

    /// The median seconds of each path, the chosen one first. The paths take turns.
    fn race(&mut self, pass: Pass, turns: usize) -> Result<Vec<(String, f64)>> {
        let mut plans = vec![self.plan(pass)?];
        for path in PATHS {
            let plan = with_cpu_path(path, || self.plan(pass))??;
            if plan.0 == path && path != plans[0].0 {
                plans.push(plan);
            }
        }
        let mut times = vec![Vec::new(); plans.len()];
        for _ in 0..turns {
            let least = times.iter().flatten().copied().fold(f64::INFINITY, f64::min);
            for ((_, run), times) in plans.iter_mut().zip(&mut times) {
                // A path that has lost by far, and not just once, is not timed again.
                if times.len() < 3 || times.iter().any(|&time| time < 4.0 * least) {
                    run(self)?;
                    let start = Instant::now();
                    run(self)?;
                    times.push(start.elapsed().as_secs_f64());
                }
            }
        }
        times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        Ok(plans.into_iter().zip(times).map(|((path, _), it)| (path, it[it.len() / 2])).collect())
    }
}

/// The chosen path's time over the fastest's.
fn regret(times: &[(String, f64)]) -> f64 {
    times[0].1 / times.iter().map(|it| it.1).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (mut random, mut regrets) = (Mt64::new(options.seed), Vec::new());
    while regrets.len() < options.layers {
        let Some(mut layer) = Layer::draw(&mut random)? else { continue };
        let pass = [Pass::Infer, Pass::Forward, Pass::Input, Pass::Params][regrets.len() % 4];
        let mut times = layer.race(pass, 5)?;
        if regret(&times) > 1.15 {
            // It may have been noise.
            times = layer.race(pass, 21)?;
        }
        if regret(&times) > 1.25 {
            let paths = times.iter().map(|(path, time)| format!("{path} {:.3} ms", time * 1e3));
            println!("{pass:?} of {}: {}", layer.description, paths.collect::<Vec<_>>().join(", "));
        }
        regrets.push(regret(&times));
    }
    let mean = regrets.iter().sum::<f64>() / regrets.len() as f64;
    println!(
        "On {} layers the chosen path is {:.1}% slower than the fastest in the mean, and {:.0}% at worst. \
         {} are above 25%.",
        regrets.len(),
        100.0 * (mean - 1.0),
        100.0 * (regrets.iter().copied().fold(1.0, f64::max) - 1.0),
        regrets.iter().filter(|&&regret| regret > 1.25).count(),
    );
    Ok(())
}
