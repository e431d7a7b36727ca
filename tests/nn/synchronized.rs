//! Batch norm over a batch whose two parts are on two threads.

use std::sync::{Mutex, mpsc};
use std::thread;

use monokern::nn::*;
use monokern::{Add, Cpu, Result, Tensor, TensorRef};

use crate::support::{assert_close, assert_mentions, disturb, noise, run};

const CHANNELS: usize = 5;

/// Two layers that gather from each other. If one fails, so does the other, rather than wait.
fn pair() -> [BatchNorm1d<f64>; 2] {
    let ((to_first, first), (to_second, second)) = (mpsc::channel(), mpsc::channel());
    [(0, to_second, first), (1, to_first, second)].map(|(rank, other, inbox)| {
        let inbox = Mutex::new(inbox);
        BatchNorm1d::new(CHANNELS).synchronized(move |own| {
            other.send(own.to_vec()?).unwrap();
            let mut parts = vec![inbox.lock().unwrap().recv().unwrap()];
            parts.insert(rank, own.to_vec()?);
            Tensor::from_vec(parts.concat(), &[2, 3, CHANNELS])
        })
    })
}

struct Step {
    y: Tensor<f64>,
    dx: Tensor<f64>,
    gradients: Vec<Tensor<f64>>,
    /// Shows the running statistics.
    evaluated: Tensor<f64>,
}

fn step(mut norm: BatchNorm1d<f64>, x: &TensorRef<f64>, dy: &TensorRef<f64>) -> Result<Step> {
    norm.initialize(&Cpu, 0)?;
    disturb(&mut norm);
    let (y, dx) = Context::new(&Cpu).record(|cx| -> Result<_> {
        let y = norm.forward(cx.input(x)?, cx)?.to_tensor()?;
        Ok((y, norm.backward(cx.input(dy)?, cx)?.to_tensor()?))
    })?;
    let gradients =
        norm.parameters().iter().map(|(_, p)| p.gradient().unwrap().to_tensor()).collect();
    norm.eval();
    let evaluated = run(&norm, &noise(&[2, CHANNELS, 3], 2))?.to_tensor()?;
    Ok(Step { y, dx, gradients: Result::unwrap(gradients), evaluated })
}

#[test]
fn parts_of_any_size_train_as_the_whole_does() -> Result<()> {
    let (x, dy) = (noise(&[6, CHANNELS, 7], 0), noise(&[6, CHANNELS, 7], 1));
    let whole = step(BatchNorm1d::new(CHANNELS), &x, &dy)?;
    for cut in [0, 1, 3] {
        let (shards, x, dy) = ([0..cut, cut..6], &x, &dy);
        let parts = thread::scope(|scope| {
            let start = |(norm, shard): (_, &std::ops::Range<usize>)| {
                let [x, dy] = [x, dy].map(|all| all.view().slice(0, shard.clone()).unwrap());
                scope.spawn(move || step(norm, &x, &dy).unwrap())
            };
            let threads: Vec<_> = pair().into_iter().zip(&shards).map(start).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
        });
        for (part, shard) in parts.iter().zip(shards).filter(|(_, shard)| !shard.is_empty()) {
            assert_close(&part.y, &*whole.y.view().slice(0, shard.clone())?, 1e-13, "y");
            assert_close(&part.dx, &*whole.dx.view().slice(0, shard)?, 1e-13, "dx");
        }
        for part in &parts {
            assert_close(&part.evaluated, &whole.evaluated, 1e-13, "evaluated");
        }
        for (index, expected) in whole.gradients.iter().enumerate() {
            let sum = Add::new().forward(&parts[0].gradients[index], &parts[1].gradients[index])?;
            assert_close(&sum, expected, 1e-13, "gradient");
        }
    }
    Ok(())
}

#[test]
fn a_gather_of_the_wrong_shape_is_refused() -> Result<()> {
    let mut norm = BatchNorm1d::<f64>::new(CHANNELS).synchronized(TensorRef::to_tensor);
    norm.initialize(&Cpu, 0)?;
    assert_mentions(run(&norm, &noise(&[2, CHANNELS], 0)), &["parts", "[3, 5]"]);
    Ok(())
}
