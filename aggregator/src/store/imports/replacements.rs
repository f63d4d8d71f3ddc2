//! Stores which jobs replace which, and then the file's rows.

use duckdb::Connection;

use super::{ChangedRows, FileJobs};
use crate::store::StoreError;
use crate::store::staging::{stage, temporary_table};

/// A job of the file that a stored job replaces may not be the first that it has replaced. This query orders such jobs
/// among themselves, so that only one of them counts if the stored job is undone.
const ORDER_AMONG_OLDER_RECORDS: &str = "
    WITH
    sibling AS (
        SELECT decided.job AS new_job, stored.job AS old_job
        FROM decided JOIN job_replacement AS stored USING (by_job) WHERE is_kept
    ),
    record AS (
        SELECT job, bool_or(running_since_ms IS NULL) AS ended, max(end_ms) AS end_ms
        FROM (SELECT job, running_since_ms, end_ms FROM import_row
              UNION ALL SELECT job, running_since_ms, end_ms FROM file_row JOIN file_job USING (line))
        WHERE job IN (SELECT new_job FROM sibling UNION SELECT old_job FROM sibling)
        GROUP BY job
    ),
    compared AS (
        SELECT new_job, old_job, NOT old.ended AND (new.ended OR old.end_ms <= new.end_ms) AS new_is_later
        FROM sibling JOIN record AS new ON new.job = new_job JOIN record AS old ON old.job = old_job
    )
    SELECT old_job, new_job FROM compared WHERE new_is_later
    UNION SELECT new_job, old_job FROM compared WHERE NOT new_is_later";

/// The decision that one job takes the place of another.
pub(crate) struct Replacement {
    pub job: i64,
    pub by_job: i64,
    /// The job that prevails is a stored one, and not one of the file.
    pub by_stored_job: bool,
}

/// The temporary table `new_replacement`: the rows that this import has added to `job_replacement`.
pub(crate) struct NewReplacements<'t> {
    pub(super) connection: &'t Connection,
}

impl<'t> FileJobs<'t> {
    pub fn add_replacements(
        self,
        replacements: impl Iterator<Item = Replacement>,
    ) -> Result<NewReplacements<'t>, StoreError> {
        let decided = replacements.map(|Replacement { job, by_job, by_stored_job }| (job, by_job, by_stored_job));
        stage(self.connection, "decided (job BIGINT, by_job BIGINT, is_kept BOOLEAN)", decided)?;
        let new = format!(
            "FROM (SELECT job, by_job FROM decided UNION FROM ({ORDER_AMONG_OLDER_RECORDS})) WHERE job <> by_job EXCEPT FROM job_replacement"
        );
        temporary_table(self.connection, "new_replacement", &new)?;
        self.connection.execute_batch("INSERT INTO job_replacement FROM new_replacement")?;
        Ok(NewReplacements { connection: self.connection })
    }
}

impl<'t> NewReplacements<'t> {
    /// Stores the file's rows as those of the import `import_id`.
    pub fn add_file_rows(self, import_id: i64) -> Result<ChangedRows<'t>, StoreError> {
        self.connection.execute(
            "INSERT INTO import_row BY NAME
                 SELECT ? AS import_id, file_row.* EXCLUDE (line), job FROM file_row JOIN file_job USING (line)",
            [import_id],
        )?;
        ChangedRows::new(
            self.connection,
            "SELECT job FROM file_job WHERE NOT known UNION SELECT job FROM new_replacement",
        )
    }
}
