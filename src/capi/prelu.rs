//! PReLU's passes.

use super::borrow::{Input, Mapping, Output};
use super::dispatch::{typed_call, with_outputs};
use super::status::Status;
use crate::{PRelu, ParamGrads};

#[unsafe(no_mangle)]
extern "C" fn monokern_prelu_forward(x: Input, weight: Input, y: Output) -> Status {
    typed_call!(x.signature("x"), |T, loans| {
        let (data, weight) = (loans.mapping::<T>(x, y)?, loans.input("weight", weight)?);
        match data {
            Mapping::InPlace(mut x) => PRelu::new().forward_in_place(&mut x, &weight),
            Mapping::Apart(x, mut y) => PRelu::new().forward_into(&x, &weight, &mut y),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn monokern_prelu_backward(
    x: Input,
    dy: Input,
    weight: Input,
    dx: Output,
    dweight: Output,
) -> Status {
    typed_call!(x.signature("x"), |T, loans| {
        let (x, dy) = (loans.input::<T>("x", x)?, loans.input("dy", dy)?);
        let weight = loans.input("weight", weight)?;
        let dx = loans.optional_output("dx", dx)?;
        let mut dweight = loans.optional_output("dweight", dweight)?;
        let grads = with_outputs!(ParamGrads::new(), weight = dweight);
        match dx {
            Some(mut dx) => PRelu::new().backward_into(&x, &dy, &weight, grads, &mut dx),
            None => PRelu::new().backward_params_into(&x, &dy, &weight, grads),
        }
    })
}
