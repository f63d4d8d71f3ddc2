//! What the ledger says in the end: its rows, read with SQL of our own, and its statements as JSON.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub gpu: usize,
    pub start_ms: i64,
    pub end_ms: i64,
    pub state: String,
    pub basis: String,
    /// Empty if there is none, like the tenant.
    pub workload: String,
    pub tenant: String,
    pub part_ms: i64,
    pub energy_mj: Option<i64>,
}

/// Over all statements, with their corrections.
#[derive(Clone, Default)]
pub struct Bill {
    pub gpu_seconds: f64,
    pub cost: f64,
}

/// Of one cluster.
#[derive(Clone, Default)]
pub struct Books {
    /// By GPU and time.
    pub rows: Vec<Row>,
    pub billed: BTreeMap<String, Bill>,
    /// The open month so far, and its balance.
    pub open: Range<i64>,
    pub capacity_hours: f64,
    pub unobserved_hours: f64,
    /// The reasons for which batches are kept apart.
    pub set_aside: Vec<String>,
    /// Of the whole ledger.
    pub faults: Vec<String>,
}

const ROWS: &str = "
    SELECT series.cluster, split_part(gpu_uuid, '-', 3)::BIGINT, start_ms, end_ms, state, held_basis,
           coalesce(id, ''), coalesce(node_tenant, ''), held_part_ms, energy_mj
    FROM usage JOIN series USING (series_id) LEFT JOIN workload USING (workload_id)
    ORDER BY ALL";
/// Each batch has its cluster's name in its GPUs' ids.
const SET_ASIDE: &str = r#"SELECT DISTINCT regexp_extract(body::VARCHAR, 'GPU-(s\d+)-', 1), reason FROM set_aside"#;

fn number(value: &Value) -> f64 {
    value.as_str().map_or(0.0, |text| text.parse().unwrap())
}

/// The last of `statements` is the `open` month's.
pub fn read_books(
    database: &Path,
    statements: &[Value],
    open: Range<i64>,
    faults: &[String],
) -> BTreeMap<String, Books> {
    let (connection, mut all) = (duckdb::Connection::open(database).unwrap(), BTreeMap::<String, Books>::new());
    let mut query = connection.prepare(ROWS).unwrap();
    let rows = query.query_map([], |row| {
        let (cluster, gpu, start_ms, end_ms, state, basis, workload, tenant, part_ms, energy_mj) = row.try_into()?;
        Ok((cluster, Row { gpu, start_ms, end_ms, state, basis, workload, tenant, part_ms, energy_mj }))
    });
    rows.unwrap().map(Result::unwrap).for_each(|(cluster, row)| all.entry(cluster).or_default().rows.push(row));
    let mut query = connection.prepare(SET_ASIDE).unwrap();
    for (cluster, reason) in query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap) {
        all.entry(cluster).or_default().set_aside.push(reason);
    }

    for tenant in statements.iter().flat_map(|statement| statement["tenants"].as_array().unwrap()) {
        let name = tenant["tenant"].as_str().unwrap();
        let books = all.entry(name.split('-').next().unwrap().into()).or_default();
        let (bill, corrections) = (books.billed.entry(name.into()).or_default(), tenant["corrections"].as_array());
        bill.gpu_seconds +=
            corrections.unwrap().iter().chain([tenant]).map(|own| number(&own["gpu_seconds"])).sum::<f64>();
        bill.cost += number(&tenant["cost"]);
    }
    for model in statements.last().unwrap()["fleet"]["models"].as_array().unwrap() {
        let books = all.entry(model["model"].as_str().unwrap().into()).or_default();
        books.capacity_hours = number(&model["capacity_gpu_hours"]);
        books.unobserved_hours = number(&model["unobserved_gpu_hours"]);
    }
    all.values_mut().for_each(|books| (books.open, books.faults) = (open.clone(), faults.to_vec()));
    all
}
