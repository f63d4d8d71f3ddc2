//! Holds the source tree to the layers that `docs/development/architecture.md` describes.

#![allow(clippy::unwrap_used)]

mod imports;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use self::imports::{SourceFile, import_graph, modules_in_cycles};

const PRODUCT_CRATES: [&str; 7] = ["model", "service", "node", "billing", "shim", "exporter", "aggregator"];
const PURE_CRATES: [&str; 3] = ["model", "node", "billing"];
const MAX_LOOSE_FILES: usize = 5;

fn crate_folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

fn sources(crate_name: &str) -> Vec<SourceFile> {
    let root = crate_folder(crate_name).join("src");
    let mut files = Vec::new();
    let mut folders = vec![root.clone()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                files.push(SourceFile { path: path.strip_prefix(&root).unwrap().display().to_string(), text });
            }
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files
}

/// Returns the files of a crate that name a path that begins with `prefix`, such as `std::fs`.
fn files_that_use(crate_name: &str, prefix: &str) -> Vec<String> {
    let prefix: Vec<String> = prefix.split("::").map(str::to_owned).collect();
    let uses_prefix = |file: &SourceFile| file.paths().iter().any(|path| path.starts_with(&prefix));
    sources(crate_name).into_iter().filter(uses_prefix).map(|file| file.path).collect()
}

#[track_caller]
fn assert_used_only_in(crate_name: &str, prefix: &str, allowed: &[&str]) {
    let users = files_that_use(crate_name, prefix);
    assert!(!users.is_empty(), "nothing in {crate_name} uses {prefix}, so this rule is out of date");
    let is_allowed = |path: &String| allowed.iter().any(|start| path.starts_with(start));
    let others: Vec<&String> = users.iter().filter(|path| !is_allowed(path)).collect();
    assert!(others.is_empty(), "only {allowed:?} may use {prefix}, but these do: {others:?}");
}

fn dependencies(crate_name: &str) -> BTreeSet<String> {
    let manifest: toml::Table =
        fs::read_to_string(crate_folder(crate_name).join("Cargo.toml")).unwrap().parse().unwrap();
    manifest["dependencies"].as_table().unwrap().keys().cloned().collect()
}

#[test]
fn no_top_level_modules_of_a_crate_import_each_other() {
    for crate_name in PRODUCT_CRATES.into_iter().chain(["simulator"]) {
        let graph = import_graph(&sources(crate_name));
        assert!(!graph.is_empty(), "no imports were found in {crate_name}");
        let in_cycles = modules_in_cycles(&graph);
        assert!(in_cycles.is_empty(), "in {crate_name}, {in_cycles:?} form a cycle: {graph:#?}");
    }
}

#[test]
fn a_crate_has_at_most_five_loose_files() {
    for crate_name in PRODUCT_CRATES.into_iter().chain([
        "simulator",
        "tests",
        "tests/stand-ins/cuda",
        "tests/stand-ins/nvml",
        "tests/stand-ins/mps",
    ]) {
        let paths = sources(crate_name).into_iter().map(|file| file.path);
        let loose: Vec<String> = paths.filter(|path| !path.contains('/')).collect();
        assert!(loose.len() <= MAX_LOOSE_FILES, "{crate_name}/src has {loose:?}");
    }
}

#[test]
fn each_crate_depends_only_on_the_layers_above_it() {
    let layers: [(&str, &[&str]); 8] = [
        ("model", &[]),
        ("service", &["model"]),
        ("node", &["model"]),
        ("billing", &["model"]),
        ("shim", &["shim-pages"]),
        ("exporter", &["model", "node", "service", "shim-pages"]),
        ("aggregator", &["billing", "exporter", "model", "node", "service", "simulator"]),
        ("simulator", &[]),
    ];
    for (crate_name, expected) in layers {
        let dependencies = dependencies(crate_name);
        let ours: Vec<&str> = dependencies.iter().filter_map(|name| name.strip_prefix("gpuledger-")).collect();
        assert_eq!(ours, expected, "{crate_name}");
    }
}

#[test]
fn the_pure_crates_use_no_clock_file_network_thread_or_database() {
    let impure_libraries = ["axum", "duckdb", "hyper", "kube", "nix", "nvml-wrapper", "tokio", "ureq"];
    let impure_paths = [
        "std::env",
        "std::fs",
        "std::net::TcpStream",
        "std::os",
        "std::process",
        "std::thread",
        "Instant::now",
        "SystemTime::now",
    ];
    for crate_name in PURE_CRATES {
        let dependencies = dependencies(crate_name);
        for library in impure_libraries {
            assert!(!dependencies.contains(library), "{crate_name} depends on {library}");
        }
        for file in sources(crate_name) {
            for path in file.paths() {
                let path = path.join("::");
                assert!(!impure_paths.contains(&path.as_str()), "{crate_name}/src/{} uses {path}", file.path);
            }
        }
    }
}

#[test]
fn only_the_daemon_imports_export() {
    assert_used_only_in("exporter", "crate::export", &["export/", "daemon/"]);
}

#[test]
fn the_shims_pacing_law_calls_neither_the_system_nor_the_driver() {
    assert_used_only_in("shim", "crate::system", &["system/", "driver/", "process/", "hooks/"]);
    assert_used_only_in("shim", "crate::driver", &["driver/", "process/", "hooks/"]);
}

#[test]
fn only_the_store_uses_duckdb() {
    assert_used_only_in("aggregator", "duckdb", &["store/"]);
}

#[test]
fn only_serve_and_the_demo_use_the_exporter() {
    assert_used_only_in("aggregator", "gpuledger_exporter", &["cli/serve", "demo/"]);
}
