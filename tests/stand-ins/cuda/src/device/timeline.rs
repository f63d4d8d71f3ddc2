//! Works out when each launch finishes.
//!
//! A process's launches on one GPU run one after another, as kernels do that fill the GPU. While several processes have
//! work there, each advances at a lower speed. Time slices are taken to be infinitely short.

use std::collections::VecDeque;

use super::log::Submission;

/// The work of one process on one GPU.
struct Queue {
    pid: u32,
    device: u8,
    slowdown: Option<f32>,
    /// The work that has been done, and the value that it will have at the end of each unfinished launch.
    done_ns: f64,
    ends_ns: VecDeque<f64>,
    /// When each of the other launches finished.
    finished_ns: Vec<u64>,
}

/// The state of all GPUs at one instant. A process's launches on a GPU are numbered from 1.
#[derive(Default)]
pub struct Timeline {
    now_ns: f64,
    queues: Vec<Queue>,
}

impl Timeline {
    /// Adds a launch, and returns its number.
    pub fn submit(&mut self, submission: &Submission) -> usize {
        let &Submission { at_ns, work_ns, pid, slowdown, device, .. } = submission;
        self.advance(at_ns);
        let index = self.find(pid, device).unwrap_or_else(|| {
            let queue = Queue { pid, device, slowdown, done_ns: 0.0, ends_ns: VecDeque::new(), finished_ns: vec![] };
            self.queues.push(queue);
            self.queues.len() - 1
        });
        let queue = &mut self.queues[index];
        let start_ns = queue.ends_ns.back().copied().unwrap_or(queue.done_ns);
        queue.ends_ns.push_back(start_ns + work_ns as f64);
        queue.finished_ns.len() + queue.ends_ns.len()
    }

    /// Moves on to a time. An earlier one changes nothing.
    pub fn advance(&mut self, to_ns: u64) {
        while self.now_ns < to_ns as f64 {
            let slowdowns: Vec<f64> = self.queues.iter().map(|queue| self.slowdown(queue)).collect();
            let step_ns = self.steady_for_ns().max(1.0).min(to_ns as f64 - self.now_ns);
            for (queue, slowdown) in self.queues.iter_mut().zip(slowdowns) {
                let Some(&last_end_ns) = queue.ends_ns.back() else { continue };
                let done_ns = last_end_ns.min(queue.done_ns + step_ns / slowdown);
                while let Some(end_ns) = queue.ends_ns.pop_front_if(|end_ns| *end_ns <= done_ns) {
                    queue.finished_ns.push((self.now_ns + (end_ns - queue.done_ns) * slowdown).round() as u64);
                }
                queue.done_ns = done_ns;
            }
            self.now_ns += step_ns;
        }
    }

    pub fn finished_ns(&self, pid: u32, device: u8, number: usize) -> Option<u64> {
        self.queues[self.find(pid, device)?].finished_ns.get(number - 1).copied()
    }

    /// Returns how long a launch is sure to stay unfinished. Later launches can only delay it.
    pub fn unfinished_for_ns(&self, pid: u32, device: u8, number: usize) -> Option<u64> {
        let queue = &self.queues[self.find(pid, device)?];
        let end_ns = queue.ends_ns.get(number.checked_sub(queue.finished_ns.len() + 1)?)?;
        Some(((end_ns - queue.done_ns) * self.slowdown(queue)).min(self.steady_for_ns()).ceil() as u64)
    }

    fn find(&self, pid: u32, device: u8) -> Option<usize> {
        self.queues.iter().position(|queue| queue.pid == pid && queue.device == device)
    }

    fn slowdown(&self, queue: &Queue) -> f64 {
        let is_neighbour = |other: &&Queue| other.device == queue.device && other.pid != queue.pid;
        let busy_neighbours = self.queues.iter().filter(is_neighbour).filter(|other| !other.ends_ns.is_empty()).count();
        match queue.slowdown {
            Some(slowdown) if busy_neighbours > 0 => slowdown.into(),
            _ => (1 + busy_neighbours) as f64,
        }
    }

    /// Returns the time until some process runs out of work, which changes its neighbours' speed.
    fn steady_for_ns(&self) -> f64 {
        let busy_for_ns = |queue: &Queue| Some((queue.ends_ns.back()? - queue.done_ns) * self.slowdown(queue));
        self.queues.iter().filter_map(busy_for_ns).fold(f64::INFINITY, f64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes launches as process, device, slowdown, time and work, and returns when each finishes.
    fn finish_times(launches: &[(u32, u8, Option<f32>, u64, u64)]) -> Vec<u64> {
        let mut timeline = Timeline::default();
        let mut numbered = Vec::new();
        for &(pid, device, slowdown, at_ns, work_ns) in launches {
            let number = timeline.submit(&Submission { at_ns, work_ns, pid, serial: None, slowdown, device });
            numbered.push((pid, device, number));
        }
        timeline.advance(1_000_000);
        numbered.into_iter().map(|(pid, device, number)| timeline.finished_ns(pid, device, number).unwrap()).collect()
    }

    #[test]
    fn the_launches_of_one_process_run_in_turn_and_other_gpus_do_not_slow_them() {
        let launches = [(1, 0, None, 0, 100), (2, 1, None, 0, 500), (1, 0, None, 10, 100), (1, 0, None, 300, 50)];
        assert_eq!(finish_times(&launches), [100, 500, 200, 350]);
    }

    #[test]
    fn time_slicing_halves_the_speed_of_two_processes_while_both_have_work() {
        assert_eq!(finish_times(&[(1, 0, None, 0, 300), (2, 0, None, 100, 100)]), [400, 300]);
    }

    #[test]
    fn each_mps_client_has_a_slowdown_of_its_own() {
        // The second takes 300. The first does 100 meanwhile, and its other 100 alone.
        assert_eq!(finish_times(&[(1, 0, Some(3.0), 0, 200), (2, 0, Some(1.5), 0, 200)]), [400, 300]);
    }
}
