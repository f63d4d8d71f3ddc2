//! Reads a recording.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use gpuledger_node::Input;
use serde::Deserialize;

use super::{Header, RecordingError, VERSION, check};

const MAX_LINE_BYTES: u64 = 64 << 20;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A recording that is open for reading.
pub struct Player {
    path: PathBuf,
    reader: Box<dyn BufRead>,
    /// The number of the line that was read last, for errors.
    line: usize,
}

impl Player {
    /// Opens a recording, gzipped or not, and reads its header.
    pub fn open(path: &Path) -> Result<(Header, Player), RecordingError> {
        let failed = |cause| RecordingError::Io { path: path.into(), cause };
        let mut file = BufReader::new(File::open(path).map_err(failed)?);
        let reader: Box<dyn BufRead> = if file.fill_buf().map_err(failed)?.starts_with(GZIP_MAGIC) {
            Box::new(BufReader::new(MultiGzDecoder::new(file)))
        } else {
            Box::new(file)
        };

        let mut player = Player { path: path.into(), reader, line: 0 };
        let first_line = player.next_line()?.unwrap_or_default();
        let header = parse_header(&first_line).map_err(|cause| player.error(&cause))?;
        Ok((header, player))
    }

    /// Returns the next input, or `None` at the end. A last line that is cut short counts as never written.
    pub fn next_input(&mut self) -> Result<Option<Input>, RecordingError> {
        let Some(line) = self.next_line()? else { return Ok(None) };
        match serde_json::from_slice(&line) {
            Ok(input) => {
                check::input(&input).map_err(|cause| self.error(cause))?;
                Ok(Some(input))
            }
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                tracing::warn!("{}", self.error("it is cut short, and is left out"));
                Ok(None)
            }
            Err(error) => Err(self.error(&error.to_string().replace(" at line 1 column", " at column"))),
        }
    }

    /// Returns the next line that is not blank.
    fn next_line(&mut self) -> Result<Option<Vec<u8>>, RecordingError> {
        loop {
            let mut line = Vec::new();
            self.line += 1;
            // A gzipped file that is cut short ends in an error, and what came before that is still good.
            if let Err(error) = self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)
                && error.kind() != ErrorKind::UnexpectedEof
            {
                return Err(self.error(&error.to_string()));
            }
            if line.len() as u64 == MAX_LINE_BYTES {
                return Err(self.error("it is too long"));
            }
            if line.is_empty() {
                return Ok(None);
            }
            if !line.trim_ascii().is_empty() {
                if line.starts_with(BYTE_ORDER_MARK) {
                    line.drain(..BYTE_ORDER_MARK.len());
                }
                return Ok(Some(line));
            }
        }
    }

    fn error(&self, cause: &str) -> RecordingError {
        RecordingError::Line { path: self.path.clone(), line: self.line, cause: cause.to_owned() }
    }
}

fn parse_header(line: &[u8]) -> Result<Header, String> {
    let json: serde_json::Value = serde_json::from_slice(line).unwrap_or_default();
    let Some(version) = json["gpuledger_recording"].as_u64() else {
        return Err("this is not a file that `gpuledger-exporter record` wrote".to_owned());
    };
    if version > VERSION.into() {
        return Err("a newer gpuledger-exporter wrote this; upgrade this one".to_owned());
    }
    let header = Header::deserialize(json).map_err(|error| error.to_string())?;
    check::header(&header)?;
    Ok(header)
}
