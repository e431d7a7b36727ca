//! Makes a kernel of a few lines of PTX, and runs it.

use crate::cuda::*;
use crate::gpu::*;

/// The body starts on this line of the module.
pub const FIRST_LINE: usize = 18;

/// The module around `body`, which finds these registers set:
///
/// - `%t` and `%b`: the index of the thread and of the block, along x.
/// - `%in` and `%out`: the two parameters. `%s`: the start of shared memory.
/// - `%in_t`, `%out_t` and `%s_t`: the same, plus four bytes for each thread before this one.
pub fn module(body: &str) -> String {
    format!(
        ".version 7.1
        .target sm_80
        .address_size 64
        .extern .shared .align 16 .b8 shared[];
        .visible .entry test(.param .align 8 .b8 arguments[16])
        {{
        .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>; .reg .b64 %rd<8>;
        .reg .f32 %f<128>; .reg .f64 %fd<128>; .reg .u32 %t, %b, %s, %s_t;
        .reg .u64 %in, %out, %in_t, %out_t;
        ld.param.u64 %in, [arguments]; ld.param.u64 %out, [arguments+8];
        cvta.to.global.u64 %in, %in;
        mov.u32 %t, %tid.x;
        mov.u32 %b, %ctaid.x;
        mov.u32 %s, shared;
        mad.wide.u32 %in_t, %t, 4, %in;
        mad.wide.u32 %out_t, %t, 4, %out;
        mad.lo.u32 %s_t, %t, 4, %s;
        {body}
        ret;
        }}"
    )
}

pub fn compile(body: &str) -> Outcome<Handle> {
    let ptx = module(body);
    let kernel = function(load(&ptx)?, "test");
    assemble(&ptx);
    kernel
}

/// If `PTXAS` names NVIDIA's assembler, checks that it takes what the simulator took.
fn assemble(ptx: &str) {
    let Some(ptxas) = std::env::var_os("PTXAS") else { return };
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("test.ptx");
    std::fs::write(&path, ptx).unwrap();
    let mut command = std::process::Command::new(ptxas);
    command.arg("-arch=sm_80").arg(&path).arg("-o").arg(path.with_extension("cubin"));
    assert!(command.status().unwrap().success(), "ptxas refuses:\n{ptx}");
}

pub const fn shape(blocks: u32, threads: u32) -> Shape {
    Shape { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 4096 }
}

pub const WARP: Shape = shape(1, 32);
/// The words of each buffer that [`run`] makes.
pub const WORDS: usize = 1024;

/// Runs `body` with word `i` of the input set to `i`, and returns the words of the output.
pub fn run(shape: Shape, body: &str) -> Outcome<Vec<u32>> {
    run_on(shape, &(0..WORDS as u32).collect::<Vec<_>>(), body)
}

pub fn run_on(shape: Shape, input: &[u32], body: &str) -> Outcome<Vec<u32>> {
    let _gpu = Gpu::new();
    let input: Vec<_> = input.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (input, output) = (upload(&input), allocate(4 * WORDS));
    launch(compile(body)?, shape, 0, &[input, output])?;
    let bytes = download(output, 4 * WORDS)?;
    Ok(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

/// Checks that the first words of the output are `expected(0)`, `expected(1)` and so on.
#[track_caller]
pub fn assert_words(output: Outcome<Vec<u32>>, len: u32, expected: impl Fn(u32) -> u32) {
    assert_eq!(output.unwrap()[..len as usize], (0..len).map(expected).collect::<Vec<_>>());
}

/// Checks that `body` faults with `wrong` in place of its `?`, and runs with `right` there.
#[track_caller]
pub fn assert_twins(shape: Shape, body: &str, [wrong, right]: [&str; 2], status: i32, cause: &str) {
    assert_fails(run(shape, &body.replace('?', wrong)), status, cause);
    run(shape, &body.replace('?', right)).unwrap();
}

/// Checks lines of PTX, each against the bits that it must leave in its last result.
///
/// That result is register 0 of one family: `%p0`, `%h0`, `%r0`, `%f0`, `%rd0` or `%fd0`.
#[track_caller]
pub fn assert_results(cases: &[(&str, u64)]) {
    for &(code, expected) in cases {
        let last = code.rsplit(';').next().unwrap();
        let to_64_bits = match last.split_whitespace().nth(1).unwrap().trim_end_matches(',') {
            "%p0" => "selp.b64 %rd0, 1, 0, %p0;",
            "%h0" => "cvt.u64.u16 %rd0, %h0;",
            "%r0" => "cvt.u64.u32 %rd0, %r0;",
            "%f0" => "mov.b32 %r0, %f0; cvt.u64.u32 %rd0, %r0;",
            "%fd0" => "mov.b64 %rd0, %fd0;",
            _ => "",
        };
        let body = format!("{code}; {to_64_bits} st.global.b64 [%out], %rd0;");
        let words = run(shape(1, 1), &body).expect(code);
        let found = u64::from(words[0]) | u64::from(words[1]) << 32;
        assert!(found == expected, "`{code}` gives {found:#x}, not {expected:#x}");
    }
}
