//! The arithmetic of a duty cycle. A pace is in percent of a slice's time.
//!
//! A victim loses time only while its neighbour runs, so the part of its time that it loses is about proportional to
//! the neighbour's share. One measurement therefore gives the share that would meet the target, and later measurements
//! correct for whatever is not proportional.

use gpuledger_model::finding::control::UNCAPPED;

/// A step aims at this part of the excess slowdown that the target allows. A long step aims lower, since it rests on
/// a long extrapolation.
const AIM: f64 = 0.92;
const LONG_AIM: f64 = 0.86;
/// A rise of up to this factor is a short step.
const SHORT_RISE: f64 = 1.15;
/// One step multiplies the share by at most this.
const MAX_RISE: f64 = 2.0;
/// A rise of less than this factor is not worth a step.
const MIN_RISE: f64 = 1.03;

/// Returns the part of its time that a victim loses at this slowdown.
fn loss(slowdown: f64) -> f64 {
    1.0 - 1.0 / slowdown
}

/// Returns the share at which the slowdown would be `aim` of the way from 1 to the target.
fn ideal(percent: u32, slowdown: f64, target: f64, aim: f64) -> f64 {
    f64::from(percent) * loss(1.0 + aim * (target - 1.0)) / loss(slowdown).max(f64::EPSILON)
}

/// Returns the share for a victim that is over the target, if the floor leaves a lower one.
pub(super) fn tighter(percent: u32, slowdown: f64, target: f64, floor: u32) -> Option<u32> {
    let aim = if percent == UNCAPPED { LONG_AIM } else { AIM };
    let to = (ideal(percent, slowdown, target, aim) as u32).max(floor);
    (to < percent).then_some(to)
}

/// Returns a higher share, if the victim's slowdown leaves room for one.
pub(super) fn looser(percent: u32, slowdown: f64, target: f64) -> Option<u32> {
    let short = ideal(percent, slowdown, target, AIM).min(SHORT_RISE * f64::from(percent));
    let ideal = ideal(percent, slowdown, target, LONG_AIM).min(MAX_RISE * f64::from(percent)).max(short);
    let to = (ideal as u32).min(UNCAPPED);
    (to == UNCAPPED || f64::from(to) >= MIN_RISE * f64::from(percent)).then_some(to)
}
