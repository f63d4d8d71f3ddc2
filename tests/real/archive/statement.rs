//! Runs the Spark job, and holds its statement against the aggregators' own.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const JOB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../spark/statement.py");
const OF_A_LINE: &str = "id kind model profile sharing gpu_hours gpu_seconds basis reserved_gpu_hours waived_gpu_hours \
    unknown_gpu_hours cost rate/price rate/unit rate/quantity rate/discount_percent rate/bill_by rate/origin rate/entry \
    corrects cause reason currency";

/// As a cluster's user would start it. It writes `out.json`.
pub fn submit(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new("spark-submit");
    command.current_dir(folder).env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "localhost");
    command.args([
        "--master",
        "local[2]",
        "--conf",
        "spark.ui.enabled=false",
        "--conf",
        "spark.sql.shuffle.partitions=2",
    ]);
    command.args(["--driver-java-options", "-XX:TieredStopAtLevel=1"]);
    command.arg(JOB).args(arguments.split(' ')).args(["--out", "out.json"]);
    command
}

fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().unwrap()
}

fn pick(value: &Value, paths: &str) -> Value {
    paths.split_whitespace().map(|own| (own, value.pointer(&format!("/{own}")).cloned().unwrap_or_default())).collect()
}

/// In its last decimal place.
fn units(value: &Value) -> Option<i128> {
    value.as_str().map(|own| own.replace('.', "").parse().unwrap())
}

/// Gives all its lines and corrections.
pub fn assert_matches(spark: &Value, own: &[(&str, Value)]) -> Vec<Value> {
    let mut all = Vec::new();
    for (name, statement) in own {
        for part in ["lines", "corrections"] {
            let rows = |statement: &Value| -> Vec<Value> {
                let tenants = list(statement, "tenants").iter();
                let rows = tenants.flat_map(|tenant| list(tenant, part).iter().map(move |line| (tenant, line)));
                let rows = rows.filter(|(_, line)| line.get("aggregator").is_none_or(|own| own == name));
                rows.map(|(tenant, line)| json!([tenant["tenant"], pick(line, OF_A_LINE)])).collect()
            };
            let (found, expected) = (rows(spark), rows(statement));
            found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected, "{part} of {name}"));
            assert_eq!(found.len(), expected.len(), "{part} of {name}");
            all.extend(found.into_iter().map(|own| own[1].clone()));
        }
        let part = list(spark, "aggregators").iter().find(|own| own["aggregator"] == *name).unwrap();
        let keys = "status total corrections_total gpu_hours unpriced_gpu_hours operator/cost coverage/share simulated closed/hash";
        assert_eq!(pick(part, keys), pick(statement, keys), "{name}");
    }
    for key in ["total", "corrections_total", "gpu_hours", "unpriced_gpu_hours"] {
        assert_eq!(units(&spark[key]), own.iter().map(|own| units(&own.1[key])).sum(), "{key}");
    }
    let costs = |statements: &[&Value]| {
        let mut costs = BTreeMap::<String, Option<i128>>::new();
        for tenant in statements.iter().flat_map(|own| list(own, "tenants")) {
            let sum = costs.entry(tenant["tenant"].to_string()).or_default();
            *sum = units(&tenant["cost"]).map(|cost| cost + sum.unwrap_or(0)).or(*sum);
        }
        costs
    };
    assert_eq!(list(spark, "tenants").len(), costs(&[spark]).len());
    assert_eq!(costs(&[spark]), costs(&Vec::from_iter(own.iter().map(|own| &own.1))));
    all
}
