//! What the holds of one neighbour have shown of one phase of a process, while the neighbour's limit stays the same.

use super::contrast::Contrast;
use super::peers::{Neighbour, Peer, PeerKey};
use super::trace::{Metric, Trace};
use crate::detect::contention::level::Estimate;

/// A limit is another one if the held part of the neighbour's time moves by this much.
const LIMIT_STEP: f64 = 0.2;
/// The neighbour's present load is a mean over about this many windows, and that during its probes over this many.
const PRESENT_WINDOWS: f64 = 4.0;
const PROBED_WINDOWS: f64 = 30.0;
/// Harm is taken to follow the neighbour's load, up to this factor, and to within this part of the change.
const MAX_LOAD_RATIO: f64 = 3.0;
const LOAD_ERROR: f64 = 0.3;

/// The experiment that one neighbour's holds make.
pub(super) struct Experiment {
    pub keys: Vec<PeerKey>,
    contrast: Contrast,
    /// The part of the time in which the neighbour has lately been held.
    held: f64,
    is_gated: bool,
    is_limited: bool,
    /// The windows in which it has had a hold.
    pub held_windows: u32,
    /// The neighbour's launches a second, now and in those windows.
    present_load: f64,
    probed_load: f64,
    /// The process's other peers, with the time that a launch would take beside only those.
    pub result: Option<(Vec<PeerKey>, Metric, Estimate)>,
}

/// Returns the slowdown at which a process loses `factor` times as large a part of its time.
pub(super) fn scale_loss(excess: Estimate, factor: f64) -> Estimate {
    let time_left = (1.0 - factor * (1.0 - (-excess.value).exp())).max(f64::EPSILON);
    Estimate { value: -time_left.ln(), error: excess.error * factor * (-excess.value).exp() / time_left }
}

impl Experiment {
    pub fn new(neighbour: &Neighbour) -> Experiment {
        let peer = neighbour.busiest;
        Experiment {
            keys: neighbour.keys.clone(),
            contrast: Contrast::default(),
            held: peer.holds.share,
            is_gated: peer.holds.is_gated,
            is_limited: peer.holds.is_limited(),
            held_windows: 0,
            present_load: peer.launch_rate.unwrap_or(1.0),
            probed_load: 0.0,
            result: None,
        }
    }

    pub fn has_other_limit(&self, peer: &Peer) -> bool {
        self.is_gated != peer.holds.is_gated || (self.held - peer.holds.share).abs() > LIMIT_STEP
    }

    /// Takes in one window of the process, and of the neighbour's busiest peer.
    pub fn observe(&mut self, trace: &Trace, peer: &Peer) {
        let load = peer.launch_rate.unwrap_or(1.0);
        self.present_load += (load - self.present_load) / PRESENT_WINDOWS;
        if peer.holds.share > 0.0 {
            self.held_windows += 1;
            self.probed_load += (load - self.probed_load) / f64::from(self.held_windows).min(PROBED_WINDOWS);
        }
        self.held = self.held.midpoint(peer.holds.share);
        self.is_limited = peer.holds.is_limited();
        self.contrast.observe(trace, &peer.holds);
    }

    /// Returns the logarithm of the slowdown that the neighbour causes now.
    pub fn excess(&self, metric: Metric) -> Option<Estimate> {
        let excess = self.contrast.excess(metric)?;
        if self.is_limited {
            return Some(excess);
        }
        // Probes are few, so they reach back to times at which the neighbour did more or less than now.
        let ratio = (self.present_load / self.probed_load).clamp(1.0 / MAX_LOAD_RATIO, MAX_LOAD_RATIO);
        let factor = 1.0 + ratio * excess.value.exp_m1().max(0.0);
        let value = if excess.value > 0.0 { factor.ln() } else { excess.value };
        let error =
            (ratio * excess.error * excess.value.max(0.0).exp() / factor).hypot(LOAD_ERROR * (value - excess.value));
        Some(Estimate { value, error })
    }
}
