//! Reads `monokern_conv_params`.

use super::dlpack::convert;
use super::status::unsupported;
use crate::{Algorithm, Conv, Error, PerAxis, Result};

/// The length of the header's arrays.
const SPATIAL_AXES: usize = 3;

/// A `struct_size` beyond this was never initialized.
const MAX_STRUCT_SIZE: usize = 4096;

#[repr(C)]
struct Fields {
    struct_size: u32,
    algorithm: i32,
    transposed: i64,
    groups: i64,
    stride: [i64; SPATIAL_AXES],
    dilation: [i64; SPATIAL_AXES],
    pad_begin: [i64; SPATIAL_AXES],
    pad_end: [i64; SPATIAL_AXES],
    output_padding: [i64; SPATIAL_AXES],
}

/// Null, or a struct that starts with its own size in bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct ConvParams(*const Fields);

impl ConvParams {
    /// The convolution of activations with `rank` axes.
    pub fn to_conv(self, rank: usize) -> Result<Conv> {
        let fields = self.fields()?;
        // A rank that is out of range is the tensor's fault, which the convolution will report.
        let axes = rank.saturating_sub(2).min(SPATIAL_AXES);
        let per_axis = |name, values: &[i64]| -> Result<PerAxis> {
            Ok(convert(name, "values that are not negative", &values[..axes])?[..axes].into())
        };
        let scalar = |name, value: i64| {
            usize::try_from(value)
                .map_err(|_| Error::option(name, "a value that is not negative", value))
        };
        let algorithm = match fields.algorithm {
            0 => Algorithm::Auto,
            1 => Algorithm::Direct,
            other => return Err(Error::option("algorithm", "0 (auto) or 1 (direct)", other)),
        };
        Ok(Conv::new()
            .algorithm(algorithm)
            .transposed(scalar("transposed", fields.transposed)? != 0)
            .groups(scalar("groups", fields.groups)?)
            .stride(per_axis("stride", &fields.stride)?)
            .dilation(per_axis("dilation", &fields.dilation)?)
            .asymmetric_padding(
                per_axis("pad_begin", &fields.pad_begin)?,
                per_axis("pad_end", &fields.pad_end)?,
            )
            .output_padding(per_axis("output_padding", &fields.output_padding)?))
    }

    fn fields(&self) -> Result<&Fields> {
        const KNOWN: usize = size_of::<Fields>();
        if self.0.is_null() {
            return Err(Error::option("params", "a monokern_conv_params", "null"));
        }
        // SAFETY: the struct starts with its size.
        let size = unsafe { self.0.cast::<u32>().read() } as usize;
        if !(KNOWN..=MAX_STRUCT_SIZE).contains(&size) {
            let expected = format_args!("a struct_size of sizeof(monokern_conv_params), {KNOWN}");
            return Err(Error::option("params", expected, size));
        }
        // SAFETY: the struct is `size` bytes long, of which the known fields are the first.
        let (fields, appended) = unsafe {
            (&*self.0, std::slice::from_raw_parts(self.0.add(1).cast::<u8>(), size - KNOWN))
        };
        // To ignore an option from a newer header would compute something else than was asked.
        if appended.iter().any(|&byte| byte != 0) {
            let expected = format_args!("zeros past the {KNOWN} bytes that this release knows");
            let got = format_args!("a newer option within a struct_size of {size}");
            return Err(unsupported("params", expected, got));
        }
        Ok(fields)
    }
}
