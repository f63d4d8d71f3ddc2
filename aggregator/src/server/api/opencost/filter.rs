//! OpenCost's filter language, without `|` and brackets, and its older lists such as `filterNamespaces`.

use super::property::{DimensionValues, Property, UNALLOCATED};

const SYNTAX_ERROR: &str = "expected terms such as namespace:\"a\",\"b\" or label[app]!:\"c\", joined by +; \
    | and brackets are not supported";

/// Compares a property's value, which is the first argument, with a wanted value.
type Comparison = fn(&str, &str) -> bool;

/// A condition on one property. Unless it is negated, it holds if the property matches any of the wanted values.
struct Term {
    property: Property,
    is_negated: bool,
    comparison: Comparison,
    wanted: Vec<String>,
}

/// A filter matches a row if at least one term in each of its clauses does.
pub(super) struct Filter {
    clauses: Vec<Vec<Term>>,
}

impl Term {
    fn matches(&self, values: &DimensionValues) -> bool {
        let value = self.property.value_in(values).unwrap_or_else(|| UNALLOCATED.to_owned());
        self.wanted.iter().any(|wanted| (self.comparison)(&value, wanted)) != self.is_negated
    }
}

/// Parses one item of a list such as `filterNamespaces`. An item of a list of labels or annotations names its own key.
fn parse_list_item(property: &str, item: &str) -> Result<Term, String> {
    let (property, wanted) = match (property, item.split_once(':')) {
        ("label" | "annotation", Some((name, value))) => (format!("{property}:{}", name.trim()), value.trim()),
        ("label" | "annotation", None) => return Err("expected NAME:VALUE".to_owned()),
        ("controllerName", Some(_)) => ("controller".to_owned(), item),
        _ => (property.to_owned(), item),
    };
    let comparison: Comparison = |value, wanted| match wanted.strip_suffix('*') {
        Some(prefix) => value.starts_with(prefix),
        None => value == wanted,
    };
    Ok(Term { property: property.parse()?, is_negated: false, comparison, wanted: vec![wanted.to_owned()] })
}

/// Parses the term at the start of `text`, such as `label[app]!~:"a","b"`, and returns it with the rest of the text.
fn parse_term(text: &str) -> Result<(Term, &str), String> {
    let (head, quoted) = text.split_at(text.find('"').ok_or(SYNTAX_ERROR)?);
    let head = head.trim().strip_suffix(':').ok_or(SYNTAX_ERROR)?;
    if head.contains(['|', '(']) {
        return Err(SYNTAX_ERROR.to_owned());
    }

    let (name, operator) = head.split_at(head.trim_end_matches(['!', '<', '~', '>']).len());
    let comparison: Comparison = match operator.trim_start_matches('!') {
        "" => |value, wanted| value == wanted,
        "~" => |value, wanted| value.contains(wanted),
        "<~" => |value, wanted| value.starts_with(wanted),
        "~>" => |value, wanted| value.ends_with(wanted),
        _ => return Err(SYNTAX_ERROR.to_owned()),
    };
    let (wanted, rest) = parse_quoted_values(quoted)?;

    // The filter language writes the property `label:app` as `label[app]`.
    let property = name.trim().trim_end_matches(']').replacen('[', ":", 1).parse()?;
    Ok((Term { property, is_negated: operator.starts_with('!'), comparison, wanted }, rest))
}

/// Parses the list at the start of `text`, such as `"a", "b"`, and returns it with the rest of the text.
fn parse_quoted_values(mut text: &str) -> Result<(Vec<String>, &str), String> {
    let mut values = Vec::new();
    loop {
        let (value, rest) = text.strip_prefix('"').and_then(|inside| inside.split_once('"')).ok_or(SYNTAX_ERROR)?;
        values.push(value.to_owned());
        match rest.trim_start().strip_prefix(',') {
            Some(next) => text = next.trim_start(),
            None => return Ok((values, rest)),
        }
    }
}

impl Filter {
    pub fn parse(mut text: &str) -> Result<Filter, String> {
        let mut clauses = Vec::new();
        loop {
            // A `+` that was not escaped arrives as a space.
            text = text.trim_start_matches([' ', '+']);
            if text.is_empty() {
                return Ok(Filter { clauses });
            }
            let (term, rest) = parse_term(text)?;
            clauses.push(vec![term]);
            text = rest;
        }
    }

    /// Also requires `property` to match one of `items`. An empty list requires nothing.
    pub fn add_list(&mut self, property: &str, items: &[String]) -> Result<(), String> {
        let clause = items.iter().map(|item| parse_list_item(property, item)).collect::<Result<Vec<_>, _>>()?;
        if !clause.is_empty() {
            self.clauses.push(clause);
        }
        Ok(())
    }

    pub fn properties(&self) -> impl Iterator<Item = &Property> {
        self.clauses.iter().flatten().map(|term| &term.property)
    }

    pub fn properties_mut(&mut self) -> impl Iterator<Item = &mut Property> {
        self.clauses.iter_mut().flatten().map(|term| &mut term.property)
    }

    pub fn matches(&self, values: &DimensionValues) -> bool {
        self.clauses.iter().all(|clause| clause.iter().any(|term| term.matches(values)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_term_must_match_and_the_values_of_a_term_are_alternatives() {
        let values = [("namespace", "vision-a"), ("label:app", "x+y"), ("controller", "Job/fit")];
        let values: DimensionValues = values.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))).into();
        for (text, expected) in [
            ("", true),
            (r#"namespace:"b", "vision-a""#, true),
            (r#"namespace:"vision""#, false),
            (r#"namespace<~:"vision"+label[app]:"x+y""#, true),
            (r#"namespace~>:"-a" label[app]!:"x+y""#, false),
            (r#"controllerKind:"job"+controllerName!~:"x""#, true),
            (r#"pod:"__unallocated__""#, true),
        ] {
            assert_eq!(Filter::parse(text).unwrap().matches(&values), expected, "{text}");
        }
        for text in [r#"pod:"a"|pod:"b""#, r#"(pod:"a")"#, "pod:a", r#"pod:"a"#, r#"pod<:"a""#, r#"colour:"a""#] {
            assert!(Filter::parse(text).is_err(), "{text}");
        }
    }
}
