//! The operators on 8-bit integers.

use std::mem::MaybeUninit;

use super::borrow::{Input, Loans, Output};
use super::call::Text;
use super::device::Location;
use super::options::Options;
use super::params::ConvParams;
use super::status::{Status, guard};
use crate::op::ConvOrLinear;
use crate::quantized::{RawQuantized, RawQuantizedEpilogue, add};
use crate::tensor::{Raw, RawMut};
use crate::{Cpu, DType, Error, ErrorKind, Linear, MatMul, Quantization, QuantizedLayer, Result};

/// `monokern_quantized`: a tensor, with what it stands for if it holds bytes.
#[derive(Clone, Copy)]
#[repr(C)]
struct Quantized<T> {
    tensor: T,
    quantization: Quantization,
}

/// `monokern_epilogue`.
#[repr(C)]
struct Epilogue<'a> {
    bias: Input<'a>,
    residual: Quantized<Input<'a>>,
    activation: Text,
}

/// Null, or as many as the call says.
#[repr(transparent)]
struct Quantizations(*const Quantization);

/// Where a new layer goes, or null.
type LayerSlot<'a> = Option<&'a mut MaybeUninit<Box<QuantizedLayer>>>;

/// Runs the body of an exported function, which borrows its tensors from the host.
fn on_host(body: impl FnOnce(&mut Loans<Cpu>) -> Result<()>) -> Status {
    guard(|| body(&mut Loans::new(Location::Cpu, Cpu)))
}

impl Loans<Cpu> {
    fn quantized<'a>(
        &mut self,
        name: &'static str,
        x: Quantized<Input<'a>>,
    ) -> Result<RawQuantized<'a>> {
        Ok((self.raw_input(name, x.tensor)?, x.quantization))
    }

    fn floats<'a>(&mut self, name: &'static str, x: Input<'a>) -> Result<Raw<'a>> {
        self.raw_input(name, x).and_then(|view| is_f32(name, view.dtype()).map(|()| view))
    }

    /// The epilogue, which may be null, and the `y` that it writes.
    fn epilogue<'a>(
        &mut self,
        given: Option<&Epilogue<'a>>,
        y: Quantized<Output<'a>>,
    ) -> Result<(RawQuantizedEpilogue<'a>, RawMut<'a>)> {
        let (target, mut epilogue) =
            (self.raw_output("y", y.tensor)?, RawQuantizedEpilogue::default());
        epilogue.output = (target.dtype().size() == 1).then_some(y.quantization);
        if let Some(&Epilogue { bias, residual, activation }) = given {
            epilogue.bias = bias.is_given().then(|| self.raw_input("bias", bias)).transpose()?;
            let residual = residual
                .tensor
                .is_given()
                .then(|| self.quantized("residual", residual))
                .transpose()?;
            epilogue.residual =
                residual.map(|(view, it)| (view, (view.dtype() != DType::F32).then_some(it)));
            epilogue.activation =
                Options::read(activation.get("activation")?, Options::nonlinearity)?;
        }
        Ok((epilogue, target))
    }
}

fn is_f32(name: &'static str, dtype: DType) -> Result<()> {
    if dtype == DType::F32 {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Type, name, DType::F32, dtype))
    }
}

fn pack(
    params: Option<ConvParams>,
    weight: Input,
    (list, count): (Quantizations, i64),
    layer: LayerSlot,
) -> Status {
    on_host(|loans| {
        let layer = layer.ok_or_else(|| Error::option("layer", "an address to fill", "null"))?;
        let weight = loans.raw_input("weight", weight)?;
        let channels = weight.shape().first().copied().unwrap_or(1);
        let Some(count) = usize::try_from(count)
            .ok()
            .filter(|it| [1, channels].contains(it) && !list.0.is_null())
        else {
            let expected = format_args!("one, or one for each of {channels} output channels");
            return Err(Error::option(
                "quantization",
                expected,
                if list.0.is_null() { "null".into() } else { count.to_string() },
            ));
        };
        // SAFETY: the pointer is not null, and its type vouches for the rest.
        let list = unsafe { std::slice::from_raw_parts(list.0, count) };
        let conv = params.map(|it| it.to_conv(weight.shape().len())).transpose()?;
        let kind = conv.map_or(ConvOrLinear::Linear(Linear::new()), ConvOrLinear::Conv);
        layer.write(Box::new(QuantizedLayer::new(kind, weight, list)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_conv_pack_quantized(
    params: ConvParams,
    weight: Input,
    quantization: Quantizations,
    count: i64,
    layer: LayerSlot,
) -> Status {
    pack(Some(params), weight, (quantization, count), layer)
}

#[unsafe(no_mangle)]
extern "C" fn monokern_linear_pack_quantized(
    weight: Input,
    quantization: Quantizations,
    count: i64,
    layer: LayerSlot,
) -> Status {
    pack(None, weight, (quantization, count), layer)
}

#[unsafe(no_mangle)]
extern "C" fn monokern_quantized_layer_forward(
    layer: Option<&QuantizedLayer>,
    x: Quantized<Input>,
    epilogue: Option<&Epilogue>,
    y: Quantized<Output>,
) -> Status {
    on_host(|loans| {
        let layer = layer.ok_or_else(|| Error::option("layer", "a layer", "null"))?;
        let (x, (epilogue, y)) = (loans.quantized("x", x)?, loans.epilogue(epilogue, y)?);
        layer.plan(x.0.shape())?.check_and_run(x, epilogue, y, None)
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_quantized_layer_free(layer: Option<Box<QuantizedLayer>>) {
    guard(|| {
        drop(layer);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn monokern_quantized_matmul(
    a: Quantized<Input>,
    b: Quantized<Input>,
    epilogue: Option<&Epilogue>,
    y: Quantized<Output>,
) -> Status {
    on_host(|loans| {
        let (operands, (epilogue, y)) =
            ([loans.quantized("a", a)?, loans.quantized("b", b)?], loans.epilogue(epilogue, y)?);
        MatMul::new().forward_quantized_raw(operands, epilogue, y)
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_fit_quantization(
    x: Input,
    is_signed: i32,
    quantization: Option<&mut MaybeUninit<Quantization>>,
) -> Status {
    on_host(|loans| {
        let slot = quantization
            .ok_or_else(|| Error::option("quantization", "an address to fill", "null"))?;
        slot.write(Quantization::fit_raw(
            loans.floats("x", x)?,
            if is_signed == 0 { DType::U8 } else { DType::I8 },
        )?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_quantize(x: Input, y: Quantized<Output>) -> Status {
    on_host(|loans| {
        y.quantization.quantize_raw(loans.floats("x", x)?, loans.raw_output("y", y.tensor)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_dequantize(x: Quantized<Input>, y: Output) -> Status {
    on_host(|loans| {
        let ((x, quantization), y) = (loans.quantized("x", x)?, loans.raw_output("y", y)?);
        is_f32("y", y.dtype()).and_then(|()| quantization.dequantize_raw(x, y))
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_quantized_add(
    a: Quantized<Input>,
    b: Quantized<Input>,
    y: Quantized<Output>,
) -> Status {
    on_host(|loans| {
        let operands = [loans.quantized("a", a)?, loans.quantized("b", b)?];
        add([1.0; 2], operands, (loans.raw_output("y", y.tensor)?, y.quantization))
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_quantized_max_pool(options: Text, x: Input, y: Output) -> Status {
    on_host(|loans| {
        let pool = Options::read(options.get("options")?, Options::max_pool)?;
        pool.forward_quantized_raw(loans.raw_input("x", x)?, loans.raw_output("y", y)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_quantized_avg_pool(
    options: Text,
    x: Quantized<Input>,
    y: Quantized<Output>,
) -> Status {
    on_host(|loans| {
        let pool = Options::read(options.get("options")?, Options::avg_pool)?;
        pool.forward_quantized_raw(
            loans.quantized("x", x)?,
            (loans.raw_output("y", y.tensor)?, y.quantization),
        )
    })
}
