//! Reads the output of Slurm's `sacct`, and gives a row for each run of a job, node and kind of GPU.
//!
//! [`table`] finds the records in tabular output, and [`document`] finds them in JSON or YAML. [`run`] then reads each
//! record.

mod columns;
mod document;
mod gres;
mod layout;
mod run;
mod table;
#[cfg(test)]
mod tests;
mod times;
mod tres;
mod type_name;

use std::collections::HashSet;

use gpuledger_model::ids::Digest;
use gpuledger_model::text;
use gpuledger_model::workload::WorkloadKind;

pub use self::gres::GresOptions;
use self::run::{Run, RunReader, Runs};
use super::tables::{Details, JobRow, TableBuilder};
use super::{Field, ImportError, Options, Parsed, Source};

/// Returns whether the file looks like `sacct`'s output, even in a form that [`parse`] will refuse.
pub fn recognise(bytes: &[u8]) -> bool {
    text::decode(bytes)
        .is_ok_and(|decoded| document::syntax(&decoded.text).is_some() || table::recognise(&decoded.text))
}

/// Reads an output in UTF-8, as [`super::input`] returns it.
pub fn parse(bytes: &[u8], options: &Options, gres: &GresOptions) -> Result<Parsed, ImportError> {
    let decoded = text::decode(bytes)?;
    let text = text::normalize_newlines(&decoded.text);
    let set_value = |wanted: Field| {
        options.sources.iter().find_map(|(field, source)| match source {
            Source::Value(value) if *field == wanted => Some(value.trim()),
            _ => None,
        })
    };
    let is_allowed = |(field, source): &(Field, Source)| {
        matches!((field, source), (Field::Model | Field::Cluster, Source::Value(_)))
    };
    if !options.sources.iter().all(is_allowed) {
        return Err(ImportError::Mapping(
            "sacct's columns need no --map, and only model and cluster can be --set".to_owned(),
        ));
    }

    let mut reader = RunReader::new(options, gres, set_value(Field::Model), set_value(Field::Cluster));
    match document::syntax(&text) {
        Some(syntax) => document::read(&text, syntax, &mut reader)?,
        None => table::read(&text, options.sacct_fields.as_deref(), &mut reader)?,
    }
    let Runs { runs, notes, used_zone } = reader.finish()?;
    let (tables, rows) = to_rows(runs)?.finish()?;
    let digest = Digest::sha256(text.as_bytes());
    Ok(Parsed { tables, rows, digest, mapping: "those of sacct".to_owned(), used_zone, notes })
}

/// Turns runs into rows. A run that is listed twice with equal values, as in two outputs that were joined, counts once.
/// A run of zero length is kept, since it may be the finished record of a stored job.
fn to_rows(runs: Vec<(usize, Run)>) -> Result<TableBuilder, ImportError> {
    let mut seen = HashSet::new();
    let mut rows = TableBuilder::default();
    for (line, run) in runs.iter().filter(|(_, run)| seen.insert(run)) {
        for grant in &run.grants {
            let job = JobRow {
                line: *line,
                id: None,
                cluster: run.cluster.as_str().into(),
                tenant: run.tenant.as_str().into(),
                workload: run.id.as_str().into(),
                node: "".into(),
                model: grant.model.as_str().into(),
                start: run.start,
                end: run.end,
                parts: grant.parts,
                details: Details {
                    kind: WorkloadKind::SlurmJob,
                    attributes: &run.attributes,
                    gpu_uuid: "",
                    profile: &grant.profile,
                    sharing: Some(grant.sharing),
                    track: &run.track,
                    slice_parts: grant.slice_parts,
                    running_since: run.running.then_some(run.start),
                },
            };
            // sacct gives only the job's total, so each node is taken to have had as much.
            rows.push_on_nodes(job, &run.nodes)?;
        }
    }
    Ok(rows)
}
