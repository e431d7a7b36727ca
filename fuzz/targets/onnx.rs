//! Raw bytes and random graphs into the ONNX runner. Each is refused or runs, and a second run, which
//! takes the cached program, gives the same.
#![no_main]

use arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use monokern::DType;
use monokern_fuzz::{rarely, several};
use monokern_onnx::{Array, Model};
use rten_onnx::onnx::*;

/// Each operator, with its most inputs and the attributes that it reads.
const OPERATORS: &str = "Add 2,ArgMax 1 axis keepdims select_last_index,Attention 7 is_causal q_num_heads kv_num_heads,\
AveragePool 1 kernel_shape pads strides dilations ceil_mode auto_pad,BatchNormalization 5,Cast 1 to,Clip 3,Concat 3 axis,\
ConstantOfShape 1,Conv 3 pads strides dilations group auto_pad,ConvTranspose 3 pads strides group output_padding output_shape,\
CumSum 2 exclusive reverse,DepthToSpace 1 blocksize,Div 2,Einsum 2 equation,Equal 2,Expand 2,Flatten 1 axis,GRU 6 layout direction,\
Gather 2 axis,GatherElements 2 axis,GatherND 2 batch_dims,Gemm 3 transA transB,GlobalMaxPool 1,GridSample 2 mode,\
GroupNormalization 3 num_groups,InstanceNormalization 3,LSTM 8 layout direction,LayerNormalization 3 axis,MatMul 2,\
MaxPool 1 kernel_shape pads strides dilations ceil_mode,Mod 2,Mul 2,NonMaxSuppression 5,NonZero 1,PRelu 2,Pad 4 mode,Pow 2,\
Range 3,ReduceMax 2 keepdims,ReduceMean 2,ReduceProd 2,Relu 1,Reshape 2 allowzero,Resize 4 mode antialias axes,\
RotaryEmbedding 4 interleaved num_heads,STFT 4,ScatterElements 3 axis,ScatterND 3,Shape 1 start end,Sigmoid 1,Slice 5,\
Softmax 1 axis,SpaceToDepth 1 blocksize,Split 2 axis num_outputs,Squeeze 2,Tile 2,TopK 2 axis,Transpose 1 perm,Trilu 2,\
Unsqueeze 2,Where 3,QuantizeLinear 3 axis block_size,DequantizeLinear 3 axis block_size,DynamicQuantizeLinear 1,\
MatMulInteger 4,ConvInteger 4 pads group";
const LISTS: &str = "kernel_shape pads strides dilations output_padding output_shape axes perm";
const TEXTS: [(&str, &[&str]); 4] = [
    ("auto_pad", &["SAME_UPPER", "SAME_LOWER"]),
    ("direction", &["reverse", "bidirectional"]),
    ("equation", &["ij,jk", "...i,i...->...", "ii,i->", "a...,a...->a", "ab->ba"]),
    ("mode", &["linear", "cubic", "nearest", "reflect", "wrap", "edge"]),
];

fuzz_target!(|bytes: &[u8]| {
    drop(Model::from_bytes(bytes));
    let data = &mut Unstructured::new(bytes);
    let (Ok(shape), Ok(proto)) = (shape(data), model(data)) else { return };
    let Ok(model) = Model::from_bytes(&proto.write_buf().unwrap()) else { return };
    let shape = Vec::from_iter(shape.iter().map(|&len| len as usize));
    let x = Array::from_slice(
        &Vec::from_iter((0..shape.iter().product()).map(|i: usize| i as f32 % 3.0)),
        &shape,
    )
    .unwrap();
    let [first, second] = [(); 2].map(|()| {
        let y = model.run([("x", &x)]).ok()?[0].cast(DType::F64).unwrap();
        Some((
            y.shape().to_vec(),
            Vec::from_iter(y.to_vec().unwrap().into_iter().map(f64::to_bits)),
        ))
    });
    assert_eq!(first, second);
});

/// Mostly small, and else past every limit. Those between would only be slow.
fn integer(data: &mut Unstructured) -> Result<i64> {
    if rarely(data, 12)? {
        data.choose(&[i64::MIN, i64::MAX, 1 << 40, -1 << 40]).copied()
    } else {
        data.int_in_range(-2..=4)
    }
}

/// From `least` to four results of `draw`.
fn some(
    data: &mut Unstructured,
    least: usize,
    draw: fn(&mut Unstructured) -> Result<i64>,
) -> Result<Vec<i64>> {
    let count = data.int_in_range(least..=4)?;
    several(data, count, draw)
}

fn shape(data: &mut Unstructured) -> Result<Vec<i64>> {
    some(data, 0, |data| if rarely(data, 12)? { Ok(0) } else { data.int_in_range(1..=3) })
}

fn model(data: &mut Unstructured) -> Result<ModelProto> {
    let (mut graph, mut names) = (GraphProto::default(), vec!["x".to_owned()]);
    for index in 0..data.int_in_range(1..=5)? {
        let mut words = data.choose_iter(Vec::from_iter(OPERATORS.split(',')))?.split(' ');
        let (op_type, most) =
            (words.next().map(String::from), words.next().unwrap().parse().unwrap());
        let mut node = NodeProto { op_type, ..Default::default() };
        for place in 0..if data.arbitrary()? { most } else { data.int_in_range(1..=most)? } {
            node.input.push(match data.int_in_range(0..=3)? {
                0 => names[names.len() - 1].clone(),
                1 => data.choose(&names)?.clone(),
                _ if place > 0 && rarely(data, 12)? => String::new(),
                _ => {
                    graph.initializer.push(tensor(data, format!("c{index}.{place}"))?);
                    format!("c{index}.{place}")
                }
            });
        }
        for name in words {
            node.attribute
                .extend(data.arbitrary::<bool>()?.then(|| attribute(data, name)).transpose()?);
        }
        node.output = (0..if rarely(data, 12)? { 2 } else { 1 })
            .map(|place| format!("v{index}.{place}"))
            .collect();
        names.extend(node.output.clone());
        graph.node.push(node);
    }
    let port = |name: &String| vec![ValueInfoProto { name: Some(name.clone()), r#type: None }];
    (graph.input, graph.output) = (port(&names[0]), port(&names[names.len() - 1]));
    let opset_import =
        vec![OperatorSetIdProto { domain: None, version: Some(*data.choose(&[11, 18, 25])?) }];
    Ok(ModelProto { graph: Some(graph), opset_import, ..Default::default() })
}

fn tensor(data: &mut Unstructured, name: String) -> Result<TensorProto> {
    let dims = if data.arbitrary()? { vec![data.int_in_range(1..=8)?] } else { shape(data)? };
    let values = (0..dims.iter().product::<i64>())
        .map(|index| if index < 8 { integer(data) } else { Ok(1) })
        .collect::<Result<Vec<_>>>()?;
    let tensor = TensorProto { name: Some(name), dims, ..Default::default() };
    Ok(match data.arbitrary()? {
        true => TensorProto { data_type: Some(DataType::INT64), int64_data: values, ..tensor },
        false => TensorProto {
            data_type: Some(DataType::FLOAT),
            float_data: values.iter().map(|&it| it as f32).collect(),
            ..tensor
        },
    })
}

fn attribute(data: &mut Unstructured, name: &str) -> Result<AttributeProto> {
    let named =
        |kind| AttributeProto { name: Some(name.into()), r#type: Some(kind), ..Default::default() };
    Ok(match TEXTS.iter().find(|it| it.0 == name) {
        Some((_, texts)) => AttributeProto {
            s: Some(data.choose(texts)?.to_string()),
            ..named(AttributeType::STRING)
        },
        None if LISTS.split(' ').any(|it| it == name) => AttributeProto {
            ints: some(data, 1, |data| integer(data).map(i64::saturating_abs))?,
            ..named(AttributeType::INTS)
        },
        None if name == "to" => AttributeProto {
            i: Some(*data.choose(&[1, 2, 6, 7, 9, 10, 11])?),
            ..named(AttributeType::INT)
        },
        None => AttributeProto { i: Some(integer(data)?), ..named(AttributeType::INT) },
    })
}
