//! Works out how much of which GPU a job's generic resources (GRES) are.
//!
//! `sacct` gives only their types and counts. The model, the MIG profile and the number of shards in a GPU come from
//! the configuration, the flags and the types' names.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use gpuledger_model::config::{Config, Glob, GresType, GresTypes};
use gpuledger_model::mig;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::Sharing;

use super::tres::{Allocation, Resource};
use super::type_name::{hints_at_mig, model_and_profile};

/// The model that is given to a GPU whose model nothing names.
const UNTYPED: &str = "gpu";
/// Slurm's examples use this count, which makes a job's `gres/mps` a percentage.
const DEFAULT_MPS_PER_GPU: u32 = 100;

/// The facts about GRES types that `sacct` does not give, from the flags and the configuration.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "For sacct's output")]
pub struct GresOptions {
    /// Give a GRES type this GPU model, as in a100="NVIDIA A100-SXM4-80GB" [default: the model in [[slurm.gres]], or
    /// the type's own name]
    #[arg(long, value_name = "TYPE=MODEL", value_parser = parse_type_and_model)]
    pub gres_model: Vec<(String, String)>,
    /// Count this many shards as one GPU, for the one type that has no figure in [[slurm.gres]]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub shards_per_gpu: Option<u32>,
    /// Count this many of gres/mps as one GPU, for the one type that has no figure in [[slurm.gres]] [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub mps_per_gpu: Option<u32>,
    /// The configuration's `[[slurm.gres]]` entries.
    #[arg(skip)]
    pub types: GresTypes,
    /// Whether a GPU of no known model would get a price that may be the wrong one.
    #[arg(skip)]
    pub needs_models: bool,
}

fn parse_type_and_model(text: &str) -> Result<(String, String), &'static str> {
    let (name, model) = text
        .split_once('=')
        .filter(|(_, model)| !model.trim().is_empty())
        .ok_or("expected a type, `=`, and its model")?;
    Ok((name.trim().to_owned(), model.trim().to_owned()))
}

impl GresOptions {
    /// Fills in the fields that come from the configuration.
    pub fn configure(&mut self, config: &Config) {
        self.types = config.slurm.gres.clone();
        let matches_untyped =
            |model: &Option<Glob>| model.as_ref().is_none_or(|glob| glob.matches_in_any_case(UNTYPED));
        let is_priced = config.rates.iter().any(|rate| matches_untyped(&rate.model));
        let model_is_irrelevant = config.rates.iter().all(|rate| matches_untyped(&rate.model))
            && config.reservations.iter().all(|reservation| matches_untyped(&reservation.model));
        // If no rate matches such a GPU, there is no danger: its usage is shown as unpriced, and its month does not
        // close.
        self.needs_models = is_priced && !model_is_irrelevant;
    }

    /// Returns the flags that were given, as they would be typed.
    pub fn flags(&self) -> Vec<String> {
        let mut flags: Vec<String> =
            self.gres_model.iter().map(|(name, model)| format!("--gres-model {name}={model}")).collect();
        if let Some(count) = self.shards_per_gpu {
            flags.push(format!("--shards-per-gpu {count}"));
        }
        if let Some(count) = self.mps_per_gpu {
            flags.push(format!("--mps-per-gpu {count}"));
        }
        flags
    }
}

/// A job's GPUs of one kind, summed over all its nodes.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Grant {
    pub model: String,
    pub profile: String,
    pub sharing: Sharing,
    pub parts: Parts,
    pub slice_parts: Parts,
}

/// Turns the allocations of one file into grants.
pub(super) struct GrantReader<'a> {
    gres: &'a GresOptions,
    /// The value of `--set model`.
    default_model: Option<&'a str>,
    /// For shards and for MPS, the one type that uses the flag's figure or the default figure.
    served_by_flag: BTreeMap<Resource, String>,
    models: BTreeSet<String>,
}

/// Writes the entry that the operator should add to the configuration, to end an error with.
fn suggested_entry(type_name: &str, nodes: &str, setting: &str) -> String {
    let selector = if type_name.is_empty() { format!("nodes = {nodes:?}") } else { format!("type = {type_name:?}") };
    format!("\n    [[slurm.gres]]\n    {selector}\n    {setting}")
}

impl<'a> GrantReader<'a> {
    pub fn new(gres: &'a GresOptions, default_model: Option<&'a str>) -> Self {
        let default_model = default_model.filter(|model| !model.is_empty());
        Self { gres, default_model, served_by_flag: BTreeMap::new(), models: BTreeSet::new() }
    }

    /// Returns the summary's notes on the models that were found.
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

    /// Looks up a configured fact about a type, which must be the same on all of a job's nodes.
    fn fact<T: PartialEq>(
        &self,
        name: &str,
        nodes: &[String],
        fact: fn(&'a GresType) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let mut facts = nodes.iter().map(|node| self.gres.types.fact(name, node, fact));
        let first = facts.next().flatten();
        if facts.any(|other| other != first) {
            return Err(
                "lies on nodes that [[slurm.gres]] describes differently, and sacct does not say how much each \
                        had; give those nodes one entry for this import"
                    .to_owned(),
            );
        }
        Ok(first)
    }

    /// Works out the grant of one allocation. `node_list` is the job's `NodeList`, which expands to `nodes`. An error
    /// continues a text that quotes the job's `AllocTRES`.
    pub fn grant(&mut self, allocation: &Allocation, node_list: &str, nodes: &[String]) -> Result<Grant, String> {
        let Allocation { resource, type_name, count } = *allocation;
        let (named_model, named_profile) = model_and_profile(type_name);
        let profile = match self.fact(type_name, nodes, |gres_type| gres_type.profile.clone())? {
            Some(profile) => profile,
            None if named_profile.is_empty() && hints_at_mig(type_name) => {
                let entry =
                    suggested_entry(type_name, node_list, "profile = \"2g.20gb\"  # its MIG profile, or \"whole\"");
                return Err(format!(
                    "has the type {type_name:?}, which may be a MIG instance; say so in the configuration:{entry}"
                ));
            }
            None => named_profile,
        };
        let model = self.model([type_name, named_model], node_list, nodes)?;
        let slice_parts = match profile.as_str() {
            "" => Parts::DEVICE,
            profile => mig::weight(model, profile)
                .ok_or_else(|| format!("has the profile {profile}, which {model} cannot have"))?,
        };
        let model = model.to_owned();
        let (sharing, per_slice) = match resource {
            Resource::Shard => (Sharing::TimeSlice, self.count_per_gpu(allocation, node_list, nodes)?),
            Resource::Mps => (Sharing::Mps, self.count_per_gpu(allocation, node_list, nodes)?),
            Resource::Gpu if profile.is_empty() => (Sharing::Exclusive, 1),
            Resource::Gpu => (Sharing::Mig, 1),
        };
        self.models.insert(model.clone());
        let parts = Parts((slice_parts.0 * count + per_slice / 2) / per_slice);
        Ok(Grant { model, profile, sharing, parts, slice_parts })
    }

    /// Finds the model in the flags, else in the configuration, else in the type's name. `names` are the whole type,
    /// and the part of it before a MIG profile.
    fn model<'n>(&self, names: [&'n str; 2], node_list: &str, nodes: &[String]) -> Result<&'n str, String>
    where
        'a: 'n,
    {
        let [type_name, named_model] = names;
        let flagged = |name: &&str| self.gres.gres_model.iter().find(|(flagged, _)| flagged.eq_ignore_ascii_case(name));
        let mut model = names.iter().find_map(flagged).map(|(_, model)| model.as_str());
        for name in names {
            if model.is_none() {
                model = self.fact(name, nodes, |gres_type| gres_type.model.as_deref())?;
            }
        }
        match model.or(Some(named_model).filter(|name| !name.is_empty())).or(self.default_model) {
            Some(model) if model.len() > MAX_TEXT_BYTES => Err(format!("has a model of over {MAX_TEXT_BYTES} bytes")),
            Some(model) => Ok(model),
            None if self.gres.needs_models => Err(format!(
                "names no model, and the price depends on it; pass --set model=NAME, or add to the configuration:{}",
                suggested_entry(type_name, node_list, "model = \"NVIDIA A100\"  # its model")
            )),
            None => Ok(UNTYPED),
        }
    }

    /// Returns how many shards, or how many of `gres/mps`, make one GPU.
    fn count_per_gpu(&mut self, allocation: &Allocation, node_list: &str, nodes: &[String]) -> Result<u64, String> {
        let Allocation { resource, type_name, count } = *allocation;
        let (key, configured, flag) = match resource {
            Resource::Shard => {
                ("shards", self.fact(type_name, nodes, |gres_type| gres_type.shards_per_gpu)?, self.gres.shards_per_gpu)
            }
            _ => (
                "mps",
                self.fact(type_name, nodes, |gres_type| gres_type.mps_per_gpu)?,
                self.gres.mps_per_gpu.or(Some(DEFAULT_MPS_PER_GPU)),
            ),
        };
        let entry = |name: &str| {
            suggested_entry(name, node_list, &format!("{key}_per_gpu = 100  # its Count in gres.conf, for one GPU"))
        };
        let advice =
            || format!("say how many make a GPU with --{key}-per-gpu, or in the configuration:{}", entry(type_name));
        let per_gpu = match (configured.map(NonZeroU32::get), flag) {
            (Some(per_gpu), _) => per_gpu,
            (None, None) => return Err(format!("has {key}; {}", advice())),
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
        if resource == Resource::Mps && !node_list.is_empty() && count > u64::from(per_gpu) * nodes.len() as u64 {
            return Err(format!("has more than the {per_gpu} of gres/mps that make a GPU; {}", advice()));
        }
        Ok(per_gpu.into())
    }
}
