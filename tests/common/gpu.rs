//! Gives tests a GPU: a real one if there is one, and otherwise the simulator's.
//!
//! Unit tests and test programs both include this file by its path, from a module that has `Cuda`
//! in scope. They must open no GPU but through it. `MONOKERN_TEST_SIMULATOR=1` in the environment
//! chooses the simulator beside a real GPU.
#![allow(unsafe_code, reason = "loads the simulator")]
#![allow(dead_code, reason = "no test program needs all of it")]

use std::ffi::c_char;
use std::io::{Write, stderr};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use libloading::Library;

use super::Cuda;

/// Set in the process that [`alone`] starts.
const CHILD: &str = "MONOKERN_TEST_CHILD";

static CHOSEN: LazyLock<(Vec<Cuda>, Option<Simulator>)> = LazyLock::new(|| {
    // Whichever is loaded first keeps the driver's name, so a driver with no GPU is not even tried.
    let has_gpu =
        ["/dev/nvidiactl", "/dev/nvmap", "/dev/dxg"].iter().any(|it| Path::new(it).exists());
    let real = env::var_os("MONOKERN_TEST_SIMULATOR").is_none() && has_gpu && Cuda::count().is_ok();
    let simulator = (!real).then(Simulator::load);
    let open = |ordinal| Cuda::new(ordinal).unwrap();
    let gpus: Vec<_> = (0..Cuda::count().unwrap().max(1)).map(open).collect();
    let names: Vec<_> = gpus.iter().map(Cuda::name).collect();
    let place = if real { "real hardware" } else { "the simulator" };
    // `eprintln!` would be captured with the output of whichever test comes first.
    _ = writeln!(stderr(), "CUDA tests run on {place}: {}", names.join(", "));
    (gpus, simulator)
});

/// Every GPU, with its default stream. There is at least one.
pub fn gpus() -> &'static [Cuda] {
    &CHOSEN.0
}

/// The first GPU, with its default stream.
pub fn gpu() -> Cuda {
    gpus()[0].clone()
}

/// The simulator, unless the GPUs are real. All the tests of a process share its state.
pub fn simulator() -> Option<&'static Simulator> {
    CHOSEN.1.as_ref()
}

/// Runs `test` in a process of its own, with more variables in its environment and no driver
/// loaded. The closure must be written in the body of a `#[test]`, which it finds by its name.
pub fn alone<F: FnOnce()>(variables: &[(&str, &str)], test: F) {
    run_alone(std::any::type_name::<F>(), variables, test);
}

/// The same with a simulator that nothing else uses, even where there is a real GPU.
pub fn simulated<F: FnOnce(&Simulator)>(variables: &[(&str, &str)], test: F) {
    run_alone(std::any::type_name::<F>(), variables, || test(&Simulator::load()));
}

/// A folder whose `libcuda.so.1` is empty. The loader stops at that, so it hides a real driver too.
pub fn without_driver() -> String {
    let folder = env::current_exe().unwrap().with_file_name("without-driver");
    fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("libcuda.so.1"), "")).unwrap();
    folder.to_str().unwrap().into()
}

fn run_alone(closure: &str, variables: &[(&str, &str)], test: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return test();
    }
    let (_, name) = closure.trim_end_matches("::{{closure}}").split_once("::").unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", name, "--include-ignored", "--color=never"]).env(CHILD, "1");
    for setting in ["MONOKERN_SIM_DEVICES", "MONOKERN_SIM_FAIL", "MONOKERN_SIM_MEMORY"] {
        child.env_remove(setting);
    }
    let output = child.envs(variables.iter().copied()).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}{errors}");
}

/// What the simulator offers beyond the driver's interface. Its README describes the texts.
pub struct Simulator(&'static Library);

impl Simulator {
    /// Loads it for good. From then on it is what the name `libcuda.so.1` means in this process.
    pub fn load() -> Self {
        // Cargo builds it beside the test programs, because it is a development dependency.
        let path = env::current_exe().unwrap().with_file_name("../deps/libmonokern_ptx_sim.so");
        // SAFETY: it has no initializers.
        Self(Box::leak(Box::new(unsafe { Library::new(&path) }.unwrap())))
    }

    pub fn counter(&self, name: &str) -> u64 {
        let counters = self.text("monokern_sim_counters");
        let value = counters.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no counter {name} in\n{counters}")).parse().unwrap()
    }

    /// The latest misuse or failed launch, or nothing.
    pub fn last_fault(&self) -> String {
        self.text("monokern_sim_last_fault")
    }

    /// The profile of the launches that run during `work`, which must wait for them.
    pub fn profile(&self, work: impl FnOnce()) -> String {
        // SAFETY: this is the function's signature.
        unsafe { self.0.get::<extern "C" fn()>("monokern_sim_start_profile") }.unwrap()();
        work();
        self.text("monokern_sim_profile")
    }

    fn text(&self, function: &str) -> String {
        type Writer = unsafe extern "C" fn(*mut c_char, usize) -> usize;
        let mut text = Vec::<u8>::new();
        loop {
            // SAFETY: this is the signature of each such function, and the length is the buffer's.
            let len = unsafe {
                self.0.get::<Writer>(function).unwrap()(text.as_mut_ptr().cast(), text.len())
            };
            if len < text.len() {
                return String::from_utf8_lossy(&text[..len]).into_owned();
            }
            text.resize(len + 1, 0);
        }
    }
}
