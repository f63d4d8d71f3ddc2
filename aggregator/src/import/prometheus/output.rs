//! Turns the intervals into rows, and refuses a backfill whose rows would give a wrong bill.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpuledger_model::text::{join_with_and, printable};
use gpuledger_model::time::Timestamp;
use gpuledger_model::usage::record::Sharing;
use gpuledger_model::workload::Attribute;

use super::gpu_key::GpuKey;
use super::omissions::{Omission, Omissions, whole_gpu_hours};
use super::scrape::{GpuFacts, Share};
use super::{BackfillError, Request};
use crate::import::tables::{Details, JobRow, TableBuilder};

/// Where and when one of a pod's rows is.
struct Placement {
    gpu: GpuKey,
    cluster: String,
    during: Range<Timestamp>,
}

/// The rows of a backfill so far, with the totals and the notes for its summary.
pub(super) struct Output<'a> {
    pub request: &'a Request,
    /// The usual time between scrapes, for a GPU that has too few to show its own.
    pub fleet_interval_ms: Option<i64>,
    pub omissions: Omissions,
    /// The time in long gaps between scrapes, summed over GPUs.
    pub unwatched_ms: i64,
    /// The time in which a GPU was busy and no pod held it, summed over GPUs.
    pub busy_without_owner_ms: i64,
    pub notes: BTreeSet<String>,
    rows: TableBuilder,
    cluster_labels: BTreeSet<String>,
    /// The placements of each pod, by `namespace/name`.
    pods: BTreeMap<String, Vec<Placement>>,
}

impl<'a> Output<'a> {
    pub fn new(request: &'a Request) -> Self {
        Output {
            request,
            fleet_interval_ms: None,
            omissions: Omissions::default(),
            unwatched_ms: 0,
            busy_without_owner_ms: 0,
            notes: BTreeSet::new(),
            rows: TableBuilder::default(),
            cluster_labels: BTreeSet::new(),
            pods: BTreeMap::new(),
        }
    }

    /// Returns how much of `during` lies in the requested period.
    pub fn within_period_ms(&self, during: Range<Timestamp>) -> i64 {
        shared_ms(&during, &self.request.during)
    }

    /// Adds a row for the part of `during` that lies in the requested period. `known` supplies the facts about the GPU
    /// that the share's own series lack.
    pub fn push(
        &mut self,
        gpu: &GpuKey,
        known: &GpuFacts,
        share: &Share,
        during: Range<Timestamp>,
    ) -> Result<(), BackfillError> {
        let start = during.start.max(self.request.during.start);
        let end = during.end.min(self.request.during.end);
        if start >= end {
            return Ok(());
        }
        let holding = &share.holding;
        let namespace = holding.attribute(Attribute::Namespace);
        if self.request.reservation_namespaces.iter().any(|reserved| reserved == namespace) {
            self.omissions.add(Omission::Fractions, gpu, end - start);
            return Ok(());
        }
        let sharing = if share.is_shared {
            self.notes.insert("Pods that shared a GPU were given a part of it for each replica.".to_owned());
            Sharing::TimeSlice
        } else if holding.instance.is_empty() {
            Sharing::Exclusive
        } else {
            Sharing::Mig
        };
        let facts = holding.gpu.or(known);
        let cluster = self.request.cluster.as_ref().unwrap_or(&facts.cluster);
        if !facts.cluster.is_empty() {
            self.cluster_labels.insert(facts.cluster.clone());
        }
        let placement = Placement { gpu: gpu.clone(), cluster: cluster.clone(), during: start..end };
        self.pods.entry(format!("{namespace}/{}", holding.attribute(Attribute::Pod))).or_default().push(placement);

        Ok(self.rows.push(&JobRow {
            line: self.rows.totals.count + 1,
            id: None,
            cluster: cluster.into(),
            tenant: namespace.into(),
            workload: (&holding.workload.id).into(),
            node: (&facts.node).into(),
            model: if facts.model.is_empty() { "gpu" } else { &facts.model }.into(),
            start,
            end,
            parts: share.parts,
            details: Details {
                kind: holding.workload.kind,
                attributes: &serde_json::json!(holding.workload.attributes).to_string(),
                gpu_uuid: gpu.uuid().unwrap_or_default(),
                profile: &holding.profile,
                sharing: Some(sharing),
                track: &format!("{gpu} {}", holding.instance),
                slice_parts: holding.slice_parts()?,
                running_since: None,
            },
        })?)
    }

    /// Returns the rows and the summary's notes.
    pub fn finish(mut self) -> Result<(TableBuilder, BTreeSet<String>), BackfillError> {
        self.refuse_merged_clusters()?;
        self.refuse_repeated_pods()?;
        if self.rows.totals.count == 0 {
            self.omissions.add_no_pods();
        }
        self.notes.extend(self.omissions.into_notes(&self.request.leave_out)?);
        if self.unwatched_ms > 0 {
            let hours = whole_gpu_hours(self.unwatched_ms);
            self.notes.insert(format!("Gaps between scrapes come to {hours} GPU-hours, which are billed to nobody."));
        }
        if self.busy_without_owner_ms > 0 {
            let hours = whole_gpu_hours(self.busy_without_owner_ms);
            self.notes
                .insert(format!("GPUs that no pod held were busy for {hours} GPU-hours, which are billed to nobody."));
        }
        Ok((self.rows, self.notes))
    }

    fn refuse_merged_clusters(&self) -> Result<(), BackfillError> {
        let Some(name) = &self.request.cluster else { return Ok(()) };
        if self.cluster_labels.len() <= 1 {
            return Ok(());
        }
        Err(BackfillError::Refused(format!(
            "--cluster {name} would give one name to the clusters {}. Leave it out to keep their names, or backfill each \
             by itself with --match 'cluster=\"NAME\"'.",
            join_with_and(self.cluster_labels.iter().map(|label| format!("{label:?}")))
        )))
    }

    /// Refuses a pod that seems to be on two machines at once. If a UUID is missing, that may be one GPU under two
    /// names.
    fn refuse_repeated_pods(&self) -> Result<(), BackfillError> {
        for (pod, placements) in &self.pods {
            for without_uuid in placements.iter().filter(|placement| placement.gpu.uuid().is_none()) {
                let repeats = |other: &&Placement| {
                    let is_elsewhere =
                        without_uuid.gpu.machine() != other.gpu.machine() || without_uuid.cluster != other.cluster;
                    let may_share_cluster = without_uuid.cluster == other.cluster
                        || without_uuid.cluster.is_empty()
                        || other.cluster.is_empty();
                    // When its exporter is replaced, a GPU's old name lasts one scrape into its new one.
                    let overlaps = shared_ms(&without_uuid.during, &other.during) > self.fleet_interval_ms.unwrap_or(0);
                    is_elsewhere && may_share_cluster && overlaps
                };
                if let Some(other) = placements.iter().find(repeats) {
                    return Err(BackfillError::Refused(printable(&format!(
                        "the pod {pod} is on both {} and {} at {}, and the labels do not say whether those are one GPU. \
                         Choose one exporter's series with --match, such as --match 'job=\"NAME\"'. If they are of two \
                         clusters, backfill each by itself, with --match and --cluster.",
                        without_uuid.gpu,
                        other.gpu,
                        without_uuid.during.start.max(other.during.start)
                    ))));
                }
            }
        }
        Ok(())
    }
}

fn shared_ms(period: &Range<Timestamp>, other: &Range<Timestamp>) -> i64 {
    (period.end.min(other.end) - period.start.max(other.start)).max(0)
}
