//! A statement's forms. Everything here is pure, and keeps a name as text in whatever it writes.

pub mod explanation;
pub mod focus;
pub mod groups;
pub mod html;
pub mod numbers;
pub mod sheet;
pub mod statement_sheet;
pub mod table;
pub mod view_sheets;
pub mod words;

use crate::{Statement, TenantStatement};

/// The whole statement, or what `tenant` may see of it.
pub fn json(statement: &Statement, tenant: Option<&str>) -> serde_json::Result<String> {
    let text = match tenant {
        Some(tenant) => serde_json::to_string_pretty(&TenantStatement::new(statement.clone(), tenant))?,
        None => serde_json::to_string_pretty(statement)?,
    };
    Ok(text + "\n")
}
