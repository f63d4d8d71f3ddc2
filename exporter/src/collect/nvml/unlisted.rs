//! Notices a device that stays busier than its listed processes explain.
//!
//! The device's figure and the processes' samples cover different times, so under a bursty load they often differ.
//! Only a difference that lasts is a sign of work that the driver does not list.

use gpuledger_node::input::reading::{Activity, Process};

const MIN_DURATION_MS: i64 = 2_000;
/// The samples are only five a second, so they can miss much of a listed process's work.
const MIN_UNEXPLAINED: f64 = 0.85;
/// A smaller difference is enough where no process is listed, or the samples name an unlisted id.
const MIN_CORROBORATED: f64 = 0.05;

/// Tracks for how long a device has been busier than its listed processes explain.
#[derive(Default)]
pub(super) struct UnlistedActivity {
    since_ms: Option<i64>,
}

impl UnlistedActivity {
    /// Returns whether the device has such activity now.
    pub fn observe(
        &mut self,
        activity: &Activity,
        listed: &[Process],
        has_unlisted_samples: bool,
        now_ms: i64,
    ) -> bool {
        let explained: Option<f64> = listed.iter().map(|process| process.sampled_activity).sum();
        let unexplained = activity.busy.zip(explained).map(|(busy, explained)| busy - explained);
        let is_sign = if listed.is_empty() || has_unlisted_samples {
            unexplained > Some(MIN_CORROBORATED)
        } else {
            // A periodic load can be busy at every moment that the device's utilisation covers.
            !activity.busy_momentary && unexplained > Some(MIN_UNEXPLAINED)
        };
        self.since_ms = is_sign.then(|| self.since_ms.unwrap_or(now_ms));
        self.since_ms.is_some_and(|since_ms| now_ms - since_ms >= MIN_DURATION_MS)
    }
}

#[cfg(test)]
mod tests {
    use gpuledger_node::fixtures::process;

    use super::*;

    #[test]
    fn only_a_lasting_difference_that_no_periodic_load_can_cause_is_a_sign() {
        let signs = |busy: [f64; 4], busy_momentary, has_unlisted_samples| {
            let mut unlisted = UnlistedActivity::default();
            let listed = [process(1, "a", 1, Some(0.02))];
            [0, 1, 2, 3].map(|second| {
                let activity = Activity { busy: Some(busy[second]), busy_momentary, ..Activity::default() };
                unlisted.observe(&activity, &listed, has_unlisted_samples, second as i64 * 1_000)
            })
        };
        assert_eq!(signs([1.0; 4], false, false), [false, false, true, true]);
        assert_eq!(signs([1.0, 1.0, 0.0, 1.0], false, false), [false; 4]);
        assert_eq!(signs([0.5; 4], false, false), [false; 4]);
        assert_eq!(signs([1.0; 4], true, false), [false; 4]);
        assert_eq!(signs([0.5; 4], true, true), [false, false, true, true]);
    }
}
