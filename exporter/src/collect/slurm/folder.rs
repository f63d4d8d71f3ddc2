//! Reads a folder whose files say who pays. A folder or a file that a job's owner could have written is refused.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 64 << 10;

/// The parsed files of a folder, by file name. A file that cannot be used has the reason instead.
pub(super) type Listing<T> = BTreeMap<String, Result<T, String>>;

/// Refuses what anyone can write to, and a file that belongs neither to root nor to the exporter's user.
fn check_trust(metadata: &Metadata) -> Result<(), String> {
    if metadata.mode() & 0o002 != 0 {
        Err("it is ignored because anyone can write to it; run chmod o-w on it".to_owned())
    } else if metadata.is_file() && ![0, nix::unistd::geteuid().as_raw()].contains(&metadata.uid()) {
        Err(format!("it is ignored because it belongs to the user {}, and not to root", metadata.uid()))
    } else {
        Ok(())
    }
}

/// Reads the files of a folder, or returns `None` if there is no such folder.
///
/// A file is skipped if `parse_name` returns `None` for its name. Otherwise `parse` gets that result and the file's
/// text.
pub(super) fn read<N, T>(
    folder: &Path,
    parse_name: impl Fn(&str) -> Option<N>,
    parse: impl Fn(N, &str) -> Result<T, String>,
) -> Result<Option<Listing<T>>, String> {
    let metadata = match fs::metadata(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        metadata => metadata.map_err(|error| with_path(folder, error))?,
    };
    check_trust(&metadata).map_err(|cause| with_path(folder, cause))?;

    let mut listing = Listing::new();
    for path in paths_in(folder).map_err(|error| with_path(folder, error))? {
        let Some(file_name) = path.file_name().and_then(|name| name.to_str()) else { continue };
        let Some(name) = parse_name(file_name) else { continue };
        let Some(text) = read_file(&path).transpose() else { continue };
        let parsed = text.and_then(|text| parse(name, &text));
        listing.insert(file_name.to_owned(), parsed.map_err(|cause| with_path(&path, cause)));
    }
    Ok(Some(listing))
}

fn with_path(path: &Path, cause: impl Display) -> String {
    format!("{}: {cause}", path.display())
}

fn paths_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Brings `entries` up to date. A file that cannot be used keeps its last entry. Returns whether every file has one.
pub(super) fn refresh<T>(entries: &mut BTreeMap<String, T>, listing: Listing<T>) -> bool {
    let file_count = listing.len();
    let mut earlier = std::mem::take(entries);
    for (name, parsed) in listing {
        if let Some(value) = parsed.ok().or_else(|| earlier.remove(&name)) {
            entries.insert(name, value);
        }
    }
    entries.len() == file_count
}

/// Returns the text of a file, or `None` if it has just been removed or is not a regular file.
fn read_file(path: &Path) -> Result<Option<String>, String> {
    let (metadata, bytes) = match read_regular_file(path) {
        Ok(Some(file)) => file,
        Ok(None) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error.to_string()),
    };
    check_trust(&metadata)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("it is ignored because it is longer than {MAX_FILE_BYTES} bytes"));
    }
    let text = gpuledger_model::text::decode(&bytes).map_err(|error| error.to_string())?.text;
    Ok(Some(gpuledger_model::text::normalize_newlines(&text).into_owned()))
}

/// Reads one byte more than the limit, which shows a file that is too long.
fn read_regular_file(path: &Path) -> io::Result<Option<(Metadata, Vec<u8>)>> {
    let metadata = fs::symlink_metadata(path)?;
    if !metadata.is_file() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(Some((metadata, bytes)))
}
