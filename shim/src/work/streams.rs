//! The names of streams, and sets of the slots in which they are followed.

use super::SLOTS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stream {
    /// A default stream has two handles. The driver is given the one that the program used.
    Legacy {
        handle: usize,
    },
    /// The default stream of a thread, which no other thread can name.
    PerThread {
        owner: usize,
        handle: usize,
    },
    Created(usize),
    /// A stream whose handle is gone. Its work still runs.
    #[default]
    Destroyed,
}

impl Stream {
    /// Returns whether the two are the same stream, by whichever handles.
    pub fn is_same(self, other: Stream) -> bool {
        match (self, other) {
            (Stream::Legacy { .. }, Stream::Legacy { .. }) => true,
            (Stream::PerThread { owner, .. }, Stream::PerThread { owner: other_owner, .. }) => owner == other_owner,
            _ => self == other,
        }
    }
}

/// A stream, and the context in which it was launched on. The context is 0 if the driver cannot say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamId {
    pub context: usize,
    pub stream: Stream,
}

/// A set of slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slots(pub(super) u32);

impl Slots {
    pub fn only(slot: usize) -> Slots {
        Slots(1 << (slot % SLOTS))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, slot: usize) -> bool {
        self.0 & Slots::only(slot).0 != 0
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        core::iter::from_fn(move || {
            let slot = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(slot)
        })
    }
}
