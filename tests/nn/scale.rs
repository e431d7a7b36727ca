//! A context's cost for each operation does not grow with what it holds or has held.
//!
//! The counts are so large that a search through what is held would keep a test going for hours.

use monokern::nn::*;
use monokern::{Cpu, Layout, Result, Tensor};

const MANY: usize = 500_000;

#[test]
fn after_many_activations_were_alive_together() -> Result<()> {
    let mut cx = Context::<f32>::new(&Cpu);
    let zeros = |i: usize| cx.zeros(Layout::row_major(&[1 + i % 40])?);
    drop((0..MANY).map(zeros).collect::<Result<Vec<_>>>()?);
    // One size has many idle buffers, and the other has none near it.
    for x in [Tensor::full(&[2], 1.0f32)?, Tensor::full(&[400], 1.0f32)?] {
        for _ in 0..MANY / 2 {
            assert_eq!(cx.input(&x)?.get(&[1]), Some(1.0));
        }
    }
    Ok(())
}

#[test]
fn many_recorded_steps_of_one_cell() -> Result<()> {
    let mut cell = Sequential::new().then(Relu::new());
    let x = Tensor::from_vec(vec![-1.0f32, 2.0], &[1, 2])?;
    let dx = Context::<f32>::new(&Cpu).record(|cx| {
        let y = (0..MANY).try_fold(cx.input(&x)?, |x, _| cell.forward(x, cx))?;
        (0..MANY).try_fold(y, |dy, _| cell.backward(dy, cx))
    })?;
    assert_eq!(dx.to_vec()?, [0.0, 2.0]);
    Ok(())
}

#[test]
fn many_records_that_are_answered_oldest_first() -> Result<()> {
    let keys = vec![Key::new(); MANY];
    let tensors = [Tensor::<f32>::zeros(&[0])?, Tensor::zeros(&[1])?].map(Activation::from);
    let mut cx = Context::new(&Cpu);
    cx.record(|cx| {
        keys.iter().enumerate().for_each(|(i, key)| cx.save(key, &tensors[i % 2]));
        let mut restored = keys.iter().map(|key| cx.restore(key)).enumerate();
        restored.try_for_each(|(i, tensor)| tensor.map(|it| assert_eq!(it.shape(), [i % 2])))
    })?;
    // Short recordings do not pay for the long one.
    for key in &keys {
        cx.record(|cx| cx.save(key, &tensors[0]));
    }
    assert!(cx.restore(&keys[0]).is_err());
    Ok(())
}

#[test]
fn a_deep_graph_on_a_small_stack() {
    let deep = || {
        Context::<f32>::new(&Cpu).record(|cx| {
            let x = cx.input(&*Tensor::full(&[1], 1.0f32)?)?;
            let y = (0..100_000).try_fold(x.clone(), |y, _| (y.relu()? + &x)? * 1.0)?;
            // Another is dropped with no backward pass.
            (0..100_000).try_fold(y.clone(), |y, _| y.tanh())?;
            cx.gradients(&y, &mut (), [&x])?[0].item()
        })
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(deep).unwrap();
    assert_eq!(thread.join().unwrap(), Ok(100_001.0));
}

#[test]
fn a_long_sequence_is_taken_apart_and_joined_again() -> Result<()> {
    const STEPS: usize = 200_000;
    Context::<f32>::new(&Cpu).record(|cx| {
        let x = cx.input(&*Tensor::full(&[STEPS, 16], 1.0f32)?)?;
        let steps = x.split(0, &vec![1; STEPS])?;
        let joined = cx.concat(&Vec::from_iter(steps.iter().rev().map(|it| &**it)), 0)?;
        let [dx] = cx.gradients(&joined.sum()?, &mut (), [&x])?;
        assert!(dx.iter().all(|it| it == 1.0));
        Ok(())
    })
}
