//! Orders the work of streams that use each other's memory.
//!
//! All memory has an owner, the stream that it was allocated on, and the owner's work is always
//! after every write to it. A call on another stream, a guest, first follows the owner. After a
//! write the owner follows the guest. After a read it only notes the guest, and follows it before
//! its next write or free, so that readers do not wait for each other.
//!
//! A guest that captures a CUDA graph runs nothing yet, so an owner outside the capture does not
//! follow it. Whoever launches the graph has to order it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::stream::Event;
use super::{Cuda, Shared};
use crate::device::{Access, Queue};
use crate::error::Result;
use crate::sync::lock;

/// An owner with more readers than this follows the oldest at once.
const MAX_READERS: usize = 32;

/// The guests that may still be reading a stream's memory.
#[derive(Default)]
pub(super) struct Readers {
    /// The end of each one's last read. A raw handle would not tell them apart, since a destroyed
    /// stream's can be issued again.
    ends: VecDeque<(Weak<Shared>, Event)>,
    /// Whether other code may write or free on the stream, which leaves no moment to follow the
    /// readers but at once.
    exposed: bool,
}

impl Cuda {
    /// Puts the work queued from now on after every read of this stream's memory.
    pub(super) fn follow_readers(&self) -> Result<()> {
        self.follow_all_but(0, &mut lock(&self.0.readers))
    }

    /// The lock is held throughout, or another thread could find no readers too early.
    fn follow_all_but(&self, newest: usize, readers: &mut Readers) -> Result<()> {
        while readers.ends.len() > newest {
            self.stream().follow(&readers.ends[0].1)?;
            readers.ends.pop_front();
        }
        Ok(())
    }

    fn note_reader(&self, guest: &Self) -> Result<()> {
        let mut readers = lock(&self.0.readers);
        // Recorded under the lock, so that it is no earlier than the event that it replaces.
        let (end, guest) = (guest.stream().record()?, Arc::downgrade(&guest.0));
        readers.ends.retain(|(reader, _)| !reader.ptr_eq(&guest));
        readers.ends.push_back((guest, end));
        self.follow_all_but(if readers.exposed { 0 } else { MAX_READERS }, &mut readers)
    }
}

impl Queue for Cuda {
    type Owners = Vec<(Self, Access)>;

    fn reaches(&self, owner: &Self) -> bool {
        self.ordinal() == owner.ordinal()
    }

    fn admit(&self, owner: &Self, access: Access, owners: &mut Self::Owners) -> Result<()> {
        if owners.iter().any(|(known, granted)| known == owner && *granted >= access) {
            return Ok(());
        }
        // Following it would draw this stream into the capture, behind its user's back.
        if owner != self && !self.stream().is_capturing()? {
            owner.check_not_capturing(
                "unless the call's first tensor is on a capturing stream too",
            )?;
        }
        if access == Access::Write {
            owner.follow_readers()?;
        }
        if owner != self {
            self.stream().follow(&owner.stream().record()?)?;
            owners.retain(|(known, _)| known != owner);
            owners.push((owner.clone(), access));
        }
        Ok(())
    }

    fn release(&self, owners: &mut Self::Owners) {
        let ordered = owners.drain(..).try_for_each(|(owner, access)| match access {
            _ if self.stream().is_capturing()? && !owner.stream().is_capturing()? => Ok(()),
            Access::Read => owner.note_reader(self),
            Access::Write => owner.stream().follow(&self.stream().record()?),
        });
        if ordered.is_err() {
            // Work that is over needs no order. If this fails too, the GPU runs nothing more.
            _ = self.synchronize();
        }
    }

    fn expose(&self) {
        let mut readers = lock(&self.0.readers);
        readers.exposed = true;
        if self.follow_all_but(0, &mut readers).is_err() {
            readers.ends.drain(..).for_each(|(_, end)| _ = end.synchronize());
        }
    }
}
