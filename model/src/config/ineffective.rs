//! Finds the prices that can never apply. A live configuration may have none, but a closed month's may.

use std::collections::BTreeSet;

use super::hiding::{Dates, Example, Rival, Scope, Verdict, hidden_by};
use super::{Config, Glob, Rate, Reservation};
use crate::tenant::Priority;
use crate::usage::record::Sharing;

const MODEL: &str = "model";
const CLUSTER: &str = "cluster";
const PROFILE: &str = "profile";

/// What a rate and a reservation have in common.
struct Entry<'a> {
    line: usize,
    patterns: [(&'a str, Option<&'a Glob>); 3],
    dates: Dates,
}

impl<'a> Entry<'a> {
    fn of_rate(rate: &'a Rate) -> Self {
        let patterns =
            [(MODEL, rate.model.as_ref()), (CLUSTER, rate.cluster.as_ref()), (PROFILE, rate.profile.as_ref())];
        Entry { line: rate.line, patterns, dates: [rate.from, rate.until] }
    }

    fn of_reservation(reservation: &'a Reservation) -> Self {
        let patterns = [(MODEL, reservation.model.as_ref()), (CLUSTER, reservation.cluster.as_ref()), (PROFILE, None)];
        Entry { line: reservation.line, patterns, dates: [Some(reservation.from), reservation.until] }
    }

    fn patterns(&self) -> impl Iterator<Item = (&'a str, &'a Glob)> {
        self.patterns.into_iter().filter_map(|(key, glob)| Some((key, glob?)))
    }

    /// `any_case` is for a model that is a Slurm type.
    fn scope(&self, any_case: bool) -> Scope<'a> {
        let mut scope = Scope::new(self.dates);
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

    fn fits(&self, example: &Example, any_case: bool) -> bool {
        let fits = |(key, glob): (&str, &Glob)| match example.texts.get(key) {
            Some(text) if any_case && key == MODEL => glob.matches_in_any_case(text),
            Some(text) => glob.matches(text),
            None => false,
        };
        example.at.is_within(self.dates[0], self.dates[1]) && self.patterns().all(fits)
    }

    /// It can win if it can against any one of the lists of earlier entries.
    fn verdict(&self, rival_lists: &[Vec<Entry<'a>>]) -> Verdict<'a> {
        let mut lines = BTreeSet::new();
        for any_case in [false, true] {
            for rivals in rival_lists {
                let first_match = |example: &Example| {
                    let rival = rivals.iter().find(|rival| rival.fits(example, any_case))?;
                    Some(Rival { line: rival.line, patterns: rival.patterns().collect(), dates: rival.dates })
                };
                match self.scope(any_case).verdict(first_match) {
                    Verdict::Hidden(_) if any_case => {}
                    Verdict::Hidden(by) => lines.extend(by),
                    other => return other,
                }
            }
        }
        Verdict::Hidden(lines)
    }
}

fn rate_fault(rate: &Rate, earlier: &[Rate]) -> Option<String> {
    if rate.profile.is_some() && rate.sharing == Some(Sharing::Exclusive) {
        return Some(
            "this [[rate]] can never apply: a MIG slice that one tenant holds has sharing = \"mig\"".to_owned(),
        );
    }
    // Every tenant has a priority, but usage from a CSV file has no sharing.
    let all_priorities = vec![Priority::BestEffort, Priority::Normal, Priority::Protected];
    let rivals = |priority: Priority| {
        let applies = |rival: &&Rate| {
            rival.priority.is_none_or(|wanted| wanted == priority)
                && (rival.sharing.is_none() || rival.sharing == rate.sharing)
        };
        earlier.iter().filter(applies).map(Entry::of_rate).collect()
    };
    let priorities = rate.priority.map_or(all_priorities, |priority| vec![priority]);
    let rival_lists: Vec<_> = priorities.into_iter().map(rivals).collect();
    match Entry::of_rate(rate).verdict(&rival_lists) {
        Verdict::CanWin => None,
        Verdict::MatchesNothing(key) => Some(format!("this [[rate]] can never apply: its `{key}` matches nothing")),
        Verdict::Hidden(lines) => Some(format!(
            "this [[rate]] can never apply: {}. Move it up, end what hides it with `until`, or remove it",
            hidden_by("[[rate]]", &lines)
        )),
    }
}

/// Reservations add up, so none hides another's GPUs. Of their burst prices, only the first applies.
fn reservation_fault(reservation: &Reservation, earlier: &[Reservation], config: &Config) -> Option<String> {
    let competes = |rival: &&Reservation| {
        reservation.burst_price.is_some()
            && rival.burst_price.is_some()
            && config.tenants.is_under(&reservation.tenant, &rival.tenant)
    };
    let rivals = earlier.iter().filter(competes).map(Entry::of_reservation).collect();
    match Entry::of_reservation(reservation).verdict(&[rivals]) {
        Verdict::CanWin => None,
        Verdict::MatchesNothing(key) => {
            Some(format!("this [[reservation]] can never cover any usage: its `{key}` matches nothing"))
        }
        Verdict::Hidden(lines) => {
            let mut hiding = earlier.iter().filter(|rival| lines.contains(&rival.line));
            hiding.any(|rival| rival.burst_price != reservation.burst_price).then(|| {
                format!(
                    "the burst_per_gpu_hour of this [[reservation]] can never apply: {}. Move it up, end what hides it \
                     with `until`, or remove that price. The GPUs and the fees of reservations add up",
                    hidden_by("[[reservation]]", &lines)
                )
            })
        }
    }
}

/// Each with its line.
pub(super) fn prices(config: &Config) -> Vec<(usize, String)> {
    let mut faults = Vec::new();
    for (position, rate) in config.rates.iter().enumerate() {
        faults.extend(rate_fault(rate, &config.rates[..position]).map(|fault| (rate.line, fault)));
    }
    for (position, reservation) in config.reservations.iter().enumerate() {
        let fault = reservation_fault(reservation, &config.reservations[..position], config);
        faults.extend(fault.map(|fault| (reservation.line, fault)));
    }
    faults
}
