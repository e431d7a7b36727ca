//! What can be done with any tree of modules.

use std::borrow::Cow;
#[cfg(feature = "safetensors")]
use std::path::Path;

use rand_mt::Mt;

use super::mode::Mode;
use super::parameter::Parameter;
use super::parts::{Part, PartMut, Parts, PartsMut};
use super::state::{self, State};
use crate::backend::Backend;
use crate::device::Cpu;
use crate::element::Element;
use crate::error::Result;

/// A tree whose leaves are [`Parameter`]s, named as in PyTorch: `layer1.0.conv1.weight`.
///
/// [Derive](macro@super::Module) it for a struct, and implement [`Layer`](super::Layer) to give
/// that passes. A method that returns an error leaves the module as it was.
#[diagnostic::on_unimplemented(
    note = "a field that is not a module needs `#[module(skip)]`",
    note = "all the modules of a tree must have one element type and one device"
)]
pub trait Module<T: Element, D: Backend = Cpu>: Send + Sync {
    /// Adds each child to `parts`.
    fn list<'a>(&'a self, parts: &mut Parts<'a, T, D>);

    /// Adds the same children, in the same order.
    fn list_mut<'a>(&'a mut self, parts: &mut PartsMut<'a, T, D>);

    /// Gives every parameter its first value, on `device`.
    ///
    /// They are drawn in the order in which they are listed. Layers that PyTorch constructs in that
    /// order after `torch.manual_seed(seed)` get the same values there, but for a normal tensor of
    /// fewer than 16 elements. As there, only the low 32
    /// bits of the seed count.
    fn initialize(&mut self, device: &D, seed: u64) -> Result<()> {
        let mut random = Mt::new(seed as u32);
        state::replace(
            PartsMut::of(self),
            |_, parameter| parameter.draw(device, &mut random),
            |_| 0,
        )
    }

    /// The parameters with their names, frozen ones included. Buffers are not among them.
    fn parameters(&self) -> Vec<(String, &Parameter<T, D>)> {
        let parameters = Parts::of(self).into_iter().filter_map(|(name, part)| match part {
            Part::Parameter(Cow::Borrowed(found)) if !found.is_buffer() => Some((name, found)),
            _ => None,
        });
        parameters.collect()
    }

    /// The same, for an optimizer.
    fn parameters_mut(&mut self) -> Vec<(String, &mut Parameter<T, D>)> {
        let parameters = PartsMut::of(self).into_iter().filter_map(|(name, part)| match part {
            PartMut::Parameter(found) if !found.is_buffer() => Some((name, found)),
            _ => None,
        });
        parameters.collect()
    }

    /// Drops every gradient.
    fn zero_grad(&mut self) {
        for (_, parameter) in self.parameters_mut() {
            parameter.take_gradient();
        }
    }

    /// Makes batch norm use each batch's statistics, and update its running ones.
    fn train(&mut self) {
        modes(self).for_each(|(_, mode)| mode.is_training = true);
    }

    /// Makes batch norm use its running statistics.
    fn eval(&mut self) {
        modes(self).for_each(|(_, mode)| mode.is_training = false);
    }

    /// Packs the module in place, for inference. Each layer reorders its weights on its next run,
    /// to suit the input of that run.
    ///
    /// [`Layer::to_packed`](super::Layer::to_packed) is this and that run, on a clone.
    fn pack(&mut self) -> Result<()> {
        modes(self)
            .try_for_each(|(name, mode)| mode.check_packable().map_err(|e| e.within(&name)))?;
        modes(self).for_each(|(_, mode)| mode.is_packed = true);
        self.zero_grad();
        Ok(())
    }

    /// A copy of the parameters and buffers. Those of a packed module are dense and unfolded too.
    fn state(&self) -> Result<State> {
        State::of(Parts::of(self))
    }

    /// Takes every value from `state`, and puts it on `device`. A packed module packs again on its
    /// next run, for the same example.
    ///
    /// Floats of any type are converted, and a weight that was saved under weight norm is computed
    /// from its two halves. A prefix that all the entries have, such as `module.`, is ignored. So are
    /// `_orig_mod.` anywhere in a name, and a missing `num_batches_tracked`. Every other entry that
    /// is missing, unexpected or misshapen is listed in one error.
    fn load_state(&mut self, device: &D, state: &State) -> Result<()> {
        state.load_into(PartsMut::of(self), device)
    }

    /// [Reads](State::read) a safetensors file or an index of shards, and loads it as
    /// [`load_state`](Self::load_state) does.
    #[cfg(feature = "safetensors")]
    fn load(&mut self, device: &D, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.load_state(device, &State::read(path)?)
    }

    /// [Writes](State::write) the state to a safetensors file, which PyTorch can load.
    #[cfg(feature = "safetensors")]
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.state()?.write(path)
    }

    /// For errors. It sees through `dyn` and `Box`.
    #[doc(hidden)]
    fn type_name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }
}

/// Each mode in the tree, with the name of the module that has it.
fn modes<T: Element, D: Backend>(
    module: &mut (impl Module<T, D> + ?Sized),
) -> impl Iterator<Item = (String, &mut Mode)> {
    PartsMut::of(module).into_iter().filter_map(|(name, part)| match part {
        PartMut::Mode(mode) => Some((name, mode)),
        _ => None,
    })
}
