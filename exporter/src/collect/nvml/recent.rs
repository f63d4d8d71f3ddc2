//! Each process's activity over the last few seconds.
//!
//! The driver takes about five samples a second, each naming one process, so one reading's shares are
//! mostly noise. A weight is the larger of activity and memory, and the larger of a noisy figure and a
//! steady one is too high on average. Weights therefore take this mean.

use std::collections::VecDeque;

use gpuledger_node::input::reading::{Process, ProcessId};

const WINDOW_MS: i64 = 5_000;

/// The sampled activity of a device's current processes in the readings of the last few seconds.
#[derive(Default)]
pub(super) struct RecentActivity {
    processes: Vec<ProcessId>,
    readings: VecDeque<(i64, Vec<Option<f64>>)>,
}

impl RecentActivity {
    /// Records this reading's samples, and sets each process's `recent_activity` to its mean.
    pub fn apply(&mut self, processes: &mut [Process], now_ms: i64) {
        // With other neighbours, a process's earlier activity says nothing of its share now.
        if !processes.iter().map(|process| process.id).eq(self.processes.iter().copied()) {
            *self = Self { processes: processes.iter().map(|process| process.id).collect(), readings: VecDeque::new() };
        }
        self.readings.retain(|(at_ms, _)| now_ms - at_ms < WINDOW_MS);
        self.readings.push_back((now_ms, processes.iter().map(|process| process.sampled_activity).collect()));
        for (index, process) in processes.iter_mut().enumerate() {
            let known = || self.readings.iter().filter_map(|(_, ratios)| ratios[index]);
            process.recent_activity = known().reduce(|sum, ratio| sum + ratio).map(|sum| sum / known().count() as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuledger_node::fixtures::process;

    use super::*;

    #[test]
    fn samples_that_name_one_process_each_average_out_until_the_neighbours_change() {
        let mut recent = RecentActivity::default();
        let mut read = |tick: i64, ratios: &[f64]| {
            let mut processes: Vec<_> =
                (0..).zip(ratios).map(|(pid, &ratio)| process(pid, "a", 1, Some(ratio))).collect();
            recent.apply(&mut processes, tick * 200);
            processes.iter().map(|process| process.recent_activity.unwrap()).collect::<Vec<_>>()
        };
        for tick in 0..100 {
            let means = read(tick, if tick % 5 == 0 { &[0.0, 1.0] } else { &[1.0, 0.0] });
            assert!(tick < 24 || means == [0.8, 0.2], "{tick}: {means:?}");
        }
        assert_eq!(read(100, &[0.4, 0.1, 0.5]), [0.4, 0.1, 0.5]);
    }
}
