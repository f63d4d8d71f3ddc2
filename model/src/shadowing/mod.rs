//! Decides whether an entry is shadowed: whether, in a list where the first match wins, it can never be first.
//!
//! Rates and tenant rules are such lists, and an entry that can never win is almost certainly a mistake in a bill.
//! Several earlier entries may shadow one between them, so comparing entries in pairs is not enough.
//!
//! The search takes an example of what the entry matches, and asks which earlier entry wins that example. The next
//! example must escape that rival, either by its time or by one of its texts, and each possibility is tried. If the
//! search reaches an example that no earlier entry wins, the entry can win. If it runs out of examples, the rivals
//! that it met shadow the entry together.

mod text_search;

use std::collections::{BTreeMap, BTreeSet};

use self::text_search::{Budget, TextSet, Undecided};
use crate::text::join_with_and;
use crate::time::Timestamp;
use crate::values::{Glob, Period};

/// The most search steps for one entry. An entry that needs more is assumed to be able to win.
const MAX_STEPS: usize = 10_000;
/// The most rivals on one path of the search, which recurses once for each.
const MAX_RIVALS: usize = 256;

/// Everything that an entry matches, less what the search has ruled out.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    /// The values that each key can have. An example has no other key.
    pub texts: BTreeMap<&'a str, TextSet>,
    period: Period,
    avoided_periods: Vec<Period>,
}

/// One workload, or one kind of usage, at one time.
#[derive(Clone)]
pub(crate) struct Example<'a> {
    pub texts: BTreeMap<&'a str, String>,
    pub at: Timestamp,
}

/// An earlier entry that wins an example.
pub(crate) struct Rival<'a> {
    pub line: usize,
    pub patterns: Vec<(&'a str, &'a Glob)>,
    pub period: Period,
}

/// The answer of the search for one entry.
pub(crate) enum Verdict<'a> {
    CanWin,
    /// The entry's pattern for this key matches no value that the key can have.
    MatchesNothing(&'a str),
    /// The entries on these lines shadow it.
    Shadowed(BTreeSet<usize>),
}

impl<'a> Scope<'a> {
    pub fn new(period: Period) -> Self {
        Scope { texts: BTreeMap::new(), period, avoided_periods: Vec::new() }
    }

    /// Requires that the key has a value, and that `pattern` matches it.
    pub fn require(&mut self, key: &'a str, pattern: &str) {
        self.texts.entry(key).or_default().matching.extend(pattern.parse());
    }

    /// Decides whether the entry can win. `first_match` gives the earlier entry that wins an example, if there is one.
    pub fn verdict(&self, first_match: impl Fn(&Example) -> Option<Rival<'a>>) -> Verdict<'a> {
        let mut search = Search { first_match, budget: Budget(MAX_STEPS), rivals: BTreeSet::new() };
        let mut example = Example { texts: BTreeMap::new(), at: self.start() };
        for (&key, texts) in &self.texts {
            match texts.example(&mut search.budget) {
                Ok(Some(text)) => example.texts.insert(key, text),
                Ok(None) => return Verdict::MatchesNothing(key),
                Err(Undecided) => return Verdict::CanWin,
            };
        }
        match search.can_win(self, &example, 0) {
            Ok(false) => Verdict::Shadowed(search.rivals),
            Ok(true) | Err(Undecided) => Verdict::CanWin,
        }
    }

    fn start(&self) -> Timestamp {
        self.period.from.unwrap_or(Timestamp(i64::MIN))
    }

    /// Returns a time in the scope that is in no avoided period. If there is any such time, one is at the start of the
    /// scope or at the end of an avoided period.
    fn free_time(&self) -> Option<Timestamp> {
        let is_avoided = |time: Timestamp| self.avoided_periods.iter().any(|period| period.contains(time));
        let mut candidates = self.avoided_periods.iter().filter_map(|period| period.until).chain([self.start()]);
        candidates.find(|&time| self.period.contains(time) && !is_avoided(time))
    }
}

struct Search<F> {
    first_match: F,
    budget: Budget,
    rivals: BTreeSet<usize>,
}

impl<'a, F: Fn(&Example) -> Option<Rival<'a>>> Search<F> {
    /// Returns whether anything in `scope` is left to the entry. `example` must be in `scope`.
    fn can_win(&mut self, scope: &Scope<'a>, example: &Example<'a>, depth: usize) -> Result<bool, Undecided> {
        let Some(rival) = (self.first_match)(example) else { return Ok(true) };
        self.budget.spend()?;
        if depth == MAX_RIVALS {
            return Err(Undecided);
        }
        self.rivals.insert(rival.line);

        let mut at_other_times = scope.clone();
        at_other_times.avoided_periods.push(rival.period);
        if let Some(at) = at_other_times.free_time()
            && self.can_win(&at_other_times, &Example { at, ..example.clone() }, depth + 1)?
        {
            return Ok(true);
        }
        for (key, glob) in rival.patterns {
            let mut narrowed = scope.clone();
            let texts = narrowed.texts.entry(key).or_default();
            texts.avoiding.push(glob.clone());
            if let Some(text) = texts.example(&mut self.budget)? {
                let mut example = example.clone();
                example.texts.insert(key, text);
                if self.can_win(&narrowed, &example, depth + 1)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// Returns a clause that says which entries shadow one. `kind` is what such an entry is called.
pub(crate) fn shadowed_by(kind: &str, lines: &BTreeSet<usize>) -> String {
    let places = join_with_and(lines.iter().map(|line| format!("line {line}")));
    match lines.len() {
        1 => format!("the {kind} on {places} comes first and covers all that it matches, on all its dates"),
        _ => format!("the entries on {places} come first and together cover all that it matches, on all its dates"),
    }
}
