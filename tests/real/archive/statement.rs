//! Runs the Spark job, and compares its statement with those that the aggregators make themselves.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use gpuledger_tests::program;
use serde_json::Value;

const JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../spark/statement.py");
const LINE_PATHS: &str = "id kind model profile sharing gpu_hours gpu_seconds basis reserved_gpu_hours waived_gpu_hours \
    unknown_gpu_hours cost rate/price rate/unit rate/quantity rate/discount_percent rate/bill_by rate/origin rate/entry \
    rate/from rate/until active_gpu_hours active_basis activity_unknown_gpu_hours energy_kwh energy_basis \
    payer corrects cause reason currency";
const TOTAL_PATHS: &str =
    "status total corrections_total gpu_hours unpriced_gpu_hours operator/cost coverage/share simulated closed/hash";

/// Returns the command that starts the job as a cluster's user would. The job writes `out.json` in `folder`.
pub fn spark_submit(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new("spark-submit");
    command.current_dir(folder).env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "localhost");
    command.args(["--master", "local[2]"]);
    command.args(["--conf", "spark.ui.enabled=false", "--conf", "spark.sql.shuffle.partitions=2"]);
    command.args(["--driver-java-options", "-XX:TieredStopAtLevel=1"]);
    command.arg(JOB).args(arguments.split(' ')).args(["--out", "out.json"]);
    command.arg("--gpuledger").arg(program("gpuledger").get_program());
    command
}

fn array<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().unwrap()
}

/// Returns an object with the values at these paths, which are separated by spaces.
fn pick(value: &Value, paths: &str) -> Value {
    let at = |path: &str| value.pointer(&format!("/{path}")).cloned().unwrap_or_default();
    paths.split_whitespace().map(|path| (path, at(path))).collect()
}

/// Reads a decimal as a whole number of its last decimal place, so that sums of it are exact.
fn last_place_units(value: &Value) -> Option<i128> {
    value.as_str().map(|decimal| decimal.replace('.', "").parse().unwrap())
}

/// Returns one aggregator's `lines` or `corrections` in a statement, each with the name of its tenant.
fn rows(statement: &Value, list: &str, aggregator: &str) -> Vec<(Value, Value)> {
    let mut rows = Vec::new();
    for tenant in array(statement, "tenants") {
        for line in array(tenant, list) {
            if line.get("aggregator").is_none_or(|name| name == aggregator) {
                rows.push((tenant["tenant"].clone(), pick(line, LINE_PATHS)));
            }
        }
    }
    rows
}

/// Adds up a figure of the entries of `list` over the statements, by their `key`. It is `None` if no statement knows it.
fn sums(statements: &[&Value], list: &str, key: &str, figure: &str) -> BTreeMap<String, Option<i128>> {
    let mut sums: BTreeMap<String, Option<i128>> = BTreeMap::new();
    for entry in statements.iter().flat_map(|&statement| array(statement, list)) {
        let sum = sums.entry(entry[key].to_string()).or_default();
        if let Some(units) = last_place_units(&entry[figure]) {
            *sum.get_or_insert(0) += units;
        }
    }
    sums
}

/// Asserts that Spark's statement is the sum of the named aggregators' own, and returns its lines and corrections.
pub fn assert_matches(spark: &Value, aggregators: &[(&str, Value)]) -> Vec<Value> {
    let mut all_lines = Vec::new();
    for (name, statement) in aggregators {
        for list in ["lines", "corrections"] {
            let found = rows(spark, list, name);
            let expected = rows(statement, list, name);
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found, expected, "{list} of {name}");
            }
            assert_eq!(found.len(), expected.len(), "{list} of {name}");
            all_lines.extend(found.into_iter().map(|(_, line)| line));
        }
        let totals = array(spark, "aggregators").iter().find(|totals| totals["aggregator"] == *name).unwrap();
        assert_eq!(pick(totals, TOTAL_PATHS), pick(statement, TOTAL_PATHS), "{name}");
    }

    let statements: Vec<&Value> = aggregators.iter().map(|(_, statement)| statement).collect();
    for key in ["total", "corrections_total", "gpu_hours", "unpriced_gpu_hours"] {
        let expected: Option<i128> = statements.iter().map(|statement| last_place_units(&statement[key])).sum();
        assert_eq!(last_place_units(&spark[key]), expected, "{key}");
    }
    for (list, key) in [("tenants", "tenant"), ("cost_centres", "name")] {
        for figure in ["cost", "gpu_hours"] {
            let found = sums(&[spark], list, key, figure);
            assert_eq!(found.len(), array(spark, list).len(), "{list}");
            assert_eq!(found, sums(&statements, list, key, figure), "{figure} of {list}");
        }
    }
    all_lines
}
