//! Where uninitialized values may go, and where they may not.

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

const STORED: &str = "the stored value depends on something uninitialized";

#[track_caller]
fn assert_poisons(body: &str, twins: [&str; 2], cause: &str) {
    assert_twins(WARP, body, twins, LAUNCH_FAILED, cause);
}

#[test]
fn registers_and_both_memories_start_as_poison() {
    assert_poisons("? st.global.u32 [%out_t], %r0;", ["", "mov.u32 %r0, 0;"], STORED);
    let global = "ld.global.u32 %r0, [?]; st.global.u32 [%out_t], %r0;";
    assert_poisons(global, ["%out_t", "%in_t"], STORED);
    let shared = "? ld.shared.u32 %r0, [%s_t]; st.global.u32 [%out_t], %r0;";
    assert_poisons(shared, ["", "st.shared.u32 [%s_t], %t;"], STORED);
}

#[test]
fn a_block_inherits_nothing_from_the_one_before() {
    for (set, get) in
        [("mov.u32 %r0, 1", ""), ("st.shared.u32 [%s], %t", "ld.shared.u32 %r0, [%s];")]
    {
        let body = format!(
            "setp.le.u32 %p0, %b, ?; @%p0 {set}; {get}
            mad.wide.u32 %rd0, %b, 4, %out; st.global.u32 [%rd0], %r0;"
        );
        assert_twins(shape(2, 1), &body, ["0", "1"], LAUNCH_FAILED, STORED);
    }
}

#[test]
fn poison_may_not_steer() {
    let twins = ["%r1", "%b"];
    assert_poisons(
        "mad.wide.u32 %rd0, ?, 0, %in; ld.global.u32 %r0, [%rd0];",
        twins,
        "the address",
    );
    for effect in ["bra end", "ret", "st.shared.u32 [%s_t], %t", "ld.global.u32 %r0, [%in]"] {
        assert_poisons(
            &format!("setp.eq.u32 %p0, ?, 0; @%p0 {effect}; end:"),
            twins,
            "the predicate",
        );
    }
    let guarded = "mov.u32 %r0, 0; setp.eq.u32 %p0, ?, 0; @%p0 mov.u32 %r0, 1;
        st.global.u32 [%out_t], %r0;";
    assert_poisons(guarded, twins, STORED);
}

#[test]
fn poison_is_selected_away_but_not_multiplied_away() {
    let body = "setp.eq.u32 %p0, %b, 0; ?; st.global.f32 [%out_t], %f0;";
    let twins = ["mul.rn.f32 %f0, %f1, 0f00000000", "selp.f32 %f0, 0f00000000, %f1, %p0"];
    assert_poisons(body, twins, STORED);
    let body = "setp.eq.u32 %p1, %b, ?; setp.eq.and.u32 %p0, %r0, 0, %p1; @%p0 ret;";
    assert_poisons(body, ["0", "1"], "the predicate");
}

#[test]
fn dividing_by_zero_gives_poison() {
    assert_poisons("div.u32 %r0, %t, ?; st.global.u32 [%out_t], %r0;", ["%b", "3"], STORED);
}

#[test]
fn the_halves_of_a_register_keep_their_own_poison() {
    let body = "cvt.rn.f16x2.f32 %r0, %f0, 0f3F800000; st.shared.b32 [%s_t], %r0;
        ld.shared.b32 %r1, [%s_t]; prmt.b32 %r2, %r1, %r1, 0x1032; mov.b32 {%h0, %h1}, %r2;
        st.global.b16 [%out_t], ?;";
    assert_poisons(body, ["%h0", "%h1"], STORED);
}

#[test]
fn a_shuffle_carries_poison_and_makes_it_from_absent_lanes() {
    let body = "setp.ne.u32 %p0, %t, 5; @%p0 mov.u32 %r0, 1; shfl.sync.idx.b32 %r1, %r0, ?, 31, -1;
        st.global.u32 [%out_t], %r1;";
    assert_poisons(body, ["5", "6"], STORED);
    assert_twins(shape(1, 8), body, ["8", "7"], LAUNCH_FAILED, STORED);
}

#[test]
fn a_matrix_product_spoils_only_the_row_and_column_that_use_poison() {
    // Lane 9 spoils row 2 + 8 of A, and lane 22 column 5 of B. Lane `4 g + t` gets rows `g` and
    // `g + 8` of columns `2 t` and `2 t + 1`.
    let product = "mov.b32 %r0, 0; mov.f32 %f4, 0f00000000;
        setp.ne.u32 %p0, %t, 9; @%p0 mov.b32 %r1, 0; setp.ne.u32 %p0, %t, 22; @%p0 mov.b32 %r2, 0;
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
            {%f0, %f1, %f2, %f3}, {%r0, %r0, %r0, %r1}, {%r2, %r0}, {%f4, %f4, %f4, %f4};";
    for (register, spoiled) in [0, 0x4444_4444, 0xf00, 0x4444_4f44_u32].into_iter().enumerate() {
        let store = |lanes: u32| {
            let guard = format!("bfe.u32 %r3, {lanes}, %t, 1; setp.ne.u32 %p1, %r3, 0;");
            run(WARP, &format!("{product} {guard} @%p1 st.global.f32 [%out_t], %f{register};"))
        };
        store(!spoiled).unwrap();
        for lane in (0..32).filter(|lane| spoiled >> lane & 1 == 1) {
            assert_fails(store(1 << lane), LAUNCH_FAILED, STORED);
        }
    }
}

#[test]
fn a_transposed_matrix_takes_its_poison_along() {
    // The last row is never written. Transposed, it is the upper half of every fourth lane.
    let body = "setp.lt.u32 %p0, %t, 28; @%p0 st.shared.u32 [%s_t], %t; bar.sync 0;
        mad.lo.u32 %r0, %t, 16, %s; ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r1}, [%r0];
        mov.b32 {%h0, %h1}, %r1; st.global.b16 [%out_t], ?;";
    assert_poisons(body, ["%h1", "%h0"], "thread 3 ");
}

#[test]
fn copies_carry_poison_and_the_host_sees_it_as_ones() {
    let _gpu = Gpu::new();
    let (source, copy) = (allocate(8), upload(&[0; 8]));
    ok(cuMemsetD8Async(source, 7, 3, 0));
    ok(cuMemcpyDtoDAsync_v2(copy, source, 8, 0));
    assert_eq!(download(copy, 5).unwrap(), [7, 7, 7, 0xff, 0xff]);
    let kernel = compile("ld.global.u32 %r0, [%in]; st.global.u32 [%out], %r0;").unwrap();
    launch(kernel, shape(1, 1), 0, &[copy, source]).unwrap();
    assert_fails(check(cuCtxSynchronize()), LAUNCH_FAILED, STORED);
}
