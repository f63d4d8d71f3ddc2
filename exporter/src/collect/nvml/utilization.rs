//! Reads the driver's samples of which process was running, and discards the garbage among them.

use std::collections::HashMap;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::calls::{Abort, Calls};
use super::process_lists::MAX_PID;
use super::raw::lists;

/// The driver samples about five times a second. A faster reader repeats the last answer this long.
const MAX_REPEAT_MS: i64 = 1_000;
/// A sample from further ahead than this would hide all true ones until its time came.
const MAX_CLOCK_SKEW_US: u64 = 5_000_000;

/// The share of the time in which each of the driver's ids ran. It is `None` for an id whose samples were all garbage.
pub(super) type Ratios = HashMap<u32, Option<f64>>;

/// The position in one device's stream of samples, and the latest ratios.
#[derive(Default)]
pub(super) struct ProcessSamples {
    /// The newest sample's time, in the driver's microseconds.
    last_seen_us: u64,
    ratios: Ratios,
    read_at_ms: Option<i64>,
}

impl ProcessSamples {
    /// Returns which processes ran since the last call, or `None` if that is unknown.
    pub fn read(
        &mut self,
        calls: &mut Calls,
        handle: &Device,
        is_listed: impl Fn(u32) -> bool,
        busy: Option<f64>,
        now_ms: i64,
    ) -> Result<Option<Ratios>, Abort> {
        let answer = match lists::samples(handle, self.last_seen_us) {
            Err(NvmlError::NotFound) => Ok(Vec::new()),
            answer => answer,
        };
        let Some(samples) = calls.optional("process_utilization", answer)? else { return Ok(None) };

        let mut valid: HashMap<u32, Vec<f64>> = HashMap::new();
        let since_us = self.last_seen_us;
        let now_us = crate::system::clock::now().wall.0 as u64 * 1_000 + 999;
        // Stale entries and impossible ids are garbage that real drivers return.
        for sample in samples.iter().filter(|sample| sample.timestamp > since_us && (1..=MAX_PID).contains(&sample.pid))
        {
            // An unlisted id may be garbage too, so it is kept only if nothing else about its sample is odd.
            let is_listed = is_listed(sample.pid);
            if !is_listed && (sample.timestamp > now_us + MAX_CLOCK_SKEW_US || !(1..=100).contains(&sample.sm_util)) {
                continue;
            }
            if calls.within("process_utilization", sample.timestamp, 0..=now_us + MAX_CLOCK_SKEW_US).is_some() {
                let ratio = calls.ratio("process_utilization", sample.sm_util.into());
                valid.entry(sample.pid).or_default().extend(ratio);
                if ratio.is_some() && (is_listed || sample.timestamp <= now_us) {
                    self.last_seen_us = self.last_seen_us.max(sample.timestamp);
                }
            }
        }

        if !valid.is_empty() || busy == Some(0.0) {
            let mean =
                |ratios: Vec<f64>| (!ratios.is_empty()).then(|| ratios.iter().sum::<f64>() / ratios.len() as f64);
            self.ratios = valid.into_iter().map(|(pid, ratios)| (pid, mean(ratios))).collect();
            self.read_at_ms = Some(now_ms);
        } else if self.read_at_ms.is_none_or(|read_at_ms| now_ms - read_at_ms > MAX_REPEAT_MS) {
            // There are no samples although the device may be busy, so the ratios are unknown. Resetting the position
            // also recovers from a backward step of the wall clock that the driver stamps samples with.
            self.last_seen_us = 0;
            return Ok(None);
        }
        Ok(Some(self.ratios.clone()))
    }

    /// Returns false if [`Self::read`] only repeated an earlier answer at that time.
    pub fn were_read_at(&self, now_ms: i64) -> bool {
        self.read_at_ms == Some(now_ms)
    }
}
