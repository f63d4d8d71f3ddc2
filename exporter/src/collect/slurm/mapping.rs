//! dcgm-exporter's job mapping: a file for each GPU, named `INDEX` or `INDEX.GPU_INSTANCE`, with a job
//! id on each line.

use std::collections::BTreeSet;
use std::path::Path;

use gpuledger_node::input::view::{DeviceName, Target};

use super::folder::{self, Listing};

const MAX_ID_BYTES: usize = 256;

pub(super) type Mapping = (Target, BTreeSet<String>);

pub(super) fn read(path: &Path) -> Result<Listing<Mapping>, String> {
    folder::read(path, target, |target, text| Ok((target, job_ids(text)?)))?
        .ok_or_else(|| format!("{} does not exist", path.display()))
}

fn target(file_name: &str) -> Option<Target> {
    let number = |text: &str| text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()));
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
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, id)| !id.is_empty() && !id.starts_with('#'));
    let checked = |(line, id): (usize, &str)| match id.len() <= MAX_ID_BYTES && !id.contains(char::is_control) {
        true => Ok(id.to_owned()),
        false => Err(format!("line {line} is no job id")),
    };
    lines.map(checked).collect()
}
