//! Tests of the attributes that decide whom a pod belongs to.

use super::*;

#[test]
fn the_controller_is_named_and_only_allowed_labels_are_kept() {
    let mut cluster = Cluster::new("[metadata]\nlabels = ['team']", vec![with(vec![]); 4]);
    let owners = [("ReplicaSet", "web-5d9c7"), ("StatefulSet", "db"), ("Job", "train-1"), ("ReplicaSet", "bare")];
    for (index, (kind, owner)) in owners.into_iter().enumerate() {
        let mut pod = pod("n", &format!("p{index}"));
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": kind, "name": owner, "uid": "u", "controller": true}]);
        pod["metadata"]["labels"] = json!({"pod-template-hash": "5d9c7", "team": "vision"});
        pod["metadata"]["annotations"] = json!({"team": "secret"});
        cluster.start(&pod, &[gpu(index)]);
    }
    cluster.bench.run(1);
    assert_eq!(
        cluster.attribute(Attribute::Controller),
        ["Deployment/web", "StatefulSet/db", "Job/train-1", "ReplicaSet/bare"]
    );
    let workload = cluster.bench.workloads().remove(0);
    let tags: Vec<&str> = workload.attributes.iter().map(|(key, _)| key).filter(|key| key.contains(':')).collect();
    assert_eq!(tags, ["label:team"]);
    assert!(!json!(cluster.state.known).to_string().contains("secret"));
}

#[test]
fn a_virtual_cluster_is_the_tenant_by_what_its_tenants_cannot_forge() {
    let mut cluster =
        Cluster::new("[[tenant]]\nname = 'lab'\nmatch = [{ vcluster = 'vc-lab/lab' }]", vec![with(vec![]); 3]);
    let synced = |namespace: &str, name: &str| {
        let mut pod = pod(namespace, name);
        pod["metadata"]["labels"] = json!({"vcluster.loft.sh/managed-by": "lab"});
        pod["metadata"]["annotations"] = json!({
            "vcluster.loft.sh/object-name": "train", "vcluster.loft.sh/object-namespace": "inner",
            "vcluster.loft.sh/object-host-namespace": "vc-lab",
            "vcluster.loft.sh/name": "forged", "vcluster.loft.sh/namespace": "forged",
        });
        pod
    };
    cluster.start(&synced("vc-lab", "a"), &[gpu(0)]);
    cluster.start(&synced("intruder", "b"), &[gpu(1)]);
    cluster.start(&pod("vc-lab", "c"), &[gpu(2)]);
    assert_eq!(cluster.bench.run(1), ["intruder/lab 1 measured", "lab 1 measured", "vc-lab 1 measured"]);
    assert_eq!(cluster.attribute(Attribute::VclusterNamespace), ["inner", "-", "-"]);
    assert_eq!(cluster.attribute(Attribute::VclusterPod), ["train", "-", "-"]);
}

#[test]
fn a_static_pod_is_found_by_its_hash() {
    let hash = "0123456789abcdef0123456789abcdef";
    let mut cluster = Cluster::new("", vec![with(vec![in_pod(1, hash, "new", 500, 0.5)])]);
    let mut mirror = pod("kube-system", "p");
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": hash});
    mirror["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "u"}]);
    cluster.start(&mirror, &[gpu(0)]);
    assert_eq!(cluster.bench.run(1), ["kube-system 1 measured"]);
}

#[test]
fn a_pod_cannot_join_a_virtual_cluster_later_or_outside_the_namespaces_for_them() {
    let mut cluster = Cluster::new("[kubernetes]\nvcluster_namespaces = ['vc-*']", vec![with(vec![]); 2]);
    let labelled = |namespace| {
        let mut pod = pod(namespace, namespace);
        pod["metadata"]["labels"] = json!({"vcluster.loft.sh/managed-by": "nobody"});
        pod
    };
    cluster.start(&labelled("plain"), &[gpu(0)]);
    cluster.start(&pod("vc-a", "vc-a"), &[gpu(1)]);
    cluster.put(&labelled("vc-a"));
    assert_eq!(cluster.bench.run(1), ["plain 1 measured", "vc-a 1 measured"]);
}
