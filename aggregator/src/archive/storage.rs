//! The folder or the bucket that an archive is in. Large files pass through memory a few MiB at a time.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use futures_util::TryStreamExt;
use gpuledger_model::config::{Archive, Location};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use ring::digest::{Context, SHA256};

use super::{ArchiveError, io_error, permissions, s3};

/// Only manifests are read into memory whole. Tables are read in parts.
const MAX_WHOLE_FILE_BYTES: u64 = 256 << 20;
/// S3 takes parts of at least 5 MiB.
const PART_BYTES: u64 = 8 << 20;
/// S3 takes no more parts for one object.
const MAX_PARTS: u64 = 10_000;

/// An open archive. Its methods take paths that are relative to its top.
#[derive(Clone)]
pub struct Storage {
    store: Arc<dyn ObjectStore>,
    /// The path of the archive within its bucket. It is empty for a folder.
    root: String,
    /// This keeps [`s3::Bucket::token_file`] open for as long as the store is in use.
    _token_file: Option<Arc<File>>,
    pub location: Location,
}

/// The size and the hash of a file's content.
pub(super) struct Checksum {
    pub bytes: u64,
    pub sha256: String,
}

impl Storage {
    /// Opens the archive at `location`. With `create`, a folder that is missing is made.
    pub async fn open(location: &Location, settings: &Archive, create: bool) -> Result<Storage, ArchiveError> {
        match location {
            Location::S3 { bucket, prefix } => {
                let unusable = |cause| ArchiveError::Storage { action: "use", path: format!("s3://{bucket}"), cause };
                let bucket = s3::connect(bucket, settings).await.map_err(unusable)?;
                Ok(Storage {
                    store: Arc::new(bucket.store),
                    root: prefix.clone(),
                    _token_file: bucket.token_file.map(Arc::new),
                    location: location.clone(),
                })
            }
            Location::Folder(path) => Ok(Storage {
                store: Arc::new(open_folder(path, create)?),
                root: String::new(),
                _token_file: None,
                location: location.clone(),
            }),
        }
    }

    /// Returns a path as a message shows it, with the archive's location before it.
    pub(super) fn display_path(&self, path: &str) -> String {
        format!("{}/{path}", self.location.to_string().trim_end_matches('/'))
    }

    fn key(&self, path: &str) -> Result<Key, ArchiveError> {
        Key::parse(format!("{}/{path}", self.root)).map_err(|error| self.error("name", path)(error.into()))
    }

    /// Returns a function for `map_err` that says which action on which file of the archive failed.
    fn error(&self, action: &'static str, path: &str) -> impl Fn(object_store::Error) -> ArchiveError {
        let path = self.display_path(path);
        move |error| ArchiveError::Storage { action, path: path.clone(), cause: describe(&error) }
    }

    /// Returns the names of the folders at the top.
    pub(super) async fn folders(&self) -> Result<Vec<String>, ArchiveError> {
        let listing = self.store.list_with_delimiter(Some(&self.key("")?)).await.map_err(self.error("list", ""))?;
        Ok(listing.common_prefixes.iter().filter_map(|folder| folder.filename().map(str::to_owned)).collect())
    }

    /// Returns the size of each file under `folder`, by its path from there.
    pub(super) async fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>, ArchiveError> {
        let key = self.key(folder)?;
        let objects: Vec<ObjectMeta> =
            self.store.list(Some(&key)).try_collect().await.map_err(self.error("list", folder))?;

        let folder_prefix = format!("{key}/");
        let mut sizes = BTreeMap::new();
        for object in objects {
            if let Some(path) = object.location.as_ref().strip_prefix(&folder_prefix) {
                sizes.insert(path.to_owned(), object.size);
            }
        }
        Ok(sizes)
    }

    pub(super) async fn read(&self, path: &str) -> Result<Vec<u8>, ArchiveError> {
        let object = self.store.get(&self.key(path)?).await.map_err(self.error("read", path))?;
        if object.meta.size > MAX_WHOLE_FILE_BYTES {
            let cause = format!("it has {} bytes, and a manifest has at most {MAX_WHOLE_FILE_BYTES}", object.meta.size);
            return Err(ArchiveError::Damaged { path: self.display_path(path), cause });
        }
        Ok(object.bytes().await.map_err(self.error("read", path))?.into())
    }

    /// Writes a file unless it exists. Returns `false` if it exists with other content.
    pub(super) async fn create(&self, path: &str, content: Vec<u8>) -> Result<bool, ArchiveError> {
        match self.store.put_opts(&self.key(path)?, content.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            // The file may come from an earlier attempt of this call, whose response was lost.
            Err(object_store::Error::AlreadyExists { .. }) => Ok(self.read(path).await? == content),
            Err(error) => Err(self.error("write", path)(error)),
        }
    }

    pub(super) async fn remove(&self, path: &str) -> Result<(), ArchiveError> {
        match self.store.delete(&self.key(path)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.error("remove", path)(error)),
        }
    }

    /// Removes the unfinished files of writers that have died.
    ///
    /// In a folder, a file that is being written has `#` and a number after its name, and no listing shows it.
    /// `is_abandoned` gets the path of such a file from `folder`, without that suffix.
    pub(super) fn remove_unfinished(
        &self,
        folder: &str,
        is_abandoned: impl Fn(&str) -> bool,
    ) -> Result<(), ArchiveError> {
        let Location::Folder(archive) = &self.location else { return Ok(()) };
        let top = archive.join(folder);
        let mut pending = vec![top.clone()];
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(&folder).map_err(io_error("list", &folder))?.flatten() {
                let path = entry.path();
                if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                    pending.push(path);
                } else if let Some(relative) = path.strip_prefix(&top).ok().and_then(Path::to_str)
                    && let Some((final_path, _)) = relative.rsplit_once('#')
                    && is_abandoned(final_path)
                {
                    fs::remove_file(&path).map_err(io_error("remove", &path))?;
                }
            }
        }
        Ok(())
    }

    /// Copies the local file `source` to `path`, and returns the checksum of what was sent.
    pub(super) async fn upload(&self, source: &Path, path: &str) -> Result<Checksum, ArchiveError> {
        let key = self.key(path)?;
        let file = File::open(source).map_err(io_error("read", source))?;
        let bytes = file.metadata().map_err(io_error("read", source))?.len();
        let part_bytes = PART_BYTES.max(bytes.div_ceil(MAX_PARTS));

        let mut sha256 = Context::new(&SHA256);
        let mut next_part = || {
            let mut part = Vec::new();
            (&file).take(part_bytes).read_to_end(&mut part).map_err(io_error("read", source))?;
            sha256.update(&part);
            Ok::<_, ArchiveError>(part)
        };

        if bytes <= part_bytes {
            self.store.put(&key, next_part()?.into()).await.map_err(self.error("write", path))?;
        } else {
            let mut upload = self.store.put_multipart(&key).await.map_err(self.error("write", path))?;
            let send_parts = async {
                for _ in 0..bytes.div_ceil(part_bytes) {
                    upload.put_part(next_part()?.into()).await.map_err(self.error("write", path))?;
                }
                upload.complete().await.map_err(self.error("write", path))
            };
            if let Err(error) = send_parts.await {
                // If the abort fails too, the first error is still the one to report.
                let _ = upload.abort().await;
                return Err(error);
            }
        }
        Ok(Checksum { bytes, sha256: hex::encode(sha256.finish()) })
    }

    /// Copies the file at `path` to `output`, and fails unless it has the expected checksum. `output_path` names the
    /// output in an error.
    pub(super) async fn download(
        &self,
        path: &str,
        expected: &Checksum,
        output: &mut dyn Write,
        output_path: &Path,
    ) -> Result<(), ArchiveError> {
        let key = self.key(path)?;
        let damaged = |cause| ArchiveError::Damaged { path: self.display_path(path), cause };
        let bytes = self.store.head(&key).await.map_err(self.error("read", path))?.size;
        if bytes != expected.bytes {
            return Err(damaged(format!("it has {bytes} bytes, and should have {}", expected.bytes)));
        }

        let mut sha256 = Context::new(&SHA256);
        for start in (0..bytes).step_by(PART_BYTES as usize) {
            let range = start..bytes.min(start + PART_BYTES);
            let part = self.store.get_range(&key, range).await.map_err(self.error("read", path))?;
            sha256.update(&part);
            output.write_all(&part).map_err(io_error("write", output_path))?;
        }
        if hex::encode(sha256.finish()) != expected.sha256 {
            return Err(damaged("it does not match its SHA-256".to_owned()));
        }
        Ok(())
    }
}

fn open_folder(path: &Path, create: bool) -> Result<LocalFileSystem, ArchiveError> {
    if create {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(io_error("make", path))?;
        permissions::restrict(path);
    }
    let cannot_open = io_error("open the archive", path);
    fs::read_dir(path).map_err(&cannot_open)?;
    let store = LocalFileSystem::new_with_prefix(path).map_err(|error| cannot_open(io::Error::other(error)))?;
    Ok(store.with_fsync(true))
}

/// Puts an error of object_store into words for a message.
pub(super) fn describe(error: &object_store::Error) -> String {
    let mut description = match error {
        object_store::Error::NotFound { source, .. } => format!("it is missing ({source})"),
        object_store::Error::Generic { source, .. } => source.to_string(),
        other => other.to_string(),
    };
    // Only the innermost error says why a request could not be sent, such as that a certificate was refused.
    if let Some(root_cause) = std::iter::successors(error.source(), |&cause| cause.source()).last()
        && !description.contains(&root_cause.to_string())
    {
        description = format!("{description}: {root_cause}");
    }
    description
}
