//! Turns a file into text: it unpacks gzip, writes a workbook's sheet as CSV, and decodes anything else.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use gpuledger_model::ids::Digest;
use gpuledger_model::text;

use super::workbook;

const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// The first bytes of formats that cannot be read, each with its description and what to do.
const OTHER_FORMATS: [(&[u8], &str); 6] = [
    (b"\xd0\xcf\x11\xe0", "an .xls workbook, or one with a password; save it as .xlsx with no password"),
    (b"PAR1\x15", "a Parquet file; export it as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (b"\xfd7zXZ", "compressed with xz; unpack it first"),
    (b"BZh91AY&SY", "compressed with bzip2; unpack it first"),
    (GZIP_SIGNATURE, "gzipped twice; unpack it first"),
];

/// How to read a file.
#[derive(Clone, Copy)]
pub struct InputOptions<'a> {
    /// The encoding of a text that has no byte-order mark, if that is not UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// The sheet of a workbook. Without it, only one sheet may have a table.
    pub sheet: Option<&'a str>,
    /// The limit on what a gzipped file or a workbook may unpack to.
    pub max_unpacked_bytes: u64,
    /// Whether a workbook's cells are read as the spreadsheet shows them, and not as their values: a number with the
    /// zeros or the percent sign of its format, a merged cell in each of its rows, and a line break as [`LINE_BREAK`].
    pub as_shown: bool,
}

/// Stands for a line break in a workbook's cell, since each row must stay on the line of its number.
pub const LINE_BREAK: char = '\u{2028}';

/// Why a file gives no text. The caller adds how to name an encoding or a sheet.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Text(#[from] text::DecodeError),
    /// The file is damaged, too large, or in a format that is not supported.
    #[error("{0}")]
    Unreadable(String),
    #[error("a sheet is named, and this is a text file")]
    NotAWorkbook,
    #[error("there is no sheet {wanted:?}; it has {names:?}")]
    NoSuchSheet { wanted: String, names: Vec<String> },
    #[error("none of the sheets {0:?} has a table")]
    NoTable(Vec<String>),
    #[error("the workbook has the sheets {0:?}")]
    SeveralTables(Vec<String>),
}

/// A file's content as text.
pub struct Input {
    pub text: String,
    /// The digest by which the file is recognised, whatever encoding it is read in. A gzipped file has the digest of
    /// its content, and each sheet of a workbook has a different one.
    pub digest: Digest,
    /// The sheet that was read, if the file is a workbook.
    pub sheet: Option<String>,
}

impl Input {
    /// Unpacks and decodes a file.
    pub fn new(bytes: Vec<u8>, options: InputOptions) -> Result<Input, InputError> {
        let bytes = if bytes.starts_with(GZIP_SIGNATURE) { gunzip(&bytes, options.max_unpacked_bytes)? } else { bytes };
        if bytes.starts_with(ZIP_SIGNATURE) {
            let sheet = workbook::read(&bytes, options)?;
            let digest = Digest::sha256_of_parts(&[&bytes, sheet.name.as_bytes()]);
            return Ok(Input { text: sheet.csv, digest, sheet: Some(sheet.name) });
        }
        if let Some((_, format)) = OTHER_FORMATS.iter().find(|(signature, _)| bytes.starts_with(signature)) {
            return Err(InputError::Unreadable(format!("it is {format}")));
        }
        // A tar archive has its signature after the first file's name and attributes.
        if matches!(bytes.get(257..263), Some(b"ustar\0" | b"ustar ")) && bytes.contains(&0) {
            return Err(InputError::Unreadable("it is a tar archive; unpack it first".to_owned()));
        }
        if options.sheet.is_some() {
            return Err(InputError::NotAWorkbook);
        }
        let decoded = text::decode_as(&bytes, options.encoding.unwrap_or(UTF_8))?;
        Ok(Input { text: decoded.text.into_owned(), digest: Digest::sha256(&bytes), sheet: None })
    }
}

/// Returns the error for a file that unpacks to too much. `advice` says what to do instead.
pub(super) fn too_large(limit: u64, advice: &str) -> InputError {
    InputError::Unreadable(format!("it unpacks to over the limit of {} MiB; {advice}", limit >> 20))
}

/// Unpacks every member, since several gzipped files may have been joined into one.
fn gunzip(bytes: &[u8], limit: u64) -> Result<Vec<u8>, InputError> {
    let mut content = Vec::new();
    match MultiGzDecoder::new(bytes).take(limit + 1).read_to_end(&mut content) {
        Ok(length) if length as u64 > limit => Err(too_large(limit, "unpack it first, or divide it")),
        Ok(_) => Ok(content),
        Err(error) => Err(InputError::Unreadable(format!("the gzip data is damaged or cut off ({error})"))),
    }
}
