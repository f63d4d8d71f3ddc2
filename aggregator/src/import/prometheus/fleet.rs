//! Sorts each page's samples by GPU and by time, and gives them to the GPUs' tracks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use gpuledger_model::ids::Digest;
use gpuledger_model::text::printable;
use gpuledger_model::time::Timestamp;

use super::client::Series;
use super::gpu_key::{GpuKey, GpuKeys};
use super::labels::{Labels, Owner};
use super::omissions::Omission;
use super::output::Output;
use super::pages::Page;
use super::scrape::Scrape;
use super::track::Track;
use super::{BackfillError, Request};

/// One GPU's part of a page.
#[derive(Default)]
struct Samples {
    scrapes: BTreeMap<Timestamp, Scrape>,
    /// The times between consecutive samples of one series.
    gaps_ms: Vec<i64>,
}

/// Every GPU that the samples have shown so far.
pub(super) struct Fleet<'a> {
    keys: GpuKeys<'a>,
    tracks: BTreeMap<GpuKey, Track>,
    /// The time of each series' last sample, by the hash of its labels. It is kept from page to page, because a short
    /// page has too few samples to show the scrape interval.
    last_samples: HashMap<u64, Timestamp>,
    /// The period from the first sample to the last.
    seen: Option<Range<Timestamp>>,
    /// A hash of the labels and times of the samples in [`Request::fingerprint_period`]. It does not depend on how they
    /// were divided into pages.
    pub fingerprint: u128,
    output: Output<'a>,
}

fn lower_median(mut values: Vec<i64>) -> Option<i64> {
    values.sort_unstable();
    values.get(values.len().checked_sub(1)? / 2).copied()
}

impl<'a> Fleet<'a> {
    pub fn new(request: &'a Request) -> Self {
        Fleet {
            keys: GpuKeys::new(request.cluster.as_deref()),
            tracks: BTreeMap::new(),
            last_samples: HashMap::new(),
            seen: None,
            fingerprint: 0,
            output: Output::new(request),
        }
    }

    /// Processes a page. Pages must be added in the order of their times.
    pub fn add(&mut self, page: &Page) -> Result<(), BackfillError> {
        for series in &page.series {
            self.learn_uuid(&Labels { all: &series.metric, targets: &page.targets });
        }
        let mut gpus = BTreeMap::new();
        for series in &page.series {
            self.sort_samples(series, page, &mut gpus)?;
        }
        let longest_gap_ms = self.output.request.longest_gap_ms;
        self.last_samples.retain(|_, last| page.during.end - *last <= longest_gap_ms);

        for (gpu, samples) in &mut gpus {
            let track = self.tracks.entry(gpu.clone()).or_default();
            let mut gaps_ms = std::mem::take(&mut samples.gaps_ms);
            gaps_ms.retain(|&gap_ms| gap_ms <= longest_gap_ms);
            gaps_ms.extend(track.interval_ms);
            track.interval_ms = lower_median(gaps_ms);
        }

        self.output.fleet_interval_ms =
            lower_median(self.tracks.values().filter_map(|track| track.interval_ms).collect());
        for (gpu, samples) in gpus {
            let track = self.tracks.entry(gpu.clone()).or_default();
            for scrape in samples.scrapes {
                track.step(&gpu, Some(scrape), &mut self.output)?;
            }
        }
        Ok(())
    }

    /// Moves the track of a GPU that was known only by its position to its UUID, once a series gives that.
    fn learn_uuid(&mut self, labels: &Labels) {
        for (position, uuid) in self.keys.learn(labels) {
            if !self.tracks.contains_key(&uuid)
                && let Some(track) = self.tracks.remove(&position)
            {
                self.tracks.insert(uuid, track);
            }
        }
    }

    /// Adds the samples of one series to the scrapes of its GPU in `gpus`.
    fn sort_samples(
        &mut self,
        series: &Series,
        page: &Page,
        gpus: &mut BTreeMap<GpuKey, Samples>,
    ) -> Result<(), BackfillError> {
        // A page includes its end and not its start, whichever the server includes.
        let is_in_page = |(at, _): &(Timestamp, f64)| page.during.start < *at && *at <= page.during.end;
        let mut samples = series.samples().filter(is_in_page).peekable();
        if samples.peek().is_none() {
            return Ok(());
        }
        let labels = Labels { all: &series.metric, targets: &page.targets };
        let labels_json = serde_json::json!(series.metric).to_string();
        let gpu = self.keys.resolve(&labels).ok_or_else(|| {
            BackfillError::Refused(format!(
                "a series does not say which GPU it is of: {}.\nIt needs the label UUID, or gpu with a node's name. \
                 If other series show the same GPUs, leave it out with --match, such as --match 'UUID!=\"\"'.",
                printable(&labels_json)
            ))
        })?;
        let track = self.tracks.entry(gpu.clone()).or_default();
        track.facts = labels.gpu_facts().or(&track.facts);
        track.machine = labels.machine_names().next().map(str::to_owned).or(track.machine.take());

        let owner = labels.owner();
        let has_slurm_job = matches!(owner, Owner::SlurmJob);
        let has_pod_without_namespace = matches!(owner, Owner::PodWithoutNamespace);
        let holding = if let Owner::Pod(holding) = owner { Some(Rc::new(holding)) } else { None };
        let is_instance = labels.is_instance();
        let is_activity = labels.is_activity();
        let digest = Digest::sha256(labels_json.as_bytes()).0;
        let labels_hash = u64::from_le_bytes(std::array::from_fn(|index| digest[index]));
        let fingerprint_period = self.output.request.fingerprint_period();

        let Samples { scrapes, gaps_ms } = gpus.entry(gpu).or_default();
        let mut previous = self.last_samples.get(&labels_hash).copied();
        for (at, value) in samples {
            if let Some(previous) = previous
                && at > previous
            {
                gaps_ms.push(at - previous);
            }
            previous = Some(at);

            let scrape = scrapes.entry(at).or_default();
            if let Some(holding) = &holding {
                scrape.holdings.insert(Rc::clone(holding));
            }
            scrape.has_instances |= is_instance;
            scrape.has_slurm_job |= has_slurm_job;
            scrape.has_pod_without_namespace |= has_pod_without_namespace;
            scrape.is_busy |= is_activity && value > 0.0;

            let seen = self.seen.get_or_insert(at..at);
            *seen = seen.start.min(at)..seen.end.max(at);
            if fingerprint_period.start < at && at <= fingerprint_period.end {
                let sample_hash = u128::from(labels_hash) * u128::from(at.0.unsigned_abs());
                self.fingerprint = self.fingerprint.wrapping_add(sample_hash);
            }
        }
        if let Some(last) = previous {
            self.last_samples.insert(labels_hash, last);
        }
        Ok(())
    }

    /// Ends every track, and notes what the history did not cover.
    pub fn finish(mut self) -> Result<Output<'a>, BackfillError> {
        for (gpu, track) in &mut self.tracks {
            track.step(gpu, None, &mut self.output)?;
        }
        let Request { during, longest_gap_ms, .. } = self.output.request;
        let seen = self.seen.ok_or_else(|| {
            let cause = format!("it has no sample of dcgm-exporter from {} to {}", during.start, during.end);
            BackfillError::Unreadable(cause)
        })?;
        let notes = &mut self.output.notes;
        notes.insert(format!("It has samples of {} GPUs.", self.tracks.len()));
        if seen.start > during.start + *longest_gap_ms {
            notes
                .insert(format!("Its history begins only at {}. Import any earlier usage from elsewhere.", seen.start));
        }
        if seen.end + *longest_gap_ms < during.end {
            notes.insert(format!("Its history ends at {}. Import any later usage from elsewhere.", seen.end));
        }

        // If an exporter never names an owner on a busy machine, it cannot see the owners, and usage would be lost.
        let with_owners: HashSet<&String> = self
            .tracks
            .values()
            .filter(|track| track.has_had_owner)
            .filter_map(|track| track.machine.as_ref())
            .collect();
        for (gpu, track) in &self.tracks {
            if track.has_had_owner || track.machine.as_ref().is_some_and(|name| with_owners.contains(name)) {
                self.output.busy_without_owner_ms += track.busy_without_owner_ms;
            } else {
                self.output.omissions.add(Omission::Unowned, gpu, track.busy_without_owner_ms);
            }
        }
        Ok(self.output)
    }
}
