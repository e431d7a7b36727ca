//! The profile's counts, on patterns whose costs are known.

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

/// The lines of the profile of one warp that runs `body`.
fn profile(body: &str) -> Vec<String> {
    let _gpu = Gpu::new();
    monokern_sim_start_profile();
    launch(compile(body).unwrap(), WARP, 0, &[upload(&[0; 4096]), 0]).unwrap();
    ok(cuCtxSynchronize());
    let lines = text(monokern_sim_profile).lines().map(String::from).collect();
    assert_eq!(text(monokern_sim_profile), "");
    lines
}

/// The ideal and actual cost of `access`, with `%r0` and `%rd0` moving by `stride` bytes a lane.
fn cost(access: &str, stride: u32) -> [u32; 2] {
    let lines = profile(&format!(
        "mad.lo.u32 %r0, %t, {stride}, %s; mad.wide.u32 %rd0, %t, {stride}, %in; {access};"
    ));
    let fields: Vec<_> = lines[0].split('\t').collect();
    [5, 6].map(|index| fields[index].parse().unwrap())
}

#[test]
fn shared_accesses_cost_wavefronts() {
    let word = "ld.shared.u32 %r1, [%r0]";
    assert_eq!(
        [0, 4, 8, 128, 124].map(|it| cost(word, it)),
        [[1, 1], [1, 1], [1, 2], [1, 32], [1, 1]]
    );
    assert_eq!(cost("st.shared.u16 [%r0], %h0", 2), [1, 1]);
    assert_eq!([8, 16].map(|it| cost("st.shared.u64 [%r0], %in", it)), [[2, 2], [2, 4]]);
    let quad = "ld.shared.v4.f32 {%f0, %f1, %f2, %f3}, [%r0]";
    assert_eq!([0, 16, 32, 48].map(|it| cost(quad, it)), [[4, 4], [4, 4], [4, 8], [4, 4]]);
    let matrices = "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r0]";
    assert_eq!([16, 128, 144].map(|it| cost(matrices, it)), [[2, 2], [2, 16], [2, 2]]);
}

#[test]
fn global_accesses_cost_sectors() {
    let word = "ld.global.u32 %r1, [%rd0]";
    assert_eq!([0, 4, 8, 64].map(|it| cost(word, it)), [[1, 1], [4, 4], [4, 8], [4, 32]]);
    assert_eq!(cost("st.global.u32 [%rd0+4], %t", 4), [4, 5]);
    assert_eq!(cost("setp.lt.u32 %p0, %t, 9; @%p0 ld.global.u32 %r1, [%rd0]", 4), [2, 2]);
}

#[test]
fn lines_name_the_instruction_and_count_its_executions() {
    let lines = profile(
        "cp.async.ca.shared.global [%s_t], [%in_t], 4; cp.async.wait_all; mov.u32 %r0, 3;
        again: ld.shared.f32 %f0, [%s_t]; fma.rn.f32 %f1, %f0, %f0, %f0;
        sub.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;",
    );
    // Nine instructions come before the body, and `ret` after it.
    let total = 9 + 3 + 3 * 5 + 1;
    let expected = [
        format!("test\t{FIRST_LINE}\tcp.async.ca.shared.global\tfalse\t1\t4\t4"),
        format!("test\t{FIRST_LINE}\tcp.async.ca.shared.global (destination)\tfalse\t1\t1\t1"),
        format!("test\t{}\tld.shared.f32\ttrue\t3\t3\t3", FIRST_LINE + 1),
        format!("test\ttotal\t{total}\t3"),
    ];
    assert_eq!(lines, expected);
}
