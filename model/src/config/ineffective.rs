//! Finds the prices that can never apply. A live configuration may have none, but a closed month's may.

use std::collections::BTreeSet;

use super::{Config, Rate, Reservation};
use crate::shadowing::{Example, Rival, Scope, Verdict, shadowed_by};
use crate::tenant::Priority;
use crate::usage::record::Sharing;
use crate::values::{Glob, Period};

const MODEL: &str = "model";
const CLUSTER: &str = "cluster";
const PROFILE: &str = "profile";

/// What a rate and a reservation have in common.
struct Entry<'a> {
    line: usize,
    patterns: [(&'a str, Option<&'a Glob>); 3],
    period: Period,
}

impl<'a> Entry<'a> {
    fn from_rate(rate: &'a Rate) -> Self {
        let patterns =
            [(MODEL, rate.model.as_ref()), (CLUSTER, rate.cluster.as_ref()), (PROFILE, rate.profile.as_ref())];
        Entry { line: rate.line, patterns, period: Period { from: rate.from, until: rate.until } }
    }

    fn from_reservation(reservation: &'a Reservation) -> Self {
        let patterns = [(MODEL, reservation.model.as_ref()), (CLUSTER, reservation.cluster.as_ref()), (PROFILE, None)];
        let period = Period { from: Some(reservation.from), until: reservation.until };
        Entry { line: reservation.line, patterns, period }
    }

    fn patterns(&self) -> impl Iterator<Item = (&'a str, &'a Glob)> {
        self.patterns.into_iter().filter_map(|(key, glob)| Some((key, glob?)))
    }

    /// Returns the usage that the entry matches. `any_case` is for a model that is a Slurm type, whose case is ignored.
    fn scope(&self, any_case: bool) -> Scope<'a> {
        let mut scope = Scope::new(self.period);
        for (key, glob) in self.patterns() {
            scope.require(key, glob.as_str());
            // Imported usage may have an empty cluster.
            if key != CLUSTER {
                scope.require(key, "?*");
            }
        }
        scope.require(MODEL, "?*");
        scope.require(CLUSTER, "*");
        scope.texts.entry(MODEL).or_default().any_case = any_case;
        scope
    }

    fn matches(&self, example: &Example, any_case: bool) -> bool {
        let pattern_matches = |(key, glob): (&str, &Glob)| match example.texts.get(key) {
            Some(text) if any_case && key == MODEL => glob.matches_in_any_case(text),
            Some(text) => glob.matches(text),
            None => false,
        };
        self.period.contains(example.at) && self.patterns().all(pattern_matches)
    }

    /// The entry can win if it can win against any one of the lists of earlier entries.
    fn verdict(&self, rival_lists: &[Vec<Entry<'a>>]) -> Verdict<'a> {
        let mut lines = BTreeSet::new();
        for any_case in [false, true] {
            for rivals in rival_lists {
                let first_match = |example: &Example| {
                    let rival = rivals.iter().find(|rival| rival.matches(example, any_case))?;
                    Some(Rival { line: rival.line, patterns: rival.patterns().collect(), period: rival.period })
                };
                match self.scope(any_case).verdict(first_match) {
                    Verdict::Shadowed(_) if any_case => {}
                    Verdict::Shadowed(rival_lines) => lines.extend(rival_lines),
                    other => return other,
                }
            }
        }
        Verdict::Shadowed(lines)
    }
}

fn rate_problem(rate: &Rate, earlier: &[Rate]) -> Option<String> {
    if rate.profile.is_some() && rate.sharing == Some(Sharing::Exclusive) {
        return Some(
            "this [[rate]] can never apply: a MIG slice that one tenant holds has sharing = \"mig\"".to_owned(),
        );
    }
    // Every tenant has a priority, but usage from a CSV file has no sharing.
    let all_priorities = vec![Priority::BestEffort, Priority::Normal, Priority::Protected];
    let rivals = |priority: Priority| {
        let applies = |rival: &&Rate| {
            rival.tenant == rate.tenant
                && rival.priority.is_none_or(|wanted| wanted == priority)
                && (rival.sharing.is_none() || rival.sharing == rate.sharing)
        };
        earlier.iter().filter(applies).map(Entry::from_rate).collect()
    };
    let priorities = rate.priority.map_or(all_priorities, |priority| vec![priority]);
    let rival_lists: Vec<_> = priorities.into_iter().map(rivals).collect();
    match Entry::from_rate(rate).verdict(&rival_lists) {
        Verdict::CanWin => None,
        Verdict::MatchesNothing(key) => Some(format!("this [[rate]] can never apply: its `{key}` matches nothing")),
        Verdict::Shadowed(lines) => Some(format!(
            "this [[rate]] can never apply: {}. Move it up, end what hides it with `until`, or remove it",
            shadowed_by("[[rate]]", &lines)
        )),
    }
}

/// Reservations add up, so none shadows another's GPUs. Only the first of their burst prices applies, however.
fn reservation_problem(reservation: &Reservation, earlier: &[Reservation], config: &Config) -> Option<String> {
    let period = Entry::from_reservation(reservation).period;
    let competes = |rival: &&Reservation| {
        reservation.burst_price.is_some()
            && rival.burst_price.is_some()
            && config.tenants.is_always_under(&reservation.tenant, &rival.tenant, period)
    };
    let rivals = earlier.iter().filter(competes).map(Entry::from_reservation).collect();
    match Entry::from_reservation(reservation).verdict(&[rivals]) {
        Verdict::CanWin => None,
        Verdict::MatchesNothing(key) => {
            Some(format!("this [[reservation]] can never cover any usage: its `{key}` matches nothing"))
        }
        Verdict::Shadowed(lines) => {
            let mut rivals = earlier.iter().filter(|rival| lines.contains(&rival.line));
            rivals.any(|rival| rival.burst_price != reservation.burst_price).then(|| {
                format!(
                    "the burst_per_gpu_hour of this [[reservation]] can never apply: {}. Move it up, end what hides it \
                     with `until`, or remove that price. The GPUs and the fees of reservations add up",
                    shadowed_by("[[reservation]]", &lines)
                )
            })
        }
    }
}

/// Returns the line and the explanation of each rate or reservation that can never apply.
pub(super) fn prices(config: &Config) -> Vec<(usize, String)> {
    let mut problems = Vec::new();
    for (position, rate) in config.rates.iter().enumerate() {
        if let Some(problem) = rate_problem(rate, &config.rates[..position]) {
            problems.push((rate.line, problem));
        }
    }
    for (position, reservation) in config.reservations.iter().enumerate() {
        if let Some(problem) = reservation_problem(reservation, &config.reservations[..position], config) {
            problems.push((reservation.line, problem));
        }
    }
    problems
}
