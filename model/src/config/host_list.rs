//! Expands host lists such as `gpu[01-16,20]`. The existing crates either drop leading zeros or have no size limit.

const MAX_LIST_BYTES: usize = 1_024;

fn is_literal(text: &str) -> bool {
    !text.contains(|character: char| character.is_whitespace() || "],*?".contains(character))
}

/// Returns the names that `list` stands for, or `None` if it is malformed or has more than `max_names`.
pub fn expand(list: &str, max_names: usize) -> Option<Vec<String>> {
    let Some((prefix, rest)) = list.split_once('[') else {
        return is_literal(list).then(|| vec![list.to_owned()]);
    };
    if !is_literal(prefix) || list.len() > MAX_LIST_BYTES {
        return None;
    }
    let (ranges, rest) = rest.split_once(']')?;
    let suffixes = expand(rest, max_names)?;

    let mut names = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.trim().len();
        let first: u64 = first.trim().parse().ok()?;
        let last: u64 = last.trim().parse().ok()?;
        if first > last {
            return None;
        }
        for number in first..=last {
            names.extend(suffixes.iter().map(|suffix| format!("{prefix}{number:0width$}{suffix}")));
            if names.len() > max_names {
                return None;
            }
        }
    }
    Some(names)
}

/// Like [`expand`], for several lists with commas between them: `gpu[01-04,07],big1`.
pub fn expand_all(lists: &str, max_names: usize) -> Option<Vec<String>> {
    let mut depth = 0;
    let is_separator = |character: char| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        character == ',' && depth == 0
    };
    let mut names = Vec::new();
    for list in lists.split(is_separator) {
        names.extend(expand(list, max_names.saturating_sub(names.len()))?);
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_zeros_and_multiply_within_a_bound() {
        assert_eq!(expand("r[1,3]-n[09-10].lab", 4).unwrap(), ["r1-n09.lab", "r1-n10.lab", "r3-n09.lab", "r3-n10.lab"]);
        for list in ["n[1-5]", "n[1-99999999999]", "n[2-1]", "n[1", "n1]", "n[]", "n[a]", "a,b", "gpu*"] {
            assert_eq!(expand(list, 4), None, "{list}");
        }
    }
}
