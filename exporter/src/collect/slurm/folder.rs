//! Reads a folder whose files say who pays, and so must be beyond the reach of those who pay.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// By file name, with what is wrong with each file that cannot be used.
pub(super) type Listing<T> = BTreeMap<String, Result<T, String>>;

fn check_trust(metadata: &Metadata) -> Result<(), String> {
    if metadata.mode() & 0o002 != 0 {
        Err("it is ignored because anyone can write to it; run chmod o-w on it".to_owned())
    } else if metadata.is_file() && ![0, nix::unistd::geteuid().as_raw()].contains(&metadata.uid()) {
        Err(format!("it is ignored because it belongs to the user {}, and not to root", metadata.uid()))
    } else {
        Ok(())
    }
}

/// The files that `wanted` picks by name, each through `parse`. `None` if there is no such folder.
pub(super) fn read<N, T>(
    folder: &Path,
    wanted: impl Fn(&str) -> Option<N>,
    parse: impl Fn(N, &str) -> Result<T, String>,
) -> Result<Option<Listing<T>>, String> {
    let at = |path: &Path, cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
    let metadata = match fs::metadata(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        metadata => metadata.map_err(|error| at(folder, &error))?,
    };
    check_trust(&metadata).map_err(|cause| at(folder, &cause))?;
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let paths: Vec<PathBuf> = paths.map_err(|error| at(folder, &error))?;

    let entry = |path: &PathBuf| {
        let file_name = path.file_name()?.to_str()?;
        let name = wanted(file_name)?;
        let entry = read_file(path).transpose()?.and_then(|text| parse(name, &text));
        Some((file_name.to_owned(), entry.map_err(|cause| at(path, &cause))))
    };
    Ok(Some(paths.iter().filter_map(entry).collect()))
}

/// Brings `entries` up to date. A file that cannot be used keeps its last entry; returns whether each has one.
pub(super) fn refresh<T>(entries: &mut BTreeMap<String, T>, listing: Listing<T>) -> bool {
    let (count, mut earlier) = (listing.len(), std::mem::take(entries));
    let entry =
        |(name, read): (String, Result<T, String>)| read.ok().or_else(|| earlier.remove(&name)).map(|own| (name, own));
    entries.extend(listing.into_iter().filter_map(entry));
    entries.len() == count
}

/// `None` for what has just been removed, or is no plain file.
fn read_file(path: &Path) -> Result<Option<String>, String> {
    let mut bytes = Vec::new();
    let mut read = || -> io::Result<Option<Metadata>> {
        let metadata = Some(fs::symlink_metadata(path)?).filter(Metadata::is_file);
        if metadata.is_some() {
            File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        }
        Ok(metadata)
    };
    let metadata = match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => read.map_err(|error| error.to_string())?,
    };
    let Some(metadata) = metadata else { return Ok(None) };
    check_trust(&metadata)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("it is ignored because it is longer than {MAX_FILE_BYTES} bytes"));
    }
    let text = gpuledger_model::text::decode(&bytes).map_err(|error| error.to_string())?.text;
    Ok(Some(gpuledger_model::text::with_lf(&text).into_owned()))
}
