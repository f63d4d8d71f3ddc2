//! OpenCost's filter language, without `|` and brackets.

use super::property::{Property, Values};

const SYNTAX: &str = "expected terms such as namespace:\"a\",\"b\" or label[app]!:\"c\", joined by +; \
    | and brackets are not supported";

type Test = fn(&str, &str) -> bool;

struct Term {
    property: Property,
    negated: bool,
    test: Test,
    values: Vec<String>,
}

pub(super) struct Filter(Vec<Term>);

/// The term at the start of `text`, and the rest.
fn term(text: &str) -> Result<(Term, &str), String> {
    let (front, mut rest) = text.split_at(text.find('"').ok_or(SYNTAX)?);
    let front = front.trim().strip_suffix(':').filter(|own| !own.contains(['|', '('])).ok_or(SYNTAX)?;
    let (name, operator) = front.split_at(front.trim_end_matches(['!', '<', '~', '>']).len());
    let test: Test = match operator.trim_start_matches('!') {
        "" => |own, wanted| own == wanted,
        "~" => |own, wanted| own.contains(wanted),
        "<~" => |own, wanted| own.starts_with(wanted),
        "~>" => |own, wanted| own.ends_with(wanted),
        _ => return Err(SYNTAX.to_owned()),
    };
    let mut values = Vec::new();
    loop {
        let (value, after) = rest.strip_prefix('"').and_then(|own| own.split_once('"')).ok_or(SYNTAX)?;
        values.push(value.to_owned());
        match after.trim_start().strip_prefix(',') {
            Some(more) => rest = more.trim_start(),
            None => {
                let property = name.trim().trim_end_matches(']').replacen('[', ":", 1).parse()?;
                return Ok((Term { property, negated: operator.starts_with('!'), test, values }, after));
            }
        }
    }
}

impl Filter {
    pub fn parse(mut text: &str) -> Result<Filter, String> {
        let mut terms = Vec::new();
        loop {
            // A `+` that was not escaped arrives as a space.
            text = text.trim_start_matches([' ', '+']);
            if text.is_empty() {
                return Ok(Filter(terms));
            }
            let (own, rest) = term(text)?;
            terms.push(own);
            text = rest;
        }
    }

    pub fn properties(&self) -> impl Iterator<Item = &Property> {
        self.0.iter().map(|own| &own.property)
    }

    pub fn admits(&self, values: &Values) -> bool {
        self.0.iter().all(|term| {
            let own = term.property.of(values).unwrap_or_else(|| super::allocation::UNALLOCATED.to_owned());
            term.values.iter().any(|wanted| (term.test)(&own, wanted)) != term.negated
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_hold_together_and_values_are_alternatives() {
        let values = [("namespace", "vision-a"), ("label:app", "x+y"), ("controller", "Job/fit")];
        let values: Values = values.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))).into();
        for (text, admitted) in [
            ("", true),
            (r#"namespace:"b", "vision-a""#, true),
            (r#"namespace:"vision""#, false),
            (r#"namespace<~:"vision"+label[app]:"x+y""#, true),
            (r#"namespace~>:"-a" label[app]!:"x+y""#, false),
            (r#"controllerKind:"job"+controllerName!~:"x""#, true),
            (r#"pod:"__unallocated__""#, true),
        ] {
            assert_eq!(Filter::parse(text).unwrap().admits(&values), admitted, "{text}");
        }
        for text in [r#"pod:"a"|pod:"b""#, r#"(pod:"a")"#, "pod:a", r#"pod:"a"#, r#"pod<:"a""#, r#"colour:"a""#] {
            assert!(Filter::parse(text).is_err(), "{text}");
        }
    }
}
