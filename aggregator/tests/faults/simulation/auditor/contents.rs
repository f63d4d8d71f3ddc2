//! Reads what the ledger holds at the end of a run: its rows, with the auditor's own SQL, and its statements as JSON.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde_json::Value;

/// One usage record, as the ledger stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub gpu: usize,
    pub start_ms: i64,
    pub end_ms: i64,
    pub state: String,
    pub basis: String,
    /// The workload's id. It is empty if there is no workload, and so is the tenant.
    pub workload: String,
    pub tenant: String,
    pub part_ms: i64,
    pub energy_mj: Option<i64>,
}

/// What one tenant was billed over all statements, including their corrections.
#[derive(Clone, Default)]
pub struct Bill {
    pub gpu_seconds: f64,
    pub cost: f64,
}

/// What the ledger holds for one cluster, which is to say for one seed.
#[derive(Clone, Default)]
pub struct LedgerContents {
    /// The records, ordered by GPU and then by time.
    pub rows: Vec<Row>,
    /// The bills, by tenant.
    pub billed: BTreeMap<String, Bill>,
    /// The part of the open month that has passed. The next two fields are its statement's balance.
    pub open: Range<i64>,
    pub capacity_hours: f64,
    pub unobserved_hours: f64,
    /// The reasons for which batches are set aside.
    pub set_aside: Vec<String>,
    /// The faults that were found in the ledger as a whole, and not only in this cluster.
    pub faults: Vec<String>,
}

const ROWS: &str = "
    SELECT series.cluster, split_part(gpu_uuid, '-', 3)::BIGINT, start_ms, end_ms, state, held_basis,
           coalesce(id, ''), coalesce(node_tenant, ''), held_part_ms, energy_mj
    FROM usage JOIN series USING (series_id) LEFT JOIN workload USING (workload_id)
    ORDER BY ALL";
/// Finds each batch's cluster by the ids of its GPUs, which contain the cluster's name.
const SET_ASIDE: &str = r#"SELECT DISTINCT regexp_extract(body::VARCHAR, 'GPU-(s\d+)-', 1), reason FROM set_aside"#;

fn number(value: &Value) -> f64 {
    value.as_str().map_or(0.0, |text| text.parse().unwrap())
}

/// Reads the contents of each cluster. The last of `statements` must be that of the `open` month.
pub fn read_contents(
    database: &Path,
    statements: &[Value],
    open: Range<i64>,
    faults: &[String],
) -> BTreeMap<String, LedgerContents> {
    let connection = duckdb::Connection::open(database).unwrap();
    let mut all = BTreeMap::<String, LedgerContents>::new();

    let mut query = connection.prepare(ROWS).unwrap();
    let rows = query.query_map([], |row| {
        let (cluster, gpu, start_ms, end_ms, state, basis, workload, tenant, part_ms, energy_mj) = row.try_into()?;
        Ok((cluster, Row { gpu, start_ms, end_ms, state, basis, workload, tenant, part_ms, energy_mj }))
    });
    for (cluster, row) in rows.unwrap().map(Result::unwrap) {
        all.entry(cluster).or_default().rows.push(row);
    }

    let mut query = connection.prepare(SET_ASIDE).unwrap();
    for (cluster, reason) in query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap) {
        all.entry(cluster).or_default().set_aside.push(reason);
    }

    for tenant in statements.iter().flat_map(|statement| statement["tenants"].as_array().unwrap()) {
        let name = tenant["tenant"].as_str().unwrap();
        let contents = all.entry(name.split('-').next().unwrap().into()).or_default();
        let bill = contents.billed.entry(name.into()).or_default();
        let corrections = tenant["corrections"].as_array().unwrap();
        bill.gpu_seconds += corrections.iter().chain([tenant]).map(|part| number(&part["gpu_seconds"])).sum::<f64>();
        bill.cost += number(&tenant["cost"]);
    }
    for model in statements.last().unwrap()["fleet"]["models"].as_array().unwrap() {
        let contents = all.entry(model["model"].as_str().unwrap().into()).or_default();
        contents.capacity_hours = number(&model["capacity_gpu_hours"]);
        contents.unobserved_hours = number(&model["unobserved_gpu_hours"]);
    }
    for contents in all.values_mut() {
        contents.open = open.clone();
        contents.faults = faults.to_vec();
    }
    all
}
