//! Decodes text files in the encodings that editors save them in, and makes text safe to print.

pub mod table;

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// The longest name or id that a batch may carry.
pub const MAX_TEXT_BYTES: usize = 1_024;

/// A file's text, and the encoding that it was read in.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static str,
}

/// Why a file cannot be read as text.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("line {line}: the text is not valid {encoding}; save the file as UTF-8")]
    Damaged { line: usize, encoding: &'static str },
    #[error(
        "line {line}: there is a NUL character, so the file is damaged or is not {encoding} text; save it as UTF-8"
    )]
    Nul { line: usize, encoding: &'static str },
}

/// Reads UTF-8, or the encoding that a byte-order mark names.
pub fn decode(bytes: &[u8]) -> Result<Decoded<'_>, DecodeError> {
    decode_as(bytes, UTF_8)
}

/// Reads `encoding`, or the one that a byte-order mark names.
pub fn decode_as<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Result<Decoded<'a>, DecodeError> {
    let (text, encoding, damaged) = encoding.decode(bytes);
    let encoding = encoding.name();
    if damaged {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err(DecodeError::Damaged { line, encoding });
    }
    match text.find('\0') {
        Some(at) => Err(DecodeError::Nul { line: line_at(&text, at), encoding }),
        None => Ok(Decoded { text, encoding }),
    }
}

/// Reads a file of a program that accepts any bytes, as Slurm does in a comment. Bytes that are not UTF-8 become
/// U+FFFD.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _, _) = UTF_8.decode(bytes);
    text
}

/// Returns `text` with LF in place of CRLF and of a lone CR.
pub fn normalize_newlines(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}

/// Returns the line, counting from 1, that holds byte `offset`. LF, CRLF and a lone CR each end a line.
pub fn line_at(text: &str, offset: usize) -> usize {
    let bytes = text.as_bytes();
    let ends_line = |&at: &usize| bytes[at] == b'\n' || (bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n'));
    1 + (0..offset.min(bytes.len())).filter(ends_line).count()
}

/// Returns `text` with its control and direction characters escaped, so that a terminal shows them and does not obey
/// them.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Joins names as a sentence does: "a", "a and b", or "a, b, c, d and 9 more".
pub fn join_with_and<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let mut words: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if words.len() > 5 {
        let more = words.split_off(4).len();
        words.push(format!("{more} more"));
    }
    match words.split_last() {
        Some((last, front)) if !front.is_empty() => format!("{} and {last}", front.join(", ")),
        _ => words.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_names_the_encoding() {
        let text = "tenant\nZürich\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2], mark: &str| -> Vec<u8> {
            format!("{mark}{text}").encode_utf16().flat_map(bytes).collect()
        };
        for bytes in [
            text.as_bytes().to_vec(),
            format!("\u{feff}{text}").into_bytes(),
            utf16(u16::to_le_bytes, "\u{feff}"),
            utf16(u16::to_be_bytes, "\u{feff}"),
        ] {
            assert_eq!(decode(&bytes).unwrap().text, text);
        }
    }

    #[test]
    fn no_encoding_is_guessed() {
        let cyrillic = b"tenant\n\xc7\xf0\xe5\xed\xe8\xe5\n";
        assert!(matches!(decode(cyrillic), Err(DecodeError::Damaged { line: 2, encoding: "UTF-8" })));
        assert_eq!(decode_as(cyrillic, encoding_rs::WINDOWS_1251).unwrap().text, "tenant\nЗрение\n");
        assert!(matches!(decode(b"a\0b\0"), Err(DecodeError::Nul { line: 1, .. })));
        assert_eq!(decode_lossy(b"# Z\xfcrich\nName=gpu"), "# Z\u{fffd}rich\nName=gpu");
    }

    #[test]
    fn damage_is_reported_with_its_line() {
        let error = decode(b"Z\xc3\xbcrich\r\nok\r\nbad \xff\r\n").err().unwrap();
        assert!(error.to_string().starts_with("line 3: "), "{error}");
        let error = decode(b"tenant,start\nvision\0,x").err().unwrap();
        assert!(error.to_string().starts_with("line 2: there is a NUL"), "{error}");
    }

    #[test]
    fn an_escape_sequence_is_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nü"), "a\\u{1b}[2J\\nü");
    }
}
