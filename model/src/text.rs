//! Text as editors save it, and text made safe to print.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// A file's text, and the encoding that it was read in.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("line {line}: the text is not valid {encoding}; save the file as UTF-8")]
    Damaged { line: usize, encoding: &'static str },
    #[error("line {line}: there is a NUL character, so the file is damaged or is not text")]
    Nul { line: usize },
    #[error("this is {0}, not a text file")]
    Binary(&'static str),
}

/// Reads UTF-8 or UTF-16, with or without a byte-order mark, or else Windows-1252.
pub fn decode(bytes: &[u8]) -> Result<Decoded<'_>, DecodeError> {
    const SIGNATURES: [(&[u8], &str); 4] = [
        (b"PK\x03\x04", "a ZIP archive or an Excel workbook"),
        (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
        (b"\x1f\x8b", "a gzip archive"),
        (b"PAR1\x15", "a Parquet file"),
    ];
    if let Some((_, kind)) = SIGNATURES.iter().find(|(signature, _)| bytes.starts_with(signature)) {
        return Err(DecodeError::Binary(kind));
    }
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or_else(|| (unmarked_encoding(bytes), 0));
    let (text, damaged) = encoding.decode_without_bom_handling(&bytes[mark..]);
    if damaged {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err(DecodeError::Damaged { line, encoding: encoding.name() });
    }
    if let Some(at) = text.find('\0') {
        return Err(DecodeError::Nul { line: line_at(&text, at) });
    }
    Ok(Decoded { text, encoding: encoding.name() })
}

fn unmarked_encoding(bytes: &[u8]) -> &'static Encoding {
    let head = &bytes[..bytes.len().min(512)];
    let zeros_from = |first| head.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    if zeros_from(1) > head.len() / 4 {
        UTF_16LE
    } else if zeros_from(0) > head.len() / 4 {
        UTF_16BE
    } else if str::from_utf8(bytes).is_ok() || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii()) {
        // Any multi-byte character makes it UTF-8, and a stray byte beside it damage.
        UTF_8
    } else {
        WINDOWS_1252
    }
}

/// `text` with LF in place of CRLF and of a lone CR.
pub fn with_lf(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}

/// The line, from 1, that holds byte `offset`. LF, CRLF and a lone CR each end a line.
pub fn line_at(text: &str, offset: usize) -> usize {
    let bytes = text.as_bytes();
    let ends_line = |&at: &usize| bytes[at] == b'\n' || (bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n'));
    1 + (0..offset.min(bytes.len())).filter(ends_line).count()
}

/// `text` with its control and direction characters spelled out, so that a terminal only shows it.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let text = "tenant\nZürich\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2], mark: &str| -> Vec<u8> {
            format!("{mark}{text}").encode_utf16().flat_map(bytes).collect()
        };
        for bytes in [
            text.as_bytes().to_vec(),
            format!("\u{feff}{text}").into_bytes(),
            utf16(u16::to_le_bytes, "\u{feff}"),
            utf16(u16::to_be_bytes, "\u{feff}"),
            utf16(u16::to_le_bytes, ""),
            utf16(u16::to_be_bytes, ""),
            b"tenant\nZ\xfcrich\n".to_vec(),
        ] {
            assert_eq!(decode(&bytes).unwrap().text, text);
        }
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
