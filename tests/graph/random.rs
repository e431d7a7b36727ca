//! Random graphs give the same with fusion, without it, and with each operator run alone.

use monokern::graph::Op;
use monokern::*;

use crate::builder::{Builder, Term};

/// Adds a random operator, or one that is spelled out. It gives none if the shapes do not allow it.
fn grow(b: &mut Builder, terms: &[Term]) -> Option<Term> {
    // Mostly the last, so that there are long chains to fuse.
    let x = &terms[if b.below(4) > 0 { terms.len() - 1 } else { b.below(terms.len()) }];
    let (shape, coin) = (x.shape(), b.below(2) == 0);
    let (rank, axis, size) = (shape.len(), b.below(shape.len()), 1 + b.below(5));
    let binary = [Binary::Add, Binary::Add, Binary::Mul, Binary::Sub, Binary::Maximum][b.below(5)];
    let others = Vec::from_iter(terms.iter().filter(|it| it.shape() == shape));
    let other = others[b.below(others.len())];
    Some(match b.below(26) {
        0 | 1 if rank > 2 => b.conv(x, if coin { shape[1] } else { size }, size % 3 + 1),
        2 | 3 => b.linear(x, if coin { shape[rank - 1] } else { size }),
        4..=6 => b.apply(binary, &if coin { [x, other] } else { [other, x] }),
        7 => b.with_weight(binary, x, &[&shape[axis..=axis], &vec![1; rank - 1 - axis]].concat()),
        8 => b.apply(if coin { Nonlinearity::from(Relu::new()) } else { Tanh::new().into() }, &[x]),
        9 => b.silu(x),
        10 => b.gelu(x, if coin { std::f64::consts::SQRT_2 } else { 1.4 }),
        11 => b.gelu_tanh(x),
        12 => b.norm(x, axis as isize, coin),
        13 if rank > 2 => b.group_norm(x, if coin { 1 } else { shape[1] }),
        14 if rank > 1 => b.batch_norm(x),
        15 if rank == 3 => {
            let bias = (size > 2).then(|| b.input(&[shape[1], shape[1]][size % 2..]));
            b.attention(x, 1 + size % 2, bias.as_ref(), coin)
        }
        16 => b.pad(x, axis, if coin { 0.0 } else { -1.0 }),
        17 => b.apply(Op::concat(axis as isize), &[x, other]),
        18 => b.apply(Op::permute(&Vec::from_iter((0..rank).map(|it| (it + size) % rank))), &[x]),
        19 if axis > 0 && rank > 2 => b.apply(
            Op::reshape(
                &[&shape[..axis - 1], &[shape[axis - 1] * shape[axis]], &shape[axis + 1..]]
                    .concat(),
            ),
            &[x],
        ),
        20 if rank < 4 => {
            let outer = (1..=size).rfind(|it| shape[axis] % it == 0)?;
            b.apply(
                Op::reshape(
                    &[&shape[..axis], &[outer, shape[axis] / outer], &shape[axis + 1..]].concat(),
                ),
                &[x],
            )
        }
        21 => b.apply(
            Op::slice(
                axis as isize,
                if coin { 0 } else { shape[axis] - 1 },
                if coin { 2 } else { -1 },
                shape[axis].div_ceil(2),
            ),
            &[x],
        ),
        22 => b.try_apply(MaxPool::new(2).stride(1), &[x]).ok()?,
        23 if rank > 1 => b.with_weight(PRelu::new(), x, &[if coin { 1 } else { shape[1] }]),
        24 => b.apply(Softmax::new(axis as isize), &[x]),
        // A read ends a stage, which must keep what is used later.
        25 => {
            let read = b.graph.expand(&[x.value, other.value], 1, |trace, inputs| {
                trace.read(inputs[1]).map(|_| vec![inputs[0]])
            });
            Term { value: read[0], ..x.clone() }
        }
        _ => return None,
    })
}

fn random_graph(seed: u32, dtype: DType) -> (Builder, Vec<Term>) {
    let mut b = Builder::new(dtype, seed);
    let shape = Vec::from_iter((0..2 + b.below(3)).map(|_| 1 + b.below(6)));
    let mut terms = vec![b.input(&shape), b.input(&shape)];
    for _ in 0..4 + b.below(24) {
        terms.extend(grow(&mut b, &terms).filter(|it| it.shape().iter().product::<usize>() < 4000));
    }
    let mut outputs = Vec::from_iter((0..b.below(3)).map(|_| terms[b.below(terms.len())].clone()));
    outputs.extend(terms.pop());
    (b, outputs)
}

#[test]
fn fusion_changes_no_result() {
    let count = std::env::var("PROPTEST_CASES").map_or(1500, |it| it.parse().unwrap());
    let mut steps = [0; 2];
    for seed in 0..count {
        println!("seed {seed}");
        for fuses in [false, true] {
            let (mut b, outputs) = random_graph(seed, DType::F64);
            b.graph.set_fusion(fuses);
            steps[usize::from(fuses)] += b.check(&Cpu, &outputs).len();
        }
    }
    assert!(3 * steps[1] < 2 * steps[0], "little was fused: {steps:?}");
}

#[cfg(all(feature = "cuda", target_os = "linux"))]
#[test]
fn a_gpu_agrees() {
    for seed in 0..25 {
        println!("seed {seed}");
        let (b, outputs) = random_graph(seed, DType::F32);
        b.check(&crate::gpu::gpu(), &outputs);
    }
}
