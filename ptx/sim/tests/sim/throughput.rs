//! Long runs of typical work, which also print how fast they run.
//!
//! `cargo test -p monokern-ptx-sim throughput -- --nocapture` shows the figures.

use std::time::Instant;

use crate::cuda::*;
use crate::gpu::*;
use crate::kernel::*;

const THREADS: u32 = 256;
const STEPS: u32 = 20_000;

fn list(family: &str, indices: std::ops::Range<usize>) -> String {
    let names: Vec<_> = indices.map(|index| format!("%{family}{index}")).collect();
    format!("{{{}}}", names.join(", "))
}

/// Repeats `step` on 64 sums in the registers `family`, with shared memory full of `one`.
/// Returns the last sum.
fn repeat(name: &str, family: &str, one: u64, step: &str, products_per_thread: u32) -> u32 {
    let bits = if family == "f" { 32 } else { 64 };
    let zeros: String = (0..64).map(|sum| format!("mov.b{bits} %{family}{sum}, 0;")).collect();
    let body = format!(
        "{zeros} mad.lo.u32 %r14, %t, 16, %s; mov.b64 %rd0, {one};
        st.shared.v2.b64 [%r14], {{%rd0, %rd0}}; mov.u32 %r15, {STEPS};
        again: bar.sync 0; {step} sub.u32 %r15, %r15, 1; setp.ne.u32 %p0, %r15, 0; @%p0 bra again;
        {} st.global.f32 [%out_t], %f63;",
        if bits == 64 { "cvt.rn.f32.f64 %f63, %fd63;" } else { "" }
    );
    let _gpu = Gpu::new();
    let output = allocate(4 * WORDS);
    launch(compile(&body).unwrap(), shape(1, THREADS), 0, &[0, output]).unwrap();
    let start = Instant::now();
    let sum = f32::from_le_bytes(download(output, 4).unwrap().try_into().unwrap());
    let products = f64::from(THREADS * STEPS) * f64::from(products_per_thread);
    println!(
        "{name}: {:.1}e9 multiply-adds a second",
        products / start.elapsed().as_secs_f64() / 1e9
    );
    sum as u32
}

/// One step of an 8 by 8 tile in each thread.
fn outer_product(ty: &str, family: &str, per_load: usize) -> String {
    let loads = (64..80).step_by(per_load).map(|first| {
        format!("ld.shared.v{per_load}.{ty} {}, [%r14];", list(family, first..first + per_load))
    });
    let products = (0..64).map(|sum| {
        let (a, b) = (64 + sum / 8, 72 + sum % 8);
        format!("fma.rn.{ty} %{family}{sum}, %{family}{a}, %{family}{b}, %{family}{sum};")
    });
    loads.chain(products).collect()
}

#[test]
fn register_tiles_sum_every_step() {
    let ones = 0x3f80_0000_3f80_0000;
    assert_eq!(repeat("fma f32", "f", ones, &outer_product("f32", "f", 4), 64), STEPS);
    assert_eq!(repeat("fma f64", "fd", 1_f64.to_bits(), &outer_product("f64", "fd", 2), 64), STEPS);
}

#[test]
fn tensor_core_tiles_sum_every_step() {
    let loads = [0..4, 4..8].map(|registers| {
        format!("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {}, [%r14];", list("r", registers))
    });
    let products = (48..64).step_by(4).map(|first| {
        let (sums, a, b) = (list("f", first..first + 4), list("r", 0..4), list("r", 4..6));
        format!("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {sums}, {a}, {b}, {sums};")
    });
    let step: String = loads.into_iter().chain(products).collect();
    assert_eq!(repeat("mma f16", "f", 0x3c00_3c00_3c00_3c00, &step, 4 * 64), 16 * STEPS);
}

#[test]
fn tiny_launches_run_in_order() {
    let _gpu = Gpu::new();
    let body = "ld.global.u32 %r0, [%in_t]; add.u32 %r0, %r0, 1; st.global.u32 [%in_t], %r0;";
    let (kernel, counts, before) = (compile(body).unwrap(), upload(&[0; 512]), counter("launches"));
    let start = Instant::now();
    (0..STEPS).for_each(|_| launch(kernel, shape(1, 128), 0, &[counts, 0]).unwrap());
    ok(cuCtxSynchronize());
    println!("a launch of 128 threads: {:.1?}", start.elapsed() / STEPS);
    assert_eq!(download(counts, 4).unwrap(), STEPS.to_le_bytes());
    assert_eq!(counter("launches") - before, u64::from(STEPS));
}

#[test]
fn a_large_array_streams_through_shared_memory() {
    const BLOCKS: u32 = 16_384;
    let _gpu = Gpu::new();
    let body = "mad.lo.u32 %r0, %b, 256, %t; mad.lo.u32 %r1, %t, 16, %s;
        mad.wide.u32 %rd0, %r0, 16, %in; mad.wide.u32 %rd1, %r0, 16, %out;
        cp.async.cg.shared.global [%r1], [%rd0], 16; cp.async.wait_all; bar.sync 0;
        ld.shared.v2.f64 {%fd0, %fd1}, [%r1]; st.global.v2.f64 [%rd1], {%fd0, %fd1};";
    let bytes: Vec<_> = (0..BLOCKS * THREADS * 16).map(|index| (index % 251) as u8).collect();
    let (input, output) = (upload(&bytes), allocate(bytes.len()));
    launch(compile(body).unwrap(), shape(BLOCKS, THREADS), 0, &[input, output]).unwrap();
    let start = Instant::now();
    ok(cuCtxSynchronize());
    println!("a copy: {:.0} MB a second", bytes.len() as f64 / start.elapsed().as_secs_f64() / 1e6);
    assert!(download(output, bytes.len()).unwrap() == bytes);
}
