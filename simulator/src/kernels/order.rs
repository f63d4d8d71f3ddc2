//! What a shim can be told to do.

use std::ops::Range;

use super::EPSILON;
use super::random::Random;

/// When one job's launches are held. The default holds none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    /// Every launch is held during this time, and so is one just before it that would run on into it.
    pub probe: Option<Range<f64>>,
    pub limit: Option<Limit>,
}

/// A limit on the share of the time in which a job may have work on the device.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub kind: LimitKind,
    /// The share of each period in which the job may run at least, from 0 to 1.
    pub share: f64,
    pub period_seconds: f64,
    /// This places the open part of a duty cycle in each period. With 0, it is at the period's start.
    pub seed: u64,
    /// A launch waits until no more than this much of the job's work is ahead of it on the device.
    pub in_flight_seconds: f64,
    /// The indexes of the jobs that it protects. With none, the limit always applies.
    pub victims: Vec<usize>,
    /// A duty cycle is waived while none of the victims has had work outstanding for this long.
    pub rest_seconds: f64,
}

/// When a limit holds launches back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitKind {
    /// Launches are held outside the open part of each period. Work that overruns it is paid back from later ones.
    DutyCycle,
    /// Launches are held while a victim has work outstanding, for at most all of each period but the share.
    Gate,
}

impl Limit {
    /// Returns the number of the period that a time is in.
    pub(super) fn period_at(&self, at: f64) -> u64 {
        ((at + EPSILON) / self.period_seconds) as u64
    }

    pub(super) fn period_start(&self, period: u64) -> f64 {
        period as f64 * self.period_seconds
    }

    pub(super) fn open_span(&self, period: u64) -> Range<f64> {
        let place = if self.seed == 0 { 0.0 } else { Random::new(self.seed, period).fraction() };
        let start = self.period_start(period) + place * (1.0 - self.share) * self.period_seconds;
        start..start + self.share * self.period_seconds
    }
}

impl Order {
    /// Returns the parts of `during` that the probe and a duty cycle's schedule close. They may overlap.
    pub(super) fn closed_spans(&self, during: Range<f64>) -> Vec<Range<f64>> {
        let mut spans: Vec<Range<f64>> = self.probe.iter().cloned().collect();
        if let Some(limit) = self.limit.as_ref().filter(|limit| limit.kind == LimitKind::DutyCycle) {
            for period in limit.period_at(during.start)..=limit.period_at(during.end) {
                let open = limit.open_span(period);
                spans.extend([limit.period_start(period)..open.start, open.end..limit.period_start(period + 1)]);
            }
        }
        let clipped = spans.into_iter().map(|span| span.start.max(during.start)..span.end.min(during.end));
        clipped.filter(|span| span.end - span.start > EPSILON).collect()
    }
}
