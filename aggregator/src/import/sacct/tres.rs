//! Finds the GPUs in a list of trackable resources (TRES).
//!
//! A job's `AllocTRES` looks like `cpu=8,gres/gpu=2,gres/gpu:a100=2`, and the older `AllocGRES` looks like `gpu:2`.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

const MAX_COUNT: u64 = 100_000_000;

/// A generic resource that gives a job all or part of a GPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Resource {
    Gpu,
    Mps,
    Shard,
}

/// How many of one type of GRES a job had.
pub(super) struct Allocation<'a> {
    pub resource: Resource,
    /// The GRES type, which is empty if Slurm has recorded none.
    pub type_name: &'a str,
    pub count: u64,
}

/// Reads a count. Slurm shortens a multiple of 1,024, as in `2K`.
fn parse_count(text: &str) -> Option<u64> {
    let (digits, factor) = text.strip_suffix('K').map_or((text, 1), |digits| (digits, 1_024));
    let count = Decimal::from_str_exact(digits).ok()?.checked_mul(factor.into())?;
    count.round().to_u64().filter(|&whole| whole <= MAX_COUNT && (factor > 1 || count.is_integer()))
}

/// An element of a list that is about GPUs.
struct GpuTres<'a> {
    resource: Resource,
    type_name: &'a str,
    /// The count as it was written.
    number: &'a str,
}

/// Splits an element of a list, or returns `None` if it is not about GPUs.
fn parse_gpu_tres(tres: &str) -> Option<GpuTres<'_>> {
    let tres = tres.trim();
    let (name, number) = tres.rsplit_once('=').or(tres.rsplit_once(':')).unwrap_or((tres, ""));
    let name = name.strip_prefix("gres/").unwrap_or(name);
    let (resource, type_name) = name.split_once(':').unwrap_or((name, ""));
    // AllocGRES may have a plugin's id in place of its name. The id is the name's bytes, read as a number.
    let resource = match resource {
        "gpu" | "7696487" => Resource::Gpu,
        "mps" | "7565421" => Resource::Mps,
        "shard" => Resource::Shard,
        _ => return None,
    };
    Some(GpuTres { resource, type_name, number })
}

/// Removes the prefix with which `ReqGRES` says what a count applies to, as in `PER_NODE:gpu:2`.
fn without_scope(tres: &str) -> &str {
    match tres.strip_prefix("PER_").and_then(|rest| rest.split_once(':')) {
        Some((_, rest)) => rest,
        None => tres,
    }
}

/// Returns whether a list of allocated or requested resources has any GPU.
pub(super) fn names_gpus(list: &str) -> bool {
    list.split(',').map(without_scope).filter_map(parse_gpu_tres).any(|tres| tres.number != "0")
}

/// Returns the key of an element such as `cpu=8`, if it is a key that Slurm uses.
fn key(tres: &str) -> Option<&str> {
    let (key, value) = tres.split_once('=')?;
    let is_known = ["billing", "cpu", "energy", "mem", "node", "pages", "vmem"].contains(&key)
        || ["bb/", "fs/", "gres/", "ic/", "license/"].iter().any(|prefix| key.starts_with(prefix));
    (is_known && !value.is_empty()).then_some(key)
}

/// Returns whether `tres` can be the next element of `list`.
pub(super) fn continues(list: &str, tres: &str) -> bool {
    let Some(next) = key(tres) else { return false };
    list.split(',').all(|earlier| key(earlier).is_some_and(|earlier| earlier != next))
}

/// Returns whether a line has a list of TRES, however the line is divided into cells.
pub(super) fn is_listed_in(line: &str) -> bool {
    let mut words = line.split(|character: char| !character.is_alphanumeric() && !"/:=._-".contains(character));
    words.any(|word| key(word).is_some_and(|key| key == "cpu" || key.starts_with("gres/")))
}

/// Returns the GPUs in a list. Slurm lists both a resource's total and its count for each type, so only the part of the
/// total that the types do not cover becomes an allocation without a type.
pub(super) fn allocations(list: &str) -> Result<Vec<Allocation<'_>>, String> {
    let mut counts: BTreeMap<(Resource, &str), u64> = BTreeMap::new();
    for GpuTres { resource, type_name, number } in list.split(',').filter_map(parse_gpu_tres) {
        // AllocGRES has an element for each type but does not name the types, so their counts are added up.
        let total = counts.entry((resource, type_name)).or_default();
        let sum = parse_count(number).map(|count| *total + count).filter(|&sum| sum <= MAX_COUNT);
        *total = sum.ok_or_else(|| format!("has no whole number for {resource}"))?;
    }

    let mut allocations = Vec::new();
    for (&(resource, type_name), &listed) in &counts {
        let typed = counts.iter().filter(|((other, name), _)| *other == resource && !name.is_empty());
        let count =
            if type_name.is_empty() { listed.saturating_sub(typed.map(|(_, count)| count).sum()) } else { listed };
        if count > 0 {
            allocations.push(Allocation { resource, type_name, count });
        }
    }

    // No job can ask for both GPUs and shares of them. A job that has whole nodes may be given their GPUs' shards too,
    // which are the same GPUs.
    if allocations.iter().any(|allocation| allocation.resource == Resource::Gpu) {
        allocations.retain(|allocation| allocation.resource == Resource::Gpu);
    }
    Ok(allocations)
}
