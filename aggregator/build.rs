//! Links DuckDB's prebuilt library, fetching it into a cache folder once. Compiling DuckDB instead
//! takes most of an hour.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use sha2::{Digest, Sha256};

/// The release that the `duckdb` crate in Cargo.toml is made for.
const VERSION: &str = "2.0.0";
const NPM_VERSION: &str = "2.0.0-r.1";
const LIBRARY: &str = "libduckdb.so";

struct Platform {
    npm: &'static str,
    release: &'static str,
    sha256: &'static str,
}

fn main() {
    for variable in ["DUCKDB_LIB_DIR", "GPULEDGER_CACHE_DIR"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return;
    }
    let folder = match env::var_os("DUCKDB_LIB_DIR").map_or_else(cached_library, |folder| Ok(folder.into())) {
        Ok(folder) => folder,
        Err(cause) => {
            println!("cargo::error=cannot get DuckDB {VERSION}'s {LIBRARY}: {cause}");
            println!(
                "cargo::error=set DUCKDB_LIB_DIR to a folder that has it, or compile it with `--features bundled`"
            );
            return;
        }
    };
    println!("cargo::rerun-if-changed={}", folder.join(LIBRARY).display());
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../lib:{}", folder.display());
}

fn platform() -> Result<Platform, String> {
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    match (target("OS").as_str(), target("ARCH").as_str()) {
        ("linux", "x86_64") => Ok(Platform {
            npm: "linux-x64",
            release: "linux-amd64",
            sha256: "1f425596ada498cf1703d98768ba833d79254394c3581e5022b270ec7c2dee07",
        }),
        ("linux", "aarch64") => Ok(Platform {
            npm: "linux-arm64",
            release: "linux-arm64",
            sha256: "e81ab176315947cc2000328571cf372f07071bb472f6d54abf8e61c530be4624",
        }),
        (os, arch) => Err(format!("gpuledger runs on Linux on x86-64 and AArch64, and this is {os} on {arch}")),
    }
}

fn cached_library() -> Result<PathBuf, String> {
    let platform = platform()?;
    // The binary finds the library here at run time, so the folder should outlive `cargo install`'s build.
    let roots = [
        env::var_os("GPULEDGER_CACHE_DIR").map(PathBuf::from),
        env::var_os("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("gpuledger")),
        env::home_dir().map(|home| home.join(".cache/gpuledger")),
        env::var_os("OUT_DIR").map(PathBuf::from),
    ];
    let folders = roots.into_iter().flatten().filter(|root| root.is_absolute());
    let folder = folders
        .map(|root| root.join(format!("duckdb-{VERSION}-{}", platform.npm)))
        .find(|folder| fs::create_dir_all(folder).is_ok())
        .ok_or("no cache folder can be written")?;
    if check(&folder.join(LIBRARY), &platform).is_ok() {
        return Ok(folder);
    }

    let scratch = folder.join(format!("download-{}", process::id()));
    fs::create_dir_all(&scratch).map_err(|error| error.to_string())?;
    let fetched = from_npm(&scratch, &platform)
        .or_else(|npm| from_release(&scratch, &platform).map_err(|release| format!("{npm}; {release}")))
        .and_then(|library| fs::rename(library, folder.join(LIBRARY)).map_err(|error| error.to_string()));
    // A leftover download does no harm.
    let _ = fs::remove_dir_all(&scratch);
    fetched.map(|()| folder)
}

/// DuckDB's makers ship the library inside their Node.js bindings.
fn from_npm(scratch: &Path, platform: &Platform) -> Result<PathBuf, String> {
    run(scratch, "npm", &["pack", "--silent", &format!("@duckdb/node-bindings-{}@{NPM_VERSION}", platform.npm)])?;
    let archive = format!("duckdb-node-bindings-{}-{NPM_VERSION}.tgz", platform.npm);
    run(scratch, "tar", &["-xzf", &archive, &format!("package/{LIBRARY}"), "package/LICENSE"])?;
    // Packages ship it with the library.
    fs::rename(scratch.join("package/LICENSE"), scratch.with_file_name("LICENSE"))
        .map_err(|error| error.to_string())?;
    check(&scratch.join("package").join(LIBRARY), platform)
}

fn from_release(scratch: &Path, platform: &Platform) -> Result<PathBuf, String> {
    let url =
        format!("https://github.com/duckdb/duckdb/releases/download/v{VERSION}/libduckdb-{}.zip", platform.release);
    run(scratch, "curl", &["-fsSL", "--connect-timeout", "20", "-o", "release.zip", &url])?;
    run(scratch, "unzip", &["-qo", "release.zip", LIBRARY])?;
    check(&scratch.join(LIBRARY), platform)
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> Result<(), String> {
    match Command::new(program).args(arguments).current_dir(folder).output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            Err(format!("{program} failed ({})", String::from_utf8_lossy(&output.stderr).trim().replace('\n', " ")))
        }
        Err(error) => Err(format!("{program} cannot be run ({error})")),
    }
}

fn check(library: &Path, platform: &Platform) -> Result<PathBuf, String> {
    let found = hex::encode(Sha256::digest(fs::read(library).map_err(|error| error.to_string())?));
    if found == platform.sha256 {
        Ok(library.to_owned())
    } else {
        Err(format!("the download's SHA-256 is {found}, and {} was expected", platform.sha256))
    }
}
