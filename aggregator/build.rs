//! Links DuckDB's prebuilt library, since compiling DuckDB takes most of an hour.
//!
//! The program loads the library each time that it starts, and `cargo install` installs nothing but the program. So
//! the library is downloaded into a cache folder and then copied into the user's data folder, which is where the
//! program looks for it. Clearing a cache, Cargo's registry or the target folder leaves the program working.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, io};

use sha2::{Digest, Sha256};

/// The release that the `duckdb` crate in Cargo.toml is made for.
const VERSION: &str = "2.0.0";
const NPM_VERSION: &str = "2.0.0-r.1";
const LIBRARY: &str = "libduckdb.so";
/// `deploy/package` expects the licence beside the library.
const LICENSE: &str = "LICENSE";

/// The names under which DuckDB's makers publish the library for one platform, and the library's hash.
struct Platform {
    npm: &'static str,
    release: &'static str,
    sha256: &'static str,
}

fn main() {
    for variable in ["DUCKDB_LIB_DIR", "GPULEDGER_CACHE_DIR", "XDG_DATA_HOME"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    if env::var_os("CARGO_FEATURE_BUNDLED").is_some() {
        return;
    }
    let folder = match library_folder() {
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

/// Returns the folder that the program loads the library from, after putting the library there if necessary.
fn library_folder() -> Result<PathBuf, String> {
    if let Some(folder) = env::var_os("DUCKDB_LIB_DIR") {
        return Ok(folder.into());
    }

    let platform = platform()?;
    let mut data_roots = user_folders("XDG_DATA_HOME", ".local/share");
    data_roots.retain(|root| root.is_absolute());
    let mut installed = data_roots.iter().map(|root| root.join(platform.folder_name()));
    if let Some(folder) = installed.find(|folder| verify(&folder.join(LIBRARY), &platform).is_ok()) {
        return Ok(folder);
    }

    let cache = download_into_cache(&platform)?;
    for root in data_roots {
        let folder = root.join(platform.folder_name());
        match install(&cache, &folder) {
            Ok(()) => return Ok(folder),
            Err(error) => println!("cargo::warning=cannot copy {LIBRARY} into {}: {error}", folder.display()),
        }
    }
    // A build in a sandbox may have no home folder to write to.
    println!(
        "cargo::warning=gpuledger will run only while {} exists; set XDG_DATA_HOME to a folder that lasts",
        cache.display()
    );
    Ok(cache)
}

/// Returns gpuledger's folder under an XDG base directory, and then under that directory's default.
fn user_folders(variable: &str, default_in_home: &str) -> Vec<PathBuf> {
    let bases = [env::var_os(variable).map(PathBuf::from), env::home_dir().map(|home| home.join(default_in_home))];
    bases.into_iter().flatten().map(|base| base.join("gpuledger")).collect()
}

/// Copies the library and its licence. A program or a build that runs meanwhile never sees half of the library.
fn install(cache: &Path, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    if cache.join(LICENSE).exists() {
        fs::copy(cache.join(LICENSE), folder.join(LICENSE))?;
    }

    let source = cache.join(LIBRARY);
    let partial = folder.join(format!("{LIBRARY}.{}", process::id()));
    let copy = || {
        fs::copy(&source, &partial)?;
        let file = File::open(&partial)?;
        // Cargo would build the program a second time if the library were newer than the start of this script.
        file.set_modified(source.metadata()?.modified()?)?;
        file.sync_all()?;
        fs::rename(&partial, folder.join(LIBRARY))
    };
    copy().inspect_err(|_| drop(fs::remove_file(&partial)))
}

impl Platform {
    fn folder_name(&self) -> String {
        format!("duckdb-{VERSION}-{}", self.npm)
    }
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

/// Returns the cache folder that has the library, which is downloaded unless it is there already.
fn download_into_cache(platform: &Platform) -> Result<PathBuf, String> {
    let mut roots = user_folders("XDG_CACHE_HOME", ".cache");
    if let Some(chosen) = env::var_os("GPULEDGER_CACHE_DIR") {
        roots.insert(0, chosen.into());
    }
    if let Some(build_folder) = env::var_os("OUT_DIR") {
        roots.push(build_folder.into());
    }
    let folder = roots
        .iter()
        .filter(|root| root.is_absolute())
        .map(|root| root.join(platform.folder_name()))
        .find(|folder| fs::create_dir_all(folder).is_ok())
        .ok_or("no cache folder can be written")?;
    if verify(&folder.join(LIBRARY), platform).is_ok() {
        return Ok(folder);
    }

    let scratch = folder.join(format!("download-{}", process::id()));
    fs::create_dir_all(&scratch).map_err(|error| error.to_string())?;
    let fetched = from_npm(&scratch, platform)
        .or_else(|npm_error| {
            from_release(&scratch, platform).map_err(|release_error| format!("{npm_error}; {release_error}"))
        })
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
    fs::rename(scratch.join("package/LICENSE"), scratch.with_file_name(LICENSE)).map_err(|error| error.to_string())?;
    verify(&scratch.join("package").join(LIBRARY), platform)
}

fn from_release(scratch: &Path, platform: &Platform) -> Result<PathBuf, String> {
    let url =
        format!("https://github.com/duckdb/duckdb/releases/download/v{VERSION}/libduckdb-{}.zip", platform.release);
    run(scratch, "curl", &["-fsSL", "--connect-timeout", "20", "-o", "release.zip", &url])?;
    run(scratch, "unzip", &["-qo", "release.zip", LIBRARY])?;
    verify(&scratch.join(LIBRARY), platform)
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

/// Returns the library's path if its hash is the expected one.
fn verify(library: &Path, platform: &Platform) -> Result<PathBuf, String> {
    let found = hex::encode(Sha256::digest(fs::read(library).map_err(|error| error.to_string())?));
    if found == platform.sha256 {
        Ok(library.to_owned())
    } else {
        Err(format!("the download's SHA-256 is {found}, and {} was expected", platform.sha256))
    }
}
