//! Follows one process that has the shim, and sorts its windows into phases by their mix of kernels.

use std::sync::Arc;

use gpuledger_model::config::{Config, ControlMode};
use gpuledger_model::usage::record::Owner;

use super::mix::Mix;
use super::peers::{Peer, PeerKey, neighbours};
use super::phase::{Phase, Situation};
use super::slowdown;
use super::trace::{Collector, Trace};
use super::{LaunchSummary, Surroundings};
use crate::input::reading::ProcessId;
use crate::statistics::median;

/// A process remembers this many phases, such as training and evaluation.
const MAX_PHASES: usize = 6;

/// Harm is dated from the last window in which the slowdown was below this, and at most this many windows back.
const HARMLESS_SLOWDOWN: f64 = 1.15;
const MAX_BACKDATED_WINDOWS: i64 = 8;

/// A phase, with the mix by which it is recognised.
struct KnownPhase {
    id: u32,
    mix: Mix,
    phase: Phase,
}

/// One process on one slice.
pub(super) struct Process {
    pub id: ProcessId,
    pub owner: Arc<Owner>,
    pub slice: Arc<str>,
    pub collector: Collector,
    pub is_paceable: bool,
    /// The uptime of the last report. It is `None` once the process has ended.
    pub reported_ms: Option<i64>,
    /// The phase that the process was last in comes last.
    phases: Vec<KnownPhase>,
    /// The windows whose mix is new. They give no baseline, but holds can be compared within each.
    unsettled: Phase,
    /// The mix of the last window, if that was new.
    new_mix: Option<Mix>,
    last_phase_id: u32,
    /// The peers in the last window in which the process worked.
    peers: Vec<PeerKey>,
    /// The uptime before which those peers are not known to have harmed it.
    harmless_until_ms: i64,
    shared_windows: u32,
    was_working: bool,
}

fn may_be_probed(owner: &Owner, config: &Config) -> bool {
    let consent = owner.tenant.as_ref().and_then(|tenant| config.tenants.consent(&tenant.name));
    config.control.mode == ControlMode::Enforce
        && config.control.probes
        && consent.is_some_and(|consent| consent.cappable)
}

impl Process {
    pub fn new(id: ProcessId, owner: Arc<Owner>, slice: Arc<str>) -> Process {
        Process {
            id,
            owner,
            slice,
            collector: Collector::default(),
            is_paceable: false,
            reported_ms: None,
            phases: Vec::new(),
            unsettled: Phase::default(),
            new_mix: None,
            last_phase_id: 0,
            peers: Vec::new(),
            harmless_until_ms: 0,
            shared_windows: 0,
            was_working: false,
        }
    }

    /// Finds the phase that a window belongs to. A new mix becomes a phase once a second window has it too.
    pub fn note_mix(&mut self, mix: &Mix) {
        let last_new_mix = self.new_mix.take();
        if let Some(index) = self.phases.iter().rposition(|known| known.mix.is_like(mix)) {
            self.phases[index..].rotate_left(1);
        } else if self.phases.is_empty() || last_new_mix.is_some_and(|last| last.is_like(mix)) {
            self.last_phase_id += 1;
            self.phases.drain(..self.phases.len().saturating_sub(MAX_PHASES - 1));
            self.phases.push(KnownPhase { id: self.last_phase_id, mix: mix.clone(), phase: Phase::default() });
        } else {
            self.new_mix = Some(mix.clone());
        }
    }

    /// Returns the process as its neighbours see it in the window of this trace.
    pub fn as_peer(&self, trace: &Trace, gpu_instance: Option<u32>, config: &Config) -> Peer {
        Peer {
            key: PeerKey { process: self.id, phase: self.phases.last().map_or(0, |known| known.id) },
            owner: self.owner.clone(),
            gpu_instance,
            launch_rate: Some(trace.launches.max(1) as f64 * 1e6 / trace.window_us),
            has_changed: self.new_mix.is_some(),
            holds: trace.holds.clone(),
            may_be_probed: self.is_paceable && may_be_probed(&self.owner, config),
        }
    }

    /// Takes in one window. `peers` are those on the same GPU instance, in the order of their keys.
    pub fn observe(&mut self, trace: &Trace, peers: &[&Peer], around: &Surroundings) -> LaunchSummary {
        let was_working = std::mem::replace(&mut self.was_working, trace.is_working());
        let busy = trace.busy();
        let seen = LaunchSummary {
            is_working: trace.is_working(),
            is_limited: trace.holds.is_limited(),
            busy,
            launch_seconds: busy
                .filter(|_| trace.launches > 0)
                .map(|busy| busy * trace.active_us() / 1e6 / trace.launches as f64),
            burst_seconds: median(trace.bursts.iter().map(|burst| burst.duration_us / 1e6)),
            ..LaunchSummary::default()
        };
        // A process that is under a limit is slow by design.
        if !seen.is_working || seen.is_limited {
            self.was_working = false;
            return seen;
        }

        let keys: Vec<PeerKey> = peers.iter().map(|peer| peer.key).collect();
        let has_same_peers = was_working && keys == self.peers;
        if !was_working || !keys.iter().map(|key| key.process).eq(self.peers.iter().map(|key| key.process)) {
            self.harmless_until_ms = around.start_ms;
            self.shared_windows = 0;
        }
        self.shared_windows += 1;
        let neighbours = neighbours(peers, &self.owner);
        let situation = Situation {
            trace,
            peers,
            keys: &keys,
            neighbours: &neighbours,
            counters: around.counters,
            is_clean: has_same_peers && self.new_mix.is_none() && !around.is_confounded,
            has_latency_target: around.has_latency_target,
            shared_windows: self.shared_windows,
        };

        let known = self.phases.last_mut().filter(|_| self.new_mix.is_none());
        let phase = known.map_or(&mut self.unsettled, |known| &mut known.phase);
        phase.observe(&situation);
        let slowdown = slowdown::estimate(phase, &situation, around.target_slowdown).filter(|_| !around.is_confounded);
        let window_ms = (trace.window_us / 1e3) as i64;
        let is_harmless = slowdown.as_ref().is_some_and(|slowdown| slowdown.excess.value < HARMLESS_SLOWDOWN.ln());
        let end_ms = around.start_ms + window_ms;
        let earliest_ms = if is_harmless { end_ms } else { end_ms - MAX_BACKDATED_WINDOWS * window_ms };
        self.harmless_until_ms = self.harmless_until_ms.max(earliest_ms);
        let summary = LaunchSummary {
            is_server: phase.is_server(),
            is_alone: neighbours.is_empty(),
            since_ms: self.harmless_until_ms,
            slowdown,
            ..seen
        };
        self.peers = keys;
        summary
    }
}
