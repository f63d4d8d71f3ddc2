//! Decides which workloads have their metrics scraped, and where: at a URL that the operator gives, or at the pod's address.

use core::net::{IpAddr, SocketAddr};
use std::collections::HashSet;
use std::sync::Arc;

use gpuledger_model::config::{Config, MetricSelection, ScrapeAddress};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::Attribute;

use crate::input::endpoint::Endpoint;
use crate::input::view::ViewSnapshot;

/// A workload whose metrics page is to be scraped.
#[derive(Clone, Debug, PartialEq)]
pub struct ScrapeTarget {
    pub owner: Arc<Owner>,
    /// The page's URL and what to take from it, or why there is no URL.
    pub page: Result<(String, MetricSelection), String>,
}

fn url(address: &ScrapeAddress, pod: Option<&Endpoint>) -> Result<String, String> {
    let is_ordinary = |address: &IpAddr| match address.to_canonical() {
        IpAddr::V4(ip) => !ip.is_link_local() && !ip.is_unspecified(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local() && !ip.is_unspecified(),
    };
    match (address, pod.and_then(|pod| pod.address).filter(is_ordinary)) {
        (ScrapeAddress::Url(url), _) => Ok(url.clone()),
        (ScrapeAddress::Pod { port, path }, Some(ip)) => Ok(format!("http://{}{path}", SocketAddr::new(ip, *port))),
        _ => Err("it has no pod address of its own; a [[scrape]] entry can give its url".to_owned()),
    }
}

/// Returns the page that a pod's annotations ask to have scraped, if they ask for one.
fn requested_page(pod: Option<&Endpoint>) -> Option<Result<(String, MetricSelection), String>> {
    let request = Result::clone(pod?.request.as_ref()?);
    Some(request.and_then(|request| {
        let address = ScrapeAddress::for_pod(request.port, request.path.as_deref())?;
        Ok((url(&address, pod)?, request.wanted))
    }))
}

/// Returns the targets among `holders`, which are the workloads that hold GPUs here. The first `[[scrape]]` entry that
/// matches a workload overrides its pod's annotations.
pub fn targets(holders: &[Arc<Owner>], views: &[ViewSnapshot], config: &Config, at: Timestamp) -> Vec<ScrapeTarget> {
    let entry_index = |owner: &Owner| {
        config.scrapes.iter().position(|scrape| scrape.applies_to(&config.cluster, &owner.workload, at))
    };
    let mut pod_urls = HashSet::new();
    let mut targets = Vec::new();
    for owner in holders {
        let uid = owner.workload.get(Attribute::PodUid);
        let pod = uid.and_then(|uid| views.iter().find_map(|snapshot| snapshot.view.endpoints.get(uid)));
        let page = if let Some(index) = entry_index(owner) {
            let scrape = &config.scrapes[index];
            let matches_several = || holders.iter().filter(|holder| entry_index(holder) == Some(index)).count() > 1;
            // One page cannot be the progress of several workloads.
            if matches!(scrape.address, ScrapeAddress::Url(_)) && matches_several() {
                Err("its [[scrape]] entry has one url, and matches other workloads too".to_owned())
            } else {
                url(&scrape.address, pod).map(|url| (url, scrape.selection.clone()))
            }
        } else if config.progress.pod_annotations
            && let Some(page) = requested_page(pod)
        {
            page
        } else {
            continue;
        };

        // A pod's containers have one address, and its figures count once.
        let is_repeat = uid.is_some() && page.as_ref().is_ok_and(|(url, _)| !pod_urls.insert(url.clone()));
        if !is_repeat {
            targets.push(ScrapeTarget { owner: owner.clone(), page });
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use gpuledger_model::workload::{Workload, WorkloadKind};

    use super::*;
    use crate::input::endpoint::{PREFIX, PodRequest};
    use crate::input::view::SchedulerView;

    /// Returns the URLs, or the errors, for two pods: `a` at `address` with `annotations`, and `b` with neither.
    fn urls(config: &str, address: Option<&str>, annotations: &[(&str, &str)]) -> Vec<String> {
        let pod = |uid: &str| Workload::new(WorkloadKind::Pod, uid).with(Attribute::PodUid, uid);
        let holders = ["a", "b"].map(|uid| Arc::new(Owner { workload: pod(uid), tenant: None }));
        let annotations =
            annotations.iter().map(|(key, value)| (format!("{PREFIX}{key}"), value.to_string())).collect();
        let endpoint = Endpoint {
            address: address.map(|address| address.parse().unwrap()),
            request: PodRequest::from_annotations(&annotations),
        };
        let view =
            Arc::new(SchedulerView { endpoints: [("a".to_owned(), endpoint)].into(), ..SchedulerView::default() });
        let all = targets(
            &holders,
            &[ViewSnapshot { view, stuck_since_ms: None }],
            &Config::parse(config).unwrap(),
            Timestamp(0),
        );
        all.into_iter().map(|target| target.page.map_or_else(|error| error, |(url, _)| url)).collect()
    }

    #[test]
    fn a_pod_is_scraped_only_at_its_own_address() {
        let pod_ip = Some("10.1.2.3");
        let port = ("port", "8000");
        assert_eq!(urls("", pod_ip, &[port]), ["http://10.1.2.3:8000/metrics"]);
        assert_eq!(urls("", Some("fd00::7"), &[port, ("path", "/m?x=1")]), ["http://[fd00::7]:8000/m?x=1"]);
        assert!(
            urls("", pod_ip, &[]).is_empty() && urls("[progress]\npod_annotations = false", pod_ip, &[port]).is_empty()
        );
        for (address, annotations, cause) in [
            (pod_ip, [port, ("path", "@other.example/")], "a path begins with /"),
            (pod_ip, [port, ("path", "/ HTTP/1.1\r\nX:")], "a path begins with /"),
            (pod_ip, [("port", "80@other.example"), ("path", "/")], "a port is"),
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
