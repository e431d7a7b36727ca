//! monokern, through plans that write into existing tensors.

use monokern::{Cpu, Epilogue, Layout, Linear, ParamGrads, Scratch, Tensor, View};

use crate::Result;
use crate::layers::{Array, Case, Pass};
use crate::race::{Contender, Library};

pub fn contenders(case: &Case) -> Result<Vec<Contender>> {
    let layouts = [Library::OursRowMajor, Library::OursChannelsLast];
    let count = if case.layer.conv.is_some() { 2 } else { 1 };
    layouts[..count].iter().map(|&library| contender(case, library)).collect()
}

fn contender(case: &Case, library: Library) -> Result<Contender> {
    let load = |array: &Array| {
        let view = View::new(&array.values, &array.shape)?;
        if library == Library::OursRowMajor { view.to_row_major() } else { view.to_channels_last() }
    };
    let (x, w, b, dy) = (load(&case.x)?, load(&case.weight)?, load(&case.bias)?, load(&case.dy)?);
    let [xs, ws, bs, ys] = [&x, &w, &b, &dy].map(|tensor| *tensor.layout());

    // `Conv` and `Linear` have the same methods, but no common trait.
    macro_rules! layer {
        ($method:ident $arguments:tt) => {
            match case.layer.conv {
                Some(geometry) => geometry.to_conv().$method $arguments?,
                None => Linear::new().$method $arguments?,
            }
        };
    }
    match case.pass {
        Pass::Infer => {
            let plan = layer!(pack(&xs, &w, Some(&b))).plan(&xs, &ys)?;
            writing(library, [ys], plan.scratch()?, move |[y], scratch| {
                plan.run(&x, &Epilogue::new(), y, scratch)
            })
        }
        Pass::Forward => {
            let plan = layer!(plan_forward(&Cpu, &xs, &ws, &ys));
            writing(library, [ys], plan.scratch()?, move |[y], scratch| {
                plan.run(&x, &w, Some(&b), &Epilogue::new(), y, scratch)
            })
        }
        Pass::InputGradient => {
            let plan = layer!(plan_backward_input(&Cpu, &ys, &ws, &xs));
            writing(library, [xs], plan.scratch()?, move |[dx], scratch| {
                plan.run(&dy, &w, dx, scratch)
            })
        }
        Pass::ParamGradients => {
            let plan = layer!(plan_backward_params(&Cpu, &xs, &ys, &ws));
            writing(library, [ws, bs], plan.scratch()?, move |[dw, db], scratch| {
                plan.run(&x, &dy, ParamGrads::new().weight(dw).bias(db), scratch)
            })
        }
    }
}

/// A contender that writes into tensors with the given layouts.
fn writing<const N: usize>(
    library: Library,
    layouts: [Layout; N],
    scratch: Scratch,
    run: impl Fn(&mut [Tensor<f32>; N], &mut Scratch) -> monokern::Result<()> + Send + 'static,
) -> Result<Contender> {
    let outputs = layouts.map(|layout| Tensor::zeros_on(&Cpu, layout).expect("room for an output"));
    Contender::new(
        library,
        (outputs, scratch),
        move |(outputs, scratch)| Ok(run(outputs, scratch)?),
        |(outputs, _), ()| outputs.iter().map(|tensor| Ok(tensor.to_vec()?)).collect(),
    )
}
