//! The public checks pass a right kernel, and fail each kind of wrong one.

use proptest::strategy::Strategy;

use crate::testing::strategies::{self, invalid, valid};
use crate::testing::{
    Arrangement, Axis, BatchNormCase, Call, Case, ConvCase, Coverage, Failure, Fault, Inputs,
    Kernel, LinearCase, Pass, Problem, Refusal, ReluCase, Setup, Special, Values, for_all,
    reference,
};
use crate::{Backend, Cpu, DType, Element, ErrorKind, Tensor};

fn check_operation<C: Case, S: Strategy<Value = C>>(
    device: &impl Backend,
    count: u32,
    cases: fn() -> S,
) {
    for_all(count, valid(cases()), |problem| problem.check(device)).unwrap();
    for_all(count, invalid(cases()), |problem| problem.check(device)).unwrap();
    for_all(count / 2, valid(cases()), |problem| problem.check_gradients(device)).unwrap();
    for_all(count / 4, valid(cases()), |problem| problem.compare(device, &Cpu)).unwrap();
}

pub(super) fn check_backend(device: &impl Backend, count: u32) {
    macro_rules! check {
        ($($name:ident: $_Type:ident $({ $($row:tt)* })?,)*) => { $($(check!($name $($row)*);)?)* };
        ($name:ident $($_row:tt)*) => { check_operation(device, count, strategies::$name) };
    }
    // The public harness has cases for these, and for the activations.
    check!(conv: Conv {}, linear: Linear {}, batch_norm: BatchNorm {}, layer_norm: LayerNorm {},);
    check!(prelu: PRelu {}, avg_pool: AvgPool {}, max_pool: MaxPool {}, unfold: Unfold {},);
    crate::op::operators!(check);
}

#[test]
fn the_cpu_passes_every_check() {
    check_backend(&Cpu, 256);
}

/// The CPU's kernel, with something wrong.
#[derive(Clone, Copy, PartialEq)]
enum Flawed {
    /// It multiplies the results of a pass by this.
    Scaled(Pass, f64),
    DropsNan,
    LeavesTheLastElement,
    WritesPastTheEnd,
    Panics,
    AcceptsAnything,
    WritesThenRefuses,
    RefusesEverything,
    SupportsNothing,
}

impl<C: Case> Kernel<C> for Flawed {
    fn run<T: Element>(&self, mut call: Call<C, T>) -> Result<(), Refusal> {
        let Call { case, pass, ref inputs, ref mut output } = call;
        let answer =
            Cpu.run(Call { case, pass, inputs: inputs.clone(), output: output.view_mut() });
        let mut map =
            |f: &dyn Fn(f64) -> f64| output.iter_mut().for_each(|y| *y = T::narrow(f(y.widen())));
        match *self {
            Self::Scaled(scaled, factor) if scaled == pass => map(&|y| y * factor),
            Self::Scaled(..) => {}
            Self::DropsNan => map(&|y| if y.is_nan() { 0.0 } else { y }),
            Self::LeavesTheLastElement => *output.iter_mut().last().unwrap() = T::nan(),
            #[expect(unsafe_code, reason = "the fault")]
            // SAFETY: the output is row-major, and the harness allocates a margin after it.
            Self::WritesPastTheEnd => unsafe {
                *output.as_mut_ptr().add(output.layout().len()) = T::nan()
            },
            Self::Panics => panic!("a planted panic"),
            Self::AcceptsAnything => return Ok(()),
            Self::WritesThenRefuses => map(&|_| 0.0),
            Self::RefusesEverything => return Err(Refusal::Invalid("never".into())),
            Self::SupportsNothing => {
                map(&|_| f64::NAN);
                return Err(Refusal::Unsupported);
            }
        }
        answer
    }
}

fn problem<C: Case>(case: C) -> Problem<C> {
    Problem::new(case, Setup::new(DType::F32, Arrangement::RowMajor, Values::Reals, 0))
}

#[track_caller]
fn assert_fails(outcome: Result<Coverage, Failure>, start: &str) {
    let failure = outcome.unwrap_err().to_string();
    assert!(failure.starts_with(start), "{failure}");
}

#[test]
fn each_kind_of_wrong_result_fails() {
    let linear = problem(LinearCase::new(&[2], 5, 3));
    for (pass, result) in Pass::ALL.into_iter().zip(["y", "dx", "dweight", "dbias"]) {
        let (kernel, start) = (Flawed::Scaled(pass, 1.0001), format!("{pass:?}: {result}[0"));
        assert_fails(linear.check(&kernel), &start);
        assert_fails(linear.compare(&kernel, &Cpu), &start);
    }
    assert_fails(linear.check(&Flawed::LeavesTheLastElement), "Forward: y[1, 2] is NaN");
    assert_fails(linear.check(&Flawed::WritesPastTheEnd), "Forward: wrote outside");
    assert_fails(linear.check(&Flawed::Panics), "Forward: a planted panic");
    assert_fails(linear.compare(&Cpu, &Flawed::Panics), "Forward: the other kernel: a planted");
    assert_fails(linear.check(&Flawed::RefusesEverything), "Forward: wrote to the output");

    let relu = problem(ReluCase::new(&[4]));
    relu.check(&Flawed::DropsNan).unwrap();
    assert_fails(
        Problem { special: Some(Special::Nan), ..relu }.check(&Flawed::DropsNan),
        "Forward: y[",
    );
}

#[test]
fn a_wrong_gradient_fails_without_the_reference() {
    for (dtype, factor) in [(DType::F64, 1.0001), (DType::F16, 1.5)] {
        let mut conv = problem(ConvCase::new(1, 2, 2, &[Axis::new(4, 2)]));
        conv.setup.dtype = dtype;
        for pass in [Pass::InputGradient, Pass::WeightGradient, Pass::BiasGradient] {
            assert_fails(
                conv.check_gradients(&Flawed::Scaled(pass, factor)),
                &format!("{pass:?}: d"),
            );
        }
    }
}

#[test]
fn an_invalid_problem_must_be_refused_untouched() {
    let norm = Problem { fault: Some(Fault::NegativeEps), ..problem(BatchNormCase::new(&[3, 2])) };
    assert_fails(
        norm.check(&Flawed::AcceptsAnything),
        "Forward: accepted a call with Fault::NegativeEps",
    );
    assert_fails(norm.check(&Flawed::WritesThenRefuses), "Forward: wrote to the output");
    norm.check(&Flawed::RefusesEverything).unwrap();
}

#[test]
fn a_kernel_that_supports_nothing_does_not_pass() {
    let check = |problem: Problem<ReluCase>| problem.check(&Flawed::SupportsNothing);
    assert!(check(problem(ReluCase::new(&[4]))).unwrap_err().is_unsupported());
    assert!(for_all(1, valid(strategies::relu()), check).unwrap_err().is_unsupported());
}

#[test]
fn coverage_counts_only_the_calls_that_were_checked() {
    let in_f64 = valid(strategies::relu()).prop_map(|mut problem| {
        problem.setup.dtype = DType::F64;
        problem
    });
    let coverage = for_all(5, in_f64, |problem| problem.check(&Cpu)).unwrap();
    let [forward, input, weight, _] = Pass::ALL.map(|pass| coverage.calls(pass, DType::F64));
    assert!(forward > 0 && input == forward && weight == 0, "{coverage:?}");
    assert_eq!(coverage.calls(Pass::Forward, DType::F32), 0);
}

#[test]
fn a_kernel_that_is_always_wrong_shrinks_to_the_least_case() {
    let check = |problem: Problem<LinearCase>| problem.check(&Flawed::RefusesEverything);
    let failure = for_all(1, valid(strategies::linear()), check).unwrap_err().to_string();
    assert!(failure.contains("LinearCase::new(&[], 1, 1)"), "{failure}");
}

#[test]
fn a_failure_spells_out_every_option() {
    let axes = [
        Axis::new(5, 2).strided(3).output_padded(1),
        Axis::new(4, 3).dilated(2).padded_unevenly(1, 0),
    ];
    let mut conv =
        problem(ConvCase { groups: 2, transposed: true, ..ConvCase::new(1, 2, 4, &axes) });
    (conv.case.algorithm, conv.setup.shift) = (crate::Algorithm::Direct, 3);
    conv.special = Some(Special::Infinity);
    let failure = conv.check(&Flawed::Panics).unwrap_err().to_string();
    let expected = [
        "Forward: a planted panic",
        "",
        "use monokern::testing::*;",
        "let case = ConvCase::new(1, 2, 4, &[Axis::new(5, 2).strided(3).output_padded(1), \
         Axis::new(4, 3).dilated(2).padded_unevenly(1, 0)]);",
        "let setup = Setup::new(monokern::DType::F32, Arrangement::RowMajor, Values::Reals, 0);",
        "let mut problem = Problem::new(case, setup);",
        "problem.case.groups = 2;",
        "problem.case.transposed = true;",
        "problem.case.algorithm = monokern::Algorithm::Direct;",
        "problem.setup.shift = 3;",
        "problem.special = Some(Special::Infinity);",
        "problem.check(&kernel).unwrap();",
    ];
    assert_eq!(Vec::from_iter(failure.lines()), expected);
}

#[test]
fn a_case_that_is_itself_invalid_is_an_error() {
    let conv = |axis| ConvCase::new(1, 2, 2, &[axis]);
    for case in [
        conv(Axis::new(2, 3)),
        conv(Axis::new(4, 0)),
        conv(Axis::new(4, 3).strided(0)),
        ConvCase { groups: 0, ..conv(Axis::new(4, 3)) },
        ConvCase { same_padding: true, ..conv(Axis::new(4, 3)) },
        ConvCase::new(1, 2, 2, &[]),
        conv(Axis::new(1 << 27, 3)),
    ] {
        assert_fails(problem(case).check(&Cpu), "the case is invalid");
    }
    assert_fails(problem(BatchNormCase::new(&[4])).check_gradients(&Cpu), "the case is invalid");
}

#[test]
fn the_reference_refuses_inputs_that_do_not_fit_the_case() {
    let x = Tensor::<f32>::zeros(&[4]).unwrap();
    let refusal = |shape, pass, names: &[&'static str]| {
        let inputs = Inputs::new(names.iter().map(|&name| (name, x.view())));
        let error = reference(&ReluCase::new(shape), pass, &inputs).unwrap_err();
        (error.kind(), error.argument().to_owned())
    };
    assert_eq!(refusal(&[5], Pass::Forward, &["x"]), (ErrorKind::Shape, "x".into()));
    assert_eq!(refusal(&[4], Pass::InputGradient, &["x"]), (ErrorKind::NotFound, "dy".into()));
    assert_eq!(
        refusal(&[4], Pass::Forward, &["x", "bias"]),
        (ErrorKind::InvalidOption, "bias".into())
    );
    assert_eq!(
        refusal(&[4], Pass::BiasGradient, &["x", "dy"]),
        (ErrorKind::InvalidOption, "pass".into())
    );
}
