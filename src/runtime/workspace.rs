//! Named blobs and nets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, TryLockError};
use std::{fmt, mem};

use super::blobs::Blobs;
use super::net::Net;
use super::not_found;
use super::op::Op;
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

thread_local! {
    /// The workspaces that this thread has entered, the innermost last.
    static ENTERED: RefCell<Vec<Arc<Contents>>> = const { RefCell::new(Vec::new()) };
}

/// Owns named values, the blobs, and named lists of [`Op`]s over them, the nets.
///
/// It shares no tensor with anything else, so dropping it frees all that it holds. Threads may
/// share it: those that use one blob at once get the errors of a [`MultiBorrow`](super::MultiBorrow).
///
/// ```
/// use monokern::Tensor;
/// use monokern::runtime::{Op, Workspace};
///
/// let workspace = Workspace::new();
/// workspace.feed("data", Tensor::from_vec(vec![-1.0f32, 2.0], &[2])?)?;
/// workspace.create_net("net", [Op::new("relu.forward").blob("x", "data").blob("y", "out")])?;
/// workspace.run_net("net")?;
/// let out = workspace.fetch("out")?;
/// assert_eq!(out.as_tensor().unwrap().to_host::<f32>()?.to_vec()?, [0.0, 2.0]);
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Default)]
pub struct Workspace(
    // Only the scopes of `enter` share it, and they borrow the workspace.
    Arc<Contents>,
);

#[derive(Default)]
struct Contents {
    blobs: Blobs,
    nets: Mutex<BTreeMap<String, Arc<Mutex<Net>>>>,
}

impl Workspace {
    /// An empty workspace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a blob. A tensor is taken over if nothing else shares its storage, and otherwise copied.
    /// An object cannot be copied, so it stays shared.
    pub fn feed(&self, name: &str, value: impl Into<Value>) -> Result<()> {
        let mut value = value.into();
        for tensor in
            value.tensors_mut().iter_mut().filter(|it| Arc::strong_count(it.shared.owner()) > 1)
        {
            *tensor = tensor.duplicate()?;
        }
        self.0.blobs.insert(name, value);
        Ok(())
    }

    /// A blob, with copies of its tensors.
    pub fn fetch(&self, name: &str) -> Result<Value> {
        let mut value = self.0.blobs.get(name)?;
        for tensor in value.tensors_mut() {
            *tensor = tensor.duplicate()?;
        }
        Ok(value)
    }

    /// Whether there is a blob of that name.
    pub fn has_blob(&self, name: &str) -> bool {
        self.0.blobs.find(name).is_some()
    }

    /// The names of the blobs, in alphabetical order.
    pub fn blobs(&self) -> Vec<String> {
        self.0.blobs.names()
    }

    /// Takes a blob out, with no copy.
    pub fn remove_blob(&self, name: &str) -> Option<Value> {
        self.0.blobs.remove(name)
    }

    /// Checks a net against the blobs that there are now, and keeps it in place of any of that name.
    /// No blob changes.
    ///
    /// Each input must be a blob, or the output of an earlier step. An error's message has the
    /// number of the step at fault, counted from zero.
    pub fn create_net(&self, name: &str, ops: impl IntoIterator<Item = Op>) -> Result<()> {
        let checked = Net::new(ops).and_then(|net| net.check(&self.0.blobs).map(|()| net));
        let net = Arc::new(Mutex::new(checked.map_err(|error| error.within(name))?));
        let _replaced = lock(&self.0.nets).insert(name.into(), net);
        Ok(())
    }

    /// Runs a net, each step on the backend of its first float tensor.
    ///
    /// The whole net is checked again first, so one that the blobs no longer fit changes nothing.
    /// An output keeps its tensor while that has the right shape, and is otherwise made anew. Plans
    /// and scratch are kept likewise.
    pub fn run_net(&self, name: &str) -> Result<()> {
        let nets = lock(&self.0.nets);
        let net = Arc::clone(nets.get(name).ok_or_else(|| not_found("net", name, nets.keys()))?);
        drop(nets);
        let mut net = match net.try_lock() {
            Ok(net) => net,
            Err(TryLockError::Poisoned(after_a_panic)) => after_a_panic.into_inner(),
            Err(TryLockError::WouldBlock) => {
                let got = format_args!("{name:?}, which is");
                let expected = "one that is not running";
                return Err(Error::new(ErrorKind::MutableBorrow, "net", expected, got));
            }
        };
        net.run(&self.0.blobs).map_err(|error| error.within(name))
    }

    /// Runs one operation, as a net that is not kept.
    pub fn run(&self, op: Op) -> Result<()> {
        Net::new([op])?.run(&self.0.blobs)
    }

    /// The names of the nets, in alphabetical order.
    pub fn nets(&self) -> Vec<String> {
        lock(&self.0.nets).keys().cloned().collect()
    }

    /// Removes every blob and every net.
    pub fn reset(&self) {
        let _removed = mem::take(&mut *lock(&self.0.nets));
        self.0.blobs.clear();
    }

    /// Makes this the thread's current workspace until `scope` returns or panics. Scopes nest, and
    /// one may enter a workspace that an outer one has.
    pub fn enter<R>(&self, scope: impl FnOnce() -> R) -> R {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                ENTERED.with_borrow_mut(Vec::pop);
            }
        }
        ENTERED.with_borrow_mut(|entered| entered.push(Arc::clone(&self.0)));
        let _leave = Leave;
        scope()
    }

    /// Hands `work` the thread's current workspace. Outside every scope that is an error.
    pub fn with_current<R>(work: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        let current = ENTERED.with_borrow(|entered| entered.last().cloned());
        let none = || {
            Error::new(
                ErrorKind::NotFound,
                "workspace",
                "a call within `Workspace::enter`",
                "one outside",
            )
        };
        work(&Self(current.ok_or_else(none)?))
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace")
            .field("blobs", &self.blobs())
            .field("nets", &self.nets())
            .finish()
    }
}
