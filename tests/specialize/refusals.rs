//! What is refused, at compile time and at run time.

use monokern::{ErrorKind, ParamGrads, Result, Tensor, specialize};

#[test]
fn a_wrong_declaration_is_an_error_at_the_token_at_fault() {
    trybuild::TestCases::new().compile_fail("tests/specialize/refused/*.rs");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, argument: &str) {
    let error = result.err().expect("the call is refused");
    assert_eq!((error.kind(), error.argument()), (ErrorKind::Shape, argument));
}

#[test]
fn a_wrong_parameter_changes_nothing() -> Result<()> {
    specialize!(struct Layer = Linear<f32>(x: [2], weight: [1, 2]));
    let (mut zeros, mut wrong) = (Tensor::zeros(&[1, 2])?, Tensor::zeros(&[2])?);
    assert_refused(Layer::new(&wrong, None), "weight");
    let (mut layer, mut y) = (Layer::new(&Tensor::full(&[1, 2], 1.0)?, None)?, [0.0]);
    assert_refused(layer.set_weights(&zeros, Some(&wrong)), "bias");
    layer.forward(&[1.0, 2.0], &mut y);
    assert_eq!(y, [3.0]);

    let grads = ParamGrads::new().weight(&mut wrong);
    assert_refused(layer.backward_params(&[1.0; 2], &y, grads), "dweight");
    let grads = ParamGrads::new().weight(&mut zeros).bias(&mut wrong);
    assert_refused(layer.backward_params(&[1.0; 2], &y, grads), "dbias");
    assert_eq!(zeros.to_vec()?, [0.0; 2]);
    Ok(())
}

#[test]
fn wrong_statistics_change_nothing() -> Result<()> {
    specialize!(struct Norm = BatchNorm<f32>(x: [1, 2]));
    let (right, wrong) = (Tensor::full(&[2], 5.0)?, Tensor::zeros(&[3])?);
    assert_refused(Norm::new(Some(&wrong), None), "weight");
    let mut norm = Norm::new(None, None)?;
    assert_refused(norm.set_running(&right, &wrong), "running_var");
    assert_eq!(norm.running_mean().to_vec()?, [0.0; 2]);
    assert_eq!(norm.running_var().to_vec()?, [1.0; 2]);
    Ok(())
}

#[test]
fn a_condition_covers_the_whole_declaration() -> Result<()> {
    specialize! {
        #[cfg(false)]
        struct Norm = BatchNorm<f32>(x: [0]);
        struct Norm = BatchNorm<f64>(x: [1, 2]);
    }
    let printed = format!("{:?}", Norm::new(None, None)?);
    assert_eq!(printed, "Norm { dtype: F64, x: [1, 2], y: [1, 2], .. }");
    Ok(())
}
