//! Reads dcgm-exporter's job mapping: a folder with a file for each GPU, named `INDEX` or `INDEX.GPU_INSTANCE`, which
//! has a job id on each line.

use std::collections::BTreeSet;
use std::path::Path;

use gpuledger_node::input::view::{DeviceName, Target};

use super::folder::{self, Listing};

const MAX_ID_BYTES: usize = 256;

/// One file of the job mapping.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mapping {
    pub target: Target,
    pub job_ids: BTreeSet<String>,
}

/// Reads the folder. The operator has configured it, so it is an error if it is missing.
pub(super) fn read(path: &Path) -> Result<Listing<Mapping>, String> {
    let listing = folder::read(path, target, |target, text| Ok(Mapping { target, job_ids: job_ids(text)? }))?;
    listing.ok_or_else(|| format!("{} does not exist", path.display()))
}

fn target(file_name: &str) -> Option<Target> {
    let number = |text: &str| if text.bytes().all(|byte| byte.is_ascii_digit()) { text.parse().ok() } else { None };
    Some(match file_name.split_once('.') {
        None => Target::Device(DeviceName::Index(number(file_name)?)),
        Some((index, instance)) => Target::Instance {
            device: DeviceName::Index(number(index)?),
            gpu_instance: number(instance)?,
            compute_instance: None,
        },
    })
}

fn job_ids(text: &str) -> Result<BTreeSet<String>, String> {
    let mut ids = BTreeSet::new();
    for (line_number, id) in (1usize..).zip(text.lines().map(str::trim)) {
        if id.is_empty() || id.starts_with('#') {
            continue;
        }
        if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
            return Err(format!("line {line_number} is not a job id"));
        }
        ids.insert(id.to_owned());
    }
    Ok(ids)
}
