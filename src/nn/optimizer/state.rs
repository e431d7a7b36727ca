//! What a run must save beside its model, to go on with the same bits.

use std::collections::{BTreeMap, BTreeSet};

use super::{MOST_SCALE, Optimizer, Slot};
use crate::backend::Backend;
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::nn::{Context, Module, State};
use crate::op::check_shape;
use crate::tensor::{Tensor, View};

const LOSS_SCALE: &str = "loss_scale";
const COUNTS: [&str; 3] = ["steps_since_overflow", "dropout_seed", "dropout_counter"];

impl<T: Element, D: Backend> Optimizer<T, D> {
    /// A copy of all that it has learnt, and of the [random state](Context::random_state) of `cx`. The options
    /// and the rates are not in it.
    ///
    /// For a parameter `w` it has `w.step`, and `w.momentum_buffer` or `w.exp_avg` and `w.exp_avg_sq`. The other
    /// entries are `loss_scale`, `steps_since_overflow`, `dropout_seed` and `dropout_counter`.
    pub fn state(&self, cx: &Context<T, D>) -> Result<State> {
        let (mut state, [seed, counter]) = (State::new(), cx.random_state().map(u64::cast_signed));
        state.insert(LOSS_SCALE, &*View::new(&[self.loss_scale], &[])?)?;
        for (name, count) in COUNTS.into_iter().zip([self.steps_since_overflow, seed, counter]) {
            state.insert_count(name.to_owned(), count)?;
        }
        for (name, Slot { steps, moments, .. }) in &self.slots {
            state.insert_count(format!("{name}.step"), *steps)?;
            for (kind, moment) in self.method_of(name).moments().iter().zip(moments) {
                state.insert(format!("{name}.{kind}"), moment)?;
            }
        }
        Ok(state)
    }

    /// Takes back a [`state`](Self::state), for the parameters of `module`, which must have their values. It changes
    /// nothing unless every entry fits.
    pub fn load_state(
        &mut self,
        module: &(impl Module<T, D> + ?Sized),
        state: &State,
        cx: &mut Context<T, D>,
    ) -> Result<()> {
        let mut unread = BTreeSet::from_iter(
            state.names().filter(|name| *name != LOSS_SCALE && !COUNTS.contains(name)),
        );
        let [since_overflow, seed, counter] =
            [state.count(COUNTS[0])?, state.count(COUNTS[1])?, state.count(COUNTS[2])?];
        let scale = state
            .get::<f64>(LOSS_SCALE)?
            .get(&[])
            .filter(|it| (MOST_SCALE.recip()..=MOST_SCALE).contains(it));
        let scale = scale.ok_or_else(|| {
            Error::new(ErrorKind::State, LOSS_SCALE, "one number from 1/32768 to 32768", "another")
        })?;
        let mut slots = BTreeMap::new();
        for (name, parameter) in module.parameters() {
            let step = format!("{name}.step");
            if !unread.remove(step.as_str()) {
                continue;
            }
            let (value, mut slot) = (
                parameter.value()?,
                Slot {
                    parameter: parameter.key.0,
                    steps: state.count(&step)?,
                    moments: Vec::new(),
                },
            );
            if slot.steps < 0 {
                return Err(
                    Error::new(ErrorKind::State, "step", "a count", slot.steps).within(&name)
                );
            }
            for entry in self.method_of(&name).moments().iter().map(|kind| format!("{name}.{kind}"))
            {
                let (saved, mut moment) = (
                    state.get::<T::Acc>(&entry)?,
                    Tensor::for_result(value.device(), *value.layout())?,
                );
                check_shape("state", saved.shape(), value.shape())
                    .map_err(|error| error.within(&entry))?;
                moment.copy_from(&saved)?;
                slot.moments.push(moment);
                unread.remove(entry.as_str());
            }
            slots.insert(name, slot);
        }
        if !unread.is_empty() {
            return Err(Error::new(
                ErrorKind::State,
                "state",
                "entries for this module and these methods",
                format_args!("{unread:?}"),
            ));
        }
        (self.slots, self.loss_scale, self.steps_since_overflow) = (slots, scale, since_overflow);
        cx.set_random_state([seed, counter].map(i64::cast_unsigned));
        Ok(())
    }
}
