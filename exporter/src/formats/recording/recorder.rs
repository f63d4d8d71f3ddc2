//! Writes a recording.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

use super::{Header, RecordingError};

enum Writer {
    Plain(BufWriter<File>),
    Gzip(Box<BufWriter<GzEncoder<File>>>),
}

impl Writer {
    fn write_line(&mut self, line: &impl Serialize) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Writer::Plain(writer) => writer,
            Writer::Gzip(writer) => writer,
        };
        serde_json::to_writer(&mut *writer, line)?;
        writer.write_all(b"\n")?;
        writer.flush()
    }

    fn finish(self) -> io::Result<()> {
        match self {
            Writer::Plain(writer) => writer.get_ref().sync_all(),
            Writer::Gzip(mut writer) => {
                let encoder = writer.get_mut();
                encoder.try_finish()?;
                encoder.get_ref().sync_all()
            }
        }
    }
}

/// A recording that is open for writing.
pub struct Recorder {
    path: PathBuf,
    writer: Writer,
}

impl Recorder {
    /// Creates the file and writes its header. Only its owner can read it, since it names every tenant's workloads.
    pub fn create(path: &Path, header: &Header) -> Result<Recorder, RecordingError> {
        let file = match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
            Ok(file) => file,
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Err(RecordingError::Exists(path.into())),
            Err(cause) => return Err(RecordingError::Io { path: path.into(), cause }),
        };
        let writer = if path.extension().is_some_and(|extension| extension == "gz") {
            Writer::Gzip(Box::new(BufWriter::new(GzEncoder::new(file, Compression::default()))))
        } else {
            Writer::Plain(BufWriter::new(file))
        };

        let mut recorder = Recorder { path: path.into(), writer };
        recorder.write(header)?;
        Ok(recorder)
    }

    /// Writes one line at once, so that the recording of a crash has all that led up to it.
    pub fn write(&mut self, line: &impl Serialize) -> Result<(), RecordingError> {
        self.writer.write_line(line).map_err(|cause| RecordingError::Io { path: self.path.clone(), cause })
    }

    /// Completes the file, and returns once it is on the disk.
    pub fn finish(self) -> Result<(), RecordingError> {
        self.writer.finish().map_err(|cause| RecordingError::Io { path: self.path, cause })
    }
}
