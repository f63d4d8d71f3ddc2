//! The program finds DuckDB's library in a folder that lasts, so that one from `cargo install` outlives every cache.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Returns the folders that a user may clear at any time, as they were named when the program was built.
fn disposable_folders() -> Vec<PathBuf> {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent();
    let folders = [
        option_env!("GPULEDGER_CACHE_DIR").map(PathBuf::from),
        option_env!("XDG_CACHE_HOME").map(PathBuf::from),
        option_env!("HOME").map(|home| Path::new(home).join(".cache")),
        option_env!("CARGO_HOME").map(|home| Path::new(home).join("registry")),
        target.map(Path::to_owned),
    ];
    folders.into_iter().flatten().filter(|folder| folder.is_absolute()).collect()
}

#[test]
fn duckdb_is_neither_looked_for_nor_found_in_a_cache_or_build_folder() {
    // Without Cargo's LD_LIBRARY_PATH the loader has only the program's RUNPATH, as it has after an installation.
    let program = Path::new(env!("CARGO_BIN_EXE_gpuledger")).canonicalize().unwrap();
    let output = Command::new(&program).arg("--version").env_clear().env("LD_DEBUG", "libs").output().unwrap();
    let trace = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{trace}");

    let paths_after = |label: &str| -> Vec<&Path> {
        let paths = trace.lines().filter_map(|line| line.split_once(label)).map(|(_, path)| Path::new(path));
        paths.filter(|path| path.ends_with("libduckdb.so")).collect()
    };
    let loaded = paths_after("calling init: ");
    assert_eq!(loaded.len(), 1, "{trace}");

    // The folder `../lib` moves with the program, so the loader may look there.
    let beside_program = program.parent().unwrap().join("../lib");
    let tried = paths_after("trying file=").into_iter().filter(|path| !path.starts_with(&beside_program));
    for path in tried.chain(loaded) {
        for folder in disposable_folders() {
            assert!(!path.starts_with(&folder), "{} is within {}", path.display(), folder.display());
        }
    }
}
