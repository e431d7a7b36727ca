//! A machine with two GPUs.

use monokern::{
    BatchNorm, Cuda, Epilogue, ErrorKind, Linear, ParamGrads, Result, SavedStatistics, Scratch,
    Statistics,
};

use crate::common::assert_refused;
use crate::fixtures::{ramp, square};
use crate::gpu::simulated;

const TWO: &[(&str, &str)] = &[("MONOKERN_SIM_DEVICES", "sm_86,sm_75")];

#[test]
fn each_describes_itself() {
    simulated(TWO, |_| {
        let second = Cuda::new(1).unwrap().new_stream().unwrap();
        assert_eq!(Cuda::count(), Ok(2));
        assert_eq!((second.ordinal(), second.compute_capability()), (1, (7, 5)));
        assert!(second.name().contains("sm_75"));
        assert_ne!(Cuda::new(0), Cuda::new(1));
        assert_refused(Cuda::new(2), ErrorKind::NoDevice, "device");
        assert_refused(Cuda::new(usize::MAX), ErrorKind::NoDevice, "device");
    });
}

/// Makes a call that has the argument `stray`, with that alone on the second GPU.
fn call_with(stray: &str) -> Result<()> {
    let device = |name| Cuda::new(usize::from(name == stray)).unwrap();
    let (square, row) = (|name| square(&device(name)), |name| ramp(&[8]).to_device(&device(name)));
    let (x, dy, mut y) = (square("x"), square("dy"), square("y"));
    let layout = x.layout();
    match stray {
        "dy" | "dweight" | "dbias" | "mean" | "invstd" | "dx" => {
            let (mean, invstd) = (row("mean")?, row("invstd")?);
            let (mut dweight, mut dbias) = (row("dweight")?, row("dbias")?);
            let saved = SavedStatistics::batch(&mean, &invstd);
            let grads = ParamGrads::new().weight(&mut dweight).bias(&mut dbias);
            BatchNorm::new().backward_into(&x, &dy, None, saved, grads, &mut square("dx"))
        }
        "running_var" | "save_mean" => {
            let (mut var, mut mean) = (row("running_var")?, row("save_mean")?);
            let statistics = Statistics::batch().update_var(&mut var).save_mean(&mut mean);
            BatchNorm::new().forward_into(&x, None, None, statistics, &mut y)
        }
        _ => {
            let plan = Linear::new().plan_forward(&device("plan"), layout, layout, layout)?;
            let mut scratch = Scratch::new_on(&device("scratch"), plan.scratch_size(1))?;
            let (residual, slopes, bias) = (square("residual"), row("slopes")?, row("bias")?);
            let epilogue = Epilogue::new().residual(&residual).prelu(&slopes);
            plan.run(&x, &square("weight"), Some(&bias), &epilogue, &mut y, &mut scratch)
        }
    }
}

#[test]
fn an_argument_on_the_other_is_refused_by_name() {
    simulated(TWO, |simulator| {
        let names = "weight bias residual slopes y plan scratch running_var save_mean \
                     dy mean invstd dweight dbias dx";
        for name in names.split(' ') {
            assert_refused(call_with(name), ErrorKind::DeviceMismatch, name);
        }
        assert_eq!(simulator.counter("launches"), 0);

        let [x, weight] = [0, 1].map(|ordinal| square(&Cuda::new(ordinal).unwrap()));
        let layer = Linear::new().pack(x.layout(), &weight, None).unwrap();
        assert_refused(layer.forward(&x), ErrorKind::DeviceMismatch, "layer");
    });
}
