//! The driver's samples of which process was running.

use std::collections::HashMap;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::calls::{Abort, Calls};
use super::raw::lists;
use crate::reading::Process;

/// The driver samples about five times a second. A faster reader repeats the last answer this long.
const REPEAT_MS: i64 = 1_000;
/// A sample from further ahead than this would hide all true ones until its time came.
const CLOCK_SLACK_MS: i64 = 5_000;

#[derive(Default)]
pub(super) struct ProcessSamples {
    /// The newest sample's time, in the driver's microseconds.
    last_seen_us: u64,
    ratios: HashMap<u32, Option<f64>>,
    read_at_ms: Option<i64>,
}

impl ProcessSamples {
    /// Fills in each process's sampled activity since the last call.
    pub fn apply(
        &mut self,
        calls: &mut Calls,
        handle: &Device,
        processes: &mut [Process],
        busy: Option<f64>,
        now_ms: i64,
    ) -> Result<(), Abort> {
        let answer = match lists::samples(handle, self.last_seen_us) {
            Err(NvmlError::NotFound) => Ok(Vec::new()),
            answer => answer,
        };
        let Some(samples) = calls.optional("process_utilization", answer)? else { return Ok(()) };

        let mut valid: HashMap<u32, Vec<f64>> = HashMap::new();
        let since_us = self.last_seen_us;
        let latest_us = (crate::clock::now().wall.0 + CLOCK_SLACK_MS) as u64 * 1_000;
        for sample in samples {
            // Stale entries and unlisted ids are garbage that real drivers return.
            if sample.timestamp > since_us
                && processes.iter().any(|process| process.id.pid == sample.pid)
                && calls.within("process_utilization", sample.timestamp, 0..=latest_us).is_some()
            {
                let ratio = calls.ratio("process_utilization", sample.sm_util.into());
                valid.entry(sample.pid).or_default().extend(ratio);
                if ratio.is_some() {
                    self.last_seen_us = self.last_seen_us.max(sample.timestamp);
                }
            }
        }

        if !valid.is_empty() || busy == Some(0.0) {
            let mean =
                |ratios: Vec<f64>| (!ratios.is_empty()).then(|| ratios.iter().sum::<f64>() / ratios.len() as f64);
            self.ratios = valid.into_iter().map(|(pid, ratios)| (pid, mean(ratios))).collect();
            self.read_at_ms = Some(now_ms);
        } else if self.read_at_ms.is_none_or(|read_at_ms| now_ms - read_at_ms > REPEAT_MS) {
            // No samples, and the device may be busy: who ran is unknown. Starting afresh also recovers from a
            // step back of the wall clock that the driver stamps samples with.
            self.last_seen_us = 0;
            return Ok(());
        }
        for process in processes {
            // The driver leaves out a process that did not run.
            process.sampled_activity = self.ratios.get(&process.id.pid).copied().unwrap_or(Some(0.0));
        }
        Ok(())
    }
}
