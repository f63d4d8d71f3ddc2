//! The file of launches, which all the processes of a machine append to.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use nix::time::ClockId;

pub const FILE: &str = "launches";

/// A record never crosses a page, so the kernel writes all of it or none, even if the writer is killed.
const RECORD_BYTES: usize = 32;

/// Returns the nanoseconds of the monotonic clock, which all processes share.
pub fn now_ns() -> u64 {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock")).as_nanos() as u64
}

/// One kernel or graph, as it is handed to a GPU.
#[derive(Clone, Copy, Debug)]
pub struct Submission {
    pub at_ns: u64,
    pub work_ns: u64,
    pub pid: u32,
    pub serial: Option<u32>,
    /// The process's slowdown beside a neighbour, if it is an MPS client.
    pub slowdown: Option<f32>,
    pub device: u8,
}

impl Submission {
    fn encode(&self) -> [u8; RECORD_BYTES] {
        let slowdown = self.slowdown.map_or(0, f32::to_bits);
        let words = [
            self.at_ns,
            self.work_ns,
            u64::from(self.pid) << 32 | u64::from(self.serial.unwrap_or(u32::MAX)),
            u64::from(slowdown) << 32 | u64::from(self.device),
        ];
        let mut record = [0; RECORD_BYTES];
        record.copy_from_slice(words.map(u64::to_ne_bytes).as_flattened());
        record
    }

    fn decode(record: &[u8; RECORD_BYTES]) -> Submission {
        let (words, _) = record.as_chunks();
        let [at_ns, work_ns, sender, place] = std::array::from_fn(|index| u64::from_ne_bytes(words[index]));
        Submission {
            at_ns,
            work_ns,
            pid: (sender >> 32) as u32,
            serial: Some(sender as u32).filter(|&serial| serial != u32::MAX),
            slowdown: Some(f32::from_bits((place >> 32) as u32)).filter(|&slowdown| slowdown != 0.0),
            device: place as u8,
        }
    }
}

/// The open log, and how much of it has been read.
pub struct Log {
    file: File,
    offset: u64,
}

impl Log {
    pub fn open(folder: &Path) -> io::Result<Log> {
        Ok(Log { file: File::options().read(true).append(true).open(folder.join(FILE))?, offset: 0 })
    }

    pub fn append(&mut self, submission: &Submission) -> io::Result<()> {
        self.file.write_all(&submission.encode())
    }

    /// Returns what has been appended since the last call.
    pub fn read_new(&mut self) -> io::Result<Vec<Submission>> {
        let mut submissions = Vec::new();
        let mut buffer = [0; 64 * RECORD_BYTES];
        loop {
            let length = self.file.read_at(&mut buffer, self.offset)?;
            let (records, _) = buffer[..length].as_chunks();
            submissions.extend(records.iter().map(Submission::decode));
            self.offset += size_of_val(records) as u64;
            if length < buffer.len() {
                return Ok(submissions);
            }
        }
    }
}
