//! Graphs on 8-bit integers. Their scales are powers of two, so fusion must change nothing at all.

use monokern::graph::{Array, Executable, Graph, Op, Value};
use monokern::*;
use proptest::prelude::*;

const CHANNELS: usize = 6;
const IMAGE: [usize; 4] = [2, CHANNELS, 5, 7];

struct Network {
    graph: Graph,
    /// Quantized tensors of the image's shape, each with its scale and its zero point.
    tensors: Vec<[Value; 3]>,
}

fn scattered<T: Storable>(shape: &[usize], seed: usize, range: i32) -> Array {
    let values =
        Tensor::from_fn(shape, |i| ((i + seed) * 7919 % 251) as i32 % (2 * range + 1) - range);
    values.unwrap().cast::<T>().unwrap().into()
}

impl Network {
    fn new(fuses: bool) -> Self {
        let mut network = Self { graph: Graph::new(), tensors: Vec::new() };
        network.graph.set_fusion(fuses);
        let x = network.graph.input();
        network.quantize(x, 0);
        network
    }

    fn number<T: Storable>(&mut self, value: T) -> Value {
        self.graph.constant(Array::from_slice(&[value], &[]).unwrap())
    }

    fn quantize(&mut self, x: Value, style: usize) {
        let scale = self.number([0.25f32, 1.0, 0.5][style % 3]);
        let zero =
            if style % 4 == 3 { self.number(-3i8) } else { self.number([128u8, 0, 7][style % 4]) };
        self.tensors.push([self.graph.apply(Op::quantize(), &[x, scale, zero]), scale, zero]);
    }

    fn reals(&mut self, back: usize) -> Value {
        self.graph
            .apply(Op::dequantize(), &self.tensors[(self.tensors.len() - 1).saturating_sub(back)])
    }

    fn conv(&mut self, groups: usize) -> Value {
        let ([x, _, zero], conv) =
            (self.tensors[self.tensors.len() - 1], Conv::new().padding(1).groups(groups));
        let weight =
            self.graph.constant(scattered::<i8>(&[CHANNELS, CHANNELS / groups, 3, 3], groups, 9));
        let (weight_zero, scale) = (self.number(1i8), self.number(1.0f32 / 64.0));
        let bias = self.graph.constant(scattered::<f32>(&[CHANNELS, 1, 1], 1, 5));
        let sums = self.graph.apply(Op::integer_conv(conv), &[x, zero, weight, weight_zero]);
        let y = self.graph.apply(Op::cast(DType::F32), &[sums]);
        let y = self.graph.apply(Binary::Mul, &[y, scale]);
        self.graph.apply(Binary::Add, &[bias, y])
    }

    fn step(&mut self, y: Value, kind: usize) -> Value {
        let (op, other): (Op, _) = match kind {
            0 => (Relu::new().into(), None),
            1 => (LeakyRelu::new().negative_slope(0.5).into(), None),
            2 => (Binary::Add.into(), Some(self.reals(1))),
            3 => (Binary::Mul.into(), Some(self.reals(0))),
            4 => (MaxPool::new(3).stride(1).padding(1).into(), None),
            5 => (Op::slice(3, 6, -1, 7), None),
            6 => (Binary::Mul.into(), Some(self.number(-0.5f32))),
            7 => (Binary::Add.into(), Some(self.graph.constant(scattered::<f32>(&[7], 3, 4)))),
            _ => {
                let other = self.reals(1);
                let halves =
                    [y, other].map(|it| self.graph.apply(Op::slice(1, 0, 1, CHANNELS / 2), &[it]));
                return self.graph.apply(Op::concat(1), &halves);
            }
        };
        self.graph.apply(op, &Vec::from_iter([y].into_iter().chain(other)))
    }

    /// Adds a convolution or a dequantization, some steps, and a quantization.
    fn layer(mut self, (head, steps, style): &(usize, Vec<usize>, usize)) -> Self {
        let y = if *head < 2 { self.conv([1, CHANNELS][*head]) } else { self.reals(0) };
        let y = steps.iter().fold(y, |y, &kind| self.step(y, kind));
        self.quantize(y, *style);
        self
    }

    fn compile<D: Backend>(mut self, device: &D) -> Executable<D> {
        let y = self.reals(0);
        self.graph.compile(device, &[y]).unwrap()
    }
}

#[test]
fn fusion_changes_no_bit() {
    let layers = prop::collection::vec(
        (0..4usize, prop::collection::vec(0..9usize, 0..3), 0..12usize),
        1..5,
    );
    let config = ProptestConfig {
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(0),
        ..ProptestConfig::with_cases(600)
    };
    proptest!(config, |(layers in layers)| {
        let x = scattered::<f32>(&IMAGE, 0, 20);
        let [fused, apart] = [true, false].map(|fuses| {
            let network = layers.iter().fold(Network::new(fuses), Network::layer).compile(&Cpu);
            network.run(&[(&x).into()]).unwrap()[0].to_vec::<f32>().unwrap()
        });
        prop_assert_eq!(fused, apart);
    });
}

#[test]
fn activations_stay_in_bytes_between_layers() {
    let layers = [
        (0, vec![0], 1),
        (2, vec![4], 1),
        (1, vec![2, 0], 2),
        (2, vec![1], 0),
        (0, vec![], 0),
        (2, vec![2], 3),
    ];
    let (network, x) = (
        layers.iter().fold(Network::new(true), Network::layer).compile(&Cpu),
        scattered::<f32>(&IMAGE, 0, 20),
    );
    let steps =
        Vec::from_iter(network.profile(&[(&x).into()]).unwrap().into_iter().map(|it| it.operation));
    let layers = [
        "IntegerConv+Relu+Quantize",
        "MaxPool",
        "IntegerConv+Add+Relu+Quantize",
        "LookUp",
        "IntegerConv+Quantize",
        "Dequantize+Add+Quantize",
    ];
    assert_eq!(steps, [&["Quantize"][..], &layers, &["Dequantize"]].concat());
}

#[cfg(all(feature = "cuda", target_os = "linux"))]
#[test]
fn a_gpu_refuses_bytes() {
    let (gpu, x) = (crate::gpu::gpu(), scattered::<f32>(&IMAGE, 0, 20));
    let (network, x) = (Network::new(true).compile(&gpu), x.to_device(&gpu).unwrap());
    let (bytes, none) = (x.cast(DType::U8).unwrap(), Quantization::NONE);
    let (bytes, mut y) = (
        bytes.view::<u8>().unwrap(),
        Tensor::<u8, _>::zeros_on(&gpu, Layout::row_major(&IMAGE).unwrap()).unwrap(),
    );
    let outcomes = [
        network.run(&[(&x).into()]).map(drop),
        none.quantize_into(&x.view().unwrap(), &mut y),
        none.dequantize(&bytes).map(drop),
        Quantization::fit::<u8, _>(&x.view().unwrap()).map(drop),
        Conv::new().pack_quantized(&bytes, &[none]).map(drop),
        MatMul::new().forward_quantized_into(
            (&bytes, none),
            (&bytes, none),
            &QuantizedEpilogue::new(),
            &mut y,
        ),
        Add::new().forward_quantized_into((&bytes, none), (&bytes, none), (&mut y, none)),
        MaxPool::new(1).forward_quantized_into(&bytes, &mut y),
        AvgPool::new(1).forward_quantized_into((&bytes, none), (&mut y, none)),
    ];
    assert_eq!(outcomes.map(|it| it.unwrap_err().kind()), [ErrorKind::Unsupported; 9]);
}
