//! The validated arguments of attention.

use crate::tensor::Raw;

/// Each tensor is `(batch, head of the keys, head of the queries that shares it, row, column)`. The
/// keys and the values have one index on the third axis.
#[derive(Clone, Copy)]
pub(crate) struct RawAttention<'a> {
    pub query: Raw<'a>,
    pub key: Raw<'a>,
    pub value: Raw<'a>,
    /// These two have a row for each query and a column for each key.
    pub mask: Option<Raw<'a>>,
    pub bias: Option<Raw<'a>>,
    pub scale: f64,
    pub is_causal: bool,
}

/// The same, with what the forward pass gave and the gradient of that.
#[derive(Clone, Copy)]
pub(crate) struct AttentionBackward<'a> {
    pub forward: RawAttention<'a>,
    /// For each query, its largest score and the inverse of the sum of its weights.
    pub statistics: Raw<'a>,
    pub y: Raw<'a>,
    pub dy: Raw<'a>,
}
