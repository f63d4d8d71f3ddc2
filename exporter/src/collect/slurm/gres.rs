//! Works out which device each of Slurm's GPU indexes stands for on one node.
//!
//! An index is a position in a list that slurmd makes as it starts. It takes the types in the order of the node's
//! `GresOptions` in `slurm.conf`, and for each as many devices as that counts from the lines of `gres.conf`. This module makes
//! the same list. With `AutoDetect`, slurmd then orders the list by what the driver says. That step needs the driver's
//! readings, so the node's `attribute::claims` does it.

use std::path::Path;

use gpuledger_node::input::slurm::{AutoDetect, ConfiguredGpu};
use gpuledger_node::input::view::{DeviceName, Target};
use serde::{Deserialize, Serialize};

use super::conf::{self, Line};

/// This is far more than any node has. It keeps a wrong count from filling memory.
const MAX_GPUS: u64 = 512;
/// The driver's table of the capability files of MIG instances, with lines such as `gpu0/gi1/ci0/access 13`.
const MIG_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// The result of reading a node's GPUs from Slurm's configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum GresConf {
    Read(NodeGres),
    /// Slurm's configuration was not found.
    Absent,
    /// The configuration cannot be read or understood, for this reason.
    Unreadable(String),
}

/// The generic resources (GRES) of one node that concern GPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct NodeGres {
    /// The GPUs, in the order of Slurm's indexes.
    pub gpus: Vec<ConfiguredGpu>,
    pub autodetect: Option<AutoDetect>,
    /// Whether `slurm.conf` gives the node one type of GPU. A dynamic node's `GresOptions` is not there, so it may have more.
    pub one_type: bool,
    /// This is `shard` or `mps`, if the node shares its GPUs through one of those resources.
    pub shared: Option<String>,
    /// How many units of that resource each GPU has, by index. It is empty if that cannot be worked out.
    pub shared_counts: Vec<u64>,
}

impl NodeGres {
    /// Whether the node hands out whole GPUs of one type only.
    pub fn is_uniform(&self) -> bool {
        self.one_type && self.shared.is_none()
    }
}

/// One entry of a node's `GresOptions`, such as `gpu:a100:2`.
struct Resource {
    name: String,
    gres_type: Option<String>,
    count: u64,
}

/// Reads a node's GPUs. `gres.conf` is in the folder of `slurm_conf`, which for a configless slurmd is its cache.
pub(super) fn read(slurm_conf: &Path, node: Option<&str>) -> GresConf {
    try_read(slurm_conf, node.unwrap_or_default()).unwrap_or_else(GresConf::Unreadable)
}

fn try_read(slurm_conf: &Path, node: &str) -> Result<GresConf, String> {
    let slurm_lines = conf::read(slurm_conf)?;
    let gres_lines = conf::read(&slurm_conf.with_file_name("gres.conf"))?;
    match (slurm_lines, gres_lines) {
        (None, None) => Ok(GresConf::Absent),
        (_, None) => Err(format!("there is no gres.conf beside {}", slurm_conf.display())),
        (slurm_lines, Some(gres_lines)) => {
            merge(&slurm_lines.unwrap_or_default(), &gres_lines, node).map(GresConf::Read)
        }
    }
}

/// Combines the two files as slurmd does.
fn merge(slurm_conf: &[Line], gres_conf: &[Line], node: &str) -> Result<NodeGres, String> {
    let mut lines = Vec::new();
    for line in gres_conf {
        if line.list("NodeName")?.is_none_or(|nodes| nodes.iter().any(|name| name == node)) {
            lines.push(line);
        }
    }
    let autodetect = autodetect(&lines)?;
    let resources = resources(slurm_conf, node)?;

    let mut gpus = Vec::new();
    for line in lines_named(&lines, "gpu") {
        let gres_type = line.get("Type").map(str::to_lowercase);
        gpus.extend(devices(line)?.into_iter().map(|device| ConfiguredGpu { gres_type: gres_type.clone(), device }));
    }
    if let Some(resources) = &resources {
        gpus = in_order_of(resources, gpus);
    }
    let one_type = resources.is_some() && gpus.iter().all(|gpu| gpu.gres_type == gpus[0].gres_type);
    gpus.retain(|gpu| gpu.device.is_some() || autodetect.is_some());

    let mut gres = NodeGres { gpus, autodetect, one_type, shared: None, shared_counts: Vec::new() };
    for name in ["shard", "mps"] {
        let total = match &resources {
            Some(resources) => {
                resources.iter().filter(|resource| resource.name == name).map(|resource| resource.count).sum()
            }
            None => lines_named(&lines, name).map(count).sum::<Result<u64, String>>()?,
        };
        if total > 0 {
            gres.shared_counts = shared_counts(&gres, lines_named(&lines, name), total)?;
            gres.shared = Some(name.to_owned());
        }
    }
    Ok(gres)
}

/// Returns the lines of `gres.conf` that have this `Name`.
fn lines_named<'a>(lines: &[&'a Line], name: &str) -> impl Iterator<Item = &'a Line> {
    lines.iter().copied().filter(move |line| line.get("Name").is_some_and(|found| found.eq_ignore_ascii_case(name)))
}

/// Returns the node's `AutoDetect`. A setting for this node overrides the one for all nodes.
fn autodetect(lines: &[&Line]) -> Result<Option<AutoDetect>, String> {
    let setting = |first_key| {
        let mut lines = lines.iter().filter(|line| line.starts_with(first_key));
        lines.find_map(|line| Some((&line.location, line.get("AutoDetect")?.to_lowercase())))
    };
    let Some((location, value)) = setting("NodeName").or_else(|| setting("AutoDetect")) else { return Ok(None) };
    match value.as_str() {
        "off" => Ok(None),
        "nvml" | "full" => Ok(Some(AutoDetect::Nvml)),
        "nvidia" => Ok(Some(AutoDetect::Nvidia)),
        _ => Err(format!("{location}: AutoDetect={value} finds no NVIDIA GPUs")),
    }
}

/// Returns the node's `GresOptions`, or `None` if `slurm.conf` does not have the node.
fn resources(slurm_conf: &[Line], node: &str) -> Result<Option<Vec<Resource>>, String> {
    let mut default = None;
    for line in slurm_conf.iter().filter(|line| line.starts_with("NodeName")) {
        let gres = line.get("Gres").or(default);
        let nodes = line.list("NodeName")?.unwrap_or_default();
        if nodes.iter().any(|name| name.eq_ignore_ascii_case("DEFAULT")) {
            default = gres;
        } else if nodes.iter().any(|name| name == node) {
            return Ok(Some(gres.map(|list| list.split(',').map(parse_resource).collect()).unwrap_or_default()));
        }
    }
    Ok(None)
}

/// Parses `NAME[:TYPE][:no_consume][:COUNT]`.
fn parse_resource(entry: &str) -> Resource {
    let entry = entry.to_lowercase();
    let mut words: Vec<&str> = entry.split(':').filter(|word| *word != "no_consume").collect();
    let count = words.last().and_then(|word| parse_count(word));
    if count.is_some() {
        words.pop();
    }
    let word = |position: usize| words.get(position).map(|&word| word.to_owned());
    Resource { name: word(0).unwrap_or_default(), gres_type: word(1), count: count.unwrap_or(1) }
}

/// Parses a count, which may end in `K` or `M` for a power of 1,024.
fn parse_count(text: &str) -> Option<u64> {
    let (digits, factor) = match (text.strip_suffix(['k', 'K']), text.strip_suffix(['m', 'M'])) {
        (Some(digits), _) => (digits, 1 << 10),
        (_, Some(digits)) => (digits, 1 << 20),
        _ => (text, 1),
    };
    Some(u64::from(digits.parse::<u32>().ok()?) * factor)
}

/// Returns the `Count` of a line, which is 1 by default.
fn count(line: &Line) -> Result<u64, String> {
    let Some(count) = line.get("Count") else { return Ok(1) };
    parse_count(count).ok_or_else(|| format!("{}: Count={count} is not a number", line.location))
}

/// Returns an element for each device of a line. It is `None` where the line has only a count and no files.
fn devices(line: &Line) -> Result<Vec<Option<Target>>, String> {
    let mig_minors = || std::fs::read_to_string(MIG_MINORS).unwrap_or_default();
    if let Some(files) = line.list("MultipleFiles")? {
        return Ok(vec![Some(device(&files, mig_minors))]);
    }
    match line.list("File")?.or(line.list("Files")?) {
        Some(files) if files.len() as u64 > MAX_GPUS => Err(format!("{}: it has over {MAX_GPUS} files", line.location)),
        Some(files) => Ok(files.chunks(1).map(|file| Some(device(file, mig_minors))).collect()),
        None => Ok(vec![None; count(line)?.min(MAX_GPUS) as usize]),
    }
}

/// Returns the GPU or the MIG instance that a job reaches through `files`. `mig_minors` reads the driver's table.
pub(super) fn device(files: &[String], mig_minors: impl Fn() -> String) -> Target {
    // Of an instance's two capability files, the compute instance's has the higher number.
    let capability = files.iter().filter_map(|file| file_number(file, "nvidia-cap")).max();
    let gpu_minors: Vec<u32> = files.iter().filter_map(|file| file_number(file, "nvidia")).collect();
    let found = match (capability, &gpu_minors[..]) {
        (Some(minor), _) => mig_instance(minor, &mig_minors()),
        (None, &[minor]) => Some(Target::Device(DeviceName::Minor(minor))),
        (None, _) => None,
    };
    found.unwrap_or_else(|| Target::Unknown(format!("{} in gres.conf is not one NVIDIA GPU", files.join(","))))
}

/// Returns the number that follows `prefix` in the name of a device file. A site may name its devices by links, so the
/// link's target is tried first.
fn file_number(file: &str, prefix: &str) -> Option<u32> {
    let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix(prefix)?.parse::<u32>().ok();
    let path = Path::new(file);
    path.canonicalize().ok().and_then(|real_path| number(&real_path)).or_else(|| number(path))
}

/// Finds the MIG instance whose capability file has this minor number.
fn mig_instance(minor: u32, mig_minors: &str) -> Option<Target> {
    let suffix = format!("/access {minor}");
    let mut names = mig_minors.lines().find_map(|line| line.strip_suffix(&suffix))?.split('/');
    let mut next = |prefix: &str| names.next()?.strip_prefix(prefix)?.parse().ok();
    let device = DeviceName::Minor(next("gpu")?);
    Some(Target::Instance { device, gpu_instance: next("gi")?, compute_instance: next("ci") })
}

/// Hands the GPUs of `gres.conf` to the resources of `slurm.conf`, in the order of the resources. A resource without a
/// type takes devices of any type, and those devices then have no type.
fn in_order_of(resources: &[Resource], mut unused: Vec<ConfiguredGpu>) -> Vec<ConfiguredGpu> {
    let mut gpus = Vec::new();
    for Resource { gres_type, count, .. } in resources.iter().filter(|resource| resource.name == "gpu") {
        for _ in 0..(*count).min(MAX_GPUS) {
            let position = unused.iter().position(|gpu| gres_type.is_none() || gpu.gres_type == *gres_type);
            let device = position.and_then(|position| unused.remove(position).device);
            gpus.push(ConfiguredGpu { gres_type: gres_type.clone(), device });
        }
    }
    gpus
}

/// Returns how many shards or MPS units each GPU has, by index.
///
/// A line's count is divided among its files. If no line has files, the node's `total` is divided among its GPUs.
fn shared_counts<'a>(gres: &NodeGres, lines: impl Iterator<Item = &'a Line>, total: u64) -> Result<Vec<u64>, String> {
    let mut by_device = Vec::new();
    for line in lines {
        let devices: Vec<Target> = devices(line)?.into_iter().flatten().collect();
        let per_device = count(line)? / devices.len().max(1) as u64;
        by_device.extend(devices.into_iter().map(|device| (device, per_device)));
    }

    let gpu_count = gres.gpus.len() as u64;
    let Some(&(_, first_count)) = by_device.first() else {
        // The last GPUs get what does not divide evenly.
        return Ok((0..gpu_count).map(|index| (total + index) / gpu_count).collect());
    };
    if by_device.iter().all(|&(_, count)| count == first_count) {
        return Ok(vec![first_count; gres.gpus.len()]);
    }
    // The counts differ, and with AutoDetect the order of the GPUs is not known here.
    if gres.autodetect.is_some() {
        return Ok(Vec::new());
    }

    let count_of = |gpu: &ConfiguredGpu| {
        by_device.iter().find(|(device, _)| gpu.device.as_ref() == Some(device)).map_or(0, |&(_, count)| count)
    };
    Ok(gres.gpus.iter().map(count_of).collect())
}
