//! OpenCost's filter language, without `|` and brackets, and its older lists such as `filterNamespaces`.

use super::property::{Property, Values};

const SYNTAX: &str = "expected terms such as namespace:\"a\",\"b\" or label[app]!:\"c\", joined by +; \
    | and brackets are not supported";

/// Each parameter that is a list, with its property. The items of the last two name a label or an annotation themselves.
pub(super) const LISTS: [(&str, &str); 14] = [
    ("filterClusters", "cluster"),
    ("filterNodes", "node"),
    ("filterNamespaces", "namespace"),
    ("filterControllerKinds", "controllerKind"),
    ("filterControllers", "controllerName"),
    ("filterPods", "pod"),
    ("filterContainers", "container"),
    ("filterDepartments", "department"),
    ("filterEnvironments", "environment"),
    ("filterOwners", "owner"),
    ("filterProducts", "product"),
    ("filterTeams", "team"),
    ("filterLabels", "label"),
    ("filterAnnotations", "annotation"),
];

type Test = fn(&str, &str) -> bool;

struct Term {
    property: Property,
    negated: bool,
    test: Test,
    values: Vec<String>,
}

/// It admits what one term of each clause admits.
pub(super) struct Filter(Vec<Vec<Term>>);

impl Term {
    fn admits(&self, values: &Values) -> bool {
        let value = self.property.of(values).unwrap_or_else(|| super::allocation::UNALLOCATED.to_owned());
        self.values.iter().any(|wanted| (self.test)(&value, wanted)) != self.negated
    }
}

/// An item of one of the [`LISTS`].
fn list_item(property: &str, item: &str) -> Result<Term, String> {
    let (property, wanted) = match (property, item.split_once(':')) {
        ("label" | "annotation", Some((name, value))) => (format!("{property}:{}", name.trim()), value.trim()),
        ("label" | "annotation", None) => return Err("expected NAME:VALUE".to_owned()),
        ("controllerName", Some(_)) => ("controller".to_owned(), item),
        _ => (property.to_owned(), item),
    };
    let test: Test = |value, wanted| wanted.strip_suffix('*').map_or(value == wanted, |start| value.starts_with(start));
    Ok(Term { property: property.parse()?, negated: false, test, values: vec![wanted.to_owned()] })
}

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
            terms.push(vec![own]);
            text = rest;
        }
    }

    /// Admits from now on only what one of `items` fits, unless there are none.
    pub fn add_list<'a>(&mut self, property: &str, items: impl Iterator<Item = &'a str>) -> Result<(), String> {
        let clause = items.map(|item| list_item(property, item)).collect::<Result<Vec<_>, _>>()?;
        if !clause.is_empty() {
            self.0.push(clause);
        }
        Ok(())
    }

    pub fn properties(&self) -> impl Iterator<Item = &Property> {
        self.0.iter().flatten().map(|term| &term.property)
    }

    pub fn properties_mut(&mut self) -> impl Iterator<Item = &mut Property> {
        self.0.iter_mut().flatten().map(|term| &mut term.property)
    }

    pub fn admits(&self, values: &Values) -> bool {
        self.0.iter().all(|clause| clause.iter().any(|term| term.admits(values)))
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
