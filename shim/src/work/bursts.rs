//! The sums of a tick: the bursts that have ended in a wait, and the time for which launches were held.
//!
//! A hold never lengthens a burst. A held thread polls, so the burst ends when its work does, and the launch that was
//! held begins the next. Where the driver cannot be asked, a burst that meets a hold is dropped.

#[derive(Clone, Copy)]
struct Burst {
    since_ns: u64,
    launches: u64,
}

#[derive(Default)]
pub struct Bursts {
    pub total_ns: u64,
    pub launches: u64,
    /// A burst stays open after its work is done, since a wait may be about to return.
    open: Option<Burst>,
    /// Whether the last burst has been counted, and nothing has happened since.
    can_extend: bool,
}

impl Bursts {
    /// Begins a burst. One that is still open has not ended in a wait, so it is dropped.
    pub fn begin(&mut self, now_ns: u64) {
        self.open = Some(Burst { since_ns: now_ns, launches: 0 });
        self.can_extend = false;
    }

    pub fn count_launch(&mut self) {
        if let Some(burst) = &mut self.open {
            burst.launches += 1;
        }
    }

    /// Counts the open burst, unless it began after the call that has blocked.
    pub fn end(&mut self, blocked_since_ns: u64, now_ns: u64) {
        if let Some(burst) = self.open.take_if(|burst| burst.since_ns <= blocked_since_ns && burst.launches > 0) {
            self.total_ns += now_ns.saturating_sub(burst.since_ns);
            self.launches += burst.launches;
            self.can_extend = true;
        }
    }

    /// Adds a wait to the burst that was counted just before it.
    pub fn extend(&mut self, wait_ns: u64) {
        if core::mem::take(&mut self.can_extend) {
            self.total_ns += wait_ns;
        }
    }

    pub fn abandon(&mut self) {
        self.open = None;
        self.can_extend = false;
    }
}

/// The time in which at least one thread was held.
#[derive(Default)]
pub struct Holds {
    pub threads: u32,
    /// The total is known up to this time.
    settled_ns: u64,
    settled_total_ns: u64,
}

impl Holds {
    /// Brings the total up to date and returns it. It never falls, even if a later call gives an earlier time.
    pub fn settle(&mut self, now_ns: u64) -> u64 {
        if self.threads > 0 {
            self.settled_total_ns += now_ns.saturating_sub(self.settled_ns);
        }
        self.settled_ns = self.settled_ns.max(now_ns);
        self.settled_total_ns
    }

    /// Notes whether one thread is held from now on.
    pub fn change(&mut self, was_held: bool, is_held: bool, now_ns: u64) {
        if was_held != is_held {
            self.settle(now_ns);
            self.threads = if is_held { self.threads + 1 } else { self.threads.saturating_sub(1) };
        }
    }
}
