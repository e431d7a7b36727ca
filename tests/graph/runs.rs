//! Shapes that change or depend on data, branches, threads, and what is refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use monokern::graph::{Array, Executable, Graph, Op};
use monokern::*;

use crate::common::assert_refused;

fn run(executable: &Executable, inputs: &[&[f32]]) -> Result<Vec<f32>> {
    let inputs = Vec::from_iter(inputs.iter().map(|it| View::new(it, &[it.len()]).unwrap().into()));
    executable.run(&inputs)?[0].to_vec()
}

/// Doubles `x`, and gives as many elements as its first says. It counts how often it is traced.
fn prefix() -> (Executable, Arc<AtomicUsize>) {
    let (mut graph, traces) = (Graph::new(), Arc::new(AtomicUsize::new(0)));
    let (x, counter) = (graph.input(), Arc::clone(&traces));
    let twice = graph.apply(Binary::Add, &[x, x]);
    let y = graph.expand(&[twice], 1, move |trace, inputs| {
        counter.fetch_add(1, Relaxed);
        let first = trace.slice(inputs[0], 0, 0..1)?;
        let len = trace.read(first)?.to_vec::<i64>()?[0] as usize / 2;
        Ok(vec![trace.slice(inputs[0], 0, 0..len)?])
    });
    (graph.compile(&Cpu, &y).unwrap(), traces)
}

#[test]
fn a_shape_may_depend_on_data_and_is_traced_once() {
    let (executable, traces) = prefix();
    for last in [5.0, 6.0] {
        assert_eq!(run(&executable, &[&[1.0, 4.0, last]]).unwrap(), [2.0]);
        assert_eq!(run(&executable, &[&[3.0, 4.0, last]]).unwrap(), [6.0, 8.0, 2.0 * last]);
        assert_eq!(run(&executable, &[&[0.0, last]]).unwrap(), [0f32; 0]);
    }
    assert_eq!(traces.load(Relaxed), 3);
    assert_refused(run(&executable, &[&[4.0, 0.0, 0.0]]), ErrorKind::InvalidOption, "slice");
    assert_eq!(run(&executable, &[&[2.0, 1.0, 0.0]]).unwrap(), [4.0, 2.0]);
}

#[test]
fn only_the_last_64_programs_are_kept() {
    let (executable, traces) = prefix();
    let traces_after = |lens: std::ops::Range<usize>| {
        lens.for_each(|len| assert_eq!(run(&executable, &[&vec![1.0; len]]).unwrap(), [2.0]));
        traces.load(Relaxed)
    };
    assert_eq!([traces_after(1..66), traces_after(2..66), traces_after(1..2)], [65, 65, 66]);
}

#[test]
fn threads_share_a_graph() {
    let (executable, _) = prefix();
    let work = |thread: usize| {
        for len in (1..60).map(|turn| (turn * 7 + thread) % 23 + 1) {
            assert_eq!(
                run(&executable, &[&[len as f32; 30]]).unwrap(),
                vec![2.0 * len as f32; len]
            );
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

#[test]
fn only_one_side_of_a_branch_runs() {
    let mut graph = Graph::new();
    let (condition, x) = (graph.input(), graph.input());
    let y = graph.branch(condition, |graph, holds| {
        Ok::<_, Error>(vec![
            graph.apply(if holds { Unary::Neg.into() } else { Op::reshape(&[1, 1]) }, &[x]),
        ])
    });
    let executable = graph.compile(&Cpu, &y.unwrap()).unwrap();
    assert_eq!(run(&executable, &[&[1.0], &[2.0, 3.0]]).unwrap(), [-2.0, -3.0]);
    assert_eq!(run(&executable, &[&[0.0], &[2.0]]).unwrap(), [2.0]);
    assert_refused(run(&executable, &[&[0.0], &[2.0, 3.0]]), ErrorKind::Shape, "shape");
    assert_refused(run(&executable, &[&[0.0, 1.0], &[2.0]]), ErrorKind::Shape, "condition");
}

#[test]
fn integers_wrap_and_refuse_a_division_by_zero() {
    let compute = |op: Binary, a: i32, b: i32| {
        let mut graph = Graph::new();
        let operands = [a, b].map(|it| graph.constant(Array::from_slice(&[it], &[]).unwrap()));
        let y = graph.apply(op, &operands);
        Ok(graph.compile(&Cpu, &[y])?.run(&[])?[0].to_vec::<i32>()?[0])
    };
    assert_eq!(compute(Binary::Add, i32::MAX, 1), Ok(i32::MIN));
    assert_eq!(compute(Binary::Div, -7, 2), Ok(-3));
    assert_eq!(
        [(3, 5), (-1, -3), (-1, -2), (2, -1), (0, 0)]
            .map(|(a, b)| compute(Binary::Pow, a, b).unwrap()),
        [243, -1, 1, 0, 1]
    );
    assert_refused(compute(Binary::Div, 1, 0), ErrorKind::InvalidOption, "divisor");
}

#[test]
fn mistakes_are_refused_by_their_label() {
    let refusal = |op: Op, count: usize| {
        let mut graph = Graph::new();
        let x = graph.input();
        graph.set_label("here");
        let y = graph.apply(op, &vec![x; count]);
        let outcome = run(&graph.compile(&Cpu, &[y]).unwrap(), &[&[1.0]]);
        assert!(
            outcome.as_ref().is_err_and(|it| it.to_string().contains("(in here)")),
            "{outcome:?}"
        );
        outcome
    };
    assert_refused(refusal(Binary::Add.into(), 1), ErrorKind::InvalidOption, "inputs");
    assert_refused(refusal(Select::new().into(), 3), ErrorKind::Type, "inputs");
    assert_refused(refusal(Op::take(0), 2), ErrorKind::Type, "indices");
    assert_refused(refusal(Op::expand(&[1 << 20, 1 << 20]), 1), ErrorKind::TooLarge, "shape");
    assert_refused(refusal(Conv::new().into(), 2), ErrorKind::Shape, "x");
    assert_refused(run(&prefix().0, &[]), ErrorKind::InvalidOption, "inputs");
    assert_refused(
        Graph::new().compile(&Cpu, &[Graph::new().input()]),
        ErrorKind::NotFound,
        "value",
    );
}
