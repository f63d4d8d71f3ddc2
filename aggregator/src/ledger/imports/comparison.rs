//! Loads the jobs that [`crate::import::identity`] has to compare.

use gpuledger_model::config::Config;
use gpuledger_model::time::Month;

use super::ImportCommand;
use crate::import::identity::{Comparison, Job, Origin, Zones, node_names};
use crate::store::imports::{FileJobs, JobRow, StoredJobs};
use crate::store::{StoreError, Transaction};

/// Returns `None` if there is nothing to compare.
pub(super) fn load(
    transaction: Transaction,
    jobs: &FileJobs,
    command: &ImportCommand,
    config: &Config,
) -> Result<Option<Comparison>, StoreError> {
    let Some(candidates) = jobs.candidates()? else { return Ok(None) };
    let mut file = candidates.file_jobs(|row| job(Origin::Line(row.source), row))?;
    file.sort_by_key(|job| job.origin);

    let sizes = candidates.import_sizes()?;
    let origin = |id: i64| Origin::Import { id, jobs: sizes.get(&id).copied().unwrap_or(0) };
    let stored = |which: StoredJobs| candidates.stored_jobs(which, |row| job(origin(row.source), row));

    let months = std::iter::successors(Some(Month::containing(candidates.first_start, &config.timezone)), |month| {
        Some(month.next())
    });
    let month_starts =
        months.map(|month| month.range(&config.timezone).start).take_while(|start| *start <= candidates.last_end);
    Ok(Some(Comparison {
        file,
        stored: stored(StoredJobs::Counting)?,
        replaced: stored(StoredJobs::Replaced)?,
        earlier_reading: stored(StoredJobs::EarlierReading)?,
        unchanged: candidates.unchanged_jobs()?,
        successors: candidates.successors()?,
        starts: candidates.first_start..=candidates.last_start,
        month_starts: month_starts.collect(),
        zones: zones(transaction, command, config)?,
        resolution: command.resolution,
    }))
}

/// Finds the time zone that each file was read in, from its `--timezone` option.
fn zones(transaction: Transaction, command: &ImportCommand, config: &Config) -> Result<Zones, StoreError> {
    let zone_of = |reading: &str| reading.split(' ').skip_while(|word| *word != "--timezone").nth(1)?.parse().ok();
    let readings = transaction.import_readings()?;
    Ok(Zones {
        configured: config.timezone.clone(),
        of_file: zone_of(&command.reading),
        of_imports: readings.iter().filter_map(|(id, reading)| Some((*id, zone_of(reading)?))).collect(),
    })
}

fn job(origin: Origin, row: JobRow) -> Job {
    Job {
        origin,
        known: row.known,
        number: row.number,
        kind: row.kind,
        id: row.id,
        name: row.name,
        cluster: row.cluster,
        tenant: row.tenant,
        nodes: node_names(&row.nodes),
        attributes_hash: row.attributes_hash,
        start: row.start,
        end: row.end,
        parts: row.parts,
        running: row.running,
        track: row.track,
        gpu_uuid: row.gpu_uuid,
    }
}
