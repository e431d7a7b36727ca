//! Descriptors and strides through the typed API.
#![no_main]

mod loose;
mod operands;
mod valid;

use arbitrary::{Result, Unstructured};
use libfuzzer_sys::{Corpus, fuzz_target};
use monokern::{bf16, f16};

fuzz_target!(|bytes: &[u8]| -> Corpus {
    check(&mut Unstructured::new(bytes)).map_or(Corpus::Reject, |()| Corpus::Keep)
});

fn check(u: &mut Unstructured) -> Result<()> {
    match u.int_in_range(0..=7)? {
        0 => loose::call::<f32>(u),
        1 => loose::call::<f64>(u),
        2 => loose::call::<f16>(u),
        3 => loose::call::<bf16>(u),
        _ => valid::compare(u),
    }
}
