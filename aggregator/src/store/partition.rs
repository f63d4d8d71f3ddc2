//! Divides a table by time, and tells by a digest which parts have changed.

use std::collections::BTreeMap;

use chrono::DateTime;
use duckdb::Connection;
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{DAY_MS, Month};
use serde::{Deserialize, Serialize};

use super::catalogue::{Column, quoted_name};
use super::{StoreError, rows};

/// A table is divided by the first of these that it has.
const TIME_COLUMNS: [&str; 4] = ["start_ms", "received_ms", "created_ms", "at_ms"];
/// A month with more rows is divided into days, so that a snapshot does not write all of it again.
const MOST_ROWS_IN_A_MONTH: u64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// A UTC month or day, or `undated`.
    pub period: String,
    pub rows: u64,
    /// The least and the greatest time in it, if the table is divided by a time.
    pub times_ms: Option<[i64; 2]>,
    /// Of its table's name and columns, and of its rows in any order. It only saves work, so its recipe may change.
    pub digest: String,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    rows: u64,
    hashes: i128,
    times_ms: Option<[i64; 2]>,
}

impl Tally {
    fn add(&mut self, other: &Tally) {
        let both = self.times_ms.zip(other.times_ms).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]);
        *self = Tally {
            rows: self.rows + other.rows,
            hashes: self.hashes + other.hashes,
            times_ms: both.or(self.times_ms).or(other.times_ms),
        };
    }
}

const UNDATED: &str = "undated";

/// Each partition that has rows, with the SQL condition that picks them.
pub(super) fn partitions(
    connection: &Connection,
    table: &str,
    columns: &[Column],
) -> Result<Vec<(Partition, String)>, StoreError> {
    let has = |name: &str, kind: &str| columns.iter().any(|own| own.name == name && own.kind == kind);
    let time = TIME_COLUMNS.into_iter().find(|name| has(name, "BIGINT"));
    let month = if time.is_none() && has("month", "VARCHAR") { "month" } else { "NULL::VARCHAR" };
    let (time, values) = (time.unwrap_or("NULL::BIGINT"), Vec::from_iter(columns.iter().map(Column::portable)));
    let sql = format!(
        "SELECT {time} // {DAY_MS}, {month}, count(*), sum(hash(hash({}))), min({time}), max({time}) FROM {} GROUP BY 1, 2",
        values.join(", "),
        quoted_name(table)
    );
    let groups = rows(connection, &sql, |row| {
        let date = row.get::<_, Option<i64>>(0)?.and_then(|day| DateTime::from_timestamp_millis(day * DAY_MS));
        let named = row.get::<_, Option<String>>(1)?;
        let named = named.filter(|own| own.parse::<Month>().is_ok_and(|month| month.to_string() == *own));
        let times_ms = date.and(row.get::<_, Option<i64>>(4)?.zip(row.get(5)?)).map(<[i64; 2]>::from);
        let [month, day] = ["%Y-%m", "%Y-%m-%d"].map(|form| date.map(|own| own.format(form).to_string()));
        Ok((month.or(named), day, Tally { rows: row.get(2)?, hashes: row.get(3)?, times_ms }))
    })?;

    let (mut in_month, mut tallies) = (BTreeMap::<_, u64>::new(), BTreeMap::<&str, Tally>::new());
    groups.iter().for_each(|(month, _, tally)| *in_month.entry(month).or_default() += tally.rows);
    for (month, day, tally) in &groups {
        let day = day.as_ref().filter(|_| in_month[month] > MOST_ROWS_IN_A_MONTH);
        tallies.entry(day.or(month.as_ref()).map_or(UNDATED, String::as_str)).or_default().add(tally);
    }
    let condition = |period: &str, tally: &Tally| match tally.times_ms {
        Some([first, last]) => format!("{time} BETWEEN {first} AND {last}"),
        None => format!("{month} = '{period}'"),
    };
    let dated = tallies.iter().filter(|own| *own.0 != UNDATED).map(|(period, tally)| condition(period, tally));
    let partition = |(&period, tally): (&&str, &Tally)| {
        let identity = serde_json::json!([table, columns, period, tally.rows, tally.hashes.to_string()]);
        let digest = hex::encode(&Digest::of(identity.to_string().as_bytes()).0[..16]);
        let condition = match period {
            UNDATED => {
                format!("({}) IS NOT TRUE", dated.clone().fold("false".to_owned(), |all, own| all + " OR " + &own))
            }
            _ => condition(period, tally),
        };
        (Partition { period: period.to_owned(), rows: tally.rows, times_ms: tally.times_ms, digest }, condition)
    };
    Ok(tallies.iter().map(partition).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::catalogue;

    /// Each as "period rows", once its condition has been shown to pick that many.
    fn divided(query: &str) -> (Vec<String>, Vec<String>) {
        let database = Connection::open_in_memory().unwrap();
        database.execute_batch(&format!("CREATE TABLE t AS {query}")).unwrap();
        let all = partitions(&database, "t", &catalogue::tables(&database).unwrap()["t"]).unwrap();
        let shown = all.into_iter().map(|(own, condition)| {
            let sql = format!("SELECT count(*) FROM t WHERE {condition}");
            assert_eq!(database.query_row(&sql, [], |row| row.get::<_, u64>(0)).unwrap(), own.rows, "{condition}");
            (format!("{} {}", own.period, own.rows), own.digest)
        });
        shown.unzip()
    }

    #[test]
    fn only_a_large_month_is_divided_into_days() {
        let query = "SELECT (range % 2 * 86400000)::BIGINT AS start_ms FROM range(1000002)
                     UNION ALL VALUES (31::BIGINT * 86400000), (33::BIGINT * 86400000)";
        assert_eq!(divided(query).0, ["1970-01-01 500001", "1970-01-02 500001", "1970-02 2"]);
    }

    #[test]
    fn rows_with_no_date_or_an_absurd_one_are_kept() {
        let times = "SELECT unnest([NULL, -1, 5, 1::BIGINT << 62]) AS start_ms";
        assert_eq!(divided(times).0, ["1970-01 2", "undated 2"]);
        let months = "SELECT unnest(['2026-01', '2026-1', NULL, ''' OR true --']) AS month";
        assert_eq!(divided(months).0, ["2026-01 1", "undated 3"]);
    }

    #[test]
    fn a_digest_follows_the_values_and_not_their_order() {
        let of = |values: &str| divided(&format!("SELECT a::HUGEINT AS a, b FROM (VALUES {values}) AS t(a, b)")).1;
        assert_eq!(of("(0, 1), (2, 3)"), of("(2, 3), (0, 1)"));
        for other in ["(-1, 1), (2, 3)", "(0, 3), (2, 1)", "(NULL, 1), (2, 3)"] {
            assert_ne!(of("(0, 1), (2, 3)"), of(other), "{other}");
        }
    }
}
