//! `gpuledger imports` lists imports and backfills, or undoes one.

use gpuledger_billing::render::numbers::number;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_model::time::Timestamp;

use super::import_summary::{describe_gain, row_count};
use super::{CommonArgs, ListFormat, print_line};
use crate::ledger::{PastImport, UndoCommand, UndoOutcome};

/// The arguments of `gpuledger imports`.
#[derive(clap::Args)]
pub struct ImportsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the list in this format
    #[arg(long, value_enum, default_value_t)]
    format: ListFormat,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Leave the ledger as if an import had never been made. A closed month gets a correction
    Undo {
        /// Undo the import with this number, which `gpuledger imports` lists
        id: i64,
        /// Show what would change, by month and tenant, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(common: &CommonArgs, args: &ImportsArgs) -> anyhow::Result<()> {
    if let Some(Command::Undo { id, dry_run }) = args.command {
        let UndoOutcome { import, gain } =
            common.existing_ledger()?.undo_import(UndoCommand { import_id: id, dry_run })?;
        let verb = if dry_run { "would be" } else { "is" };
        let source = printable(&import.source);
        return print_line(&format!(
            "Import {id} {verb} undone: {} from {source}.\n{}",
            row_count(import.rows),
            describe_gain(&gain, dry_run)
        ));
    }
    let imports = common.ledger_to_read()?.imports()?;
    args.format.print(&imports, || table(&imports))
}

fn table(imports: &[PastImport]) -> String {
    if imports.is_empty() {
        return "Nothing has been imported.\n".to_owned();
    }
    let row = |import: &PastImport| {
        let time = |time: Option<Timestamp>| time.map_or("-".to_owned(), |time| time.floor(1_000).to_string());
        vec![
            import.id.to_string(),
            time(Some(import.imported)),
            import.rows.to_string(),
            import.replaced_rows.to_string(),
            number(import.gpu_hours, 2),
            time(import.start),
            time(import.end),
            printable(&import.source),
        ]
    };
    let header =
        ["Import", "Made", "Rows", "Replaced", "GPU-hours", "From", "Until", "Source"].map(str::to_owned).into();
    layout(header, imports.iter().map(row).collect(), 2..5) + "\n"
}
