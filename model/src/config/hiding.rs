//! Decides whether an entry of a list in which the first match wins can ever win.
//!
//! The search takes an example of what the entry is for, and asks which earlier entry wins it. The next example must
//! then escape that entry, by its time or by one of its texts, and each way is tried. If an example is left to the
//! entry, it can win. If none can be found, the earlier entries that were met hide it between them.

use std::collections::{BTreeMap, BTreeSet};

use super::Glob;
use super::text_search::{Budget, Texts, Undecided};
use crate::text::in_words;
use crate::time::Timestamp;

/// For one entry. One that needs more is taken to be able to win.
const MAX_STEPS: usize = 10_000;
/// The search recurses once for each of them.
const MAX_RIVALS: usize = 256;

/// An entry's `from` and `until`.
pub(crate) type Dates = [Option<Timestamp>; 2];

/// What an entry is for, less what the search has ruled out.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    /// By key. An example lacks every other key.
    pub texts: BTreeMap<&'a str, Texts>,
    dates: Dates,
    avoided_dates: Vec<Dates>,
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
    pub dates: Dates,
}

pub(crate) enum Verdict<'a> {
    CanWin,
    /// Its pattern for this key matches no value that the key can have.
    MatchesNothing(&'a str),
    /// By the entries on these lines.
    Hidden(BTreeSet<usize>),
}

impl<'a> Scope<'a> {
    pub fn new(dates: Dates) -> Self {
        Scope { texts: BTreeMap::new(), dates, avoided_dates: Vec::new() }
    }

    /// The key has a value, and `pattern` matches it.
    pub fn require(&mut self, key: &'a str, pattern: &str) {
        self.texts.entry(key).or_default().matching.extend(pattern.parse());
    }

    /// `first_match` gives the earlier entry that wins an example, if there is one.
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
            Ok(false) => Verdict::Hidden(search.rivals),
            Ok(true) | Err(Undecided) => Verdict::CanWin,
        }
    }

    fn start(&self) -> Timestamp {
        self.dates[0].unwrap_or(Timestamp(i64::MIN))
    }

    /// Time that is free begins where the scope does, or where an avoided interval ends.
    fn free_time(&self) -> Option<Timestamp> {
        let is_in = |time: Timestamp, dates: &Dates| time.is_within(dates[0], dates[1]);
        let mut candidates = self.avoided_dates.iter().filter_map(|dates| dates[1]).chain([self.start()]);
        candidates.find(|&time| is_in(time, &self.dates) && !self.avoided_dates.iter().any(|dates| is_in(time, dates)))
    }
}

struct Search<F> {
    first_match: F,
    budget: Budget,
    rivals: BTreeSet<usize>,
}

impl<'a, F: Fn(&Example) -> Option<Rival<'a>>> Search<F> {
    /// `example` is in `scope`.
    fn can_win(&mut self, scope: &Scope<'a>, example: &Example<'a>, depth: usize) -> Result<bool, Undecided> {
        let Some(rival) = (self.first_match)(example) else { return Ok(true) };
        self.budget.spend()?;
        if depth == MAX_RIVALS {
            return Err(Undecided);
        }
        self.rivals.insert(rival.line);

        let mut at_other_times = scope.clone();
        at_other_times.avoided_dates.push(rival.dates);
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

/// Says which entries hide one, as a clause. `what` is their kind.
pub(crate) fn hidden_by(what: &str, lines: &BTreeSet<usize>) -> String {
    let places = in_words(lines.iter().map(|line| format!("line {line}")));
    match lines.len() {
        1 => format!("the {what} on {places} comes first and covers all that it matches, on all its dates"),
        _ => format!("the entries on {places} come first and together cover all that it matches, on all its dates"),
    }
}
