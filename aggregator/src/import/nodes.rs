//! Reads a cell that lists several nodes: `n1,n2`, `n[1-2]`, `n1;n2`, `n1+n2`, `n1 n2` or `['n1', 'n2']`.

use gpuledger_model::config::host_list;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_service::tabular::cell::is_absent;

const MAX_NODES_IN_CELL: usize = 10_000;
const SEPARATORS: [char; 4] = [',', ';', '+', '|'];

/// Returns the nodes that a cell lists. The result is empty if the cell has one plain name, or none.
pub(super) fn parse_list(cell: &str) -> Result<Vec<String>, String> {
    let has_list_marks = cell.contains(SEPARATORS) || cell.contains(['[', ']', '{', '}']);
    // "Node 7" is one name.
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let has_several_words = cell.contains(char::is_whitespace) && !cell.split_whitespace().any(is_number);
    if !(has_list_marks || has_several_words) || is_absent(cell) {
        return Ok(Vec::new());
    }

    let within = |open, close| cell.strip_prefix(open)?.strip_suffix(close);
    let patterns = within('[', ']').or(within('{', '}')).unwrap_or(cell);
    // A comma inside brackets belongs to a range, as in n[1,2].
    let mut depth = 0;
    let is_separator = |character: char| {
        depth += i32::from(character == '[') - i32::from(character == ']');
        depth == 0 && (SEPARATORS.contains(&character) || character.is_whitespace())
    };
    let mut nodes = Vec::new();
    for pattern in patterns
        .split(is_separator)
        .map(|pattern| pattern.trim_matches(['\'', '"']))
        .filter(|pattern| !pattern.is_empty())
    {
        nodes.extend(host_list::expand(pattern, MAX_NODES_IN_CELL).ok_or_else(not_a_list)?);
        if nodes.len() > MAX_NODES_IN_CELL {
            return Err(not_a_list());
        }
    }

    let is_name = |node: &String| node.len() <= MAX_TEXT_BYTES && !node.contains(['{', '}']) && !is_number(node);
    if nodes.is_empty() || !nodes.iter().all(is_name) {
        return Err(not_a_list());
    }
    Ok(nodes)
}

fn not_a_list() -> String {
    format!("is neither a node nor a list of up to {MAX_NODES_IN_CELL} nodes; write n1,n2 or n[1-2]")
}

#[cfg(test)]
mod tests {
    use super::parse_list;

    #[test]
    fn a_list_has_many_spellings_and_a_name_is_no_list() {
        for cell in ["n1,n2", "n1, n2,", "n[1-2]", "n[1,2]", "n1;n2", "n1+n2", "n1 n2", "['n1', 'n2']", "{n1,n2}"] {
            assert_eq!(parse_list(cell).unwrap(), ["n1", "n2"], "{cell}");
        }
        for cell in ["", "n1", "gpu-01.example.com", "Node 7", "None assigned"] {
            assert_eq!(parse_list(cell), Ok(Vec::new()), "{cell}");
        }
        for cell in ["n[1-2", "n[2-1]", "n[1-99999]", "n{1..2}", "n1,2", ","] {
            assert!(parse_list(cell).is_err(), "{cell}");
        }
    }
}
