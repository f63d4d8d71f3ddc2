//! Reads Gavel's throughputs of pairs of jobs, and MISO's times of single steps.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

/// The half of the data that a run uses. The detectors are tuned on one half and scored on the other.
///
/// No model of Gavel's is in both halves. Of MISO's only DeepSpeech is, with different runs, since no other is as erratic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataSplit {
    Tuning,
    Scoring,
}

impl DataSplit {
    fn models(self) -> &'static [&'static str] {
        match self {
            DataSplit::Tuning => &["ResNet-50", "Transformer", "A3C"],
            DataSplit::Scoring => &["ResNet-18", "LM", "Recommendation", "CycleGAN"],
        }
    }

    fn has_run(self, name: &str) -> bool {
        let is_for_tuning =
            if is_erratic(name) { name.starts_with("1g") || name.starts_with("3g") } else { name.contains("resnet") };
        is_for_tuning == (self == DataSplit::Tuning)
    }
}

fn is_erratic(run_name: &str) -> bool {
    run_name.contains("deepspeech")
}

/// The measured step times of one training run.
#[derive(Clone, Debug)]
pub struct Run {
    /// The seconds that the first step took, which include warming up.
    pub first: f64,
    /// When each of the other steps ends. They are listed forwards and then backwards, so that the run repeats smoothly.
    pub ends: Vec<f64>,
}

/// How much each job (the row) is slowed by each other job (the column). A pair that was not measured is `None`.
pub type SlowdownTable = Vec<Vec<Option<f64>>>;

/// The published measurements that the simulation is built on.
#[derive(Clone, Debug)]
pub struct ReferenceData {
    /// The names of Gavel's jobs, in the order of the tables' rows and columns.
    pub jobs: Vec<String>,
    /// Gavel's pairs on a V100, which are taken to stand for MPS.
    pub mps: SlowdownTable,
    /// Gavel's pairs on a P100, which are taken to stand for time-slicing.
    pub time_slice: SlowdownTable,
    pub steady_runs: Vec<Run>,
    pub erratic_runs: Vec<Run>,
}

/// Gavel's throughputs, by GPU model and then by job.
type Throughputs = BTreeMap<String, BTreeMap<String, Value>>;

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    serde_json::from_slice(&bytes).map_err(|error| format!("{}: {error}", path.display()))
}

fn job_names(throughputs: &Throughputs, split: DataSplit) -> Vec<String> {
    let is_wanted = |job: &&String| {
        let uses_one_gpu = job.ends_with(" 1)");
        uses_one_gpu && split.models().iter().any(|model| job.starts_with(&format!("('{model}")))
    };
    throughputs.get("v100").into_iter().flat_map(BTreeMap::keys).filter(is_wanted).cloned().collect()
}

fn slowdown_table(throughputs: &Throughputs, gpu: &str, jobs: &[String]) -> Result<SlowdownTable, String> {
    let by_job = throughputs.get(gpu).ok_or_else(|| format!("Gavel's file has no {gpu}"))?;
    let slowdown = |job: &String, neighbour: &String| {
        let alone = by_job.get(job)?["null"].as_f64()?;
        // A throughput of 0 means that the pair was not measured.
        let shared = by_job[job][neighbour][0].as_f64().filter(|&throughput| throughput > 0.0)?;
        Some((alone / shared).max(1.0))
    };
    Ok(jobs.iter().map(|job| jobs.iter().map(|neighbour| slowdown(job, neighbour)).collect()).collect())
}

impl Run {
    /// Takes the seconds of each step. Returns `None` for fewer than two steps.
    pub fn new(seconds: &[f64]) -> Option<Run> {
        let (&first, rest) = seconds.split_first().filter(|(_, rest)| !rest.is_empty())?;
        let ends = rest.iter().chain(rest.iter().rev()).scan(0.0, |sum, step| {
            *sum += step;
            Some(*sum)
        });
        Some(Run { first, ends: ends.collect() })
    }
}

impl ReferenceData {
    /// Reads the sub-folders `gavel/` and `miso/` of `folder`.
    pub fn load(folder: &Path, split: DataSplit) -> Result<ReferenceData, String> {
        let throughputs = read_json(&folder.join("gavel/simulation_throughputs.json"))?;
        let jobs = job_names(&throughputs, split);
        let mut data = ReferenceData {
            mps: slowdown_table(&throughputs, "v100", &jobs)?,
            time_slice: slowdown_table(&throughputs, "p100", &jobs)?,
            jobs,
            steady_runs: Vec::new(),
            erratic_runs: Vec::new(),
        };

        let miso = folder.join("miso");
        let files = std::fs::read_dir(&miso).map_err(|error| format!("{}: {error}", miso.display()))?;
        let mut names: Vec<String> =
            files.flatten().map(|file| file.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        for name in names.iter().filter(|name| split.has_run(name)) {
            let epochs: BTreeMap<u32, Vec<f64>> = read_json(&miso.join(name))?;
            let step_seconds: Vec<f64> = epochs.into_values().flatten().collect();
            let runs = if is_erratic(name) { &mut data.erratic_runs } else { &mut data.steady_runs };
            runs.extend(Run::new(&step_seconds));
        }

        if data.mps.is_empty() || data.steady_runs.is_empty() || data.erratic_runs.is_empty() {
            return Err(format!("{} lacks some of Gavel's jobs or MISO's runs", folder.display()));
        }
        Ok(data)
    }
}
