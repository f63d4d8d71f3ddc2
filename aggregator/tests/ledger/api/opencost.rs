//! What a script that was written for OpenCost gets.

use super::usage::pods;
use super::*;

const OCTOBER: &str = "window=2025-10-30T00:00:00Z,2025-11-01T00:00:00Z";

/// For each set, its allocations as "name GPU-hours cost".
fn sets(served: &Served, query: &str) -> Vec<String> {
    let answer = served.get("", &format!("/allocation/compute?{OCTOBER}&resolution=1m&{query}")).json();
    assert_eq!(answer["code"], 200);
    let one = |own: &Value| format!("{} {} {}", own["name"].as_str().unwrap(), own["gpuHours"], own["gpuCost"]);
    let set = |set: &Value| Vec::from_iter(set.as_object().unwrap().values().map(one)).join(", ");
    answer["data"].as_array().unwrap().iter().map(set).collect()
}

#[test]
fn allocations_are_aggregated_stepped_and_filtered() {
    let served = pods();
    for (query, expected) in [
        ("", &["east/n1/s/c/main 3.0 null, east/n1/v1/a/main 3.0 12.0, east/n1/v2/b/main 1.0 4.0"][..]),
        ("aggregate=namespace&step=1d", &["s 3.0 null", "v1 3.0 12.0, v2 1.0 4.0"]),
        ("aggregate=controller,label:team&step=1d&accumulate=true", &["job:fit/__unallocated__ 7.0 16.0"]),
        ("aggregate=tenant&filter=namespace!:%22s%22,%22v2%22", &["vision 3.0 12.0"]),
        ("aggregate=tenant&includeIdle=true", &["__idle__ 2.0 8.0, speech 3.0 null, vision 4.0 16.0"]),
        ("aggregate=node&includeIdle=true&idleByNode=true", &["n1 7.0 16.0, n1/__idle__ 2.0 8.0"]),
        ("aggregate=pod&shareIdle=true", &["a 3.0 18.0, b 1.0 6.0, c 3.0 null"]),
    ] {
        assert_eq!(sets(&served, query), expected, "{query}");
    }
}

#[test]
fn an_allocation_has_opencosts_gpu_fields() {
    let served = pods();
    let window = json!({"start": "2025-10-30T00:00:00Z", "end": "2025-11-01T00:00:00Z"});
    let expected = json!({
        "name": "v1", "properties": {"cluster": "east", "namespace": "v1"},
        "window": window, "start": window["start"], "end": window["end"], "minutes": 2880.0,
        "gpuCount": 0.0625, "gpuRequestAverage": 0.0625, "gpuUsageAverage": 0.03125, "gpuHours": 3.0, "gpuEfficiency": 0.5,
        "gpuCost": 12.0, "gpuCostAdjustment": 0.0, "gpuCostIdle": 0.0, "totalCost": 12.0,
        "gpuUnpricedHours": 0.0, "gpuCorrectedHours": 0.0, "gpuBasis": {"measured": 3.0},
    });
    let ask = |path: &str| served.get("", &format!("{path}?{OCTOBER}&aggregate=namespace")).json();
    assert_eq!(ask("/allocation")["data"][0]["v1"], expected);
    assert_eq!(ask("/allocation/summary")["data"]["sets"][0]["allocations"]["v1"], expected);
    served.get("", "/allocation").refused(400, r#""code":400"#);
}
