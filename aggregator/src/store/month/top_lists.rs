//! Finds the users and the jobs that cost most, for many lists of a statement's lines at once.

use super::detail::SelectedDetail;
use super::{Detail, LinePrice};
use crate::store::StoreError;
use crate::store::staging::{stage, temporary_table};

const TOP_LISTS: &str = include_str!("../../../../queries/steps/top_lists.sql");

/// One user's or one job's part of a list of lines.
pub(crate) struct TopRow {
    /// The list's position among those that were asked about.
    pub list: usize,
    /// The job's name and its tenant. This is `None` in the row of a user.
    pub job: Option<(String, String)>,
    pub user: Option<String>,
    pub held_part_ms: i128,
    pub cost_minor_units: Option<i128>,
}

impl Detail<'_> {
    /// Returns at most `limit` users and `limit` jobs for each list of line ids, those that cost most first. With the
    /// lines' `prices`, a job costs here what it does in an explanation.
    pub fn top_lists<'a>(
        &self,
        lists: &[Vec<&str>],
        prices: impl Iterator<Item = LinePrice<'a>>,
        limit: u32,
    ) -> Result<Vec<TopRow>, StoreError> {
        let connection = self.connection;
        let lines = lists.iter().enumerate().flat_map(|(list, lines)| lines.iter().map(move |&line| (list, line)));
        stage(connection, "listed_line (list_number BIGINT, line VARCHAR)", lines)?;
        temporary_table(connection, "selected_detail", "FROM detail SEMI JOIN listed_line USING (line)")?;
        SelectedDetail { connection }.round_by_workload(prices)?;

        let mut statement = connection.prepare(TOP_LISTS)?;
        let rows = statement.query_and_then([limit], |row| {
            Ok(TopRow {
                list: row.get("list_number")?,
                job: row.get::<_, Option<String>>("workload")?.zip(row.get("tenant")?),
                user: row.get("user_name")?,
                held_part_ms: row.get("held_part_ms")?,
                cost_minor_units: row.get("cost")?,
            })
        })?;
        rows.collect()
    }
}
