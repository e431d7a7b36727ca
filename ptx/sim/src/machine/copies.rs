//! Which `cp.async` copies of a thread are still in flight, and in which groups.

use std::collections::VecDeque;

use super::shared::Shared;

/// A thread's asynchronous copies that it has not waited for, oldest first.
#[derive(Default)]
pub struct Copies {
    in_flight: VecDeque<InFlight>,
    committed_groups: u32,
}

struct InFlight {
    group: u32,
    address: u32,
    bytes: u8,
}

impl Copies {
    pub fn clear(&mut self) {
        self.in_flight.clear();
        self.committed_groups = 0;
    }

    pub fn start(&mut self, address: u32, bytes: u8) {
        self.in_flight.push_back(InFlight { group: self.committed_groups, address, bytes });
    }

    pub fn commit(&mut self) {
        self.committed_groups += 1;
    }

    /// Finishes all but the newest `pending` groups.
    pub fn wait(&mut self, thread: u32, pending: u32, shared: &mut Shared) {
        let finished = self.committed_groups.saturating_sub(pending);
        while let Some(copy) = self.in_flight.pop_front_if(|copy| copy.group < finished) {
            shared.land(thread, copy.address, copy.bytes.into());
        }
    }
}
