//! Follows what can be seen of a workload from outside, and says when it begins to do more or less.

use super::window::Resident;

/// Below this share of the time, a workload is not working.
const LEAST_ACTIVITY: f64 = 0.01;
pub(super) const LEAST_CORES: f64 = 0.03;
/// For how many windows a newcomer may still be starting.
pub(super) const NEW: u64 = 12;
/// In these, what shows of a workload is only being learnt.
const FIRST_WINDOWS: u64 = 2;
const NOTABLE_BYTES: f64 = (256 << 20) as f64;
/// A level follows its figure for this many windows, and then stays, so that a creep adds up to a move.
const SETTLING: f64 = 6.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Move {
    pub up: bool,
    /// The number of the window in which it began.
    pub window: u64,
    /// Most of it had come about before that.
    pub gradual: bool,
}

/// Finds lasting changes of one figure.
#[derive(Clone, Copy, Default)]
pub(super) struct Steps {
    /// With the number of windows in it.
    level: Option<(f64, f64)>,
    /// Of the last few windows at this level.
    lately: f64,
    /// The last window's departure from it.
    pending: Option<bool>,
}

impl Steps {
    /// A move is by `factor` and by `least`, for two windows.
    pub fn next(&mut self, value: Option<f64>, factor: f64, least: f64, window: u64) -> Option<Move> {
        let value = value?;
        let Some((level, count)) = self.level else {
            (self.level, self.lately) = (Some((value, 1.0)), value);
            return None;
        };
        let is_above = |high: f64, low: f64| high > low * factor && high - low > least;
        let side = (is_above(value, level) || is_above(level, value)).then_some(value > level);
        let earlier = std::mem::replace(&mut self.pending, side);
        match side {
            None if count < SETTLING => self.level = Some((level + (value - level) / (count + 1.0), count + 1.0)),
            Some(up) if earlier == side => {
                let gradual = (self.lately - level) / (value - level) > 0.6;
                *self = Steps { level: Some((value, 1.0)), lately: value, pending: None };
                return Some(Move { up, window: window - 1, gradual });
            }
            Some(_) => return None,
            None => {}
        }
        self.lately += (value - self.lately) / 4.0;
        None
    }
}

#[derive(Default)]
pub(super) struct Signs {
    memory: Steps,
    activity: Steps,
    cpu: Steps,
    rate: Steps,
    load: Steps,
    /// The least and the most. A CPU time that has never moved says nothing of the workload.
    cores: Option<(f64, f64)>,
    /// The last that its reports showed.
    said: Option<bool>,
    /// `None` where nothing shows it.
    pub working: Option<bool>,
    /// Only its reports show that it has just begun to work.
    pub began_by_report: bool,
    /// As a neighbour sees it.
    pub moved: Option<Move>,
    /// Its memory or its offered load has changed, so its own pace may have. It is `up` where nothing can say by how much.
    pub changed: Option<Move>,
}

impl Signs {
    /// It came `age` windows ago, if that was seen.
    pub fn note(&mut self, resident: &Resident, window: u64, age: Option<u64>) {
        let pace = resident.pace.as_ref();
        if let Some(now) = resident.cpu {
            self.cores = Some(self.cores.map_or((now, now), |(least, most)| (least.min(now), most.max(now))));
        }
        let cpu =
            resident.cpu.filter(|_| self.cores.is_some_and(|(least, most)| most > 2.0 * (least + LEAST_CORES / 2.0)));
        self.said = pace.and_then(|pace| pace.working.or(self.said));
        // It takes less to stay at work than to begin.
        let part = if self.working == Some(true) { 0.6 } else { 1.0 };
        let sure = resident.activity.map(|own| own > part * LEAST_ACTIVITY).or(self.said);
        let working = sure.or(cpu.map(|own| own > part * LEAST_CORES));
        let was_working = std::mem::replace(&mut self.working, working);
        let switched = working.filter(|_| working != was_working && window > FIRST_WINDOWS);
        self.began_by_report = switched == Some(true) && resident.activity.or(cpu).is_none();

        let memory = self.memory.next(resident.memory_bytes, 1.1, NOTABLE_BYTES, window);
        let load = self.load.next(pace.and_then(|pace| pace.load), 1.35, 0.0, window);
        let activity = self.activity.next(resident.activity, 1.3, 0.04, window);
        let rate = pace
            .filter(|pace| pace.load.is_none() && pace.rate > 0.0 && resident.activity.is_none())
            .map(|pace| pace.rate);
        // A lower rate may be harm, or heavier work.
        let rate = self.rate.next(rate, 2.5, 0.0, window).filter(|own| own.up);
        let cpu = self.cpu.next(resident.cpu, 1.3, LEAST_CORES, window);
        let starting = age.is_some_and(|age| age < NEW);
        let moves = [
            (age == Some(0) || switched.is_some()).then(|| Move {
                up: switched != Some(false),
                window,
                gradual: false,
            }),
            // Work of another size may be heavier either way.
            memory.map(|own| Move { up: true, ..own }),
            load,
            activity,
            rate,
            // A newcomer that has done its loading needs less CPU.
            cpu.filter(|_| resident.activity.is_none()).map(|own| Move { up: own.up || starting, ..own }),
        ];
        let moves = moves.into_iter().flatten().filter(|own| !own.up || working != Some(false));
        self.moved = moves.max_by_key(|own| (own.up, std::cmp::Reverse(own.window)));
        let load = load.filter(|own| !own.gradual).map(|own| Move { up: false, ..own });
        self.changed = memory.map(|own| Move { up: true, ..own }).or(load);
    }

    pub fn is_active(&self) -> bool {
        self.working != Some(false)
    }
}
