//! What imports do to the ledger.

mod backfill;
mod clipping;
mod files;
mod formats;
mod gres_types;
mod other_spellings;
mod rows;
mod sacct;
mod sacct_forms;
mod sequences;
mod undoing;

use crate::commands::TestFolder;

/// Returns each tenant's GPU-hours in a month, as "a 10, b 2.5".
#[track_caller]
fn hours(folder: &TestFolder, month: &str) -> String {
    let statement = folder.json(&format!("report --month {month}"));
    let tenant = |tenant: &serde_json::Value| {
        let hours: rust_decimal::Decimal = tenant["gpu_hours"].as_str().unwrap().parse().unwrap();
        format!("{} {}", tenant["tenant"].as_str().unwrap(), hours.normalize())
    };
    statement["tenants"].as_array().unwrap().iter().map(tenant).collect::<Vec<_>>().join(", ")
}

/// Returns a folder whose ledger has imported `text` as the file `first`.
fn with_import(text: &str) -> TestFolder {
    let folder = TestFolder::new("", []);
    folder.write("first", text);
    folder.run("import first");
    folder
}
