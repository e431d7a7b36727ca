//! ONNX's operators, as functions that add monokern's to a graph.

/// Evaluates `$body` with `$name` naming the [`Number`](support::Number) type in which the host
/// computes on `$dtype`.
macro_rules! with_number {
    ($dtype:expr, |$name:ident| $body:expr) => {
        match $dtype {
            monokern::DType::F64 => {
                type $name = f64;
                $body
            }
            dtype if dtype.is_float() => {
                type $name = f32;
                $body
            }
            _ => {
                type $name = i64;
                $body
            }
        }
    };
}

mod attention;
mod conv;
mod detection;
mod einsum;
mod elementwise;
mod generate;
mod grid_sample;
mod index;
mod integer_product;
mod layout;
mod norm;
mod pad;
mod pool;
mod qlinear;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod scan;
mod signal;
pub mod support;

use monokern::{
    Binary, Compare, Hardswish, LogSoftmax, MatMul, Mish, Relu, Select, Sigmoid, Softmax, Softplus,
    Tanh, Unary,
};

pub use self::integer_product::dequantized;
use self::integer_product::{Product, integer, requantized};
use self::qlinear::{Output, between_conversions};
pub use self::quantize::Quantized;
use self::reduce::Reduction;
pub use self::scan::scan;
use crate::node::Translate;

pub fn find(operator: &str) -> Option<Translate> {
    Some(match operator {
        "Abs" => |node| node.apply::<1>(Unary::Abs),
        "Acos" => |node| elementwise::on_host(node, "Acos", f64::acos),
        "Add" => |node| node.apply::<2>(Binary::Add),
        "And" => |node| node.apply::<2>(Binary::Minimum),
        "ArgMax" => |node| reduce::arg_extreme(node, true),
        "ArgMin" => |node| reduce::arg_extreme(node, false),
        "Asin" => |node| elementwise::on_host(node, "Asin", f64::asin),
        "Atan" => |node| elementwise::on_host(node, "Atan", f64::atan),
        "Attention" => attention::attention,
        "AveragePool" => pool::average,
        "BatchNormalization" => norm::batch,
        "Cast" => elementwise::cast,
        "CastLike" => elementwise::cast_like,
        "Ceil" => |node| node.apply::<1>(Unary::Ceil),
        "Clip" => elementwise::clip,
        "Concat" => layout::concat,
        "Constant" => generate::constant,
        "ConstantOfShape" => generate::constant_of_shape,
        "Conv" => conv::conv,
        "ConvInteger" => |node| integer(node, Product::Conv),
        "ConvTranspose" => conv::transposed,
        "Cos" => |node| node.apply::<1>(Unary::Cos),
        "CumSum" => reduce::cumulative_sum,
        "DepthToSpace" => layout::depth_to_space,
        "DequantizeLinear" => quantize::dequantize,
        "Div" => |node| node.apply::<2>(Binary::Div),
        "Dropout" => elementwise::dropout,
        "DynamicQuantizeLinear" => quantize::dynamic,
        "Einsum" => einsum::einsum,
        "Elu" => elementwise::elu,
        "Equal" => |node| node.apply::<2>(Compare::Eq),
        "Erf" => |node| node.apply::<1>(Unary::Erf),
        "Exp" => |node| node.apply::<1>(Unary::Exp),
        "Expand" => layout::expand,
        "Flatten" => layout::flatten,
        "Floor" => |node| node.apply::<1>(Unary::Floor),
        "GRU" => recurrent::gru,
        "Gather" => index::gather,
        "GatherElements" => index::gather_elements,
        "GatherND" => index::gather_nd,
        "Gelu" => elementwise::gelu,
        "Gemm" => conv::gemm,
        "GlobalAveragePool" => |node| reduce::global(node, Reduction::Mean),
        "GlobalMaxPool" => |node| reduce::global(node, Reduction::Max),
        "Greater" => |node| node.apply::<2>(Compare::Gt),
        "GreaterOrEqual" => |node| node.apply::<2>(Compare::Ge),
        "GridSample" => grid_sample::grid_sample,
        "GroupNormalization" => norm::group,
        "HardSigmoid" => elementwise::hard_sigmoid,
        "HardSwish" => |node| node.apply::<1>(Hardswish::new()),
        "Identity" => |node| Ok(node.operands::<1, 0>()?.0.into()),
        "InstanceNormalization" => norm::instance,
        "IsInf" => elementwise::is_inf,
        "IsNaN" => |node| node.expand(|trace, [x], []| trace.apply(Compare::Ne, &[x, x])),
        "LSTM" => recurrent::lstm,
        "LayerNormalization" => norm::layer,
        "LeakyRelu" => elementwise::leaky_relu,
        "Less" => |node| node.apply::<2>(Compare::Lt),
        "LessOrEqual" => |node| node.apply::<2>(Compare::Le),
        "Log" => |node| node.apply::<1>(Unary::Log),
        "LogSoftmax" => |node| norm::softmax(node, |axis| LogSoftmax::new(axis).into()),
        "MatMul" => |node| node.apply::<2>(MatMul::new()),
        "MatMulInteger" => |node| integer(node, Product::MatMul),
        "Max" => |node| elementwise::variadic(node, Binary::Maximum),
        "MaxPool" => pool::maximum,
        "Min" => |node| elementwise::variadic(node, Binary::Minimum),
        "Mish" => |node| node.apply::<1>(Mish::new()),
        "Mod" => elementwise::modulo,
        "Mul" => |node| node.apply::<2>(Binary::Mul),
        "Neg" => |node| node.apply::<1>(Unary::Neg),
        "NonMaxSuppression" => detection::non_max_suppression,
        "NonZero" => index::non_zero,
        "Not" => {
            |node| node.expand(|trace, [x], []| support::with_scalar(trace, Compare::Eq, x, 0.0))
        }
        "Or" => |node| node.apply::<2>(Binary::Maximum),
        "PRelu" => elementwise::prelu,
        "Pad" => pad::pad,
        "Pow" => elementwise::pow,
        "QLinearConv" => |node| requantized(node, Product::Conv),
        "QLinearMatMul" => |node| requantized(node, Product::MatMul),
        "QuantizeLinear" => quantize::quantize,
        "RMSNormalization" => norm::rms,
        "RandomNormalLike" => generate::random_normal_like,
        "RandomUniformLike" => generate::random_uniform_like,
        "Range" => generate::range,
        "Reciprocal" => elementwise::reciprocal,
        "ReduceL1" => |node| reduce::reduce(node, Reduction::L1),
        "ReduceL2" => |node| reduce::reduce(node, Reduction::L2),
        "ReduceMax" => |node| reduce::reduce(node, Reduction::Max),
        "ReduceMean" => |node| reduce::reduce(node, Reduction::Mean),
        "ReduceMin" => |node| reduce::reduce(node, Reduction::Min),
        "ReduceProd" => |node| reduce::reduce(node, Reduction::Product),
        "ReduceSum" => |node| reduce::reduce(node, Reduction::Sum),
        "Relu" => |node| node.apply::<1>(Relu::new()),
        "Reshape" => layout::reshape,
        "Resize" => resize::resize,
        "RotaryEmbedding" => attention::rotary_embedding,
        "Round" => |node| node.apply::<1>(Unary::Round),
        "STFT" => signal::stft,
        "ScatterElements" => index::scatter_elements,
        "ScatterND" => index::scatter_nd,
        "Shape" => generate::shape,
        "Sigmoid" => |node| node.apply::<1>(Sigmoid::new()),
        "Sign" => elementwise::sign,
        "Sin" => |node| node.apply::<1>(Unary::Sin),
        "Size" => generate::size,
        "Slice" => layout::slice,
        "Softmax" => |node| norm::softmax(node, |axis| Softmax::new(axis).into()),
        "Softplus" => |node| node.apply::<1>(Softplus::new()),
        "SpaceToDepth" => layout::space_to_depth,
        "Split" => layout::split,
        "Sqrt" => |node| node.apply::<1>(Unary::Sqrt),
        "Squeeze" => layout::squeeze,
        "Sub" => |node| node.apply::<2>(Binary::Sub),
        "Sum" => |node| elementwise::variadic(node, Binary::Add),
        "Tan" => |node| elementwise::on_host(node, "Tan", f64::tan),
        "Tanh" => |node| node.apply::<1>(Tanh::new()),
        "Tile" => layout::tile,
        "TopK" => index::top_k,
        "Transpose" => layout::transpose,
        "Trilu" => generate::trilu,
        "Unsqueeze" => layout::unsqueeze,
        "Where" => |node| node.apply::<3>(Select::new()),
        "Xor" => |node| node.apply::<2>(Compare::Ne),
        "com.microsoft.DequantizeLinear" => quantize::dequantize,
        "com.microsoft.DynamicQuantizeLSTM" => recurrent::quantized_lstm,
        "com.microsoft.DynamicQuantizeMatMul" => integer_product::dynamic,
        "com.microsoft.MatMulIntegerToFloat" => integer_product::to_float,
        "com.microsoft.QGemm" => integer_product::gemm,
        "com.microsoft.QLinearAdd" => |node| between_conversions(node, "Add", Output::Last),
        "com.microsoft.QLinearAveragePool" => {
            |node| between_conversions(node, "AveragePool", Output::Last)
        }
        "com.microsoft.QLinearConcat" => |node| between_conversions(node, "Concat", Output::First),
        "com.microsoft.QLinearGlobalAveragePool" => {
            |node| between_conversions(node, "GlobalAveragePool", Output::Last)
        }
        "com.microsoft.QLinearLeakyRelu" => {
            |node| between_conversions(node, "LeakyRelu", Output::Last)
        }
        "com.microsoft.QLinearMul" => |node| between_conversions(node, "Mul", Output::Last),
        "com.microsoft.QLinearSigmoid" => |node| between_conversions(node, "Sigmoid", Output::Last),
        "com.microsoft.QLinearSoftmax" => |node| between_conversions(node, "Softmax", Output::Last),
        "com.microsoft.QuantizeLinear" => quantize::quantize,
        _ => return None,
    })
}
