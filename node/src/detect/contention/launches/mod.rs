//! Measures how much a workload is slowed, from the kernel launches that the CUDA shim reports.
//!
//! The workload need not say anything of its progress. While its `mix` of kernels stays the same, a launch stands for
//! a fixed amount of work, so the time that a launch takes is the workload's pace. `trace` works that out for each
//! window, by the launch rate for a training run and by the time on the device for a server. `demand` tells the two
//! apart. Each mix is a `phase` with measurements of its own, of two kinds:
//!
//! - `history` compares the pace with an earlier one, when some of the present neighbours were not working.
//! - An `experiment` uses `contrast` to compare the pace inside and outside the random spells in which the exporter
//!   holds a neighbour.
//!
//! `slowdown` joins the two. The result goes into the workload's [`Resident`], and from there into its verdicts.

mod contrast;
mod demand;
mod experiment;
mod history;
mod holds;
mod mix;
mod peers;
mod phase;
mod process;
mod slowdown;
mod trace;

use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::usage::record::Owner;

use self::holds::Holds;
use self::peers::{Peer, PeerKey};
use self::process::Process;
pub use self::slowdown::LaunchSlowdown;
use self::trace::Trace;
use super::DeviceDetector;
use super::resource::{starved_input, throttling};
use super::victim::HARMFUL_SLOWDOWN;
use super::window::{Counters, Resident, Window};
use crate::input::launches::LaunchReport;

/// Shorter windows hold too few ticks, so several of them are joined until they are this long.
const MIN_WINDOW_MS: i64 = 900;
/// At most this many processes are followed on one device.
const MAX_PROCESSES: usize = 64;
/// A process is forgotten once this many windows have passed without a report.
const SILENT_WINDOWS: i64 = 3;
/// A workload without the shim is working if its kernels run for more than this part of the time.
const MIN_WORKING_ACTIVITY: f64 = 0.005;

/// What the launches of a workload show over one window.
#[derive(Clone, Debug, Default)]
pub struct LaunchSummary {
    pub is_working: bool,
    /// Whether it is itself paced, so that nothing more is measured of it.
    pub is_limited: bool,
    /// Whether its launches follow requests, or its tenant has a latency target.
    pub is_server: bool,
    /// Whether no other tenant works beside it.
    pub is_alone: bool,
    /// The part of its time outside rests in which it had work outstanding.
    pub busy: Option<f64>,
    /// The mean time for which one of its launches was on the device, in seconds.
    pub launch_seconds: Option<f64>,
    /// The median length of its bursts, in seconds.
    pub burst_seconds: Option<f64>,
    /// The uptime from which it may have had its present slowdown.
    pub since_ms: i64,
    pub slowdown: Option<LaunchSlowdown>,
}

/// What the driver and the configuration say of a process's workload in one window.
struct Surroundings {
    start_ms: i64,
    counters: Counters,
    /// Whether the workload is starved of its input, or its GPU overheats.
    is_confounded: bool,
    has_latency_target: bool,
    target_slowdown: f64,
}

/// Follows the processes that have the shim on one device.
#[derive(Default)]
pub(super) struct LaunchDetector {
    processes: Vec<Process>,
    /// The uptime at which the open window began.
    since_ms: Option<i64>,
    /// What the last window showed of each process, in the order of `processes`.
    summaries: Vec<Arc<LaunchSummary>>,
}

/// Returns by how much to widen a standard error that rests on few samples, much as Student's t does.
fn small_sample_factor(degrees_of_freedom: f64) -> f64 {
    1.0 + 3.0 / degrees_of_freedom
}

fn is_of(process: &Process, resident: &Resident) -> bool {
    process.slice == resident.placement.slice.id && process.owner.workload.is_same(&resident.owner.workload)
}

impl LaunchSummary {
    /// Returns the slowdown in the latest window, which is 1 for a workload that works alone.
    pub fn latest_slowdown(&self) -> Option<f64> {
        self.slowdown.as_ref().map(|slowdown| slowdown.latest).or(self.is_alone.then_some(1.0))
    }

    /// Returns how many times longer the workload's work stays on the device than it would without its neighbours.
    pub fn inflation(&self) -> Option<f64> {
        let slowdown = self.latest_slowdown()?.max(1.0);
        // A training run loses time only while it has work on the device.
        let busy = if self.is_server { 1.0 } else { self.busy.unwrap_or(1.0) };
        let part_left = 1.0 - (1.0 - 1.0 / slowdown) / busy;
        Some(if part_left > 0.0 { 1.0 / part_left } else { slowdown })
    }

    /// Returns whether more probes are needed to tell whether a neighbour harms the workload.
    pub fn is_unclear(&self) -> bool {
        self.slowdown.as_ref().is_none_or(|slowdown| {
            let excess = slowdown.excess;
            let may_be_harmed = excess.upper_bound() > HARMFUL_SLOWDOWN.ln();
            may_be_harmed && !(slowdown.is_confirmed && excess.lower_bound() > HARMFUL_SLOWDOWN.ln())
        })
    }

    /// Orders a workload's processes by which should speak for it: the one that is most surely slowed.
    fn rank(&self) -> (bool, f64) {
        (self.is_working, self.slowdown.as_ref().map_or(f64::MIN, |slowdown| slowdown.excess.lower_bound()))
    }
}

impl LaunchDetector {
    /// Adds a report of one of the processes that `owner` has on a slice.
    pub fn add(&mut self, slice: &Arc<str>, owner: &Arc<Owner>, report: &LaunchReport) {
        let known = self.processes.iter().position(|process| process.id == report.process && process.slice == *slice);
        let process = match known {
            Some(index) => &mut self.processes[index],
            None if self.processes.len() >= MAX_PROCESSES => return,
            None => self.processes.push_mut(Process::new(report.process, owner.clone(), slice.clone())),
        };
        process.owner = owner.clone();
        process.reported_ms = (!report.is_last).then_some(report.uptime_ms);
        process.is_paceable = report.is_paceable;
        process.collector.add(report);
    }

    /// Gives each resident of the window what its launches show. `detector` is as the window before has left it.
    pub fn observe(&mut self, window: &mut Window, detector: &DeviceDetector, config: &Config) {
        let since_ms = *self.since_ms.get_or_insert(window.during.start);
        if window.during.end - since_ms >= MIN_WINDOW_MS {
            self.since_ms = Some(window.during.end);
            self.close(since_ms, window, detector, config);
        }
        for resident in &mut window.residents {
            let summaries = self.processes.iter().zip(&self.summaries);
            let summaries = summaries.filter(|(process, _)| is_of(process, resident)).map(|(_, summary)| summary);
            let by_rank = |first: &&Arc<LaunchSummary>, second: &&Arc<LaunchSummary>| {
                first.rank().partial_cmp(&second.rank()).unwrap_or(std::cmp::Ordering::Equal)
            };
            resident.launches = summaries.max_by(by_rank).cloned();
        }
    }

    fn close(&mut self, since_ms: i64, window: &Window, detector: &DeviceDetector, config: &Config) {
        self.summaries.clear();
        if self.processes.is_empty() {
            return;
        }
        let length_ms = window.during.end - since_ms;
        let mut traces = Vec::new();
        for process in &mut self.processes {
            let trace = process.collector.close(length_ms as f64 * 1e3);
            if trace.launches > 0 {
                process.note_mix(&trace.mix);
            }
            traces.push(trace);
        }
        let peers = self.peers(&traces, window, detector, config);

        let silent_since_ms = window.during.end - SILENT_WINDOWS * length_ms;
        for (mut process, trace) in std::mem::take(&mut self.processes).into_iter().zip(&traces) {
            let resident = window.residents.iter().find(|resident| is_of(&process, resident));
            if process.reported_ms < Some(silent_since_ms) {
                continue;
            }
            let summary = resident.map_or_else(LaunchSummary::default, |resident| {
                let is_near =
                    |peer: &&Peer| peer.key.process != process.id && peer.gpu_instance == resident.gpu_instance;
                let near: Vec<&Peer> = peers.iter().filter(is_near).collect();
                process.observe(trace, &near, &surroundings(resident, since_ms, config))
            });
            self.processes.push(process);
            self.summaries.push(Arc::new(summary));
        }
    }

    /// Returns everything that may have worked on the device in the window, in the order of their keys.
    fn peers(&self, traces: &[Trace], window: &Window, detector: &DeviceDetector, config: &Config) -> Vec<Peer> {
        let mut peers = Vec::new();
        for (process, trace) in self.processes.iter().zip(traces).filter(|(_, trace)| trace.is_working()) {
            // A process that has ended in this window is no longer among the residents, but its slice may be.
            let on_slice = window.residents.iter().find(|resident| resident.placement.slice.id == process.slice);
            peers.extend(on_slice.map(|resident| process.as_peer(trace, resident.gpu_instance, config)));
        }

        for resident in &window.residents {
            let (was_working, has_changed) = detector.activity_of(resident);
            let is_working = resident.activity.map(|activity| activity > MIN_WORKING_ACTIVITY).or(was_working);
            if is_working != Some(false) && !self.processes.iter().any(|process| is_of(process, resident)) {
                peers.push(Peer {
                    key: PeerKey { process: resident.process, phase: 0 },
                    owner: resident.owner.clone(),
                    gpu_instance: resident.gpu_instance,
                    launch_rate: None,
                    has_changed,
                    holds: Holds::default(),
                    may_be_probed: false,
                });
            }
        }
        peers.sort_by_key(|peer| peer.key);
        peers
    }
}

fn surroundings(resident: &Resident, start_ms: i64, config: &Config) -> Surroundings {
    let counters = resident.counters;
    Surroundings {
        start_ms,
        counters,
        is_confounded: starved_input::detect(&counters).is_some() || throttling::is_cooling_fault(&counters),
        has_latency_target: resident.targets.latency_seconds.is_some(),
        target_slowdown: config.control.target_slowdown,
    }
}
