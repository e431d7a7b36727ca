//! One dynamic call, from its checks to its stock implementation.

use std::fmt;
use std::ops::Deref;

use super::borrow::MultiBorrow;
use super::entry::Entry;
use super::operations::Body;
use super::plan_cache::PlanCache;
use super::signature::Signature;
use super::value::Value;
use crate::error::Result;

/// A call as an [`Override`](super::Override) gets it. It dereferences to the [`MultiBorrow`] of its
/// arguments, which have the names of its parameters.
///
/// Their kinds, types and devices have been checked, and no output overlaps another argument. Their
/// shapes have not: [`stock`](Self::stock) does that, as does any call of the typed API.
pub struct Call<'a> {
    signature: &'static Signature,
    borrow: MultiBorrow<'a>,
    stock: Body,
    cache: PlanCache<'a>,
}

impl<'a> Call<'a> {
    /// The arguments must have been checked against the signature.
    pub(super) fn new(
        signature: &'static Signature,
        arguments: &'a [Value],
        stock: Body,
        cache: PlanCache<'a>,
    ) -> Result<Self> {
        let requests = signature
            .bind(arguments)
            .map(|(parameter, value)| (parameter.name, value, parameter.access()));
        let borrow = MultiBorrow::new(requests)?;
        borrow.entries().iter().try_for_each(Entry::check_overlap)?;
        Ok(Self { signature, borrow, stock, cache })
    }

    /// The pass that was called.
    pub fn signature(&self) -> &'static Signature {
        self.signature
    }

    /// Runs the stock implementation on the arguments.
    pub fn stock(&mut self) -> Result<()> {
        (self.stock)(self.borrow.entries(), &mut self.cache)
    }
}

impl<'a> Deref for Call<'a> {
    type Target = MultiBorrow<'a>;

    fn deref(&self) -> &MultiBorrow<'a> {
        &self.borrow
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {:?}", self.signature.name, self.borrow)
    }
}
