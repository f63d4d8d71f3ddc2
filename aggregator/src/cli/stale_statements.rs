//! Removes what an earlier `report --split` wrote for tenants that are no longer on the month's statement.
//!
//! A file counts as ours only if it has the name that `--split` gives a tenant's statement of that month, and also
//! holds such a statement. Any other file stays.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Context;
use gpuledger_billing::journal;
use gpuledger_model::time::Month;
use serde_json::Value;

use crate::ledger::statement_files::{Format, file_name};
use crate::store::parquet_column;

/// The columns by which a table of lines is recognised.
struct KeyColumns {
    /// A column that only gpuledger writes.
    marker: &'static str,
    tenant: &'static str,
}

/// The key columns of a statement's rows, and those of FOCUS.
const KEY_COLUMNS: [KeyColumns; 2] = [
    KeyColumns { marker: "corrects_line", tenant: "tenant" },
    KeyColumns { marker: "x_LineId", tenant: "SubAccountId" },
];

/// Removes the month's statements in `format` for which `is_stale` holds. It is given a tenant's name as [`file_name`]
/// writes it.
pub fn remove(folder: &Path, month: Month, format: Format, is_stale: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    let prefix = format!("{month}-");
    let suffix = format!(".{}", format.extension());
    let cannot_list = || format!("cannot list {}", folder.display());
    for entry in fs::read_dir(folder).with_context(cannot_list)? {
        let entry = entry.with_context(cannot_list)?;
        let name = entry.file_name();
        let Some(stem) = name.to_str().and_then(|name| name.strip_prefix(&prefix)?.strip_suffix(&suffix)) else {
            continue;
        };
        if !is_stale(stem) || !entry.file_type().is_ok_and(|kind| kind.is_file()) {
            continue;
        }
        let path = entry.path();
        if fs::read(&path).is_ok_and(|bytes| holds_statement(&bytes, month, format, stem)) {
            fs::remove_file(&path)
                .with_context(|| format!("cannot remove {}, which is out of date", path.display()))?;
            eprintln!("note: removed {}, since its tenant has nothing in {month} any more", path.display());
        }
    }
    Ok(())
}

/// Returns whether `bytes` are the statement of the one tenant whose file has this `stem`.
fn holds_statement(bytes: &[u8], month: Month, format: Format, stem: &str) -> bool {
    // A name with special characters is escaped in the text, so it cannot be searched for. But the name of its file
    // ends in a hash that nobody would type, which is proof enough.
    let is_hashed = stem
        .rsplit_once('.')
        .is_some_and(|(_, hash)| hash.len() == 12 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let text = String::from_utf8_lossy(bytes);
    let tenants = match format {
        Format::Table => {
            let has_row = text.lines().any(|line| line.starts_with(&format!("{stem}  ")));
            return text.starts_with(&format!("Statement for {month} (")) && (is_hashed || has_row);
        }
        Format::Html => {
            let title = format!("<title>GPU statement {month}: ");
            let has_title = text.contains(&if is_hashed { title } else { format!("{title}{stem}</title>") });
            // Only a page of several tenants, or of a parent, has a front sheet that links to them.
            return has_title && !text.contains("href=\"#tenant-0\"");
        }
        Format::Json => tenants_in_json(bytes, month),
        Format::Csv | Format::Focus => tenants_in_csv(bytes),
        Format::Journal => tenants_in_journal(bytes),
        Format::Parquet | Format::FocusParquet => {
            let columns = KEY_COLUMNS.iter().find(|columns| parquet_column(bytes, columns.marker).is_ok());
            columns.and_then(|columns| parquet_column(bytes, columns.tenant).ok())
        }
    };
    tenants.is_some_and(|tenants| {
        tenants.len() == 1
            && tenants.iter().any(|name| file_name(name) == stem || file_name(name.trim_start_matches('\'')) == stem)
    })
}

fn tenants_in_json(bytes: &[u8], month: Month) -> Option<BTreeSet<String>> {
    let json: Value = serde_json::from_slice(bytes).ok()?;
    let is_statement = json["month"] == month.to_string() && json.get("corrections_total").is_some();
    if !is_statement {
        return None;
    }
    let tenants = json["tenants"].as_array()?;
    tenants.iter().map(|tenant| tenant["tenant"].as_str().map(str::to_owned)).collect()
}

fn tenants_in_journal(bytes: &[u8]) -> Option<BTreeSet<String>> {
    let mut reader = csv::Reader::from_reader(bytes);
    let header = reader.headers().ok()?;
    if !header.iter().eq(journal::column_names()) {
        return None;
    }
    let column = header.iter().position(|name| name == "tenant")?;
    reader.records().map(|row| Some(row.ok()?.get(column)?.to_owned())).collect()
}

fn tenants_in_csv(bytes: &[u8]) -> Option<BTreeSet<String>> {
    let mut reader = csv::Reader::from_reader(bytes);
    let header = reader.headers().ok()?;
    if !header.iter().any(|name| KEY_COLUMNS.iter().any(|columns| columns.marker == name)) {
        return None;
    }
    let column = header.iter().position(|name| KEY_COLUMNS.iter().any(|columns| columns.tenant == name))?;
    reader.records().map(|row| Some(row.ok()?.get(column)?.to_owned())).collect()
}
