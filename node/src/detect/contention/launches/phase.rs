//! Follows one phase of a process, which is all the windows in which it runs one mix of kernels.

use super::demand::Demand;
use super::experiment::{Experiment, scale_loss};
use super::history::History;
use super::peers::{Neighbour, Peer, PeerKey};
use super::trace::{Metric, Trace};
use crate::detect::contention::level::Estimate;
use crate::detect::contention::window::Counters;

/// A phase remembers the holds of this many neighbours.
const MAX_EXPERIMENTS: usize = 8;
/// A limit has changed if the held part of the peer's time moves by this much.
const HELD_STEP: f64 = 0.1;
/// A peer's load has changed if its launch rate moves by this factor.
const LOAD_STEP: f64 = 1.25;
/// A rate that shows less than this part of the slowdown that the bursts predict does not follow the process's speed.
const FOLLOWED_PART: f64 = 0.4;
/// The bursts must predict this logarithmic slowdown for that to be judged.
const MIN_PREDICTION: f64 = 0.02;

/// One window of a process, with everything around it.
pub(super) struct Situation<'a> {
    pub trace: &'a Trace,
    /// The peers, and their keys in order.
    pub peers: &'a [&'a Peer],
    pub keys: &'a [PeerKey],
    pub neighbours: &'a [Neighbour<'a>],
    pub counters: Counters,
    /// Whether the whole window had this mix of kernels and these peers, and nothing else is known to slow the process.
    pub is_clean: bool,
    pub has_latency_target: bool,
    /// For how many windows the process has worked beside the same processes.
    pub shared_windows: u32,
}

/// A peer when its last change was noted.
struct NotedPeer {
    key: PeerKey,
    held: f64,
    is_gated: bool,
    launch_rate: Option<f64>,
}

/// All that is known of one phase.
#[derive(Default)]
pub(super) struct Phase {
    pub history: History,
    demand: Demand,
    experiments: Vec<Experiment>,
    noted_peers: Vec<NotedPeer>,
    /// The part of the latest window that was in bursts, if they showed a speed.
    burst_share: Option<f64>,
    has_latency_target: bool,
}

impl Phase {
    pub fn is_server(&self) -> bool {
        self.has_latency_target || self.demand.is_server()
    }

    /// Returns the metric that shows how much the process is slowed.
    pub fn metric(&self) -> Metric {
        match (self.is_server(), self.burst_share) {
            (false, _) => Metric::Rate,
            (true, Some(_)) => Metric::Bursts,
            (true, None) => Metric::Timings,
        }
    }

    pub fn observe(&mut self, situation: &Situation) {
        let trace = situation.trace;
        let sample = trace.sample();
        self.has_latency_target = situation.has_latency_target;
        self.demand.observe(trace, situation.peers.iter().any(|peer| peer.holds.is_limited()));
        let burst_us: f64 = trace.bursts.iter().map(|burst| burst.duration_us).sum();
        self.burst_share = sample.log_time(Metric::Bursts).map(|_| (burst_us / trace.active_us()).min(1.0));

        let metric = self.metric();
        self.note_peers(situation, metric);
        if situation.is_clean && sample.log_time(metric).is_some() {
            let is_limited = situation.peers.iter().any(|peer| peer.holds.is_limited());
            self.history.observe(sample, metric, situation.keys, (!is_limited).then_some(situation.counters));
        }
        for neighbour in situation.neighbours {
            self.run_experiment(neighbour, situation, metric);
        }
        self.check_whether_rate_follows(situation);
    }

    /// Tells the history how the peers have changed since that was last noted.
    fn note_peers(&mut self, situation: &Situation, metric: Metric) {
        let pairs = || self.noted_peers.iter().zip(situation.peers);
        let are_others = self.noted_peers.len() != situation.peers.len()
            || pairs().any(|(noted, peer)| {
                noted.key != peer.key
                    || noted.is_gated != peer.holds.is_gated
                    || (noted.held - peer.holds.share).abs() > HELD_STEP
            });
        let has_load_changed = pairs().any(|(noted, peer)| {
            let ratio = noted.launch_rate.zip(peer.launch_rate).map(|(then, now)| (now / then).max(then / now));
            peer.has_changed || ratio > Some(LOAD_STEP)
        });
        if are_others {
            self.history.begin_anew(metric);
        } else if has_load_changed {
            self.history.note_change(metric);
        } else {
            return;
        }
        let note = |peer: &&Peer| NotedPeer {
            key: peer.key,
            held: peer.holds.share,
            is_gated: peer.holds.is_gated,
            launch_rate: peer.launch_rate,
        };
        self.noted_peers = situation.peers.iter().map(note).collect();
    }

    fn run_experiment(&mut self, neighbour: &Neighbour, situation: &Situation, metric: Metric) {
        let peer = neighbour.busiest;
        let mut known = self.experiments.extract_if(.., |experiment| experiment.keys == neighbour.keys).next();
        // What the holds have shown under the old limit is the baseline for the new one.
        let ended = known.take_if(|experiment| experiment.has_other_limit(peer));
        if let Some((peers, metric, log_time)) = ended.and_then(|experiment| experiment.result) {
            self.history.note_holds(&peers, metric, log_time);
        }
        if known.is_none() && peer.holds.share == 0.0 {
            return;
        }

        let mut experiment = known.unwrap_or_else(|| Experiment::new(neighbour));
        experiment.observe(situation.trace, peer);
        if let Some((now, excess)) = self.history.level(metric).zip(self.excess_in(&experiment)) {
            let others = situation.keys.iter().filter(|key| !neighbour.keys.contains(key)).copied().collect();
            let log_time = Estimate { value: now.log_time - excess.value, error: excess.error.hypot(now.error()) };
            experiment.result = Some((others, metric, log_time));
        }
        self.experiments.drain(..self.experiments.len().saturating_sub(MAX_EXPERIMENTS - 1));
        self.experiments.push(experiment);
    }

    fn excess_in(&self, experiment: &Experiment) -> Option<Estimate> {
        let metric = self.metric();
        let direct = experiment.excess(metric);
        // A training run's bursts are its steps. Their lengths are exact, so they often say more than its rate.
        let by_bursts = self
            .burst_share
            .filter(|_| metric == Metric::Rate)
            .and_then(|share| Some(scale_loss(experiment.excess(Metric::Bursts)?, share)));
        direct.into_iter().chain(by_bursts).min_by(Estimate::by_error)
    }

    fn experiment(&self, neighbour: &Neighbour) -> Option<&Experiment> {
        self.experiments.iter().find(|experiment| experiment.keys == neighbour.keys)
    }

    /// Returns the logarithm of the slowdown that holding the neighbour shows.
    pub fn excess_by_holds(&self, neighbour: &Neighbour) -> Option<Estimate> {
        self.excess_in(self.experiment(neighbour)?)
    }

    /// Returns in how many windows the neighbour has been held under its present limit.
    pub fn held_windows(&self, neighbour: &Neighbour) -> u32 {
        self.experiment(neighbour).map_or(0, |experiment| experiment.held_windows)
    }

    /// Notices a process whose bursts have grown longer while its rate has stayed, which is therefore a server.
    fn check_whether_rate_follows(&mut self, situation: &Situation) {
        let Some(share) = self.burst_share.filter(|_| !self.is_server()) else { return };
        let by_history = |metric| {
            let is_earlier = |peers: &[PeerKey]| peers.iter().all(|key| situation.keys.contains(key));
            self.history.compare(metric, is_earlier).map(|comparison| comparison.excess)
        };
        let by_holds = self
            .experiments
            .iter()
            .map(|experiment| [Metric::Rate, Metric::Bursts].map(|metric| experiment.excess(metric)));
        let mut pairs = by_holds.chain([[Metric::Rate, Metric::Bursts].map(by_history)]);
        self.demand.has_kept_its_rate = pairs.any(|[rate, bursts]| {
            rate.zip(bursts).is_some_and(|(rate, bursts)| {
                let predicted = scale_loss(bursts, share).lower_bound();
                predicted > MIN_PREDICTION && rate.value.abs() + 2.0 * rate.error < FOLLOWED_PART * predicted
            })
        });
    }
}
