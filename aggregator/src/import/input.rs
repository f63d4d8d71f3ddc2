//! Turns a file into text: it unpacks gzip, writes a workbook's sheet as CSV, and decodes anything else.

use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::MultiGzDecoder;
use gpuledger_model::ids::Digest;
use gpuledger_model::text;

use super::{ImportError, workbook};

/// The limit on what a gzipped file or a workbook may unpack to.
pub(super) const MAX_UNPACKED_BYTES: u64 = 512 << 20;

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
    /// Unpacks and decodes a file. `encoding` and `sheet` are the values of the flags of those names.
    pub fn new(bytes: Vec<u8>, encoding: Option<&'static Encoding>, sheet: Option<&str>) -> Result<Input, ImportError> {
        let bytes = if bytes.starts_with(GZIP_SIGNATURE) { gunzip(&bytes)? } else { bytes };
        if bytes.starts_with(ZIP_SIGNATURE) {
            let sheet = workbook::read(&bytes, sheet)?;
            let digest = Digest::sha256_of_parts(&[&bytes, sheet.name.as_bytes()]);
            return Ok(Input { text: sheet.csv, digest, sheet: Some(sheet.name) });
        }
        if let Some((_, format)) = OTHER_FORMATS.iter().find(|(signature, _)| bytes.starts_with(signature)) {
            return Err(ImportError::Unreadable(format!("it is {format}")));
        }
        // A tar archive has its signature after the first file's name and attributes.
        if matches!(bytes.get(257..263), Some(b"ustar\0" | b"ustar ")) && bytes.contains(&0) {
            return Err(ImportError::Unreadable("it is a tar archive; unpack it first".to_owned()));
        }
        if sheet.is_some() {
            return Err(ImportError::Mapping("--sheet is for a workbook, and this is a text file".to_owned()));
        }
        let decoded = text::decode_as(&bytes, encoding.unwrap_or(UTF_8))?;
        Ok(Input { text: decoded.text.into_owned(), digest: Digest::sha256(&bytes), sheet: None })
    }
}

/// Returns the error for a file that unpacks to too much. `advice` says what to do instead.
pub(super) fn too_large(advice: &str) -> ImportError {
    ImportError::Unreadable(format!("it unpacks to over the limit of {} MiB; {advice}", MAX_UNPACKED_BYTES >> 20))
}

/// Unpacks every member, since several gzipped files may have been joined into one.
fn gunzip(bytes: &[u8]) -> Result<Vec<u8>, ImportError> {
    let mut content = Vec::new();
    match MultiGzDecoder::new(bytes).take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut content) {
        Ok(length) if length as u64 > MAX_UNPACKED_BYTES => Err(too_large("unpack it first, or divide it")),
        Ok(_) => Ok(content),
        Err(error) => Err(ImportError::Unreadable(format!("the gzip data is damaged or cut off ({error})"))),
    }
}
