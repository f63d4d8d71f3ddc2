//! Divides a table by time for the archive, and gives each part a digest that shows whether it has changed.

use std::collections::BTreeMap;

use chrono::DateTime;
use duckdb::Connection;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{DAY_MS, Month};
use serde::{Deserialize, Serialize};

use super::StoreError;
use super::catalogue::Column;
use super::sql::{quoted_name, rows};

/// A table is divided by the first of these columns that it has.
const TIME_COLUMNS: [&str; 4] = ["start_ms", "received_ms", "created_ms", "at_ms"];
/// A month with more rows is divided into days, so that a snapshot does not write all of it again.
const MAX_ROWS_PER_MONTH: u64 = 1_000_000;
const UNDATED: &str = "undated";

/// The rows of one table that belong to one period. The archive keeps them in one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// A UTC month or day, or `undated`.
    pub period: String,
    pub rows: u64,
    /// The earliest and the latest time in it, if the table is divided by a time.
    pub times_ms: Option<[i64; 2]>,
    /// A hash of the table's name and columns, and of the rows in any order. It only saves work, so its recipe may change.
    pub digest: String,
}

/// A summary of some rows, which can be added to that of other rows.
#[derive(Clone, Copy, Default)]
struct Tally {
    rows: u64,
    hashes: i128,
    times_ms: Option<[i64; 2]>,
}

impl Tally {
    fn add(&mut self, other: &Tally) {
        self.rows += other.rows;
        self.hashes += other.hashes;
        self.times_ms = match (self.times_ms, other.times_ms) {
            (Some([first, last]), Some([other_first, other_last])) => {
                Some([first.min(other_first), last.max(other_last)])
            }
            (times_ms, None) | (None, times_ms) => times_ms,
        };
    }
}

/// The rows of one day, or of one month if the table has no time.
struct Group {
    month: Option<String>,
    day: Option<String>,
    tally: Tally,
}

/// The SQL expressions for a row's time and its month. Each is a null if the table is not divided by it.
struct Dating {
    time: &'static str,
    month: &'static str,
}

impl Dating {
    fn new(columns: &[Column]) -> Dating {
        let has = |name: &str, kind: &str| columns.iter().any(|column| column.name == name && column.kind == kind);
        let time = TIME_COLUMNS.into_iter().find(|name| has(name, "BIGINT"));
        let month = if time.is_none() && has("month", "VARCHAR") { "month" } else { "NULL::VARCHAR" };
        Dating { time: time.unwrap_or("NULL::BIGINT"), month }
    }

    fn condition(&self, period: &str, tally: &Tally) -> String {
        match tally.times_ms {
            Some([first, last]) => format!("{} BETWEEN {first} AND {last}", self.time),
            None => format!("{} = '{period}'", self.month),
        }
    }
}

fn groups(connection: &Connection, table: &str, columns: &[Column], dating: &Dating) -> Result<Vec<Group>, StoreError> {
    let Dating { time, month } = dating;
    let values: Vec<String> = columns.iter().map(Column::portable).collect();
    let sql = format!(
        "SELECT {time} // {DAY_MS}, {month}, count(*), sum(hash(hash({}))), min({time}), max({time}) FROM {} GROUP BY 1, 2",
        values.join(", "),
        quoted_name(table)
    );
    rows(connection, &sql, |row| {
        let date = row.get::<_, Option<i64>>(0)?.and_then(|day| DateTime::from_timestamp_millis(day * DAY_MS));
        let named_month = row.get::<_, Option<String>>(1)?;
        let named_month =
            named_month.filter(|text| text.parse::<Month>().is_ok_and(|month| month.to_string() == *text));
        let times_ms = date.and(row.get::<_, Option<i64>>(4)?.zip(row.get(5)?)).map(<[i64; 2]>::from);
        Ok(Group {
            month: date.map(|date| date.format("%Y-%m").to_string()).or(named_month),
            day: date.map(|date| date.format("%Y-%m-%d").to_string()),
            tally: Tally { rows: row.get(2)?, hashes: row.get(3)?, times_ms },
        })
    })
}

fn tallies_by_period(groups: &[Group]) -> BTreeMap<&str, Tally> {
    let mut rows_by_month: BTreeMap<&Option<String>, u64> = BTreeMap::new();
    for group in groups {
        *rows_by_month.entry(&group.month).or_default() += group.tally.rows;
    }

    let mut tallies: BTreeMap<&str, Tally> = BTreeMap::new();
    for Group { month, day, tally } in groups {
        let period = match day {
            Some(day) if rows_by_month[month] > MAX_ROWS_PER_MONTH => day,
            _ => month.as_deref().unwrap_or(UNDATED),
        };
        tallies.entry(period).or_default().add(tally);
    }
    tallies
}

/// Returns each partition that has rows, with the SQL condition that selects them.
pub(super) fn partitions(
    connection: &Connection,
    table: &str,
    columns: &[Column],
) -> Result<Vec<(Partition, String)>, StoreError> {
    let dating = Dating::new(columns);
    let groups = groups(connection, table, columns, &dating)?;
    let tallies = tallies_by_period(&groups);

    let mut is_dated = "false".to_owned();
    for (&period, tally) in &tallies {
        if period != UNDATED {
            is_dated = format!("{is_dated} OR {}", dating.condition(period, tally));
        }
    }

    let mut partitions = Vec::new();
    for (&period, tally) in &tallies {
        let identity = serde_json::json!([table, columns, period, tally.rows, tally.hashes.to_string()]);
        let digest = hex::encode(&Digest::sha256(identity.to_string().as_bytes()).0[..16]);
        let condition = match period {
            UNDATED => format!("({is_dated}) IS NOT TRUE"),
            _ => dating.condition(period, tally),
        };
        let partition = Partition { period: period.to_owned(), rows: tally.rows, times_ms: tally.times_ms, digest };
        partitions.push((partition, condition));
    }
    Ok(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::catalogue;

    struct Divided {
        /// Each partition as "period rows".
        sizes: Vec<String>,
        digests: Vec<String>,
    }

    /// Divides the result of `query`, and checks that each partition's condition selects its number of rows.
    fn divided(query: &str) -> Divided {
        let database = Connection::open_in_memory().unwrap();
        database.execute_batch(&format!("CREATE TABLE t AS {query}")).unwrap();
        let all = partitions(&database, "t", &catalogue::tables(&database).unwrap()["t"]).unwrap();
        let shown = all.into_iter().map(|(partition, condition)| {
            let sql = format!("SELECT count(*) FROM t WHERE {condition}");
            assert_eq!(
                database.query_row(&sql, [], |row| row.get::<_, u64>(0)).unwrap(),
                partition.rows,
                "{condition}"
            );
            (format!("{} {}", partition.period, partition.rows), partition.digest)
        });
        let (sizes, digests) = shown.unzip();
        Divided { sizes, digests }
    }

    #[test]
    fn only_a_large_month_is_divided_into_days() {
        let query = "SELECT (range % 2 * 86400000)::BIGINT AS start_ms FROM range(1000002)
                     UNION ALL VALUES (31::BIGINT * 86400000), (33::BIGINT * 86400000)";
        assert_eq!(divided(query).sizes, ["1970-01-01 500001", "1970-01-02 500001", "1970-02 2"]);
    }

    #[test]
    fn rows_with_no_date_or_an_absurd_one_are_kept() {
        let times = "SELECT unnest([NULL, -1, 5, 1::BIGINT << 62]) AS start_ms";
        assert_eq!(divided(times).sizes, ["1970-01 2", "undated 2"]);
        let months = "SELECT unnest(['2026-01', '2026-1', NULL, ''' OR true --']) AS month";
        assert_eq!(divided(months).sizes, ["2026-01 1", "undated 3"]);
    }

    #[test]
    fn a_digest_follows_the_values_and_not_their_order() {
        let digests =
            |values: &str| divided(&format!("SELECT a::HUGEINT AS a, b FROM (VALUES {values}) AS t(a, b)")).digests;
        assert_eq!(digests("(0, 1), (2, 3)"), digests("(2, 3), (0, 1)"));
        for other in ["(-1, 1), (2, 3)", "(0, 3), (2, 1)", "(NULL, 1), (2, 3)"] {
            assert_ne!(digests("(0, 1), (2, 3)"), digests(other), "{other}");
        }
    }
}
