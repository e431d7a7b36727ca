//! What loading a module and starting a launch refuse.

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

#[track_caller]
fn assert_refused(body: &str, twins: [&str; 2], cause: &str) {
    assert_twins(shape(1, 1), body, twins, INVALID_PTX, cause);
}

#[test]
fn unknown_instructions_and_modifiers_are_refused() {
    let cause = format!("line {FIRST_LINE}: popc.b32: unknown instruction");
    assert_refused("?.b32 %r0, %t;", ["popc", "not"], &cause);
    assert_refused("add?.f32 %f0, %f1, %f2;", [".ftz", ".rn"], "unknown modifier .ftz");
    assert_refused("add?.s32 %r0, %t, %t;", [".sat", ""], "unknown modifier .sat");
    assert_refused("ld?.global.u32 %r0, [%in];", [".volatile", ""], "unknown modifier .volatile");
    assert_refused("fma?.f32 %f0, %f1, %f2, %f3;", [".rz", ".rn"], "needs .rn");
    assert_refused("cvt?.f32.f64 %f0, %fd0;", ["", ".rn"], "rounding");
    assert_refused("ld?.u32 %r0, [%in];", ["", ".global"], "state space");
    assert_refused("setp.?.s32 %p0, %t, %t;", ["ltu", "lt"], "modifier");
    assert_refused("cp.async.?.shared.global [%s], [%in], 8;", ["cg", "ca"], "the size is 8");
}

#[test]
fn operands_must_suit_the_instruction() {
    assert_refused("add.u32 %r0, %t, ?;", ["%f0", "%r1"], "`%f0` has type .f32");
    assert_refused("add.f32 ?, %f0, %f0;", ["%t", "%r0"], "`%t` has type .u32");
    assert_refused("add.u64 %rd0, %in, ?;", ["%t", "%out"], "does not suit .u64");
    assert_refused("shl.b64 %rd0, %in, ?;", ["%rd1", "%t"], "does not suit .u32");
    assert_refused("ld.global.u32 %r0, [?];", ["%t", "%in"], "does not suit .u64");
    assert_refused("@? mov.u32 %r0, 0;", ["%t", "%p0"], "does not suit .pred");
    assert_refused("mov.f32 %f0, ?;", ["1", "0f3F800000"], "literal");
    assert_refused("bfe.u32 %r0, %t, 0, ?;", ["256", "255"], "between 0 and 255");
    assert_refused("ld.global.v2.u16 {%h0, ?}, [%in];", ["%r0", "%h1"], "differ in width");
    assert_refused("add.u32 %r0, %t, %t?;", [", %t", ""], "too many operands");
    assert_refused("add.u32 %r0, %t?;", ["", ", %t"], "too few operands");
    assert_refused("mov.u32 ?, 0;", ["%r16", "%r15"], "not a declared register");
    assert_refused("bra ?; end:", ["nowhere", "end"], "not defined");
}

#[test]
fn a_parameter_load_must_be_in_bounds_and_aligned() {
    assert_refused("ld.param.u64 %rd0, [arguments+?];", ["16", "8"], "out of bounds");
    assert_refused("ld.param.f32 %f0, [arguments+?];", ["6", "12"], "misaligned");
}

#[test]
fn a_module_must_suit_the_device_and_its_instructions_the_module() {
    let gpu = Gpu::new();
    let load_as = |version: &str, target: &str, body: &str| {
        load(&module(body).replacen("7.1", version, 1).replacen("sm_80", target, 1))
    };
    let (wait, widen) = ("cp.async.wait_all;", "cvt.f32.bf16 %f0, %h0;");
    assert_fails(load_as("7.0", "sm_75", wait), INVALID_PTX, "needs .target sm_80");
    load_as("7.0", "sm_80", wait).unwrap();
    assert_fails(load_as("7.0", "sm_80", widen), INVALID_PTX, "needs .version 7.1");
    load_as("7.1", "sm_80", widen).unwrap();
    assert_fails(load_as("6.5", "sm_80", ""), INVALID_PTX, "has no target sm_80");
    assert_fails(load_as("9.9", "sm_80", ""), UNSUPPORTED_PTX_VERSION, "newer than the driver");
    ok(cuCtxSetCurrent(gpu.contexts[1]));
    assert_fails(load_as("7.0", "sm_80", ""), INVALID_PTX, "line 2: the target sm_80 is newer");
    load_as("6.0", "sm_52", "bar.warp.sync -1;").unwrap();
}

#[test]
fn a_module_that_is_cut_short_is_refused() {
    let _gpu = Gpu::new();
    let whole = module("/* é */ @!%p0 ld.global.v2.f32 {%f0, %f1}, [%in+-8]; // é");
    let first_cut = whole.find(".entry").unwrap() + 1;
    for end in (first_cut..whole.len()).filter(|&end| whole.is_char_boundary(end)) {
        assert_fails(load(&whole[..end]), INVALID_PTX, "line ");
    }
}

#[test]
fn a_launch_must_keep_to_the_limits_of_the_device() {
    let _gpu = Gpu::new();
    let kernel = compile("").unwrap();
    let start = |grid, block| launch(kernel, Shape { grid, block, shared_bytes: 0 }, 0, &[0, 0]);
    for grid in [[0, 1, 1], [1 << 31, 1, 1], [1, 65_536, 1], [1, 1, 65_536]] {
        assert_fails(start(grid, [1; 3]), INVALID_VALUE, "a grid of");
    }
    for block in [[1, 0, 1], [1025, 1, 1], [1, 1, 65], [32, 33, 1]] {
        assert_fails(start([1; 3], block), INVALID_VALUE, "a block of");
    }
    start([1, 65_535, 1], [1; 3]).unwrap();
    start([1; 3], [4, 4, 64]).unwrap();
    ok(cuCtxSynchronize());
}

#[test]
fn a_launch_must_keep_to_the_block_that_the_kernel_states() {
    let _gpu = Gpu::new();
    for (directive, wrong) in [(".maxntid 64, 1, 1 .minnctapersm 2", 65), (".reqntid 64", 32)] {
        let ptx = module("").replacen("[16])", &format!("[16]) {directive}"), 1);
        let kernel = function(load(&ptx).unwrap(), "test").unwrap();
        assert_fails(launch(kernel, shape(1, wrong), 0, &[0, 0]), INVALID_VALUE, &directive[..8]);
        launch(kernel, shape(1, 64), 0, &[0, 0]).unwrap();
    }
}

#[test]
fn much_shared_memory_must_be_asked_for() {
    let _gpu = Gpu::new();
    let kernel = compile("st.shared.u32 [%s+102396], %b;").unwrap();
    let start = || launch(kernel, Shape { shared_bytes: 100 << 10, ..WARP }, 0, &[0, 0]);
    assert_fails(start(), INVALID_VALUE, "past the function's limit of 49152");
    assert_eq!(cuFuncSetAttribute(kernel, 8, (227 << 10) + 1), INVALID_VALUE);
    ok(cuFuncSetAttribute(kernel, 8, 227 << 10));
    start().unwrap();
    ok(cuCtxSynchronize());
}

#[test]
fn functions_go_with_their_module() {
    let _gpu = Gpu::new();
    let (ptx, loads) = (std::ffi::CString::new(module("")).unwrap(), counter("module_loads"));
    // SAFETY: the image is a C string.
    let module = get(|module| unsafe { cuModuleLoadData(module, ptx.as_ptr()) });
    assert_eq!(counter("module_loads"), loads + 1);
    assert_fails(function(module, "other"), NOT_FOUND, "");
    let kernel = function(module, "test").unwrap();
    ok(cuModuleUnload(module));
    assert_fails(launch(kernel, WARP, 0, &[0, 0]), INVALID_HANDLE, "there is no function");
}
