//! What the bodies of the exported functions have in common.

/// Runs the body of an exported function under [`guard`](super::status::guard), with `$T` naming
/// the element type of `$signature` and with fresh [`Loans`](super::borrow::Loans) on its device.
macro_rules! typed_call {
    ($signature:expr, |$T:ident, $loans:ident| $body:expr) => {
        $crate::capi::status::guard(|| {
            use $crate::capi::{borrow::Loans, device};
            let device::Signature { location, dtype } = $signature?;
            match location {
                device::Location::Cpu => {
                    let $loans = &mut Loans::new(location, $crate::Cpu);
                    $crate::element::with_element!(dtype, |$T| $body)
                }
                #[cfg(feature = "cuda")]
                device::Location::Cuda(ordinal) => {
                    let $loans = &mut Loans::new(location, device::cuda(ordinal)?);
                    $crate::element::with_element!(dtype, |$T| $body)
                }
            }
        })
    };
}
pub(super) use typed_call;

/// Gives a builder, such as [`ParamGrads`](crate::ParamGrads), each output that is there.
macro_rules! with_outputs {
    ($builder:expr, $($method:ident = $output:ident),*) => {{
        let mut builder = $builder;
        $(if let Some(output) = $output.as_deref_mut() {
            builder = builder.$method(output);
        })*
        builder
    }};
}
pub(super) use with_outputs;
