//! `monokern_conv_params`, with spoiled fields and any `struct_size`.

use std::ptr::null;

use arbitrary::{Result, Unstructured};
use monokern_fuzz::{LooseConv, extreme, rarely};

use crate::binding::Params;

/// A struct exactly as long as it says, unless that is so long that it must be refused unread.
pub struct ParamsBytes(Option<Box<[u8]>>);

impl ParamsBytes {
    pub fn draw(u: &mut Unstructured, layer: &LooseConv) -> Result<Self> {
        let mut fields = vec![i64::from(layer.transposed), layer.groups as i64];
        for values in &layer.per_axis {
            fields.extend((0..3).map(|axis| values.get(axis).map_or(-1, |&value| value as i64)));
        }
        let (mut size, mut algorithm) = (size_of::<Params>() as u32, u.int_in_range(0..=1i32)?);
        let mut appended = 0;
        if rarely(u, 8)? {
            match u.int_in_range(0..=3)? {
                0 => return Ok(Self(None)),
                1 => algorithm = u.arbitrary()?,
                2 => (size, appended) = u.arbitrary()?,
                _ => {
                    let field = u.choose_index(fields.len())?;
                    fields[field] = extreme(u)? as i64;
                }
            }
        }
        let mut bytes = [size.to_ne_bytes(), algorithm.to_ne_bytes()].concat();
        bytes.extend(fields.iter().flat_map(|field| field.to_ne_bytes()));
        bytes.resize(if (4..=1 << 16).contains(&size) { size as usize } else { 4 }, appended);
        Ok(Self(Some(bytes.into())))
    }

    /// It is aligned, as everything from `malloc` is.
    pub fn as_ptr(&self) -> *const Params {
        self.0.as_ref().map_or(null(), |bytes| bytes.as_ptr().cast())
    }
}
