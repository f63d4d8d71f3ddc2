//! Docker's and Podman's containers: their ids in cgroup names, and their names in the engines' own
//! files. Files never hang as an engine's socket can, and reading them takes no power over the engine.

use std::collections::BTreeMap;
use std::path::Path;

use gpuledger_model::config::Config;
use gpuledger_model::config::tags::AllowList;
use gpuledger_model::workload::{Attribute, Tag, Workload};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Finds the id in `ID`, `docker-ID.scope`, `libpod-ID.scope`, `SLICE:cri-containerd:ID` and the like.
pub(in crate::collect) fn id(name: &str) -> Option<String> {
    let id = name.strip_suffix(".scope").unwrap_or(name).rsplit(['-', ':']).next()?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.to_owned())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Docker {
    name: String,
    config: DockerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    image: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Podman {
    id: String,
    #[serde(default)]
    names: Vec<String>,
    /// JSON within JSON.
    #[serde(default)]
    metadata: String,
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// `container` with its name, its image and its allowed labels; `None` if no engine's files show it.
pub(in crate::collect) fn describe(container: &Workload, config: &Config) -> Option<Workload> {
    let (id, folders) = (container.get(Attribute::ContainerId)?, &config.containers);
    if let Some(docker) = read::<Docker>(&folders.docker_dir.join(format!("containers/{id}/config.v2.json"))) {
        let mut container = container.clone().with(Attribute::Container, docker.name.trim_start_matches('/'));
        container.attributes.extend(AllowList::new(config).keep(Tag::Label, docker.config.labels.iter().flatten()));
        return Some(container.with_known(Attribute::Image, docker.config.image));
    }
    // Containers that were started with `--rm` have a list of their own.
    let lists = ["overlay", "vfs", "btrfs", "zfs"].into_iter().flat_map(|driver| {
        ["containers", "volatile-containers"].map(|list| format!("{driver}-containers/{list}.json"))
    });
    let mut all = lists.filter_map(|list| read::<Vec<Podman>>(&folders.podman_dir.join(list))).flatten();
    let podman = all.find(|own| own.id == id)?;
    let metadata: serde_json::Value = serde_json::from_str(&podman.metadata).unwrap_or_default();
    let named = container.clone().with_known(Attribute::Container, podman.names.first());
    Some(named.with_known(Attribute::Image, metadata["image-name"].as_str()))
}
