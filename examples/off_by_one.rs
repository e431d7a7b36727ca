//! Finds the bug in a small kernel with the test harness.
//!
//! ```sh
//! cargo run --example off_by_one --features testing
//! ```

use monokern::testing::strategies::{conv, valid};
use monokern::testing::{Call, ConvCase, Coverage, Failure, Kernel, Pass, Refusal, for_all};
use monokern::{DType, Element};

/// The forward pass of a one-dimensional convolution in `f32`.
struct Conv1d {
    /// The planted bug: the first pixel is mistaken for padding, but only where there is padding.
    is_off_by_one: bool,
}

impl Kernel<ConvCase> for Conv1d {
    fn run<T: Element>(&self, call: Call<ConvCase, T>) -> Result<(), Refusal> {
        let Call { case, pass, inputs, mut output, .. } = call.of_type::<f32>()?;
        let (&[axis], Pass::Forward, 1, false) =
            (&case.axes[..], pass, case.groups, case.transposed)
        else {
            return Err(Refusal::Unsupported);
        };
        let (x, weight, padding) = (&inputs["x"], &inputs["weight"], axis.padding[0]);
        let first = if self.is_off_by_one && padding > 0 { padding + 1 } else { padding };
        let (pixels, positions) = (first..padding + axis.len, output.shape()[2]);

        for (flat, y) in output.iter_mut().enumerate() {
            let (row, position) = (flat / positions, flat % positions);
            let (image, filter) = (row / case.outputs, row % case.outputs);
            *y = inputs.get("bias").and_then(|bias| bias.get(&[filter])).unwrap_or(0.0);
            for tap in 0..axis.kernel {
                let padded = position * axis.stride + tap * axis.dilation;
                for channel in (0..case.inputs).filter(|_| pixels.contains(&padded)) {
                    let pixel = x.get(&[image, channel, padded - padding]).unwrap();
                    *y += pixel * weight.get(&[filter, channel, tap]).unwrap();
                }
            }
        }
        Ok(())
    }
}

fn check(kernel: &Conv1d) -> Result<Coverage, Failure> {
    for_all(64, valid(conv()), |problem| problem.check(kernel))
}

fn main() -> Result<(), Failure> {
    let failure = check(&Conv1d { is_off_by_one: true }).expect_err("the bug must be found");
    println!("With the bug:\n\n{failure}");
    let calls = check(&Conv1d { is_off_by_one: false })?.calls(Pass::Forward, DType::F32);
    println!("Without it, all {calls} problems pass.");
    Ok(())
}

#[test]
fn only_the_kernel_with_the_bug_fails() -> Result<(), Failure> {
    main()
}

#[test]
#[should_panic(expected = "y[0, 0, 1] is 0.0, not -2.0")]
fn the_printed_case_repeats_the_failure() {
    let kernel = Conv1d { is_off_by_one: true };
    use monokern::testing::*;
    let case = ConvCase::new(1, 1, 1, &[Axis::new(1, 1).padded(1)]);
    let setup = Setup::new(
        monokern::DType::F32,
        Arrangement::RowMajor,
        Values::Integers,
        15979973506700576327,
    );
    let mut problem = Problem::new(case, setup);
    problem.case.bias = false;
    problem.case.algorithm = monokern::Algorithm::Direct;
    problem.check(&kernel).unwrap();
}
