//! The closed months, in the order of their closing.

use std::collections::BTreeSet;
use std::ops::Range;

use duckdb::Connection;
use gpuledger_billing::{Statement, Terms, link_hash};
use gpuledger_model::config::{BillingVersion, Config};
use gpuledger_model::ids::Digest;
use gpuledger_model::time::{Month, Timestamp};
use serde::Serialize;

use super::staging::temporary_table;
use super::{StoreError, rows, unreadable, word};

pub(super) struct Link {
    pub month: Month,
    pub range: Range<Timestamp>,
    pub hash: String,
}

/// A closed month's statement as the ledger keeps it. The month's hash covers the version too.
#[derive(Serialize)]
pub(super) struct Sealed<'a> {
    pub billing_version: BillingVersion,
    #[serde(flatten)]
    pub statement: &'a Statement,
}

pub(super) struct Chain(pub Vec<Link>);

impl Chain {
    pub fn load(connection: &Connection) -> Result<Chain, StoreError> {
        let links = rows(connection, "SELECT month, start_ms, end_ms, hash FROM closed_month ORDER BY link", |row| {
            let range = Timestamp(row.get(1)?)..Timestamp(row.get(2)?);
            Ok(Link { month: word(&row.get::<_, String>(0)?)?, range, hash: row.get(3)? })
        })?;
        Ok(Chain(links))
    }

    pub fn get(&self, month: Month) -> Option<&Link> {
        self.0.iter().find(|link| link.month == month)
    }

    /// A month meets its closed neighbours exactly, even if the zone has been changed since.
    pub fn terms<'a>(&self, month: Month, config: &'a Config, now: Timestamp) -> Terms<'a> {
        let own = month.range(&config.timezone);
        let start = self.get(month.previous()).map_or(own.start, |link| link.range.end);
        let end = self.get(month.next()).map_or(own.end, |link| link.range.start);
        Terms::new(month, self.get(month).map_or(start..end, |link| link.range.clone()), config, now)
    }

    /// The month that carries every correction: the one after the latest closed month. An earlier open month may be
    /// history that nobody will ever bill.
    fn carrier(&self) -> Option<Month> {
        self.0.iter().map(|link| link.month.next()).max()
    }

    /// The closed months whose corrections `month` carries, the oldest first.
    pub fn carried_by(&self, month: Month) -> Vec<&Link> {
        if self.carrier() != Some(month) {
            return Vec::new();
        }
        let mut links: Vec<&Link> = self.0.iter().collect();
        links.sort_by_key(|link| link.month);
        links
    }

    /// The month whose statement shows a change to `month`. That is `month` itself if it is open.
    pub fn next_open(&self, month: Month) -> Month {
        self.get(month).and(self.carrier()).unwrap_or(month)
    }

    /// `month` itself, and then every month whose statement can have corrections of it.
    pub fn showing(&self, month: Month) -> BTreeSet<Month> {
        let closed_after = self.get(month).into_iter().flat_map(|link| self.after(link)).map(|link| link.month);
        closed_after.filter(|&later| later > month).chain([month, self.next_open(month)]).collect()
    }

    /// Those that were closed after `link` was.
    pub fn after(&self, link: &Link) -> impl Iterator<Item = &Link> {
        self.0.iter().skip_while(move |own| own.month != link.month).skip(1).collect::<Vec<_>>().into_iter()
    }

    /// What is wrong with the closed months, in words.
    pub fn faults(&self, connection: &Connection) -> Result<Vec<String>, StoreError> {
        let (mut faults, mut before) = (Vec::new(), None::<&Link>);
        for link in &self.0 {
            let mut fault = |what: &str| faults.push(format!("the closed month {} {what}", link.month));
            let [config, text, detail] =
                ["config", "statement", "detail_sha256"].map(|own| link.column(connection, own));
            let detail = detail?;
            if link_hash(&config?, &text?, &detail) != link.hash {
                fault("does not match its hash: its statement or its rates have been changed");
            }
            if detail_sha256(connection, link.month)? != detail {
                fault("has had the detail of its lines changed");
            }
            match link.statement(connection) {
                Ok(own) if (own.month, own.start..own.end) != (link.month, link.range.clone()) => {
                    fault("has had its dates changed")
                }
                Ok(own)
                    if own.closed.as_ref().and_then(|own| own.previous_hash.as_ref())
                        != before.map(|own| &own.hash) =>
                {
                    fault("does not follow the month that was closed before it, which has been changed or removed");
                }
                Ok(_) => {}
                Err(error) => fault(&format!("cannot be read: {error}")),
            }
            before = Some(link);
        }
        let sql =
            "SELECT month FROM settled UNION SELECT month FROM closed_detail EXCEPT SELECT month FROM closed_month";
        faults.extend(rows(connection, sql, |row| {
            Ok(format!("the closed month {} has been removed", row.get::<_, String>(0)?))
        })?);
        Ok(faults)
    }
}

impl Link {
    pub fn column(&self, connection: &Connection, name: &str) -> Result<String, StoreError> {
        let sql = format!("SELECT {name} FROM closed_month WHERE month = ?");
        Ok(connection.query_row(&sql, [self.month.to_string()], |row| row.get(0))?)
    }

    pub fn statement(&self, connection: &Connection) -> Result<Statement, StoreError> {
        let mut statement: Statement =
            serde_json::from_str(&self.column(connection, "statement")?).map_err(unreadable)?;
        statement.closed.iter_mut().for_each(|closed| closed.hash = self.hash.clone());
        Ok(statement)
    }

    pub fn config(&self, connection: &Connection) -> Result<Config, StoreError> {
        let version = self.column(connection, "coalesce(statement->'billing_version', 'null')::VARCHAR")?;
        let version: Option<BillingVersion> = serde_json::from_str(&version).map_err(unreadable)?;
        Config::parse_frozen(&self.column(connection, "config")?, version.unwrap_or_default()).map_err(unreadable)
    }
}

/// Of a month's rows in `closed_detail` and `closed_node`, in any order. Ledgers keep these, so the recipe is fixed.
pub(super) fn detail_sha256(connection: &Connection, month: Month) -> Result<String, StoreError> {
    const COLUMNS: [(&str, &str); 2] = [
        (
            "closed_detail",
            "line, usage_month, usage_line, tenant, kind, day, from_ms, until_ms, cluster, node, gpu_uuid, workload_kind,
             workload_id, workload, model, profile, sharing, basis, active_basis, energy_basis, held_part_ms, active_part_ms,
             sm_active_part_ms, tensor_active_part_ms, energy_mj, memory_kib_ms, memory_peak_bytes, cost_minor_units",
        ),
        (
            "closed_node",
            "cluster, node, capacity_part_ms, held_part_ms, unattributed_part_ms, idle_part_ms, stranded_part_ms,
             down_part_ms, unobserved_part_ms, energy_mj",
        ),
    ];
    let mut digest = Digest::of(&[]);
    for (table, columns) in COLUMNS {
        let cells: Vec<String> = columns.split(',').map(|own| format!("coalesce({own}::VARCHAR, chr(30))")).collect();
        let sql = format!(
            "SELECT sha256(concat_ws(chr(31), {})) AS own FROM {table} WHERE month = '{month}'",
            cells.join(", ")
        );
        temporary_table(connection, "row_hash", &sql)?;
        // Rows are hashed in 256 groups, 16 at a time, since DuckDB cannot spill their texts.
        for digit in 0..16 {
            let sql = format!(
                "SELECT sha256(string_agg(own, '' ORDER BY own)) FROM row_hash WHERE starts_with(own, '{digit:x}')
                 GROUP BY own[:2] ORDER BY own[:2]"
            );
            for group in rows(connection, &sql, |row| Ok(row.get::<_, String>(0)?))? {
                digest = Digest::of_parts(&[&digest.0, group.as_bytes()]);
            }
        }
    }
    Ok(digest.to_string())
}
