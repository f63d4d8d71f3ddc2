//! Reads Gavel's throughputs of pairs of jobs, and MISO's times of single steps.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

/// No model of Gavel's is in both halves. Of MISO's only DeepSpeech is, with different runs: nothing else is as erratic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Tuning,
    Scoring,
}

impl Half {
    fn models(self) -> &'static [&'static str] {
        match self {
            Half::Tuning => &["ResNet-50", "Transformer", "A3C"],
            Half::Scoring => &["ResNet-18", "LM", "Recommendation", "CycleGAN"],
        }
    }

    fn has_run(self, name: &str) -> bool {
        let erratic = name.contains("deepspeech");
        (self == Half::Tuning)
            == if erratic { name.starts_with("1g") || name.starts_with("3g") } else { name.contains("resnet") }
    }
}

#[derive(Clone, Debug)]
pub struct Run {
    /// The first step's seconds, which include its warming up.
    pub first: f64,
    /// When each of the other steps ends, there and back again, so that the run can be repeated without a leap.
    pub ends: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Measured {
    /// By how much the first job is slowed by the second: on a V100, taken for MPS, and on a P100, taken for time-slicing.
    pub mps: Vec<Vec<Option<f64>>>,
    pub time_slice: Vec<Vec<Option<f64>>>,
    pub steady_runs: Vec<Run>,
    pub erratic_runs: Vec<Run>,
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string());
    let value = bytes.and_then(|bytes| serde_json::from_slice(&bytes).map_err(|error| error.to_string()));
    value.map_err(|cause| format!("{}: {cause}", path.display()))
}

impl Run {
    pub fn new(seconds: &[f64]) -> Option<Run> {
        let (&first, rest) = seconds.split_first().filter(|own| !own.1.is_empty())?;
        let ends = rest.iter().chain(rest.iter().rev()).scan(0.0, |sum, step| {
            *sum += step;
            Some(*sum)
        });
        Some(Run { first, ends: ends.collect() })
    }
}

impl Measured {
    /// `folder` has `gavel/` and `miso/`.
    pub fn load(folder: &Path, half: Half) -> Result<Measured, String> {
        let gavel: BTreeMap<String, BTreeMap<String, Value>> = read(&folder.join("gavel/simulation_throughputs.json"))?;
        let table = |gpu: &str| {
            let all = gavel.get(gpu).ok_or_else(|| format!("Gavel's file has no {gpu}"))?;
            let is_wanted = |job: &&String| {
                job.ends_with(" 1)") && half.models().iter().any(|own| job.starts_with(&format!("('{own}")))
            };
            let jobs: Vec<&String> = all.keys().filter(is_wanted).collect();
            // A throughput of 0 is no measurement.
            let slowdown = |own: &Value, other: &String| {
                Some((own["null"].as_f64()? / own[other][0].as_f64().filter(|&own| own > 0.0)?).max(1.0))
            };
            Ok::<_, String>(
                jobs.iter().map(|&job| jobs.iter().map(|other| slowdown(&all[job], other)).collect()).collect(),
            )
        };
        let mut measured = Measured {
            mps: table("v100")?,
            time_slice: table("p100")?,
            steady_runs: Vec::new(),
            erratic_runs: Vec::new(),
        };
        let miso = folder.join("miso");
        let files = std::fs::read_dir(&miso).map_err(|error| format!("{}: {error}", miso.display()))?;
        let mut names: Vec<String> =
            files.flatten().map(|own| own.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        for name in names.iter().filter(|name| half.has_run(name)) {
            let epochs: BTreeMap<u32, Vec<f64>> = read(&miso.join(name))?;
            let runs = if name.contains("deepspeech") { &mut measured.erratic_runs } else { &mut measured.steady_runs };
            runs.extend(Run::new(&epochs.into_values().flatten().collect::<Vec<_>>()));
        }
        if measured.mps.is_empty() || measured.steady_runs.is_empty() || measured.erratic_runs.is_empty() {
            return Err(format!("{} lacks some of Gavel's jobs or MISO's runs", folder.display()));
        }
        Ok(measured)
    }
}
