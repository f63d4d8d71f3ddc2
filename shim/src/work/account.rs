//! The account of a duty cycle, through which work that runs past an open span is paid back.
//!
//! It is kept in *open time*: a clock that runs only during open spans. Work is paid for with open time, as much as it
//! took, and nothing more is launched until that clock has caught up. Open time that passes unused is lost. Work is
//! charged when it ends, so a kernel that never ends holds nothing up.

use core::ops::Range;

use gpuledger_shim_pages::control::{Limit, MAX_WAIT_NS};

#[derive(Default)]
pub struct Account {
    /// The duty cycle that applies at present.
    limit: Option<Limit>,
    /// Work that was launched before this time is not charged.
    opened_ns: u64,
    /// The open time at which all work is paid for.
    paid_at: u64,
    /// When the device last turned busy, and how much has been charged since.
    busy_since_ns: u64,
    charged_ns: u64,
    charged_until_ns: u64,
    /// When the work that was paid for in advance should end.
    pub prepaid_until_ns: u64,
    /// A span in which launches are known to be free, which spares most of them the divisions.
    free_ns: Range<u64>,
}

fn period_at(limit: &Limit, time_ns: u64) -> u64 {
    time_ns.checked_div(limit.period_ns).unwrap_or(0)
}

/// Returns the sum of all open spans up to this time.
fn open_time(limit: &Limit, time_ns: u64) -> u64 {
    let period = period_at(limit, time_ns);
    let span = limit.open_span(period);
    period * (span.end - span.start) + time_ns.min(span.end).saturating_sub(span.start)
}

impl Account {
    /// Changes the duty cycle. A debt is carried over to another one, and is dropped if none applies.
    pub fn set_limit(&mut self, limit: Option<Limit>, now_ns: u64) {
        if self.limit == limit {
            return;
        }
        match (self.limit, limit) {
            (_, None) => {}
            (None, Some(new)) => {
                self.opened_ns = now_ns;
                self.paid_at = open_time(&new, now_ns);
                self.restart(now_ns);
            }
            (Some(old), Some(new)) => {
                self.paid_at = (self.paid_at + open_time(&new, now_ns)).saturating_sub(open_time(&old, now_ns));
            }
        }
        self.limit = limit;
        self.free_ns = 0..0;
    }

    /// Notes that the device has turned busy.
    pub fn begin(&mut self, now_ns: u64) {
        if let Some(limit) = &self.limit {
            self.paid_at = self.paid_at.max(open_time(limit, now_ns));
            self.restart(now_ns);
        }
    }

    /// Charges nothing for the time up to now that has not been charged yet.
    pub fn forgive(&mut self, now_ns: u64) {
        self.begin(now_ns);
    }

    fn restart(&mut self, now_ns: u64) {
        self.busy_since_ns = now_ns;
        self.charged_until_ns = now_ns;
        self.charged_ns = 0;
    }

    /// Charges a stream's batch. Time in which several streams had work is charged once.
    pub fn charge(&mut self, span_ns: Range<u64>, is_device_idle: bool) {
        if self.limit.is_none() {
            return;
        }
        if span_ns.start < self.opened_ns {
            return self.forgive(span_ns.end);
        }

        let end_ns = span_ns.end.max(self.charged_until_ns);
        let amount_ns = if is_device_idle {
            // This makes up for what was missed where a short batch ended within a long one.
            self.uncharged_ns(end_ns)
        } else {
            end_ns.saturating_sub(span_ns.start.max(self.charged_until_ns))
        };
        self.settle(amount_ns, end_ns);
    }

    /// Charges a call that has blocked on work which was outstanding from `since_ns`. Calls that overlap count once.
    pub fn charge_call(&mut self, since_ns: u64, call_ns: Range<u64>) {
        if call_ns.start < self.opened_ns {
            return self.forgive(call_ns.end);
        }
        self.settle(self.uncharged_ns(call_ns.end).min(call_ns.end.saturating_sub(since_ns)), call_ns.end);
    }

    /// Charges work that has yet to run.
    pub fn prepay(&mut self, amount_ns: u64, now_ns: u64) {
        if self.limit.is_some() {
            self.prepaid_until_ns = self.prepaid_until_ns.max(now_ns) + amount_ns;
            self.add_debt(amount_ns, now_ns);
        }
    }

    fn uncharged_ns(&self, end_ns: u64) -> u64 {
        end_ns.saturating_sub(self.busy_since_ns).saturating_sub(self.charged_ns)
    }

    fn settle(&mut self, amount_ns: u64, end_ns: u64) {
        self.charged_ns += amount_ns;
        self.charged_until_ns = self.charged_until_ns.max(end_ns);
        self.add_debt(amount_ns.min(end_ns.saturating_sub(self.prepaid_until_ns)), end_ns);
    }

    fn add_debt(&mut self, amount_ns: u64, end_ns: u64) {
        let Some(limit) = &self.limit else { return };
        self.free_ns = 0..0;
        // One debt never holds more than one launch for the longest time that is allowed.
        self.paid_at = (self.paid_at + amount_ns).min(open_time(limit, end_ns + MAX_WAIT_NS));
    }

    /// Returns for how long launches are held at least, if they are held.
    pub fn hold_ns(&mut self, now_ns: u64) -> Option<u64> {
        let limit = self.limit.as_ref().filter(|_| !self.free_ns.contains(&now_ns))?;
        let period = period_at(limit, now_ns);
        let span = limit.open_span(period);
        let debt_ns = self.paid_at.saturating_sub(open_time(limit, now_ns));
        self.free_ns = span.start.max(now_ns) + debt_ns..span.end;
        let until_ns = if self.free_ns.is_empty() { limit.open_span(period + 1).start } else { self.free_ns.start };
        until_ns.checked_sub(now_ns).filter(|hold_ns| *hold_ns > 0)
    }
}
