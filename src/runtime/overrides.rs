//! Passes of the user's own, in place of the stock ones.

use std::sync::{Arc, RwLock};
use std::{fmt, mem};

use super::backend::DynBackend;
use super::call::Call;
use super::not_found;
use super::operations::{SIGNATURES, position};
use crate::error::Result;
use crate::sync::{read, write};

type Function = Arc<dyn Fn(&mut Call) -> Result<()> + Send + Sync>;

/// Replacements for some or all of the passes of one operation.
///
/// ```
/// use monokern::runtime::{DynBackend, Override};
///
/// let traced = Override::of("conv").all(|call| {
///     println!("{}", call.signature().name());
///     call.stock()
/// });
/// let _until_dropped = DynBackend::named("cpu.f32")?.install(traced)?;
/// # Ok::<(), monokern::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Override {
    operation: String,
    /// The later of two for one pass wins. One with no name is for every pass.
    passes: Vec<(Option<String>, Function)>,
}

impl Override {
    /// No replacements yet, for an operation such as `"conv"`.
    pub fn of(operation: impl Into<String>) -> Self {
        Self { operation: operation.into(), passes: Vec::new() }
    }

    /// Replaces one pass, such as `"forward"`.
    pub fn pass(
        mut self,
        pass: impl Into<String>,
        function: impl Fn(&mut Call) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.passes.push((Some(pass.into()), Arc::new(function)));
        self
    }

    /// Replaces every pass. [`Call::signature`] tells the function which was called.
    pub fn all(
        mut self,
        function: impl Fn(&mut Call) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.passes.push((None, Arc::new(function)));
        self
    }

    /// Each function with the place of its pass in the table.
    fn resolve(self) -> Result<Vec<(usize, Function)>> {
        let (all, mut resolved) = (passes_of(&self.operation)?, Vec::new());
        for (pass, function) in self.passes {
            match pass {
                Some(pass) => {
                    resolved.push((position(&format!("{}.{pass}", self.operation))?, function))
                }
                None => resolved.extend(all.iter().map(|&index| (index, Arc::clone(&function)))),
            }
        }
        Ok(resolved)
    }
}

fn passes_of(operation: &str) -> Result<Vec<usize>> {
    let passes =
        Vec::from_iter((0..SIGNATURES.len()).filter(|&i| SIGNATURES[i].operation == operation));
    if passes.is_empty() {
        let is_first =
            |&i: &usize| SIGNATURES[..i].iter().all(|it| it.operation != SIGNATURES[i].operation);
        let known = (0..SIGNATURES.len()).filter(is_first).map(|i| SIGNATURES[i].operation);
        return Err(not_found("operation", operation, known));
    }
    Ok(passes)
}

struct Installed {
    /// The same for all the passes of one [`Override`].
    id: u64,
    pass: usize,
    function: Function,
}

/// A backend's overrides.
#[derive(Default)]
pub(super) struct Overrides(RwLock<Stack>);

#[derive(Default)]
struct Stack {
    /// The newest last.
    installed: Vec<Installed>,
    next_id: u64,
}

impl Overrides {
    /// The caller keeps it, so the lock is free while it runs, and it outlives being removed.
    pub fn newest(&self, pass: usize) -> Option<Function> {
        let stack = read(&self.0);
        stack
            .installed
            .iter()
            .rfind(|each| each.pass == pass)
            .map(|each| Arc::clone(&each.function))
    }

    fn remove(&self, is_unwanted: impl Fn(&Installed) -> bool) {
        let mut stack = write(&self.0);
        let removed = Vec::from_iter(stack.installed.extract_if(.., |each| is_unwanted(each)));
        // A function's destructor may call the backend.
        drop((stack, removed));
    }
}

impl DynBackend {
    /// Puts the passes in place together, on every thread and above any earlier override, until the
    /// guard is dropped. A call that is running ends as it began.
    pub fn install(&'static self, replacements: Override) -> Result<OverrideGuard> {
        let passes = replacements.resolve()?;
        let mut stack = write(&self.overrides.0);
        stack.next_id += 1;
        let id = stack.next_id;
        stack.installed.extend(passes.into_iter().map(|(pass, function)| Installed {
            id,
            pass,
            function,
        }));
        Ok(OverrideGuard { backend: self, id })
    }

    /// Removes every override of an operation, such as `"conv"`.
    pub fn restore(&self, operation: &str) -> Result<()> {
        let passes = passes_of(operation)?;
        self.overrides.remove(|each| passes.contains(&each.pass));
        Ok(())
    }
}

/// Removes one [`Override`] when it is dropped. Guards may be dropped in any order.
#[derive(Debug)]
#[must_use = "dropping the guard removes the override: call `keep` to leave it in place"]
pub struct OverrideGuard {
    backend: &'static DynBackend,
    id: u64,
}

impl OverrideGuard {
    /// Leaves the override in place until [`DynBackend::restore`].
    pub fn keep(self) {
        mem::forget(self);
    }
}

impl Drop for OverrideGuard {
    fn drop(&mut self) {
        self.backend.overrides.remove(|each| each.id == self.id);
    }
}

impl fmt::Debug for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let passes =
            Vec::from_iter(self.passes.iter().map(|(pass, _)| pass.as_deref().unwrap_or("all")));
        write!(f, "override of {} for {passes:?}", self.operation)
    }
}
