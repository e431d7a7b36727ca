//! A case with its tensors, and the checks of a kernel on it.

use std::fmt::Write;

use super::array::Array;
use super::case::{Case, validated};
use super::coverage::Coverage;
use super::failure::{Failure, Verdict};
use super::fault::Fault;
use super::gradient;
use super::inputs::Pass;
use super::kernel::{Kernel, Refusal};
use super::operands::Operands;
use super::setup::{Setup, Source, Values};
use super::tolerance::Expected;
use crate::element::with_element;
use crate::{Cpu, Element};

/// All that it takes to repeat a check.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Problem<C> {
    /// The shapes and the options.
    pub case: C,
    /// The type, the layouts and the values.
    pub setup: Setup,
    /// A value to put in one or more elements of an activation.
    pub special: Option<Special>,
    /// What makes the problem invalid, so that a kernel must refuse it.
    pub fault: Option<Fault>,
}

/// A value that kernels are apt to mishandle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Special {
    /// NaN.
    Nan,
    /// +∞.
    Infinity,
    /// −∞.
    NegativeInfinity,
    /// −0.
    NegativeZero,
    /// A sixteenth of the type's least normal number.
    Subnormal,
}

impl Special {
    pub(super) const ALL: [Self; 5] =
        [Self::Nan, Self::Infinity, Self::NegativeInfinity, Self::NegativeZero, Self::Subnormal];

    fn value<T: Element>(self) -> f64 {
        match self {
            Self::Nan => f64::NAN,
            Self::Infinity => f64::INFINITY,
            Self::NegativeInfinity => f64::NEG_INFINITY,
            Self::NegativeZero => -0.0,
            Self::Subnormal => T::min_positive_value().widen() / 16.0,
        }
    }
}

impl<C: Case> Problem<C> {
    /// A valid problem, with no special value.
    pub fn new(case: C, setup: Setup) -> Self {
        Self { case, setup, special: None, fault: None }
    }

    /// Checks that each pass of `kernel` is within the bounds of the reference, or, if the problem
    /// has a fault, that the pass with the fault refuses.
    pub fn check(&self, kernel: &impl Kernel<C>) -> Result<Coverage, Failure> {
        self.each_pass("check(&kernel)", |pass| {
            with_element!(self.setup.dtype, |T| match self.fault {
                Some(fault) => self.check_refusal::<T>(kernel, pass, fault),
                None => self.check_result::<T>(kernel, pass, |expected, got| {
                    expected.admit(got).map(|()| true)
                }),
            })
        })
    }

    /// Checks that each pass of `kernel` agrees with that of `other`, such as [`Cpu`]: exactly where
    /// the bounds allow no error, and otherwise within their width. Faults are ignored.
    pub fn compare(
        &self,
        kernel: &impl Kernel<C>,
        other: &impl Kernel<C>,
    ) -> Result<Coverage, Failure> {
        self.each_pass("compare(&kernel, &other)", |pass| {
            with_element!(self.setup.dtype, |T| {
                self.check_result::<T>(kernel, pass, |expected, got| {
                    let theirs = self.operands::<T>(pass).result(other, &self.case, pass);
                    let theirs = theirs.map_err(|wrong| format!("the other kernel: {wrong}"))?;
                    theirs.map_or(Ok(false), |theirs| {
                        expected.admit_pair([got, &theirs]).map(|()| true)
                    })
                })
            })
        })
    }

    /// Checks each gradient of `kernel` against finite differences of its own forward pass.
    ///
    /// The reference has no part in this. It ignores faults and special values, draws values that
    /// keep clear of kinks and ties, and takes `f32` in place of a 16-bit type. In `f32` it is
    /// coarse, and misses errors below about 2%.
    pub fn check_gradients(&self, kernel: &impl Kernel<C>) -> Result<Coverage, Failure> {
        let dtype = self.setup.dtype.accumulator();
        let setup = Setup { dtype, values: Values::Reals, ..self.setup };
        let case = self.case.smoothed();
        Self::new(self.case.clone(), setup).each_pass("check_gradients(&kernel)", |pass| {
            with_element!(dtype, |T| gradient::check::<C, <T as Element>::Acc>(
                kernel, &case, setup, pass
            ))
        })
    }

    /// `method` is the call that would repeat the check.
    fn each_pass(
        &self,
        method: &str,
        check: impl Fn(Pass) -> Verdict,
    ) -> Result<Coverage, Failure> {
        let report = |what: &str| format!("{what}\n\n{}problem.{method}.unwrap();\n", self.code());
        let invalid = |error| Failure::new(report(&format!("the case is invalid: {error}")));
        self.setup.dtype.check_float("dtype").map_err(invalid)?;
        let (shapes, mut coverage) = (validated(&self.case).map_err(invalid)?, Coverage::default());
        for pass in Pass::ALL.into_iter().filter(|&pass| shapes.result(pass).is_some()) {
            if check(pass).map_err(|what| Failure::new(report(&format!("{pass:?}: {what}"))))? {
                coverage += Coverage::of(pass, self.setup.dtype);
            }
        }
        if coverage == Coverage::default() {
            return Err(Failure::unsupported(report("no call is supported")));
        }
        Ok(coverage)
    }

    fn operands<T: Element>(&self, pass: Pass) -> Operands<T> {
        let mut source = Source::new(&Cpu, self.setup);
        let mut operands = Operands::new(&self.case, &self.case.tensors(), pass, &mut source);
        if let Some((special, name)) = self.special.zip(self.case.takes_special(pass)) {
            // Several meet in one sum, or fill a window.
            let tensor = operands.input_mut(name);
            let (old, one_in) =
                (tensor.read(), source.random.pick(&[None, None, Some(8), Some(2)]));
            if let Some(one_in) = one_in {
                let mut is_special = || source.random.below(one_in) == 0;
                tensor.fill(
                    |flat| if is_special() { special.value::<T>() } else { old.values[flat] },
                );
            }
            source.plant(tensor, special.value::<T>());
        }
        operands
    }

    fn check_result<T: Element>(
        &self,
        kernel: &impl Kernel<C>,
        pass: Pass,
        judge: impl FnOnce(&Expected, &Array) -> Verdict,
    ) -> Verdict {
        let operands = self.operands::<T>(pass);
        let Some(got) = operands.result(kernel, &self.case, pass)? else {
            return Ok(false);
        };
        let are_integers =
            self.setup.values == Values::Integers && self.special != Some(Special::Subnormal);
        let tolerance = self.case.tolerance(are_integers);
        let sums = self.case.sums(pass, &operands.views().arrays());
        judge(&sums.expect::<T>(pass.result_name(), tolerance), &got)
    }

    fn check_refusal<T: Element>(
        &self,
        kernel: &impl Kernel<C>,
        pass: Pass,
        fault: Fault,
    ) -> Verdict {
        if pass != Pass::Forward {
            return Ok(false);
        }
        let cannot = || format!("this case cannot have Fault::{fault:?}");
        let (case, shapes) = fault.spoil(&self.case).ok_or_else(cannot)?;
        let operands = Operands::<T>::new(&case, &shapes, pass, &mut Source::new(&Cpu, self.setup));
        match operands.attempt(kernel, &case, pass)? {
            Ok(_) => Err(format!("accepted a call with Fault::{fault:?}")),
            Err(refusal) => Ok(refusal != Refusal::Unsupported),
        }
    }

    /// Statements that bind `problem` to this.
    fn code(&self) -> String {
        let Setup { dtype, arrangement, values, seed, shift } = self.setup;
        let (constructor, changes) = self.case.code();
        let mut code = String::from("use monokern::testing::*;\n");
        _ = writeln!(code, "let case = {constructor};");
        _ = writeln!(
            code,
            "let setup = Setup::new(monokern::DType::{dtype:?}, Arrangement::{arrangement:?}, \
             Values::{values:?}, {seed});"
        );
        let others = [
            (shift != 0).then(|| format!("setup.shift = {shift}")),
            self.special.map(|special| format!("special = Some(Special::{special:?})")),
            self.fault.map(|fault| format!("fault = Some(Fault::{fault:?})")),
        ];
        let changes = changes.into_iter().map(|change| format!("case.{change}"));
        let changes = Vec::from_iter(changes.chain(others.into_iter().flatten()));
        let binding = if changes.is_empty() { "let" } else { "let mut" };
        _ = writeln!(code, "{binding} problem = Problem::new(case, setup);");
        changes.iter().for_each(|change| _ = writeln!(code, "problem.{change};"));
        code
    }
}
