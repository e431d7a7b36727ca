//! What needs a process of its own: the variables that `cuInit` reads, and loading the library.

use std::process::Command;

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

/// Runs the calling test again in a new process with `variables` set, and `body` only there.
fn in_new_process(variables: &[(&str, &str)], body: impl FnOnce()) {
    const MARKER: &str = "MONOKERN_SIM_TEST_CHILD";
    if std::env::var_os(MARKER).is_some() {
        return body();
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(MARKER, "1");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

#[test]
fn only_the_version_comes_before_init() {
    in_new_process(&[], || {
        assert!(get(|version| cuDriverGetVersion(version)) >= 12_000);
        assert_eq!([cuDeviceGetCount(&mut 0), cuMemAlloc_v2(&mut 0, 1)], [NOT_INITIALIZED; 2]);
    });
}

#[test]
fn an_empty_list_means_no_device() {
    in_new_process(&[("MONOKERN_SIM_DEVICES", "")], || assert_eq!(cuInit(0), NO_DEVICE));
}

#[test]
fn an_unknown_device_is_named() {
    in_new_process(&[("MONOKERN_SIM_DEVICES", "sm_1")], || {
        assert_fails(check(cuInit(0)), INVALID_VALUE, "`sm_1`");
    });
}

#[test]
fn devices_and_their_memory_can_be_chosen() {
    let variables =
        [("MONOKERN_SIM_DEVICES", "sm_86,sm_75,sm_80"), ("MONOKERN_SIM_MEMORY", "1000")];
    in_new_process(&variables, || {
        let _gpu = Gpu::new();
        let shared = [0, 1, 2].map(|device| get(|it| cuDeviceGetAttribute(it, 97, device)) >> 10);
        assert_eq!(shared, [99, 64, 163]);
        assert_eq!(get(|bytes| cuDeviceTotalMem_v2(bytes, 0)), 1000);
        assert_eq!([1000, 1].map(|len| cuMemAlloc_v2(&mut 0, len)), [0, OUT_OF_MEMORY]);
    });
}

#[test]
fn init_can_be_made_to_fail() {
    in_new_process(&[("MONOKERN_SIM_FAIL", "init:803")], || {
        assert_eq!([cuInit(0), cuInit(0), cuDeviceGetCount(&mut 0)], [803, 803, NOT_INITIALIZED]);
    });
}

#[test]
fn the_jit_can_be_made_to_fail() {
    in_new_process(&[("MONOKERN_SIM_FAIL", "jit")], || {
        assert_fails(run(WARP, ""), INVALID_PTX, "MONOKERN_SIM_FAIL");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn once_loaded_the_library_answers_to_the_name_of_the_driver() {
    let path = std::env::current_exe().unwrap().with_file_name("libmonokern_ptx_sim.so");
    // SAFETY: the library runs no code as it loads, and the symbol is only looked up.
    unsafe {
        let _by_path = libloading::Library::new(path).unwrap();
        let by_name = libloading::Library::new("libcuda.so.1").unwrap();
        assert!(by_name.get::<extern "C" fn()>("monokern_sim_start_profile").is_ok());
    }
}
