//! Collects what the series of one GPU show at one instant, and works out the part of the GPU that each pod has.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

use gpuledger_model::mig;
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::workload::{Attribute, Workload};

use super::BackfillError;

/// What the labels say about a GPU. A fact is empty if they do not give it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GpuFacts {
    pub node: String,
    pub cluster: String,
    pub model: String,
}

impl GpuFacts {
    /// Returns these facts, with those of `other` where one is missing.
    pub fn or(&self, other: &GpuFacts) -> GpuFacts {
        let either = |first: &str, second: &str| if first.is_empty() { second } else { first }.to_owned();
        GpuFacts {
            node: either(&self.node, &other.node),
            cluster: either(&self.cluster, &other.cluster),
            model: either(&self.model, &other.model),
        }
    }
}

/// A pod on a GPU or on one of its instances.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Holding {
    /// The id of the MIG instance. Like `profile`, it is empty for a whole GPU.
    pub instance: String,
    pub profile: String,
    pub workload: Workload,
    /// The replica of a shared slice that the pod has.
    pub replica: String,
    pub gpu: GpuFacts,
}

impl Holding {
    pub fn attribute(&self, attribute: Attribute) -> &str {
        self.workload.get(attribute).unwrap_or_default()
    }

    /// Returns the values that one dialect has and another lacks.
    fn details(&self) -> [&str; 3] {
        [self.attribute(Attribute::Container), self.attribute(Attribute::PodUid), &self.replica]
    }

    /// Returns whether both are the same holding. Two exporters, or two Prometheus jobs, may label one pod differently.
    pub fn is_same(&self, other: &Holding) -> bool {
        let agree = |(ours, theirs): (&str, &str)| ours.is_empty() || theirs.is_empty() || ours == theirs;
        self.instance == other.instance
            && self.profile == other.profile
            && [Attribute::Namespace, Attribute::Pod].iter().all(|&name| self.attribute(name) == other.attribute(name))
            && self.details().into_iter().zip(other.details()).all(agree)
    }

    /// Returns the size of the slice, which is the whole device or a MIG instance.
    pub fn slice_parts(&self) -> Result<Parts, BackfillError> {
        let Holding { instance, profile, gpu: GpuFacts { model, .. }, .. } = self;
        let weight = if instance.is_empty() { Some(Parts::DEVICE) } else { mig::weight(model, profile) };
        weight.ok_or_else(|| {
            BackfillError::Unreadable(format!("the GPU_I_PROFILE {profile:?} of a {model:?} is no MIG profile"))
        })
    }
}

/// A holding with the amount of the GPU that it is billed for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share {
    pub holding: Rc<Holding>,
    /// The holding's part of the whole device.
    pub parts: Parts,
    /// Whether others have the rest of its slice.
    pub is_shared: bool,
}

/// What all the series of one GPU show at one instant.
#[derive(Default)]
pub(super) struct Scrape {
    pub holdings: BTreeSet<Rc<Holding>>,
    pub has_instances: bool,
    pub has_slurm_job: bool,
    pub has_pod_without_namespace: bool,
    pub is_busy: bool,
}

impl Scrape {
    /// Divides the GPU among its holdings. Containers that share a slice get an equal part for each replica. On a GPU
    /// in MIG mode, the series of the board itself hold nothing.
    pub fn shares(&self) -> Result<Vec<Share>, BackfillError> {
        let mut candidates: Vec<&Rc<Holding>> =
            self.holdings.iter().filter(|holding| holding.instance.is_empty() != self.has_instances).collect();
        // Of the holdings that are the same, the one with the most details is kept.
        candidates.sort_by_key(|holding| Reverse(holding.details().iter().filter(|text| !text.is_empty()).count()));
        let mut holdings: Vec<&Rc<Holding>> = Vec::new();
        for candidate in candidates {
            if !holdings.iter().any(|holding| holding.is_same(candidate)) {
                holdings.push(candidate);
            }
        }
        holdings.sort();

        let mut shares = Vec::new();
        for slice in holdings.chunk_by(|left, right| left.instance == right.instance) {
            let parts = apportion(slice[0].slice_parts()?.0, &vec![1; slice.len()]);
            shares.extend(slice.iter().zip(parts).map(|(&holding, parts)| Share {
                holding: holding.clone(),
                parts: Parts(parts),
                is_shared: slice.len() > 1 || !holding.replica.is_empty(),
            }));
        }
        Ok(shares)
    }
}
