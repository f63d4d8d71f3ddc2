//! Where a pod can be reached, and what its annotations ask to have scraped there.

use core::net::IpAddr;
use std::collections::BTreeMap;

use gpuledger_model::config::{MetricSelection, ScrapeAddress};
use serde::{Deserialize, Serialize};

pub(crate) const PREFIX: &str = "gpuledger/progress-";

/// What a pod's annotations ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodRequest {
    pub(crate) port: u16,
    pub(crate) path: Option<String>,
    pub(crate) wanted: MetricSelection,
}

/// Where a pod can be reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    /// This is `None` until the pod has an address, and for a pod whose address is the node's.
    pub address: Option<IpAddr>,
    /// What the pod's annotations ask for, or what is wrong with them.
    pub request: Option<Box<Result<PodRequest, String>>>,
}

impl PodRequest {
    /// Reads the annotations. A pod that names no port asks for nothing.
    pub fn from_annotations(annotations: &BTreeMap<String, String>) -> Option<Box<Result<PodRequest, String>>> {
        let get = |name: &str| annotations.get(&format!("{PREFIX}{name}")).map(|value| value.trim());
        let read = |port: &str| {
            let port = port.parse().map_err(|_| "a port is from 1 to 65535")?;
            let latency = get("latency").map_or(Ok(Default::default()), str::parse);
            let latency = latency.map_err(|_| "a latency is request, first_token or token")?;
            let [path, counter, unit] = ["path", "counter", "unit"].map(|name| get(name).map(str::to_owned));
            ScrapeAddress::for_pod(port, path.as_deref())?;
            Ok(PodRequest { port, path, wanted: MetricSelection { counter, unit, latency }.checked()? })
        };
        Some(Box::new(read(get("port")?).map_err(|why: String| format!("in its {PREFIX}* annotations, {why}"))))
    }
}
