//! The routes for scripts that were written for OpenCost.

use std::sync::Arc;

use gpuledger_model::usage::record::{Holder, Owner};

use super::fixtures::{PODS_CONFIG, pod, pods};
use super::*;

const OCTOBER: &str = "window=2025-10-30T00:00:00Z,2025-11-01T00:00:00Z";

/// Returns a line for each set, which lists its allocations as "name GPU-hours cost".
fn sets(server: &TestServer, query: &str) -> Vec<String> {
    let response = server.get(NO_TOKEN, &format!("/allocation/compute?{OCTOBER}&resolution=1m&{query}")).json();
    assert_eq!(response["code"], 200);

    let describe = |allocation: &Value| {
        format!("{} {} {}", allocation["name"].as_str().unwrap(), allocation["gpuHours"], allocation["gpuCost"])
    };
    let describe_set = |set: &Value| set.as_object().unwrap().values().map(describe).collect::<Vec<_>>().join(", ");
    response["data"].as_array().unwrap().iter().map(describe_set).collect()
}

#[test]
fn allocations_are_aggregated_stepped_and_filtered() {
    let server = pods();
    for (query, expected) in [
        ("", &["east/n1/s/c/main 3.0 null, east/n1/v1/a/main 3.0 12.0, east/n1/v2/b/main 1.0 4.0"][..]),
        ("aggregate=namespace&step=1d", &["s 3.0 null", "v1 3.0 12.0, v2 1.0 4.0"]),
        ("aggregate=controller,label:team&step=1d&accumulate=true", &["job:fit/__unallocated__ 7.0 16.0"]),
        ("aggregate=tenant&filter=namespace!:%22s%22,%22v2%22", &["vision 3.0 12.0"]),
        ("aggregate=tenant&includeIdle=true", &["__idle__ 2.0 8.0, speech 3.0 null, vision 4.0 16.0"]),
        ("aggregate=node&includeIdle=true&idleByNode=true", &["n1 7.0 16.0, n1/__idle__ 2.0 8.0"]),
        ("aggregate=pod&shareIdle=true", &["a 3.0 18.0, b 1.0 6.0, c 3.0 null"]),
        // This is what kubectl-cost sends. It splits each name but `__idle__` into as many parts as it aggregated.
        (
            "aggregate=cluster,namespace,pod&accumulate=true&includeIdle=true&idle=true&filterNamespaces=",
            &["__idle__ 2.0 8.0, east/s/c 3.0 null, east/v1/a 3.0 12.0, east/v2/b 1.0 4.0"],
        ),
        ("aggregate=cluster&idle=true&splitIdle=true", &["east 7.0 16.0, east/__idle__ 2.0 8.0"]),
        ("aggregate=pod&filterNamespaces=v2,s", &["b 1.0 4.0, c 3.0 null"]),
        ("aggregate=pod&filterNamespaces=v*&filterPods=a,c&filterClusters=east", &["a 3.0 12.0"]),
        ("aggregate=cluster&filterControllers=job:fit,other&filterNodes=n1", &["east 7.0 16.0"]),
        ("aggregate=cluster&filterControllerKinds=deployment", &[""]),
        (
            "aggregate=pod&filterLabels=app.kubernetes.io/name:a-app,app_kubernetes_io_name:b*",
            &["a 3.0 12.0, b 1.0 4.0"],
        ),
        ("aggregate=label:app_kubernetes_io_name&tenant=speech", &["c-app 3.0 null"]),
    ] {
        assert_eq!(sets(&server, query), expected, "{query}");
    }
}

#[test]
fn an_allocation_has_opencosts_fields() {
    let server = pods();
    let window = json!({"start": "2025-10-30T00:00:00Z", "end": "2025-11-01T00:00:00Z"});
    let mut expected = json!({
        "name": "v1", "properties": {"cluster": "east", "namespace": "v1"},
        "window": window, "start": window["start"], "end": window["end"], "minutes": 2880.0,
        "gpuCount": 0.0625, "gpuRequestAverage": 0.0625, "gpuUsageAverage": 0.03125, "gpuHours": 3.0, "gpuEfficiency": 0.5,
        "gpuCost": 12.0, "gpuCostAdjustment": 0.0, "gpuCostIdle": 0.0, "totalCost": 12.0,
        "gpuUnpricedHours": 0.0, "gpuCorrectedHours": 0.0, "gpuBasis": {"measured": 3.0},
    });
    // These are the other numbers of `AllocationJSON`, in OpenCost's core/pkg/opencost/allocation_json.go.
    let others = "cpuCores cpuCoreRequestAverage cpuCoreUsageAverage cpuCoreHours cpuCost cpuCostAdjustment cpuCostIdle
        cpuEfficiency networkTransferBytes networkReceiveBytes networkCost networkCrossZoneCost networkCrossRegionCost
        networkInternetCost networkCostAdjustment loadBalancerCost loadBalancerCostAdjustment pvBytes pvByteHours pvCost
        pvCostAdjustment ramBytes ramByteRequestAverage ramByteUsageAverage ramByteHours ramCost ramCostAdjustment
        ramCostIdle ramEfficiency externalCost sharedCost totalEfficiency";
    for name in others.split_whitespace() {
        expected[name] = json!(0);
    }
    let get = |path: &str| server.get(NO_TOKEN, &format!("{path}?{OCTOBER}&aggregate=namespace")).json();
    assert_eq!(get("/allocation")["data"][0]["v1"], expected);
    assert_eq!(get("/allocation/summary")["data"]["sets"][0]["allocations"]["v1"], expected);
    server.get(NO_TOKEN, "/allocation").assert_error(400, r#""code":400"#);
}

#[test]
fn a_parameter_that_would_change_the_answer_and_is_not_supported_is_refused() {
    let server = pods();
    for query in
        ["filterServices=web", "namespace=v1", "filterNamespace=v1", "shareNamespaces=s", "limit=1", "format=csv"]
    {
        server.get(NO_TOKEN, &format!("/allocation?{OCTOBER}&{query}")).assert_error(400, "not supported");
    }
    server.get(NO_TOKEN, &format!("/allocation?{OCTOBER}&filterLabels=team")).assert_error(400, "expected NAME:VALUE");
    assert_eq!(sets(&server, "aggregate=cluster&filterServices=&reconcile=true&shareCost=0"), ["east 7.0 16.0"]);
}

#[test]
fn a_pod_has_its_namespaces_label_unless_it_has_its_own() {
    let tagged = |name: &str, minutes: i64, tags: &[(&str, &str)]| {
        let mut span = pod(&format!("H100#{name}"), "v1", name, "2025-10-31 00:00", minutes);
        let Holder::Workload(owner, _) = &mut span.records[0].holder else { panic!("a pod holds it") };
        let mut workload = owner.workload.clone();
        workload.attributes.extend(tags.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
        *owner = Arc::new(Owner { workload, tenant: None });
        span
    };
    let spans = [
        tagged("a", 60, &[("namespace_label:team", "red")]),
        tagged("b", 120, &[("namespace_label:team", "red"), ("label:team", "blue")]),
        tagged("c", 240, &[("label:team", "red")]),
        tagged("d", 480, &[("annotation:team", "green")]),
    ];
    let server = TestServer::start(ledger_with(spans), PODS_CONFIG);
    for (query, expected) in [
        ("aggregate=label:team", "__unallocated__ 8.0 32.0, blue 2.0 8.0, red 5.0 20.0"),
        ("aggregate=team", "blue 2.0 8.0, green 8.0 32.0, red 5.0 20.0"),
        ("aggregate=pod&filter=label[team]:%22red%22", "a 1.0 4.0, c 4.0 16.0"),
        ("aggregate=pod&filterTeams=red", "a 1.0 4.0, c 4.0 16.0"),
    ] {
        assert_eq!(sets(&server, query), [expected], "{query}");
    }
    let response = server.get(NO_TOKEN, &format!("/allocation?{OCTOBER}&aggregate=label:team")).json();
    assert_eq!(response["data"][0]["red"]["properties"]["labels"], json!({"team": "red"}));
}
