//! Finds a text that some patterns match and others do not. That tells whether patterns cover one another.
//!
//! All the patterns run side by side as automata, and a breadth-first search goes through their combined states. The
//! `glob` crate still decides whether one character fits `?`, a class or a letter.

use std::collections::{BTreeSet, HashSet, VecDeque};

use crate::values::Glob;

/// The search has used up its steps, so the answer is unknown.
#[derive(Debug)]
pub(crate) struct Undecided;

/// How many more steps a search may take. Some sets of patterns have exponentially many states.
pub(crate) struct Budget(pub usize);

impl Budget {
    pub fn spend(&mut self) -> Result<(), Undecided> {
        self.0 = self.0.checked_sub(1).ok_or(Undecided)?;
        Ok(())
    }
}

/// The texts that match every pattern in `matching` and none in `avoiding`.
#[derive(Clone, Default)]
pub(crate) struct TextSet {
    pub matching: Vec<Glob>,
    pub avoiding: Vec<Glob>,
    pub any_case: bool,
}

/// One step of a pattern's automaton.
enum Token {
    /// Any one character that this pattern matches.
    Character(Glob),
    Star,
    /// The next two tokens may be left out. `**/` is this, a star and a slash.
    SkipTwo,
    /// The pattern has matched.
    End,
}

/// For each pattern, the positions among its tokens that the text so far can have reached.
type State = Vec<BTreeSet<usize>>;

fn tokens(glob: &Glob) -> Result<Vec<Token>, Undecided> {
    let character = |pattern: &str| pattern.parse().map(Token::Character).map_err(|_| Undecided);
    let mut tokens = Vec::new();
    let mut rest = glob.as_str();
    while let Some(first) = rest.chars().next() {
        let after_directories = rest.trim_start_matches("**/");
        if after_directories.chars().all(|letter| letter == '*') {
            tokens.push(Token::Star);
            break;
        }
        if after_directories.len() < rest.len() {
            tokens.extend([Token::SkipTwo, Token::Star, character("/")?]);
            rest = after_directories;
            continue;
        }
        // The first member of a class may be `]`.
        let first_member = if rest.starts_with("[!") { 2 } else { 1 };
        let class_end = rest.char_indices().skip(first_member + 1).find(|&(_, letter)| letter == ']');
        let length = match (first, class_end) {
            ('[', Some((end, _))) => end + 1,
            ('[', None) => return Err(Undecided),
            _ => first.len_utf8(),
        };
        tokens.push(if first == '*' { Token::Star } else { character(&rest[..length])? });
        rest = &rest[length..];
    }
    tokens.push(Token::End);
    Ok(tokens)
}

/// Adds `position`, and those that follow from it without a character.
fn reach(tokens: &[Token], position: usize, reached: &mut BTreeSet<usize>) {
    let mut pending = vec![position];
    while let Some(position) = pending.pop() {
        reached.insert(position);
        match tokens[position] {
            Token::Star => pending.push(position + 1),
            Token::SkipTwo => pending.extend([position + 1, position + 3]),
            Token::Character(_) | Token::End => {}
        }
    }
}

impl TextSet {
    /// Returns any one text of the set, or `None` if the set is empty.
    pub fn example(&self, budget: &mut Budget) -> Result<Option<String>, Undecided> {
        if self.matching.iter().any(|glob| self.avoiding.contains(glob)) {
            return Ok(None);
        }
        // Most patterns match their own text, and then no search is needed.
        match self.matching.iter().map(Glob::as_str).find(|text| self.contains(text)) {
            Some(text) => Ok(Some(text.to_owned())),
            None => self.search(budget),
        }
    }

    fn matches(&self, glob: &Glob, text: &str) -> bool {
        if self.any_case { glob.matches_in_any_case(text) } else { glob.matches(text) }
    }

    fn contains(&self, text: &str) -> bool {
        self.matching.iter().all(|glob| self.matches(glob, text))
            && !self.avoiding.iter().any(|glob| self.matches(glob, text))
    }

    /// Returns one character for each range of characters that the patterns treat alike.
    fn alphabet(&self) -> BTreeSet<char> {
        let written = self.matching.iter().chain(&self.avoiding).flat_map(|glob| glob.as_str().chars());
        let in_both_cases = written.flat_map(|letter| [letter.to_ascii_lowercase(), letter.to_ascii_uppercase()]);
        let with_next = in_both_cases.flat_map(|letter| (letter..=char::MAX).take(2));
        with_next.chain(['\0']).collect()
    }

    fn step(&self, tokens: &[Token], positions: &BTreeSet<usize>, letter: &str) -> BTreeSet<usize> {
        let mut reached = BTreeSet::new();
        for &position in positions {
            match &tokens[position] {
                Token::Star => reach(tokens, position, &mut reached),
                Token::Character(glob) if self.matches(glob, letter) => reach(tokens, position + 1, &mut reached),
                _ => {}
            }
        }
        reached
    }

    fn search(&self, budget: &mut Budget) -> Result<Option<String>, Undecided> {
        let patterns: Vec<_> = self.matching.iter().chain(&self.avoiding).map(tokens).collect::<Result<_, _>>()?;
        let alphabet: Vec<String> = self.alphabet().into_iter().map(String::from).collect();
        let must_match = |index: usize| index < self.matching.len();
        let is_found = |state: &State| {
            let has_matched = |index: usize| state[index].contains(&(patterns[index].len() - 1));
            (0..patterns.len()).all(|index| has_matched(index) == must_match(index))
        };
        // A pattern that has reached its final star matches whatever follows.
        let is_hopeless = |state: &State| {
            let at_final_star = |index: usize| {
                state[index].iter().any(|&position| matches!(patterns[index][position..], [Token::Star, Token::End]))
            };
            (0..patterns.len())
                .any(|index| if must_match(index) { state[index].is_empty() } else { at_final_star(index) })
        };

        let mut start: State = vec![BTreeSet::new(); patterns.len()];
        for (tokens, positions) in patterns.iter().zip(&mut start) {
            reach(tokens, 0, positions);
        }
        let mut seen = HashSet::from([start.clone()]);
        let mut queue = VecDeque::from([(start, String::new())]);
        while let Some((state, text)) = queue.pop_front() {
            if is_found(&state) {
                return Ok(Some(text));
            }
            budget.spend()?;
            for letter in &alphabet {
                let next: State = patterns
                    .iter()
                    .zip(&state)
                    .map(|(tokens, positions)| self.step(tokens, positions, letter))
                    .collect();
                if !is_hopeless(&next) && seen.insert(next.clone()) {
                    queue.push_back((next, format!("{text}{letter}")));
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PATTERN: &str = r"(\*\*/)?(\*?(a|B|/|\?|\[aB\]|\[!a\]|\[a-c\]|\[\]\])){0,2}(\*|/\*\*|/\*\*/)?";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_search_returns_a_member_of_the_set_and_finds_one_whenever_a_short_one_exists(
            matching in PATTERN,
            avoiding in prop::collection::vec(PATTERN, 1..4),
            any_case in any::<bool>(),
        ) {
            let avoiding = avoiding.iter().map(|pattern| pattern.parse().unwrap()).collect();
            let texts = TextSet { matching: vec![matching.parse().unwrap()], avoiding, any_case };
            if let Some(text) = texts.search(&mut Budget(100_000)).unwrap() {
                prop_assert!(texts.contains(&text), "{text:?}");
            } else {
                let mut candidates = vec![String::new()];
                for _ in 0..=4 {
                    prop_assert_eq!(candidates.iter().find(|text| texts.contains(text)), None);
                    candidates = candidates.iter().flat_map(|text| "aAbB/]z".chars().map(move |letter| format!("{text}{letter}"))).collect();
                }
            }
        }
    }
}
