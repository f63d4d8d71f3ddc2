//! `gpuledger imports`, and what is said after an import.

use std::time::SystemTime;

use gpuledger_model::finding::in_words;
use gpuledger_model::text::printable;
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_model::zone::Zone;
use rust_decimal::Decimal;

use super::{Common, Listing, say};
use crate::billing::gpu_hours;
use crate::import::Parsed;
use crate::store::{Clipped, ImportCounts, PastImport};
use crate::terminal::{layout, number};

#[derive(clap::Args)]
pub struct ImportsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    #[arg(long, value_enum, default_value_t)]
    format: Listing,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Leave the ledger as if an import had never been made, unless a closed month has billed it
    Undo { id: i64 },
}

pub fn run(common: &Common, args: &ImportsArgs) -> anyhow::Result<()> {
    if let Some(Command::Undo { id }) = args.command {
        let PastImport { source, rows, .. } = common.existing_ledger()?.undo_import(id)?;
        return say(&format!("Import {id} is undone: {rows} rows from {}.", printable(&source)));
    }
    let imports = common.ledger_to_read()?.imports()?;
    let row = |own: &PastImport| {
        let time = |time: Option<Timestamp>| time.map_or("-".to_owned(), |time| time.floor(1_000).to_string());
        let (id, rows, hours) = (own.id.to_string(), own.rows.to_string(), number(own.gpu_hours, 2));
        let billed_in = own.billed_in.map_or("-".to_owned(), String::from);
        vec![
            id,
            time(Some(own.imported)),
            rows,
            hours,
            time(own.start),
            time(own.end),
            billed_in,
            printable(&own.source),
        ]
    };
    let header =
        ["Import", "Made", "Rows", "GPU-hours", "From", "Until", "Billed in", "Source"].map(str::to_owned).into();
    args.format.print(&imports, || match imports.len() {
        0 => "Nothing has been imported.\n".to_owned(),
        _ => layout(header, imports.iter().map(row).collect(), 2..4) + "\n",
    })
}

/// What an import has done, in words.
pub fn summary(
    file: &str,
    parsed: &Parsed,
    counts: &ImportCounts,
    zone: Option<String>,
    billing_zone: &Zone,
) -> String {
    let ImportCounts {
        added,
        replaced,
        moved,
        unchanged,
        superseded,
        withdrawn,
        look_alikes,
        disputed,
        import_id,
        clipped,
    } = counts;
    let rows = parsed.rows.count;
    let mut lines =
        vec![format!("Read {rows} rows from {file}: {added} added, {replaced} replaced, {unchanged} already known.")];
    if let Some(during) = &parsed.rows.during {
        let [first, last] = [during.start, during.start.max(during.end + -1)].map(|time| Month::of(time, billing_zone));
        let months = if first == last { format!("in {first}") } else { format!("from {first} to {last}") };
        lines.push(format!("They hold {} GPU-hours {months}.", gpu_hours(parsed.rows.part_ms)));
        lines.extend(zone);
        if during.end > SystemTime::now().into() {
            lines.push(format!("Warning: they reach into the future, until {}.", during.end));
        }
    }
    lines.push(format!("Fields: {}.", parsed.mapping));
    lines.extend(parsed.notes.iter().cloned());
    if *superseded > 0 {
        lines.push(format!("{superseded} rows gave way to a later row of the file with the same id."));
    }
    if *withdrawn > 0 {
        lines.push(format!("This file was imported before with other options; those {withdrawn} rows are withdrawn."));
    }
    if *moved > 0 {
        lines.push(format!("Warning: {moved} rows replaced a job with another start. If ids are row numbers, use --set id= to ignore them."));
    }
    if *look_alikes > 0 {
        lines.push(format!("Warning: {look_alikes} rows have the tenant, times and GPUs of a stored job, and differ in another field. Both count."));
    }
    if *disputed > 0 {
        lines.push(format!("Warning: {disputed} rows are in an earlier import with another tenant, model, node or time. That one stands until it is undone."));
    }
    lines.extend(clipping(clipped));
    lines.extend(import_id.map(|id| format!("This is import {id}. `gpuledger imports undo {id}` takes it back.")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn clipping(clipped: &Clipped) -> impl Iterator<Item = String> {
    let Clipped { counted_gpu_hours: counted, nodes, without_node, other_cluster, other_source } = clipped;
    let all: Decimal = nodes.iter().map(|own| own.1).sum();
    let each = in_words(nodes.iter().map(|(node, hours)| format!("{node} {hours}")));
    let lines = [
        (
            nodes.len(),
            format!("Clipped {all} GPU-hours that were metered already ({each}). {counted} GPU-hours count."),
        ),
        (
            *without_node,
            format!(
                "Warning: {without_node} rows are from a time in which GPUs were metered, and name no node, so they were not clipped."
            ),
        ),
        (
            *other_cluster,
            format!(
                "Warning: {other_cluster} rows were not clipped, as their node was metered in a cluster of another name. If it is the same, undo this and give the exporter's cluster."
            ),
        ),
        (
            *other_source,
            format!("Warning: {other_source} rows have the node and time of an import of another sort. Both count."),
        ),
    ];
    lines.into_iter().filter(|line| line.0 > 0).map(|line| line.1)
}
