//! Writing this process's pages, and reading those of others, which are not trusted.

use core::sync::atomic::Ordering::Release;
use core::sync::atomic::fence;

use gpuledger_shim_pages::control::{self, Order};
use gpuledger_shim_pages::counters::{self, FLAGS, LAUNCHES, MIX, RING, RING_TICKS, TICK_WORDS, TICKS_WRITTEN, Tick};
use gpuledger_shim_pages::messages::MAX_VICTIMS;
use gpuledger_shim_pages::presence::{self, BUSY_UNTIL, MAX_LEAD_NS};

use crate::system::now_ns;
use crate::system::page::Page;

type CounterPage = Page<{ counters::WORDS }>;
type PresencePage = Page<{ presence::WORDS }>;
type ControlPage = Page<{ control::WORDS }>;

/// How far ahead of the clock the presence page is kept. The margin is for a reader's slightly older clock.
pub const PRESENCE_LEAD_NS: u64 = MAX_LEAD_NS / 10 * 9;

/// The pages that this process writes, under the device's lock.
pub struct OwnPages {
    counters: CounterPage,
    presence: Option<PresencePage>,
    is_shown_busy: bool,
}

impl OwnPages {
    pub fn new(counters: CounterPage, presence: Option<PresencePage>) -> OwnPages {
        OwnPages { counters, presence, is_shown_busy: false }
    }

    pub fn copy_counts(&self, from: &OwnPages) {
        for index in 0..counters::WORDS {
            self.counters.write(index, from.counters.read(index));
        }
    }

    pub fn launches(&self) -> u64 {
        self.counters.read(LAUNCHES)
    }

    pub fn count_launch(&mut self, bucket: u8) {
        for index in [MIX + usize::from(bucket), LAUNCHES] {
            self.counters.write(index, self.counters.read(index).wrapping_add(1));
        }
    }

    pub fn show_flags(&mut self, flags: u64) {
        self.counters.write(FLAGS, flags);
    }

    pub fn append(&mut self, tick: Tick) {
        let written = self.counters.read(TICKS_WRITTEN);
        let first = RING + written as usize % RING_TICKS * TICK_WORDS;
        for (index, word) in tick.encode().into_iter().enumerate() {
            self.counters.write(first + index, word);
        }
        fence(Release);
        self.counters.write(TICKS_WRITTEN, written.wrapping_add(1));
        // A reader that sees part of the next tick must also see this count, to know that the slot was being reused.
        fence(Release);
    }

    pub fn show_presence(&mut self, is_busy: bool, now_ns: u64) {
        let was_busy = core::mem::replace(&mut self.is_shown_busy, is_busy);
        if let Some(page) = &self.presence
            && (is_busy || was_busy)
        {
            page.write(BUSY_UNTIL, if is_busy { now_ns + PRESENCE_LEAD_NS } else { now_ns });
        }
    }
}

/// The pages that came over the present connection.
#[derive(Default)]
pub struct ForeignPages {
    control: Option<ControlPage>,
    /// The last order that was read whole, and the page's first word, its checksum, as of then.
    pub order: Option<Order>,
    checksum: u64,
    /// The number of inspections in a row that have found the control page unreadable.
    bad_reads: u32,
    victims: [Option<PresencePage>; MAX_VICTIMS],
}

impl ForeignPages {
    /// A single bad read may have met a write halfway.
    const MAX_BAD_READS: u32 = 2;

    /// Takes a new control page, or `None` for one that could not be mapped safely. Returns the old one.
    pub fn replace_control(&mut self, page: Option<ControlPage>) -> Option<ControlPage> {
        self.bad_reads = if page.is_some() { 0 } else { Self::MAX_BAD_READS };
        self.order = None;
        core::mem::replace(&mut self.control, page)
    }

    pub fn replace_victim(&mut self, slot: usize, page: Option<PresencePage>) -> Option<PresencePage> {
        core::mem::replace(self.victims.get_mut(slot)?, page)
    }

    pub fn is_control_bad(&self) -> bool {
        self.bad_reads >= Self::MAX_BAD_READS
    }

    /// Reads the order again if its checksum has changed, which costs a launch one load.
    #[inline]
    pub fn refresh_order(&mut self) {
        if self.control.as_ref().is_some_and(|page| page.read(0) != self.checksum) {
            self.read_order();
        }
    }

    /// Reads the whole control page, and drops the order if the page stays unreadable.
    pub fn inspect_order(&mut self) {
        if self.control.is_some() && !self.read_order() {
            self.bad_reads = self.bad_reads.saturating_add(1);
            if self.is_control_bad() {
                self.order = None;
            }
        }
    }

    #[cold]
    fn read_order(&mut self) -> bool {
        let Some(page) = &self.control else { return false };
        let words = core::array::from_fn(|index| page.read(index));
        let Some(order) = Order::decode(words) else {
            if self.is_control_bad() {
                // Launches need not decode the same rubbish again.
                self.checksum = words[0];
            }
            return false;
        };
        self.order = Some(order);
        self.checksum = words[0];
        self.bad_reads = 0;
        true
    }

    /// Returns the latest time until which any of these victims shows work. A bad or missing page shows none.
    pub fn victims_busy_until_ns(&self, slots: u8, recent_ns: u64) -> Option<u64> {
        let up_to_last = self.victims.iter().take((u8::BITS - slots.leading_zeros()) as usize);
        let named = up_to_last.enumerate().filter(|(slot, _)| slots >> slot & 1 != 0);
        let times = named.filter_map(|(_, page)| Some(page.as_ref()?.read(BUSY_UNTIL)));
        // The clock is read again before a page is called bad, since this thread may have been interrupted.
        times.filter(|until_ns| *until_ns <= recent_ns + MAX_LEAD_NS || *until_ns <= now_ns() + MAX_LEAD_NS).max()
    }
}
