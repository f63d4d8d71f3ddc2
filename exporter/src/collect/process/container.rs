//! Finds the ids of Docker's and Podman's containers in cgroup names, and their names in the engines' files.
//!
//! Files never hang as an engine's socket can, and reading them gives the exporter no power over the engine.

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

/// The file `config.v2.json` of a Docker container.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerContainer {
    name: String,
    config: DockerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    image: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

/// An element of Podman's list of containers.
#[derive(Deserialize)]
struct PodmanContainer {
    id: String,
    #[serde(default)]
    names: Vec<String>,
    /// This string is itself JSON.
    #[serde(default)]
    metadata: String,
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// Adds a container's name, image and allowed labels to its workload. Returns `None` if no engine's files show it.
pub(in crate::collect) fn describe(container: &Workload, config: &Config) -> Option<Workload> {
    let id = container.get(Attribute::ContainerId)?;
    describe_docker(container, id, config).or_else(|| describe_podman(container, id, &config.containers.podman_dir))
}

fn describe_docker(container: &Workload, id: &str, config: &Config) -> Option<Workload> {
    let path = config.containers.docker_dir.join(format!("containers/{id}/config.v2.json"));
    let docker: DockerContainer = read_json(&path)?;

    let mut container = container.clone().with(Attribute::Container, docker.name.trim_start_matches('/'));
    if let Some(labels) = &docker.config.labels {
        container.attributes.extend(AllowList::new(config).keep(Tag::Label, labels));
    }
    Some(container.with_known(Attribute::Image, docker.config.image))
}

fn describe_podman(container: &Workload, id: &str, podman_dir: &Path) -> Option<Workload> {
    let podman = find_podman_container(id, podman_dir)?;
    let metadata: serde_json::Value = serde_json::from_str(&podman.metadata).unwrap_or_default();
    let named = container.clone().with_known(Attribute::Container, podman.names.first());
    Some(named.with_known(Attribute::Image, metadata["image-name"].as_str()))
}

fn find_podman_container(id: &str, podman_dir: &Path) -> Option<PodmanContainer> {
    for storage_driver in ["overlay", "vfs", "btrfs", "zfs"] {
        // Containers that were started with `--rm` are in a separate list.
        for list in ["containers", "volatile-containers"] {
            let path = podman_dir.join(format!("{storage_driver}-containers/{list}.json"));
            let containers: Vec<PodmanContainer> = read_json(&path).unwrap_or_default();
            if let Some(container) = containers.into_iter().find(|container| container.id == id) {
                return Some(container);
            }
        }
    }
    None
}
