//! Writes a device's facts to a recording, including those that the node's report leaves out.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpuledger_model::wire::report::DeviceFacts;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct AllFacts {
    #[serde(flatten)]
    reported: DeviceFacts,
    index: Option<u32>,
    minor: Option<u32>,
    iommu_group: Option<u32>,
    fabric: Option<String>,
    link_peers: BTreeSet<String>,
}

pub fn serialize<S: Serializer>(facts: &Arc<DeviceFacts>, serializer: S) -> Result<S::Ok, S::Error> {
    let DeviceFacts { index, minor, iommu_group, fabric, link_peers, .. } = DeviceFacts::clone(facts);
    AllFacts { reported: DeviceFacts::clone(facts), index, minor, iommu_group, fabric, link_peers }
        .serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<DeviceFacts>, D::Error> {
    let AllFacts { reported, index, minor, iommu_group, fabric, link_peers } = AllFacts::deserialize(deserializer)?;
    Ok(Arc::new(DeviceFacts { index, minor, iommu_group, fabric, link_peers, ..reported }))
}
