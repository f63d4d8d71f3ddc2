//! Which workloads are scraped, and where: at a URL of the operator's, or at a pod's own address.

use core::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use gpuledger_model::config::{Address, Config, Wanted};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::Attribute;

use crate::input::endpoint::Endpoint;
use crate::input::view::Snapshot;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub owner: Arc<Owner>,
    /// A URL and what to take from it, or why there is none.
    pub page: Result<(String, Wanted), String>,
}

fn url(address: &Address, pod: Option<&Endpoint>) -> Result<String, String> {
    let is_ordinary = |address: &IpAddr| match address.to_canonical() {
        IpAddr::V4(own) => !own.is_link_local() && !own.is_unspecified(),
        IpAddr::V6(own) => !own.is_unicast_link_local() && !own.is_unspecified(),
    };
    match (address, pod.and_then(|pod| pod.address).filter(is_ordinary)) {
        (Address::Url(url), _) => Ok(url.clone()),
        (Address::Pod { port, path }, Some(ip)) => Ok(format!("http://{}{path}", SocketAddr::new(ip, *port))),
        _ => Err("it has no pod address of its own; a [[scrape]] entry can give its url".to_owned()),
    }
}

/// `holders` are the workloads that hold GPUs here. The first entry that matches comes before a pod's own request.
pub fn targets(holders: &[Arc<Owner>], views: &[Snapshot], config: &Config, at: Timestamp) -> Vec<Target> {
    let entry = |owner: &Owner| config.scrapes.iter().position(|own| own.is_for(&config.cluster, &owner.workload, at));
    let mut pods = std::collections::HashSet::new();
    let target = |owner: &Arc<Owner>| {
        let uid = owner.workload.get(Attribute::PodUid);
        let pod = uid.and_then(|uid| views.iter().find_map(|own| own.view.endpoints.get(uid)));
        let page = match entry(owner).map(|at| (at, &config.scrapes[at])) {
            // One page cannot be the progress of several.
            Some((at, scrape))
                if matches!(scrape.address, Address::Url(_))
                    && holders.iter().filter(|own| entry(own) == Some(at)).count() > 1 =>
            {
                Err("its [[scrape]] entry has one url, and matches other workloads too".to_owned())
            }
            Some((_, scrape)) => url(&scrape.address, pod).map(|url| (url, scrape.wanted.clone())),
            None => Result::clone(pod?.request.as_ref().filter(|_| config.progress.pod_annotations)?)
                .and_then(|own| Ok((url(&Address::of_pod(own.port, own.path.as_deref())?, pod)?, own.wanted))),
        };
        // A pod's containers have one address, and its figures count once.
        let repeated = uid.is_some() && page.as_ref().is_ok_and(|(url, _)| !pods.insert(url.clone()));
        (!repeated).then(|| Target { owner: owner.clone(), page })
    };
    holders.iter().filter_map(target).collect()
}

#[cfg(test)]
mod tests {
    use gpuledger_model::workload::{Workload, WorkloadKind};

    use super::*;
    use crate::input::endpoint::{PREFIX, PodRequest};
    use crate::input::view::View;

    /// Of two pods, `a` at `address` with `annotations`, and `b` with neither.
    fn urls(config: &str, address: Option<&str>, annotations: &[(&str, &str)]) -> Vec<String> {
        let pod = |uid: &str| Workload::new(WorkloadKind::Pod, uid).with(Attribute::PodUid, uid);
        let holders = ["a", "b"].map(|uid| Arc::new(Owner { workload: pod(uid), tenant: None }));
        let annotations =
            annotations.iter().map(|(key, value)| (format!("{PREFIX}{key}"), value.to_string())).collect();
        let endpoint =
            Endpoint { address: address.map(|own| own.parse().unwrap()), request: PodRequest::of(&annotations) };
        let view = Arc::new(View { endpoints: [("a".to_owned(), endpoint)].into(), ..View::default() });
        let all = targets(
            &holders,
            &[Snapshot { view, stuck_since_ms: None }],
            &Config::parse(config).unwrap(),
            Timestamp(0),
        );
        all.into_iter().map(|own| own.page.map_or_else(|why| why, |page| page.0)).collect()
    }

    #[test]
    fn a_pod_is_scraped_only_at_its_own_address() {
        let (own, port) = (Some("10.1.2.3"), ("port", "8000"));
        assert_eq!(urls("", own, &[port]), ["http://10.1.2.3:8000/metrics"]);
        assert_eq!(urls("", Some("fd00::7"), &[port, ("path", "/m?x=1")]), ["http://[fd00::7]:8000/m?x=1"]);
        assert!(urls("", own, &[]).is_empty() && urls("[progress]\npod_annotations = false", own, &[port]).is_empty());
        for (address, annotations, cause) in [
            (own, [port, ("path", "@other.example/")], "a path begins with /"),
            (own, [port, ("path", "/ HTTP/1.1\r\nX:")], "a path begins with /"),
            (own, [("port", "80@other.example"), ("path", "/")], "a port is"),
            (None, [port, port], "no pod address"),
            (Some("fe80::1"), [port, port], "no pod address"),
        ] {
            assert!(urls("", address, &annotations)[0].contains(cause), "{annotations:?}");
        }
    }

    #[test]
    fn the_operators_entry_comes_first_and_one_url_is_for_one_workload() {
        let entry = |uid: &str| format!("[[scrape]]\nmatch = {{ pod_uid = '{uid}' }}\nurl = 'http://127.0.0.1:1/m'");
        assert_eq!(urls(&entry("a"), Some("10.1.2.3"), &[("port", "8000")]), ["http://127.0.0.1:1/m"]);
        assert_eq!(urls(&entry("*"), None, &[]).iter().filter(|why| why.contains("other workloads too")).count(), 2);
    }
}
