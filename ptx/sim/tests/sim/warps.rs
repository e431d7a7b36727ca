//! Divergence, barriers, and the instructions that a warp runs together.

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

#[test]
fn lanes_leave_a_loop_one_by_one_and_meet_again() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 0;
        again: setp.ge.u32 %p0, %r1, %t; @%p0 bra done;
            and.b32 %r2, %r1, 1; setp.eq.u32 %p1, %r2, 0; @%p1 bra even;
            add.u32 %r0, %r0, 100; bra.uni next;
            even: add.u32 %r0, %r0, 1;
            next: add.u32 %r1, %r1, 1; bra again;
        done: bar.sync 0; st.global.u32 [%out_t], %r0;";
    assert_words(run(shape(1, 45), body), 45, |t| t / 2 * 100 + t.div_ceil(2));
}

#[test]
fn special_registers_number_a_launch_in_three_dimensions() {
    let mut body = String::from("mov.u32 %r0, 0;");
    for (index, size) in [("ctaid", "nctaid"), ("tid", "ntid")] {
        for axis in ["z", "y", "x"] {
            body += &format!("mov.u32 %r1, %{size}.{axis}; mov.u32 %r2, %{index}.{axis};");
            body += "mad.lo.u32 %r0, %r0, %r1, %r2;";
        }
    }
    body += "mad.wide.u32 %rd0, %r0, 4, %out; mov.u32 %r3, %laneid; st.global.u32 [%rd0], %r3;";
    let shape = Shape { grid: [2, 3, 4], block: [7, 3, 2], shared_bytes: 0 };
    assert_words(run(shape, &body), 24 * 42, |index| index % 42 % 32);
}

#[test]
fn a_grid_may_have_more_than_65535_blocks_along_x() {
    let body = "setp.eq.u32 %p0, %b, 69999; @%p0 st.global.u32 [%out_t], %b;";
    assert_words(run(shape(70_000, 32), body), 32, |_| 69_999);
}

#[test]
fn shuffles_stay_inside_their_segments() {
    let shuffle =
        |form: &str| run(WARP, &format!("shfl.sync.{form}, -1; st.global.u32 [%out_t], %r0;"));
    assert_words(shuffle("down.b32 %r0, %t, 3, 31"), 32, |t| if t < 29 { t + 3 } else { t });
    assert_words(shuffle("down.b32 %r0, %t, 3, 0x181f"), 32, |t| if t % 8 < 5 { t + 3 } else { t });
    assert_words(shuffle("up.b32 %r0, %t, 3, 0x1800"), 32, |t| if t % 8 < 3 { t } else { t - 3 });
    assert_words(shuffle("idx.b32 %r0, %t, 10, 0x181f"), 32, |t| t / 8 * 8 + 2);
    assert_words(shuffle("bfly.b32 %r0, %t, 8, 0x181f"), 32, |t| t & !8);
}

#[test]
fn one_matrix_takes_its_rows_from_the_first_eight_lanes() {
    // Element `i` of the matrix is `i`, and the other lanes have no address at all.
    let body = "mad.lo.u32 %r0, %t, 0x20002, 0x10000; st.shared.u32 [%s_t], %r0; bar.warp.sync -1;
        setp.lt.u32 %p0, %t, 8; @%p0 mad.lo.u32 %r1, %t, 16, %s;
        ldmatrix.sync.aligned.m8n8.x1?.shared.b16 {%r2}, [%r1]; st.global.u32 [%out_t], %r2;";
    assert_words(run(WARP, &body.replace('?', "")), 32, |t| (2 * t) | (2 * t + 1) << 16);
    assert_words(run(WARP, &body.replace('?', ".trans")), 32, |t| {
        let first = t % 4 * 16 + t / 4;
        first | (first + 8) << 16
    });
}

#[test]
fn tf32_products_ignore_the_low_13_bits() {
    let body = "mov.b32 %r0, 0x3f803fff; mov.b32 %r1, 0x3f801fff; mov.f32 %f0, 0f00000000;
        mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
            {%f1, %f2, %f3, %f4}, {%r0, %r0, %r0, %r0}, {%r1, %r1}, {%f0, %f0, %f0, %f0};
        st.global.f32 [%out_t], %f4;";
    assert_words(run(WARP, body), 32, |_| (8.0 * f32::from_bits(0x3f80_2000)).to_bits());
}

#[test]
fn an_asynchronous_copy_fills_what_it_does_not_read_with_zeros() {
    let body = "mad.lo.u32 %r0, %t, 8, %s; cp.async.ca.shared.global [%r0], [%in], 8, %t;
        cp.async.wait_all; ld.shared.u64 %rd0, [%r0];
        mad.wide.u32 %rd1, %t, 8, %out; st.global.u64 [%rd1], %rd0;";
    assert_words(run_on(shape(1, 9), &[u32::MAX; 2], body), 18, |word| {
        let bytes = (1_u128 << (8 * (word / 2))) - 1;
        (bytes >> (32 * (word % 2))) as u32
    });
    assert_fails(run(shape(1, 10), body), LAUNCH_FAILED, "a source size of 9");
}

#[test]
fn a_barrier_that_some_threads_skip_is_a_fault() {
    for skip in ["@%p0 bra end;", "@%p0 ret;", "@%p0 bra other;"] {
        let body =
            format!("setp.ge.u32 %p0, %t, ?; {skip} bar.sync 0; ret; other: bar.sync 0; end:");
        for first_to_skip in ["16", "32"] {
            let twins = [first_to_skip, "64"];
            assert_twins(shape(1, 64), &body, twins, LAUNCH_FAILED, "divergent barrier");
        }
    }
}

#[test]
fn a_warp_instruction_that_some_lanes_skip_is_a_fault() {
    for instruction in [
        "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1",
        "bar.warp.sync -1",
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s]",
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64
            {%fd0, %fd1}, {%fd2}, {%fd3}, {%fd0, %fd1}",
    ] {
        let body = format!("setp.lt.u32 %p0, %t, ?; @%p0 {instruction};");
        assert_twins(WARP, &body, ["31", "32"], LAUNCH_FAILED, "lanes 0x80000000 do not reach");
    }
}

#[test]
fn a_lane_must_be_in_its_own_member_mask() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, ?;";
    assert_twins(WARP, body, ["0x7fff", "0xffff"], LAUNCH_FAILED, "its own member mask");
}

#[test]
fn a_uniform_branch_that_diverges_is_a_fault() {
    let body = "setp.eq.u32 %p0, ?, 0; @%p0 bra.uni end; end:";
    assert_twins(WARP, body, ["%t", "%b"], LAUNCH_FAILED, "divergent bra.uni");
}

#[test]
fn a_kernel_that_does_not_end_is_a_fault() {
    let body = "mov.u32 %r0, 1000000; again: sub.u32 %r0, %r0, ?; setp.ne.u32 %p0, %r0, 0;
        @%p0 bra again;";
    assert_twins(WARP, body, ["0", "1"], LAUNCH_TIMEOUT, "did not end");
}
