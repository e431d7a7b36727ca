//! Writes small models.

use monokern_onnx::{Array, Model, Result};
use rten_onnx::onnx::*;

pub fn floats(name: &str, shape: &[i64], values: &[f32]) -> TensorProto {
    let (name, data_type) = (Some(name.into()), Some(DataType::FLOAT));
    TensorProto {
        name,
        dims: shape.into(),
        data_type,
        float_data: values.into(),
        ..Default::default()
    }
}

pub fn longs(name: &str, values: &[i64]) -> TensorProto {
    let (name, data_type) = (Some(name.into()), Some(DataType::INT64));
    TensorProto {
        name,
        dims: vec![values.len() as i64],
        data_type,
        int64_data: values.into(),
        ..Default::default()
    }
}

fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: Some(name.into()), r#type: Some(kind), ..Default::default() }
}

pub fn int(name: &str, value: i64) -> AttributeProto {
    AttributeProto { i: Some(value), ..attribute(name, AttributeType::INT) }
}

pub fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), ..attribute(name, AttributeType::FLOAT) }
}

pub fn ints(name: &str, values: &[i64]) -> AttributeProto {
    AttributeProto { ints: values.into(), ..attribute(name, AttributeType::INTS) }
}

pub fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto { s: Some(value.into()), ..attribute(name, AttributeType::STRING) }
}

/// A graph with no inputs and one output.
pub fn body(name: &str, node: Vec<NodeProto>, output: &str) -> AttributeProto {
    let output = vec![ValueInfoProto { name: Some(output.into()), r#type: None }];
    AttributeProto {
        g: Some(GraphProto { node, output, ..Default::default() }),
        ..attribute(name, AttributeType::GRAPH)
    }
}

/// A node from a line such as `y = Add x w`. A `_` is an input that is left out.
pub fn node(line: &str, attribute: Vec<AttributeProto>) -> NodeProto {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let names = |list: &str| Vec::from_iter(list.split(' ').map(|it| it.replace('_', "")));
    let mut input = names(call);
    NodeProto {
        op_type: Some(input.remove(0)),
        input,
        output: names(outputs),
        attribute,
        ..Default::default()
    }
}

/// A tensor of `f32`. A length below zero is named `n`.
pub fn port(name: &str, shape: Option<&[i64]>) -> ValueInfoProto {
    let dim = |&len: &i64| Dimension {
        dim_value: (len >= 0).then_some(len),
        dim_param: (len < 0).then(|| "n".into()),
    };
    let shape = shape.map(|it| TensorShapeProto { dim: it.iter().map(dim).collect() });
    let tensor_type = Some(TypeProtoTensor { elem_type: Some(DataType::FLOAT), shape });
    ValueInfoProto {
        name: Some(name.into()),
        r#type: Some(TypeProto { tensor_type, sequence: None }),
    }
}

/// A model from an `x` of any shape to `y`.
pub fn model(node: Vec<NodeProto>, initializer: Vec<TensorProto>) -> ModelProto {
    let (input, output) =
        (vec![port("x", None)], vec![ValueInfoProto { name: Some("y".into()), r#type: None }]);
    let graph = Some(GraphProto { node, initializer, input, output, ..Default::default() });
    ModelProto {
        graph,
        opset_import: vec![OperatorSetIdProto { domain: None, version: Some(21) }],
        ..Default::default()
    }
}

pub fn load(model: &ModelProto) -> Result<Model> {
    Model::from_bytes(&model.write_buf().unwrap())
}

/// The shape and the elements of `y`.
pub fn run(model: &Model, shape: &[usize], x: &[f32]) -> Result<(Vec<usize>, Vec<f32>)> {
    let outputs = model.run([("x", &Array::from_slice(x, shape)?)])?;
    let y = outputs.get("y")?;
    Ok((y.shape().to_vec(), y.to_vec()?))
}
