//! Builds a graph, and computes each operator alone on the way, as the reference.

use monokern::graph::{Array, ArrayRef, Executable, Graph, Op, Value};
use monokern::*;
use rand_mt::Mt;

/// A value of the graph, with what it must be.
#[derive(Clone)]
pub struct Term {
    pub value: Value,
    pub expected: Array,
}

impl Term {
    pub fn shape(&self) -> Vec<usize> {
        self.expected.shape().to_vec()
    }
}

pub struct Builder {
    pub graph: Graph,
    pub dtype: DType,
    pub inputs: Vec<Array>,
    random: Mt,
}

impl Builder {
    pub fn new(dtype: DType, seed: u32) -> Self {
        Self { graph: Graph::new(), dtype, inputs: Vec::new(), random: Mt::new(seed) }
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.random.next_u32() as usize % bound
    }

    fn draw(&mut self, shape: &[usize], scale: f64) -> Array {
        let values = Tensor::from_fn(shape, |_| (self.below(2001) as f64 / 1000.0 - 1.0) * scale);
        Array::from(values.unwrap()).cast(self.dtype).unwrap()
    }

    pub fn given(&mut self, expected: Array) -> Term {
        self.inputs.push(expected.clone());
        Term { value: self.graph.input(), expected }
    }

    pub fn input(&mut self, shape: &[usize]) -> Term {
        let array = self.draw(shape, 1.0);
        self.given(array)
    }

    pub fn constant(&mut self, expected: Array) -> Term {
        Term { value: self.graph.constant(expected.clone()), expected }
    }

    pub fn weight(&mut self, shape: &[usize]) -> Term {
        let array = self.draw(shape, 0.5);
        self.constant(array)
    }

    pub fn number(&mut self, value: f64) -> Term {
        self.constant(Array::from_slice(&[value], &[]).unwrap().cast(self.dtype).unwrap())
    }

    pub fn try_apply(&mut self, op: impl Into<Op>, inputs: &[&Term]) -> Result<Term> {
        let (op, mut alone) = (op.into(), Graph::new());
        let values = Vec::from_iter(inputs.iter().map(|_| alone.input()));
        let y = alone.apply(op.clone(), &values);
        let arrays = Vec::from_iter(inputs.iter().map(|it| ArrayRef::from(&it.expected)));
        let expected = alone.compile(&Cpu, &[y])?.run(&arrays)?.remove(0);
        Ok(Term {
            value: self.graph.apply(op, &Vec::from_iter(inputs.iter().map(|it| it.value))),
            expected,
        })
    }

    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[&Term]) -> Term {
        self.try_apply(op, inputs).unwrap()
    }

    pub fn with_number(&mut self, op: impl Into<Op>, x: &Term, value: f64) -> Term {
        let number = self.number(value);
        self.apply(op, &[x, &number])
    }

    pub fn with_weight(&mut self, op: impl Into<Op>, x: &Term, shape: &[usize]) -> Term {
        let weight = self.weight(shape);
        self.apply(op, &[x, &weight])
    }

    pub fn linear(&mut self, x: &Term, outputs: usize) -> Term {
        let y = self.with_weight(MatMul::new(), x, &[*x.shape().last().unwrap(), outputs]);
        self.with_weight(Binary::Add, &y, &[outputs])
    }

    pub fn conv(&mut self, x: &Term, outputs: usize, kernel: usize) -> Term {
        let shape = [vec![outputs, x.shape()[1]], vec![kernel; x.shape().len() - 2]].concat();
        self.with_weight(Conv::new().padding(kernel / 2), x, &shape)
    }

    pub fn batch_norm(&mut self, x: &Term) -> Term {
        let [weight, bias, mean, deviation] = [(); 4].map(|()| self.weight(&x.shape()[1..2]));
        let var = self.apply(Unary::Exp, &[&deviation]);
        self.apply(BatchNorm::new(), &[x, &weight, &bias, &mean, &var])
    }

    pub fn silu(&mut self, x: &Term) -> Term {
        let gate = self.apply(Sigmoid::new(), &[x]);
        self.apply(Binary::Mul, &[x, &gate])
    }

    /// GELU with `divisor` in place of the root of two.
    pub fn gelu(&mut self, x: &Term, divisor: f64) -> Term {
        let scaled = self.with_number(Binary::Div, x, divisor);
        let erf = self.apply(Unary::Erf, &[&scaled]);
        let gate = self.with_number(Binary::Add, &erf, 1.0);
        let twice = self.apply(Binary::Mul, &[x, &gate]);
        self.with_number(Binary::Mul, &twice, 0.5)
    }

    pub fn gelu_tanh(&mut self, x: &Term) -> Term {
        let (half, cube) =
            (self.with_number(Binary::Mul, x, 0.5), self.with_number(Binary::Pow, x, 3.0));
        let cubic = self.with_number(Binary::Mul, &cube, 0.044715);
        let sum = self.apply(Binary::Add, &[x, &cubic]);
        let scaled = self.with_number(Binary::Mul, &sum, (2.0 / std::f64::consts::PI).sqrt());
        let tanh = self.apply(Tanh::new(), &[&scaled]);
        let gate = self.with_number(Binary::Add, &tanh, 1.0);
        self.apply(Binary::Mul, &[&half, &gate])
    }

    /// Layer norm if it `centres`, and else RMS norm.
    pub fn norm(&mut self, x: &Term, axis: isize, centres: bool) -> Term {
        let (mean, mut x) = (Reduce::mean().axes(&[axis]).keepdim(true), x.clone());
        if centres {
            let centre = self.apply(mean, &[&x]);
            x = self.apply(Binary::Sub, &[&x, &centre]);
        }
        let squares = self.with_number(Binary::Pow, &x, 2.0);
        let variance = self.apply(mean, &[&squares]);
        let padded = self.with_number(Binary::Add, &variance, 0.125);
        let deviation = self.apply(Unary::Sqrt, &[&padded]);
        let (normal, last) =
            (self.apply(Binary::Div, &[&x, &deviation]), [*x.shape().last().unwrap()]);
        let scaled = self.with_weight(Binary::Mul, &normal, &last);
        if centres { self.with_weight(Binary::Add, &scaled, &last) } else { scaled }
    }

    pub fn group_norm(&mut self, x: &Term, groups: usize) -> Term {
        let shape = x.shape();
        let grouped = self.apply(
            Op::reshape(&[shape[0], groups, shape[1..].iter().product::<usize>() / groups]),
            &[x],
        );
        let normal = self.with_weight(GroupNorm::instance(), &grouped, &[groups]);
        let (back, channels) =
            (self.apply(Op::reshape(&shape), &[&normal]), &[shape[1], 1, 1, 1][..shape.len() - 1]);
        let scaled = self.with_weight(Binary::Mul, &back, channels);
        self.with_weight(Binary::Add, &scaled, channels)
    }

    /// Self-attention on `(batch, length, width)`. A `guard` gives zeros where softmax gives NaN.
    pub fn attention(&mut self, x: &Term, heads: usize, bias: Option<&Term>, guard: bool) -> Term {
        let [batch, len, _] = x.shape()[..] else { panic!("it takes three axes") };
        let [query, key, value] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
            let projected = self.linear(x, 4 * heads);
            let split = self.apply(Op::reshape(&[batch, len, heads, 4]), &[&projected]);
            self.apply(Op::permute(&order), &[&split])
        });
        let key = self.with_number(Binary::Mul, &key, 0.75);
        let products = self.apply(MatMul::new(), &[&query, &key]);
        let mut scores = self.with_number(Binary::Div, &products, 2.0);
        match bias {
            Some(mask) if mask.expected.dtype() == DType::Bool => {
                let hidden = self.number(f64::NEG_INFINITY);
                scores = self.apply(Select::new(), &[mask, &scores, &hidden]);
            }
            Some(bias) => scores = self.apply(Binary::Add, &[&scores, bias]),
            None => {}
        }
        let mut weights = self.apply(Softmax::new(-1), &[&scores]);
        if guard {
            let (is_nan, zero) = (self.apply(Compare::Ne, &[&weights, &weights]), self.number(0.0));
            weights = self.apply(Select::new(), &[&is_nan, &zero, &weights]);
        }
        let mixed = self.apply(MatMul::new(), &[&weights, &value]);
        let joined = self.apply(Op::permute(&[0, 2, 1, 3]), &[&mixed]);
        self.apply(Op::reshape(&[batch, len, 4 * heads]), &[&joined])
    }

    /// Joins `value` to both ends of an axis.
    pub fn pad(&mut self, x: &Term, axis: usize, value: f64) -> Term {
        let (mut shape, number) = (x.shape(), self.number(value));
        shape[axis] = 1;
        let padding = self.apply(Op::expand(&shape), &[&number]);
        self.apply(Op::concat(axis as isize), &[&padding, x, &padding, &padding])
    }

    /// Compiles the graph, checks its outputs on two runs, and returns its steps.
    pub fn check<D: Backend>(self, device: &D, outputs: &[Term]) -> Vec<String> {
        let executable: Executable<D> =
            self.graph.compile(device, &Vec::from_iter(outputs.iter().map(|it| it.value))).unwrap();
        let inputs = Vec::from_iter(self.inputs.iter().map(|it| it.to_device(device).unwrap()));
        let inputs = Vec::from_iter(inputs.iter().map(ArrayRef::from));
        let steps =
            Vec::from_iter(executable.profile(&inputs).unwrap().into_iter().map(|it| it.operation));
        let tolerance = match self.dtype {
            DType::F64 => 1e-9,
            DType::F32 => 1e-4,
            _ => 0.05,
        };
        for (got, Term { expected, .. }) in executable.run(&inputs).unwrap().iter().zip(outputs) {
            assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()));
            let (got, expected) = (got.to_vec::<f64>().unwrap(), expected.to_vec::<f64>().unwrap());
            let scale = expected
                .iter()
                .filter(|it| it.is_finite())
                .fold(1f64, |scale, it| scale.max(it.abs()));
            let agree = |(a, b): (&f64, &f64)| {
                a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * scale
            };
            assert!(
                got.iter().zip(&expected).all(agree),
                "{steps:?} gave\n{got:?}, and not\n{expected:?}"
            );
        }
        steps
    }
}
