//! What a job's GRES are worth. `sacct` gives only their types and counts, so the rest comes from the configuration,
//! the flags and the types' names.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use gpuledger_model::config::{Config, Glob, GresType, GresTypes};
use gpuledger_model::mig;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::Sharing;

use super::tres::{Allocation, Resource};
use super::type_name::{hints_at_mig, model_and_profile};

/// The model of a GPU that nothing names.
const UNTYPED: &str = "gpu";
/// The count of Slurm's examples, with which a job's `gres/mps` is a percentage.
const DEFAULT_MPS_PER_GPU: u32 = 100;

/// What `sacct` does not say.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "For sacct's output")]
pub struct Gres {
    /// The GPU model of a GRES type, such as a100="NVIDIA A100-SXM4-80GB" [default: that of [[slurm.gres]], or the
    /// type's own name]
    #[arg(long, value_name = "TYPE=MODEL", value_parser = type_and_model)]
    pub gres_model: Vec<(String, String)>,
    /// How many shards make a GPU, for the one type that has no figure in [[slurm.gres]]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub shards_per_gpu: Option<u32>,
    /// How many of gres/mps make a GPU, for the one type that has no figure in [[slurm.gres]] [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub mps_per_gpu: Option<u32>,
    #[arg(skip)]
    pub types: GresTypes,
    /// Whether a GPU of no known model would get a price that may be the wrong one.
    #[arg(skip)]
    pub needs_models: bool,
}

fn type_and_model(text: &str) -> Result<(String, String), &'static str> {
    let (name, model) = text
        .split_once('=')
        .filter(|(_, model)| !model.trim().is_empty())
        .ok_or("expected a type, `=`, and its model")?;
    Ok((name.trim().to_owned(), model.trim().to_owned()))
}

impl Gres {
    /// Takes what the configuration knows.
    pub fn configure(&mut self, config: &Config) {
        self.types = config.slurm.gres.clone();
        let takes_untyped = |model: &Option<Glob>| model.as_ref().is_none_or(|glob| glob.matches_in_any_case(UNTYPED));
        let rates = || config.rates.iter().map(|rate| &rate.model);
        let mut all = rates().chain(config.reservations.iter().map(|reservation| &reservation.model));
        // Where no rate matches it, the usage is shown as unpriced, and its month does not close.
        self.needs_models = rates().any(takes_untyped) && !all.all(takes_untyped);
    }

    /// As they would be typed.
    pub fn flags(&self) -> Vec<String> {
        let models = self.gres_model.iter().map(|(name, model)| format!("--gres-model {name}={model}"));
        let counts = [("shards", self.shards_per_gpu), ("mps", self.mps_per_gpu)];
        models
            .chain(counts.into_iter().filter_map(|(name, count)| Some(format!("--{name}-per-gpu {}", count?))))
            .collect()
    }
}

/// A job's GPUs of one sort, on all its nodes.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Grant {
    pub model: String,
    pub profile: String,
    pub sharing: Sharing,
    pub parts: Parts,
    pub slice_parts: Parts,
}

/// Weighs the allocations of one file.
pub(super) struct GrantReader<'a> {
    gres: &'a Gres,
    /// From `--set model`.
    default_model: Option<&'a str>,
    /// For shards and for MPS, the type that has taken the flag's figure, or the default one.
    served_by_flag: BTreeMap<Resource, String>,
    models: BTreeSet<String>,
}

/// The entry to add to the configuration, for an error's end.
fn entry(type_name: &str, nodes: &str, setting: &str) -> String {
    let selector = if type_name.is_empty() { format!("nodes = {nodes:?}") } else { format!("type = {type_name:?}") };
    format!("\n    [[slurm.gres]]\n    {selector}\n    {setting}")
}

impl<'a> GrantReader<'a> {
    pub fn new(gres: &'a Gres, default_model: Option<&'a str>) -> Self {
        let default_model = default_model.filter(|model| !model.is_empty());
        Self { gres, default_model, served_by_flag: BTreeMap::new(), models: BTreeSet::new() }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.models.is_empty() {
            let models: Vec<String> = self.models.iter().map(|model| format!("{model:?}")).collect();
            notes.push(format!("GPU models, for the rates to match: {}.", models.join(", ")));
        }
        if self.models.contains(UNTYPED) {
            notes.push(format!(
                "GPUs without a type have the model {UNTYPED:?}. --set model=NAME or [[slurm.gres]] names it."
            ));
        }
        notes
    }

    /// A configured fact about a type, which must be the same on all of a job's nodes.
    fn fact<T: PartialEq>(
        &self,
        name: &str,
        nodes: &[String],
        fact: fn(&'a GresType) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let mut facts = nodes.iter().map(|node| self.gres.types.fact(name, node, fact));
        let first = facts.next().flatten();
        match facts.all(|other| other == first) {
            true => Ok(first),
            false => {
                Err("lies on nodes that [[slurm.gres]] describes differently, and sacct does not say how much each \
                          had; give those nodes one entry for this import"
                    .to_owned())
            }
        }
    }

    /// `list` is the job's `NodeList`, which stands for `nodes`. An error's text goes on from the job's `AllocTRES`.
    pub fn grant(&mut self, allocation: &Allocation, list: &str, nodes: &[String]) -> Result<Grant, String> {
        let Allocation { resource, type_name, count } = *allocation;
        let (named_model, named_profile) = model_and_profile(type_name);
        let profile = match self.fact(type_name, nodes, |entry| entry.profile.clone())? {
            Some(profile) => profile,
            None if named_profile.is_empty() && hints_at_mig(type_name) => {
                let entry = entry(type_name, list, "profile = \"2g.20gb\"  # its MIG profile, or \"whole\"");
                return Err(format!(
                    "has the type {type_name:?}, which may be a MIG instance; say so in the configuration:{entry}"
                ));
            }
            None => named_profile,
        };
        let model = self.model([type_name, named_model], list, nodes)?;
        let slice_parts = match profile.as_str() {
            "" => Parts::DEVICE,
            profile => mig::weight(model, profile)
                .ok_or_else(|| format!("has the profile {profile}, which {model} cannot have"))?,
        };
        let model = model.to_owned();
        let (sharing, per_slice) = match resource {
            Resource::Shard => (Sharing::TimeSlice, self.count_per_gpu(allocation, list, nodes)?),
            Resource::Mps => (Sharing::Mps, self.count_per_gpu(allocation, list, nodes)?),
            Resource::Gpu if profile.is_empty() => (Sharing::Exclusive, 1),
            Resource::Gpu => (Sharing::Mig, 1),
        };
        self.models.insert(model.clone());
        let parts = Parts((slice_parts.0 * count + per_slice / 2) / per_slice);
        Ok(Grant { model, profile, sharing, parts, slice_parts })
    }

    /// `names` are the whole type, and the part of it before a MIG profile.
    fn model<'n>(&self, names: [&'n str; 2], list: &str, nodes: &[String]) -> Result<&'n str, String>
    where
        'a: 'n,
    {
        let [type_name, named_model] = names;
        let flagged = |name: &&str| self.gres.gres_model.iter().find(|(flagged, _)| flagged.eq_ignore_ascii_case(name));
        let mut model = names.iter().find_map(flagged).map(|(_, model)| model.as_str());
        for name in names {
            if model.is_none() {
                model = self.fact(name, nodes, |entry| entry.model.as_deref())?;
            }
        }
        match model.or(Some(named_model).filter(|name| !name.is_empty())).or(self.default_model) {
            Some(model) if model.len() > MAX_TEXT_BYTES => Err(format!("has a model of over {MAX_TEXT_BYTES} bytes")),
            Some(model) => Ok(model),
            None if self.gres.needs_models => Err(format!(
                "names no model, and the price depends on it; pass --set model=NAME, or add to the configuration:{}",
                entry(type_name, list, "model = \"NVIDIA A100\"  # its model")
            )),
            None => Ok(UNTYPED),
        }
    }

    /// How many shards, or how many of `gres/mps`, make a GPU.
    fn count_per_gpu(&mut self, allocation: &Allocation, list: &str, nodes: &[String]) -> Result<u64, String> {
        let Allocation { resource, type_name, count } = *allocation;
        let (key, configured, flag) = match resource {
            Resource::Shard => {
                ("shards", self.fact(type_name, nodes, |entry| entry.shards_per_gpu)?, self.gres.shards_per_gpu)
            }
            _ => (
                "mps",
                self.fact(type_name, nodes, |entry| entry.mps_per_gpu)?,
                self.gres.mps_per_gpu.or(Some(DEFAULT_MPS_PER_GPU)),
            ),
        };
        let entry = |name| entry(name, list, &format!("{key}_per_gpu = 100  # its Count in gres.conf, for one GPU"));
        let ways_on =
            || format!("say how many make a GPU with --{key}-per-gpu, or in the configuration:{}", entry(type_name));
        let per_gpu = match (configured.map(NonZeroU32::get), flag) {
            (Some(per_gpu), _) => per_gpu,
            (None, None) => return Err(format!("has {key}; {}", ways_on())),
            (None, Some(per_gpu)) => {
                let served = self.served_by_flag.entry(resource).or_insert_with(|| type_name.to_owned());
                if !served.eq_ignore_ascii_case(type_name) {
                    return Err(format!(
                        "has {key} of the type {type_name:?}, and the figure of {per_gpu} to a GPU serves {served:?} \
                         already; give each type its figure in the configuration:{}{}",
                        entry(served),
                        entry(type_name)
                    ));
                }
                per_gpu
            }
        };
        // Slurm takes a job's gres/mps from one GPU of each node.
        if resource == Resource::Mps && !list.is_empty() && count > u64::from(per_gpu) * nodes.len() as u64 {
            return Err(format!("has more than the {per_gpu} of gres/mps that make a GPU; {}", ways_on()));
        }
        Ok(per_gpu.into())
    }
}
