//! Races between the threads of one launch.

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

const SHARED_RACE: &str = "shared-memory race";
const GLOBAL_RACE: &str = "global-memory race";
const WRITE_OWN: &str = "st.shared.u32 [%s_t], %t;";

/// Points `%r0` at the shared word of the thread whose index differs by `bits`.
fn neighbour(bits: u32) -> String {
    format!("xor.b32 %r0, %t, {bits}; mad.lo.u32 %r0, %r0, 4, %s;")
}

#[test]
fn shared_accesses_of_two_threads_need_a_barrier_that_both_join() {
    let (read, write) = ("ld.shared.u32 %r1, [%r0];", "st.shared.u32 [%r0], %t;");
    for (first, second) in [(WRITE_OWN, read), (read, WRITE_OWN), (WRITE_OWN, write)] {
        for (bits, twins) in [
            (1, ["", "bar.warp.sync -1;"]),
            (1, ["shfl.sync.bfly.b32 %r2, %t, 1, 31, -1;", "bar.sync 0;"]),
            (32, ["bar.warp.sync -1;", "bar.sync 0;"]),
        ] {
            let body = format!("{} {first} ? {second}", neighbour(bits));
            assert_twins(shape(1, 64), &body, twins, LAUNCH_FAILED, SHARED_RACE);
        }
    }
}

#[test]
fn a_barrier_of_half_a_warp_orders_only_that_half() {
    let body = format!(
        "{WRITE_OWN} setp.lt.u32 %p0, %t, 16; selp.b32 %r2, 0xffff, 0xffff0000, %p0;
        bar.warp.sync %r2; ? ld.shared.u32 %r1, [%r0];"
    );
    assert_twins(WARP, &body, [&neighbour(16), &neighbour(8)], LAUNCH_FAILED, SHARED_RACE);
}

#[test]
fn the_last_of_many_readers_may_not_overwrite() {
    let body = "ld.shared.u32 %r0, [%s]; ? mov.u32 %r1, %ntid.x; sub.u32 %r1, %r1, 1;
        setp.eq.u32 %p0, %t, %r1; @%p0 st.shared.u32 [%s], %t;";
    assert_twins(WARP, body, ["", "bar.warp.sync -1;"], LAUNCH_FAILED, "threads of warp 0");
    let twins = ["bar.warp.sync -1;", "bar.sync 0;"];
    assert_twins(shape(1, 64), body, twins, LAUNCH_FAILED, "threads of several warps");
}

#[test]
fn lanes_may_share_a_shared_store_only_if_they_agree() {
    assert_twins(WARP, "st.shared.u32 [%s], ?;", ["%t", "%b"], LAUNCH_FAILED, SHARED_RACE);
}

#[test]
fn threads_may_write_the_two_halves_of_a_word() {
    let body = "cvt.u16.u32 %h0, %t; mad.lo.u32 %r0, %t, 2, %s; st.shared.u16 [%r0], %h0;
        ld.shared.u16 %h1, [%r0]; mad.wide.u32 %rd0, %t, 2, %out; st.global.u16 [%rd0], %h1;";
    assert_words(run(WARP, body), 16, |word| (2 * word) | (2 * word + 1) << 16);
}

#[test]
fn a_matrix_load_is_a_read_by_the_whole_warp() {
    let load = "mad.lo.u32 %r0, %t, 16, %s; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [%r0];";
    for body in [format!("{WRITE_OWN} ? {load}"), format!("{load} ? {WRITE_OWN}")] {
        assert_twins(WARP, &body, ["", "bar.warp.sync -1;"], LAUNCH_FAILED, SHARED_RACE);
    }
}

#[test]
fn races_are_still_found_after_a_million_barriers() {
    let body = format!(
        "{} mov.u32 %r2, 600000;
        again: {WRITE_OWN} bar.sync 0; ld.shared.u32 %r1, [%r0]; bar.sync 0;
        sub.u32 %r2, %r2, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra again;
        {WRITE_OWN} ? ld.shared.u32 %r1, [%r0];",
        neighbour(1)
    );
    assert_twins(shape(1, 2), &body, ["", "bar.sync 0;"], LAUNCH_FAILED, SHARED_RACE);
}

const COPY: &str = "cp.async.ca.shared.global [%s_t], [%in_t], 4;";
const NOT_WAITED: &str = "has not waited for its cp.async";

#[test]
fn a_copy_must_be_waited_for() {
    let commit = "cp.async.commit_group;";
    for (between, twins) in [
        ("?", ["bar.sync 0;", "cp.async.wait_all;"]),
        ("? cp.async.wait_group 0;", ["", commit]),
        ("cp.async.commit_group; ? cp.async.wait_group 1;", ["", commit]),
    ] {
        for access in ["ld.shared.u32 %r1, [%s_t];", WRITE_OWN] {
            let body = format!("{COPY} {between} {access}");
            assert_twins(WARP, &body, twins, LAUNCH_FAILED, NOT_WAITED);
        }
    }
}

#[test]
fn another_thread_sees_a_copy_after_the_wait_and_then_a_barrier() {
    let body = format!("{} {COPY} ? ld.shared.u32 %r1, [%r0];", neighbour(1));
    let twins = ["bar.sync 0; cp.async.wait_all;", "cp.async.wait_all; bar.sync 0;"];
    assert_twins(WARP, &body, twins, LAUNCH_FAILED, SHARED_RACE);
}

#[test]
fn a_copy_may_not_overwrite_what_is_being_read() {
    let body = format!("{} ld.shared.u32 %r1, [%r0]; ? {COPY}", neighbour(1));
    assert_twins(WARP, &body, ["", "bar.sync 0;"], LAUNCH_FAILED, SHARED_RACE);
}

#[test]
fn two_threads_may_not_write_the_same_global_bytes() {
    assert_twins(WARP, "st.global.u32 [?], %b;", ["%out", "%out_t"], LAUNCH_FAILED, GLOBAL_RACE);
    let body =
        "mad.wide.u32 %rd0, %b, ?, %out; st.global.u32 [%rd0], %t; st.global.u32 [%rd0], %b;";
    assert_twins(shape(2, 1), body, ["0", "4"], LAUNCH_FAILED, "thread 0 of block 0");
}

#[test]
fn a_block_may_not_read_what_another_writes() {
    for writer in 0..2 {
        let body = format!(
            "ld.global.u32 %r0, [%in+?]; setp.eq.u32 %p0, %b, {writer};
            @%p0 st.global.u32 [%in], %r0;"
        );
        assert_twins(shape(2, 1), &body, ["0", "4"], LAUNCH_FAILED, GLOBAL_RACE);
    }
}

#[test]
fn read_only_loads_may_not_meet_a_write() {
    let (read, write) = ("ld.global?.u32 %r0, [%in_t];", "st.global.u32 [%in_t], %t;");
    for body in [format!("{read} {write}"), format!("{write} {read}")] {
        assert_twins(WARP, &body, [".nc", ""], LAUNCH_FAILED, "ld.global.nc");
    }
}

#[test]
fn a_fault_says_where_it_happened() {
    let body = "setp.eq.u32 %p0, %b, 2;\n@%p0 ld.shared.u32 %r0, [%s_t+3964];";
    let expected = format!(
        "kernel test, line {}, ld.shared.u32, block 2 [2, 0, 0], thread 33 [33, 0, 0]: \
         4 bytes at 0x1400: out of bounds, at offset 4096 of 4096 shared bytes",
        FIRST_LINE + 1
    );
    assert_fails(run(shape(3, 64), body), ILLEGAL_ADDRESS, &expected);
}

#[test]
fn threads_race_for_one_byte_but_not_for_its_neighbour() {
    let bytes = "div.u32 %r0, %t, ?; mad.wide.u32 %rd0, %r0, 1, %out; st.global.u8 [%rd0], %t;";
    assert_twins(WARP, bytes, ["2", "1"], LAUNCH_FAILED, "race with a write");
    // What a wider store has marked still holds once the page is tracked by the byte.
    let mixed = "setp.eq.u32 %p0, %t, 0;
        @%p0 st.global.u16 [%out], %t;
        @!%p0 st.global.u8 [%out+?], %t;";
    assert_twins(shape(1, 2), mixed, ["1", "2"], LAUNCH_FAILED, "race with a write");
}

#[test]
fn an_uninitialized_byte_is_poison() {
    let body = "st.global.u8 [%out], 1; ld.global.u8 %r0, [%out+?]; st.global.u8 [%out+8], %r0;";
    assert_twins(shape(1, 1), body, ["1", "0"], LAUNCH_FAILED, "uninitialized");
}
