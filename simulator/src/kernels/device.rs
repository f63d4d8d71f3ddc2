//! Plays a scenario from one event to the next.

use super::order::Order;
use super::process::Process;
use super::scenario::Scenario;
use super::shim::Report;
use super::tally::Tally;

/// What a driver would measure, as shares of the time since it was last asked.
#[derive(Clone, Debug, Default)]
pub struct Gauges {
    /// Some job had work on the device.
    pub busy: f64,
    pub sm: f64,
    pub dram: f64,
    /// Each job's part of `busy`. Jobs that have work at the same time share that time equally.
    pub by_job: Vec<f64>,
}

/// One GPU, with its driver and the jobs of a scenario.
pub struct Device {
    scenario: Scenario,
    tick_seconds: f64,
    now: f64,
    processes: Vec<Process>,
    /// The next time at which a job comes or goes.
    next_change: f64,
    /// When each job last had work outstanding. It is infinite while the job has.
    busy_until: Vec<f64>,
    tallies: Vec<Tally>,
    last_reports: Vec<Report>,
    /// The gauges are in seconds until they are taken.
    gauges: Gauges,
    gauges_since: f64,
}

impl Device {
    /// Starts the scenario at the time `from`. The shims tick every `tick_seconds` on average, or never.
    pub fn new(scenario: Scenario, from: f64, tick_seconds: Option<f64>) -> Device {
        let jobs = scenario.jobs.len();
        Device {
            scenario,
            tick_seconds: tick_seconds.unwrap_or(f64::INFINITY),
            now: from,
            processes: Vec::new(),
            next_change: from,
            busy_until: vec![f64::NEG_INFINITY; jobs],
            tallies: vec![Tally::default(); jobs],
            last_reports: Vec::new(),
            gauges: Gauges { by_job: vec![0.0; jobs], ..Gauges::default() },
            gauges_since: from,
        }
    }

    /// Returns the indexes of the jobs whose processes exist.
    pub fn jobs(&self) -> impl Iterator<Item = usize> {
        self.processes.iter().map(|process| process.job)
    }

    /// Replaces the order of each job that exists.
    pub fn set_orders(&mut self, order_for: impl Fn(usize) -> Order) {
        for process in &mut self.processes {
            process.pacer.set_order(order_for(process.job), self.now);
        }
    }

    pub fn run_until(&mut self, end: f64) {
        while self.now < end {
            if self.now >= self.next_change {
                self.start_and_end_jobs();
            }
            self.settle();
            let events = self.processes.iter().map(|process| process.next_event(self.now));
            self.advance(events.fold(end.min(self.next_change), f64::min));
        }
    }

    fn start_and_end_jobs(&mut self) {
        let now = self.now;
        let jobs = &self.scenario.jobs;
        for mut process in self.processes.extract_if(.., |process| jobs[process.job].present.end <= now) {
            self.busy_until[process.job] = self.busy_until[process.job].min(now);
            self.last_reports.extend(process.take_report(now).map(|report| Report { is_last: true, ..report }));
        }
        for (index, job) in jobs.iter().enumerate() {
            if job.present.contains(&now) && self.processes.iter().all(|process| process.job != index) {
                self.processes.push(Process::new(&self.scenario, index, self.tick_seconds, now));
            }
        }
        let edges = jobs.iter().flat_map(|job| [job.present.start, job.present.end]);
        self.next_change = edges.filter(|&edge| edge > now).fold(f64::INFINITY, f64::min);
        self.update_contention();
    }

    /// Lets each process do what is due, and again if that has changed what a limit depends on.
    fn settle(&mut self) {
        loop {
            let mut has_changed = false;
            for process in &mut self.processes {
                process.settle(self.now, &self.busy_until, &mut self.tallies[process.job]);
                let busy_until = &mut self.busy_until[process.job];
                if process.is_busy() != (*busy_until == f64::INFINITY) {
                    *busy_until = if process.is_busy() { f64::INFINITY } else { self.now };
                    has_changed = true;
                }
            }
            if has_changed {
                self.update_contention();
            }
            if !has_changed || !self.processes.iter().any(|process| process.pacer.has_order()) {
                return;
            }
        }
    }

    /// Returns what each neighbour that has work on the device adds to a job's slowdown, with its tenant.
    fn delays<'a>(scenario: &'a Scenario, processes: &'a [Process], job: usize) -> impl Iterator<Item = (usize, f64)> {
        let neighbours = processes.iter().filter(move |other| other.job != job && other.is_busy());
        neighbours.map(move |other| (other.tenant, scenario.slowdowns[job][other.job] - 1.0))
    }

    fn update_contention(&mut self) {
        for index in 0..self.processes.len() {
            let delays = Device::delays(&self.scenario, &self.processes, self.processes[index].job);
            self.processes[index].contention = 1.0 + delays.map(|(_, delay)| delay).sum::<f64>();
        }
    }

    fn advance(&mut self, until: f64) {
        let seconds = until - self.now;
        let busy_count = self.processes.iter().filter(|process| process.is_busy()).count();
        for process in self.processes.iter().filter(|process| process.is_busy()) {
            let share = seconds / busy_count as f64;
            let work = seconds / process.contention;
            self.gauges.busy += share;
            self.gauges.by_job[process.job] += share;
            if let Some(timeline) = process.stream.running() {
                self.gauges.sm += work * timeline.sequence.sm_use;
                self.gauges.dram += work * timeline.sequence.dram_use;
            }
            for (tenant, delay) in Device::delays(&self.scenario, &self.processes, process.job) {
                self.tallies[process.job].delay_by_tenant[tenant] += work * delay;
            }
        }
        for process in &mut self.processes {
            process.advance(self.now, until, &mut self.tallies[process.job]);
        }
        self.now = until;
    }

    /// Returns what the shims have to report since the last call.
    pub fn take_reports(&mut self) -> Vec<Report> {
        let mut reports = std::mem::take(&mut self.last_reports);
        reports.extend(self.processes.iter_mut().filter_map(|process| process.take_report(self.now)));
        reports
    }

    /// Returns the gauges since the last call. Some time must have passed.
    pub fn take_gauges(&mut self) -> Gauges {
        let seconds = self.now - std::mem::replace(&mut self.gauges_since, self.now);
        let Gauges { busy, sm, dram, by_job } = &mut self.gauges;
        let take = |total: &mut f64| (std::mem::take(total) / seconds).min(1.0);
        Gauges { busy: take(busy), sm: take(sm), dram: take(dram), by_job: by_job.iter_mut().map(take).collect() }
    }

    /// Returns the truth about each job of the scenario since the last call.
    pub fn take_tallies(&mut self) -> Vec<Tally> {
        self.tallies.iter_mut().map(std::mem::take).collect()
    }
}
