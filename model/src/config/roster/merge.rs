//! Merges a roster's appendix into the ordinary tables. Each value keeps its position, so errors still find its row.

use std::collections::HashMap;

use rust_decimal::Decimal;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::appendix::KEY;
use crate::config::ConfigError;
use crate::config::error::Source;

type Item<'a> = Spanned<DeValue<'a>>;

/// The keys whose values are equal if they are the same number, however that is written.
const NUMERIC_KEYS: [&str; 3] = ["budget", "discount", "gpu_quota"];

/// Parses a configuration's TOML, with the entries of its roster among those that were written.
pub(in crate::config) fn parse_merged<'a>(source: &Source<'a>) -> Result<Spanned<DeTable<'a>>, ConfigError> {
    let mut root = DeTable::parse(source.text).map_err(|error| source.toml_error(&error))?;
    if source.roster.is_none() {
        return Ok(root);
    }
    let Some(DeValue::Table(lists)) = root.get_mut().remove(KEY).map(Spanned::into_inner) else { return Ok(root) };
    for (key, list) in lists {
        let name: &str = key.get_ref();
        let span = list.span();
        let from_roster = items(name, list, source)?;
        let written = root.get_mut().remove(name).map(|list| items(name, list, source)).transpose()?;
        let mut merged = written.unwrap_or_default();
        if name == "tenant" {
            merged = merge_tenants(merged, from_roster, source)?;
        } else {
            merged.extend(from_roster);
        }
        root.get_mut().insert(key, Spanned::new(span, DeValue::Array(merged.into_iter().collect())));
    }
    Ok(root)
}

fn items<'a>(key: &str, list: Item<'a>, source: &Source) -> Result<Vec<Item<'a>>, ConfigError> {
    let offset = list.span().start;
    match list.into_inner() {
        DeValue::Array(items) => Ok(items.into_iter().collect()),
        _ => Err(source.error_at(offset, &format!("`{key}` must be a list"))),
    }
}

fn name_of<'t>(tenant: &'t Item) -> Option<(&'t str, usize)> {
    let name = tenant.get_ref().get("name")?;
    Some((name.get_ref().as_str()?, name.span().start))
}

/// Lists the written tenants before the roster's, since the first match wins. A written entry that has no `match` only
/// adds keys to the roster's tenant, so it must not change the order of the roster's rules.
fn merge_tenants<'a>(
    written: Vec<Item<'a>>,
    from_roster: Vec<Item<'a>>,
    source: &Source,
) -> Result<Vec<Item<'a>>, ConfigError> {
    let mut positions = HashMap::new();
    let mut lower_case_names = HashMap::new();
    for (position, (name, offset)) in written.iter().enumerate().filter_map(|(at, entry)| Some((at, name_of(entry)?))) {
        positions.entry(name.to_owned()).or_insert(position);
        lower_case_names.insert(name.to_lowercase(), offset);
    }
    let mut first: Vec<Option<Item>> = written.into_iter().map(Some).collect();
    let mut after = Vec::new();
    for row in from_roster {
        let (name, offset) = name_of(&row).unwrap_or_default();
        let Some((position, mut entry)) = positions.get(name).and_then(|&at| Some((at, first[at].take()?))) else {
            if let Some(&other) = lower_case_names.get(&name.to_lowercase()) {
                let line = source.line_of(other);
                let message = format!("{name:?} differs only in case from the tenant on line {line}; spell them alike");
                return Err(source.error_at(offset, &message));
            }
            after.push(row);
            continue;
        };
        let has_match = entry.get_ref().get("match").is_some();
        let name = name.to_owned();
        if let (DeValue::Table(written), DeValue::Table(row)) = (entry.get_mut(), row.into_inner()) {
            merge_keys(&name, written, row, source)?;
        }
        if has_match {
            first[position] = Some(entry);
        } else {
            after.push(entry);
        }
    }
    Ok(first.into_iter().flatten().chain(after).collect())
}

fn merge_keys<'a>(name: &str, written: &mut DeTable<'a>, row: DeTable<'a>, source: &Source) -> Result<(), ConfigError> {
    for (key, value) in row {
        let is_spelled_center = key.get_ref() == "cost_centre" && written.contains_key("cost_center");
        let written_key: &str = if is_spelled_center { "cost_center" } else { key.get_ref() };
        let Some(existing) = written.get_mut(written_key) else {
            written.insert(key, value);
            continue;
        };
        let offset = value.span().start;
        if let DeValue::Array(list) = existing.get_mut() {
            for item in items(written_key, value, source)? {
                let text = item.get_ref().as_str();
                if text.is_none() || !list.iter().any(|other| other.get_ref().as_str() == text) {
                    list.push(item);
                }
            }
        } else if comparable(written_key, existing, source) != comparable(written_key, &value, source) {
            let message = format!(
                "`{written_key}` of {name:?} is {} here, and {} on line {}; make them agree, or remove one",
                source.text[value.span()].lines().next().unwrap_or_default(),
                source.text[existing.span()].lines().next().unwrap_or_default(),
                source.line_of(existing.span().start),
            );
            return Err(source.error_at(offset, &message));
        }
    }
    Ok(())
}

fn comparable(key: &str, value: &Item, source: &Source) -> String {
    let text = value.get_ref().as_str().unwrap_or(&source.text[value.span()]);
    match Decimal::from_str_exact(text.trim_end_matches('%').trim()) {
        Ok(number) if NUMERIC_KEYS.contains(&key) => number.normalize().to_string(),
        _ => text.to_owned(),
    }
}
