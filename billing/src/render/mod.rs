//! Writes statements as tables, HTML, CSV, FOCUS and JSON.
//!
//! The names of tenants and workloads come from users, so each format escapes them in its own way.

pub(crate) mod combined_sheet;
pub mod explanation;
pub mod focus;
pub mod grants;
pub mod groups;
pub mod html;
pub mod numbers;
pub mod overview;
mod payers;
pub mod sheet;
pub mod statement_sheet;
pub mod table;
pub mod view_sheets;
pub mod words;

use crate::statement::{Statement, TenantStatement};

/// Writes the whole statement as JSON, or only what `tenant` may see of it.
pub fn json(statement: &Statement, tenant: Option<&str>) -> serde_json::Result<String> {
    let text = match tenant {
        Some(tenant) => serde_json::to_string_pretty(&TenantStatement::new(statement.clone(), tenant))?,
        None => serde_json::to_string_pretty(statement)?,
    };
    Ok(text + "\n")
}
