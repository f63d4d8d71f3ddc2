//! Finds the jobs of a file that equal stored ones, and loads the others with the stored jobs that they might repeat.

use std::collections::{HashMap, HashSet};

use arrow_array::RecordBatch;
use duckdb::Connection;
use gpuledger_model::time::Timestamp;
use gpuledger_model::workload::WorkloadKind;

use crate::store::sql::{count, parse_stored, rows};
use crate::store::staging::{stage_arrow, temporary_table};
use crate::store::{StoreError, Transaction};

const KNOWN_JOBS: &str = include_str!("known_jobs.sql");
const NOT_IN_FILE: &str = "stored_job ANTI JOIN (FROM file_job WHERE known) USING (job)";

/// The temporary table `file_row`: the rows of the file that is being imported.
pub(crate) struct FileRows<'t> {
    connection: &'t Connection,
}

/// The temporary tables of `known_jobs.sql`, which give each line of the file the number of its job.
pub(crate) struct FileJobs<'t> {
    pub(super) connection: &'t Connection,
}

/// The jobs that have to be compared, because one might be another's repeat with different values.
pub(crate) struct Candidates<'t> {
    connection: &'t Connection,
    /// The earlier reading of this file has jobs that this reading lacks.
    is_reread: bool,
    /// The file has new jobs, and the ledger has jobs near them that the file lacks.
    has_new_near_stored: bool,
    pub first_start: Timestamp,
    pub last_start: Timestamp,
    pub last_end: Timestamp,
}

/// Which of the stored jobs that the file lacks to load.
#[derive(Clone, Copy)]
pub(crate) enum StoredJobs {
    /// The jobs from other files that count.
    Counting,
    /// The finished jobs from other files that have been replaced.
    Replaced,
    /// The jobs of the earlier reading of this file.
    EarlierReading,
}

/// The rows of one job, summed.
pub(crate) struct JobRow {
    /// The job's line if it is in the file, or else the id of its import.
    pub source: i64,
    /// It is in the file, and equals a stored job.
    pub known: bool,
    pub number: i64,
    pub kind: WorkloadKind,
    pub id: String,
    pub name: String,
    pub cluster: String,
    pub tenant: String,
    /// The nodes of its rows, separated by commas.
    pub nodes: String,
    pub attributes_hash: u64,
    pub start: Timestamp,
    pub end: Timestamp,
    pub parts: u64,
    pub running: bool,
    pub track: String,
    pub gpu_uuid: String,
}

impl<'t> Transaction<'t> {
    /// Stages a file's rows. `tables` have the columns of `imported_usage`, with the line in place of the import's id.
    pub fn stage_file(self, tables: &[RecordBatch]) -> Result<FileRows<'t>, StoreError> {
        let definition = "file_row AS SELECT * RENAME (import_id AS line) FROM imported_usage LIMIT 0";
        stage_arrow(self.connection, definition, tables)?;
        Ok(FileRows { connection: self.connection })
    }
}

impl<'t> FileRows<'t> {
    /// Runs `known_jobs.sql`, whose header describes the two arguments.
    pub fn match_jobs(self, earlier_reading: Option<i64>, must_replace: bool) -> Result<FileJobs<'t>, StoreError> {
        let earlier_reading = earlier_reading.unwrap_or(-1);
        let variables =
            format!("SET VARIABLE earlier_reading = {earlier_reading}; SET VARIABLE must_replace = {must_replace};");
        self.connection.execute_batch(&(variables + KNOWN_JOBS))?;
        Ok(FileJobs { connection: self.connection })
    }
}

impl<'t> FileJobs<'t> {
    pub fn count(&self) -> Result<usize, StoreError> {
        count(self.connection, "file_job")
    }

    /// Counts the jobs that equal no stored one.
    pub fn count_new(&self) -> Result<usize, StoreError> {
        count(self.connection, "file_job WHERE NOT known")
    }

    /// Counts the known jobs that do not count, because another import's finished jobs have replaced them.
    pub fn count_still_replaced(&self) -> Result<usize, StoreError> {
        count(
            self.connection,
            "equal_job SEMI JOIN (FROM file_job WHERE known) USING (line)
             WHERE NOT running AND job IN (SELECT job FROM successor)",
        )
    }

    /// Returns `None` if there is nothing to compare.
    pub fn candidates(&self) -> Result<Option<Candidates<'t>>, StoreError> {
        let connection = self.connection;
        let repeated_ids =
            "SELECT cluster, coalesce(id, track) AS name FROM file_row WHERE id IS NOT NULL OR kind = 'slurm_job'
                        GROUP BY ALL HAVING min(line) < max(line)";
        temporary_table(connection, "repeated_id", repeated_ids)?;
        let is_reread = count(connection, &format!("{NOT_IN_FILE} WHERE earlier"))? > 0;
        let has_new_near_stored =
            self.count_new()? > 0 && count(connection, &format!("{NOT_IN_FILE} WHERE counts OR NOT running"))? > 0;
        if !is_reread && !has_new_near_stored && count(connection, "repeated_id")? == 0 {
            return Ok(None);
        }

        let sql = "SELECT min(start_ms), max(start_ms), max(end_ms) FROM file_row";
        let times: (Option<i64>, Option<i64>, Option<i64>) = connection.query_row(sql, [], |row| row.try_into())?;
        let (Some(first_start_ms), Some(last_start_ms), Some(last_end_ms)) = times else { return Ok(None) };
        Ok(Some(Candidates {
            connection,
            is_reread,
            has_new_near_stored,
            first_start: Timestamp(first_start_ms),
            last_start: Timestamp(last_start_ms),
            last_end: Timestamp(last_end_ms),
        }))
    }
}

impl Candidates<'_> {
    /// Loads the file's jobs that have to be compared, each as `convert` makes it.
    pub fn file_jobs<T>(&self, convert: impl Fn(JobRow) -> T) -> Result<Vec<T>, StoreError> {
        let Candidates { is_reread, has_new_near_stored, .. } = self;
        let source = format!(
            "file_row JOIN file_job USING (line)
         WHERE (NOT known AND {has_new_near_stored})
            OR ({is_reread} AND (job NOT IN (FROM earlier_job) OR line = (SELECT max(line) FROM file_job)))
            OR (cluster, coalesce(id, track)) IN (SELECT (cluster, name) FROM repeated_id)"
        );
        load(self.connection, "line, known", &source, convert)
    }

    /// Loads stored jobs that the file lacks, each as `convert` makes it.
    pub fn stored_jobs<T>(&self, which: StoredJobs, convert: impl Fn(JobRow) -> T) -> Result<Vec<T>, StoreError> {
        let condition = match which {
            StoredJobs::Counting => "counts AND NOT earlier",
            StoredJobs::Replaced => "NOT counts AND NOT earlier AND NOT running",
            StoredJobs::EarlierReading => "earlier",
        };
        let source = format!("import_row SEMI JOIN (FROM {NOT_IN_FILE} WHERE {condition}) USING (job, import_id)");
        load(self.connection, "import_id, false", &source, convert)
    }

    /// Returns the number of jobs in each import that a stored candidate comes from, by the import's id.
    pub fn import_sizes(&self) -> Result<HashMap<i64, usize>, StoreError> {
        let sql =
            "SELECT import_id, count(DISTINCT job) FROM import_row SEMI JOIN stored_job USING (import_id) GROUP BY ALL";
        Ok(rows(self.connection, sql, |row| Ok(row.try_into()?))?.into_iter().collect())
    }

    /// Returns the jobs that the file shares with its earlier reading, if the two readings differ.
    pub fn unchanged_jobs(&self) -> Result<HashSet<i64>, StoreError> {
        let sql = format!("SELECT job FROM file_job SEMI JOIN earlier_job USING (job) WHERE {}", self.is_reread);
        Ok(rows(self.connection, &sql, |row| Ok(row.get(0)?))?.into_iter().collect())
    }

    /// Returns pairs of a job of this reading or the earlier one, and a stored job that has taken its place.
    pub fn successors(&self) -> Result<Vec<(i64, i64)>, StoreError> {
        let sql =
            "SELECT file_job.job, by_job FROM file_job JOIN successor ON successor.job = equal_job WHERE NOT known
                   UNION ALL SELECT job, by_job FROM successor SEMI JOIN earlier_job USING (job)";
        rows(self.connection, sql, |row| Ok(row.try_into()?))
    }
}

/// `first_columns` are the SQL for [`JobRow::source`] and [`JobRow::known`], and `source` is what follows `FROM`.
fn load<T>(
    connection: &Connection,
    first_columns: &str,
    source: &str,
    convert: impl Fn(JobRow) -> T,
) -> Result<Vec<T>, StoreError> {
    let sql = format!(
        "SELECT {first_columns}, job, kind, coalesce(id, CASE kind WHEN 'slurm_job' THEN track[5:] END, ''), workload, cluster,
                tenant, string_agg(node, ','), hash(attributes), min(start_ms), max(end_ms), sum(parts)::UBIGINT,
                running_since_ms IS NOT NULL, CASE kind WHEN 'pod' THEN track ELSE '' END, gpu_uuid
         FROM {source} GROUP BY ALL"
    );
    rows(connection, &sql, |row| {
        Ok(convert(JobRow {
            source: row.get(0)?,
            known: row.get(1)?,
            number: row.get(2)?,
            kind: parse_stored(&row.get::<_, String>(3)?)?,
            id: row.get(4)?,
            name: row.get(5)?,
            cluster: row.get(6)?,
            tenant: row.get(7)?,
            nodes: row.get(8)?,
            attributes_hash: row.get(9)?,
            start: Timestamp(row.get(10)?),
            end: Timestamp(row.get(11)?),
            parts: row.get(12)?,
            running: row.get(13)?,
            track: row.get(14)?,
            gpu_uuid: row.get(15)?,
        }))
    })
}
