//! A recording: a header and then a node's inputs, one JSON object a line, gzipped if its name ends in `.gz`.

mod check;

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use gpuledger_model::time::Timestamp;
use gpuledger_node::Input;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const LONGEST_LINE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Header {
    gpuledger_recording: u32,
    pub exporter_version: String,
    pub node: String,
    /// The two clocks at its start.
    pub wall_ms: Timestamp,
    pub uptime_ms: i64,
    /// The configuration's text.
    pub config: String,
}

impl Header {
    pub fn new(node: String, config: String) -> Self {
        let (now, exporter_version) = (crate::system::clock::now(), env!("CARGO_PKG_VERSION").to_owned());
        Self {
            gpuledger_recording: VERSION,
            exporter_version,
            node,
            wall_ms: now.wall,
            uptime_ms: now.uptime_ms,
            config,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} exists already; a recording never replaces a file", .0.display())]
    Exists(PathBuf),
    #[error("{}: line {line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: String },
}

enum Output {
    Plain(BufWriter<File>),
    Gzip(Box<BufWriter<GzEncoder<File>>>),
}

pub struct Recorder {
    path: PathBuf,
    output: Output,
}

impl Recorder {
    /// Only its owner can read the file, since it names every tenant's workloads.
    pub fn create(path: &Path, header: &Header) -> Result<Recorder, RecordingError> {
        let file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(|cause| {
                match cause.kind() {
                    ErrorKind::AlreadyExists => RecordingError::Exists(path.into()),
                    _ => RecordingError::Io { path: path.into(), cause },
                }
            })?;
        let output = match path.extension().is_some_and(|own| own == "gz") {
            true => Output::Gzip(Box::new(BufWriter::new(GzEncoder::new(file, Compression::default())))),
            false => Output::Plain(BufWriter::new(file)),
        };
        let mut recorder = Recorder { path: path.into(), output };
        recorder.write(header).map(|()| recorder)
    }

    /// Each line goes out at once, so that a recording of a crash has all that led up to it.
    pub fn write(&mut self, line: &impl Serialize) -> Result<(), RecordingError> {
        let output: &mut dyn Write = match &mut self.output {
            Output::Plain(output) => output,
            Output::Gzip(output) => output,
        };
        let written = serde_json::to_writer(&mut *output, line).map_err(io::Error::from);
        let written = written.and_then(|()| output.write_all(b"\n")).and_then(|()| output.flush());
        written.map_err(|cause| RecordingError::Io { path: self.path.clone(), cause })
    }

    pub fn finish(mut self) -> Result<(), RecordingError> {
        match &mut self.output {
            Output::Plain(output) => output.get_ref().sync_all(),
            Output::Gzip(output) => output.get_mut().try_finish().and_then(|()| output.get_ref().get_ref().sync_all()),
        }
        .map_err(|cause| RecordingError::Io { path: self.path, cause })
    }
}

pub struct Player {
    path: PathBuf,
    input: Box<dyn BufRead>,
    line: usize,
}

impl Player {
    pub fn open(path: &Path) -> Result<(Header, Player), RecordingError> {
        let failed = |cause| RecordingError::Io { path: path.into(), cause };
        let mut file = BufReader::new(File::open(path).map_err(failed)?);
        let input: Box<dyn BufRead> = match file.fill_buf().map_err(failed)?.starts_with(b"\x1f\x8b") {
            true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
            false => Box::new(file),
        };
        let mut player = Player { path: path.into(), input, line: 0 };
        let first: serde_json::Value =
            serde_json::from_slice(&player.next_line()?.unwrap_or_default()).unwrap_or_default();
        let header = match first["gpuledger_recording"].as_u64() {
            None => Err("this is not a file that `gpuledger-exporter record` wrote".to_owned()),
            Some(version) if version > VERSION.into() => {
                Err("a newer gpuledger-exporter wrote this; upgrade this one".to_owned())
            }
            Some(_) => Header::deserialize(first).map_err(|error| error.to_string()).and_then(check::header),
        };
        header.map_err(|cause| player.error(cause)).map(|header| (header, player))
    }

    /// A last line that is cut short counts as never written.
    pub fn next_input(&mut self) -> Result<Option<Input>, RecordingError> {
        let Some(line) = self.next_line()? else { return Ok(None) };
        match serde_json::from_slice(&line) {
            Ok(input) => check::input(&input).map(|()| Some(input)).map_err(|cause| self.error(cause.to_owned())),
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                tracing::warn!("{}", self.error("it is cut short, and is left out".to_owned()));
                Ok(None)
            }
            Err(error) => Err(self.error(error.to_string().replace(" at line 1 column", " at column"))),
        }
    }

    fn next_line(&mut self) -> Result<Option<Vec<u8>>, RecordingError> {
        loop {
            let mut line = Vec::new();
            self.line += 1;
            match self.input.by_ref().take(LONGEST_LINE_BYTES).read_until(b'\n', &mut line) {
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(self.error(error.to_string())),
                _ if line.len() as u64 == LONGEST_LINE_BYTES => return Err(self.error("it is too long".to_owned())),
                _ if line.is_empty() => return Ok(None),
                _ if line.trim_ascii().is_empty() => {}
                _ => return Ok(Some(line.strip_prefix("\u{feff}".as_bytes()).map(<[u8]>::to_vec).unwrap_or(line))),
            }
        }
    }

    fn error(&self, cause: String) -> RecordingError {
        RecordingError::Line { path: self.path.clone(), line: self.line, cause }
    }
}
