//! Backfills from a stand-in for Prometheus, through the real program.

mod dialects;
mod failures;
mod omissions;
mod prometheus;
mod repeats;
mod with_files;

use self::prometheus::{Series, series};
use crate::commands::TestFolder;

const GPU: &str = "gpu=0,UUID=GPU-0a,Hostname=oak1,modelName=Tesla T4";
const POD: &str = "namespace=maple,pod=job-1,container=main";

/// Returns a series in which the tenant maple has the GPU of oak1 for the day's first ten hours.
fn ten_hours() -> Series {
    series(&format!("{GPU},{POD}"), 0..600)
}

#[track_caller]
fn hours(folder: &TestFolder) -> String {
    super::hours(folder, "2025-10")
}

/// Returns each imported row that counts, as its track, node, model and cluster.
fn rows(folder: TestFolder) -> Vec<String> {
    let database = duckdb::Connection::open(folder.path(gpuledger::store::DATABASE_FILE)).unwrap();
    let sql = "SELECT concat_ws('|', track, node, model, cluster) FROM imported_usage ORDER BY ALL";
    database.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}
