//! Reads Orion's kernel sequences, and gives one to each of Gavel's jobs.

use std::path::Path;
use std::sync::Arc;

use super::scenario::Jitter;
use super::sequence::{Kernel, Sequence};
use crate::contention::reference::{DataSplit, ReferenceData, Run, SlowdownTable};

/// Each of Gavel's models, with Orion's files for training and for inference. No file serves both halves of the data.
const SEQUENCE_FILES: [(&str, &str, &str); 7] = [
    ("ResNet-50", "resnet50_32_fb1", "resnet50_4_fwd"),
    ("Transformer", "transformer_xl_8_fb1", "transformer_xl_4_fwd"),
    ("A3C", "transformer_xl_8_fb1", "transformer_xl_4_fwd"),
    ("ResNet-18", "mobilenetv2_64_fb1", "mobilenetv2_4_fwd"),
    ("CycleGAN", "resnet101_32_fb1", "resnet101_4_fwd"),
    ("LM", "bert_8_fb1", "bert_2_fwd"),
    ("Recommendation", "bert_8_fb1", "bert_2_fwd"),
];

/// One of Gavel's jobs, with the kernels that stand for it.
pub(super) struct Model {
    pub name: String,
    pub training: Arc<Sequence>,
    pub inference: Arc<Sequence>,
}

/// The published measurements that scenarios are drawn from.
pub struct KernelData {
    /// These are in the order of the tables' rows and columns.
    pub(super) models: Vec<Model>,
    pub(super) mps: SlowdownTable,
    pub(super) time_slice: SlowdownTable,
    pub(super) steady_jitters: Vec<Arc<Jitter>>,
    pub(super) erratic_jitters: Vec<Arc<Jitter>>,
}

/// The columns are the name, the profile, the memory, the SMs and the nanoseconds.
fn parse_kernel(line: &str) -> Option<Kernel> {
    let fields: Vec<&str> = line.rsplitn(5, ',').collect();
    let [nanoseconds, sms, _, profile, name] = fields[..] else { return None };
    Some(Kernel {
        name: name.to_owned(),
        sms: sms.parse::<f64>().ok()? as u32,
        is_memory_bound: profile == "0",
        seconds: nanoseconds.parse::<f64>().ok()? / 1e9,
    })
}

pub(super) fn parse_sequence(text: &str) -> Result<Sequence, String> {
    let mut kernels = Vec::new();
    for (index, line) in text.lines().enumerate().skip(1) {
        kernels.push(parse_kernel(line).ok_or_else(|| format!("line {} is not a kernel: {line}", index + 1))?);
    }
    Sequence::new(&kernels).ok_or_else(|| "it has no kernels, or one that takes no time".to_owned())
}

fn read_sequence(folder: &Path, name: &str) -> Result<Arc<Sequence>, String> {
    let path = folder.join(format!("orion/{name}.csv"));
    let text = std::fs::read_to_string(&path).map_err(|error| error.to_string());
    text.and_then(|text| parse_sequence(&text)).map(Arc::new).map_err(|cause| format!("{}: {cause}", path.display()))
}

fn jitter(run: &Run) -> Arc<Jitter> {
    let seconds: Vec<f64> = run.ends.windows(2).map(|ends| ends[1] - ends[0]).collect();
    Arc::new(Jitter::new(&seconds))
}

impl KernelData {
    /// Reads the sub-folders `gavel/`, `miso/` and `orion/` of `folder`.
    pub fn load(folder: &Path, split: DataSplit) -> Result<KernelData, String> {
        let ReferenceData { jobs, mps, time_slice, steady_runs, erratic_runs } = ReferenceData::load(folder, split)?;
        let mut models = Vec::new();
        for job in &jobs {
            let name = job.split('\'').nth(1).unwrap_or(job);
            let files = SEQUENCE_FILES.iter().find(|(model, ..)| name.starts_with(model));
            let (_, training, inference) = files.ok_or_else(|| format!("no kernels stand for Gavel's job {name}"))?;
            models.push(Model {
                name: name.replace(" (batch size ", "/").replace(')', ""),
                training: read_sequence(folder, training)?,
                inference: read_sequence(folder, inference)?,
            });
        }
        Ok(KernelData {
            models,
            mps,
            time_slice,
            steady_jitters: steady_runs.iter().map(jitter).collect(),
            erratic_jitters: erratic_runs.iter().map(jitter).collect(),
        })
    }
}
