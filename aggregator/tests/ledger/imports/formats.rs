//! Encodings, gzip and workbooks. `sheets.xlsx` was written with XlsxWriter, and `dates-from-1904.xlsx` with openpyxl.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use zip::write::{SimpleFileOptions, ZipWriter};

use super::hours;
use crate::commands::TestFolder;

const HEADER: &str = "tenant,start,end,gpus,model\n";
const JOB: &str = "maple,2025-11-02 10:00,2025-11-02 17:00,1,A10\n";
const SHEETS: &[u8] = include_bytes!("samples/sheets.xlsx");

fn with_file(bytes: &[u8]) -> TestFolder {
    let folder = TestFolder::new("", []);
    std::fs::write(folder.path("file"), bytes).unwrap();
    folder
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_that_is_not_utf_8_needs_its_encoding() {
    let text = format!("{HEADER}{}", JOB.replace("maple", "Зрение"));
    let (encoded, ..) = encoding_rs::WINDOWS_1251.encode(&text);
    let folder = with_file(&encoded);
    folder.assert_fails(
        "import file",
        "line 2: the text is not valid UTF-8; save the file as UTF-8, or name its encoding with --encoding",
    );
    folder.assert_fails("import file --encoding cyrilic", "expected a label");
    folder.run("import file --encoding windows-1252");
    folder.assert_prints("import file --encoding cp1251", "This reading replaces that of import 1");
    assert_eq!(hours(&folder, "2025-11"), "Зрение 7");
}

#[test]
fn utf_16_is_known_by_its_byte_order_mark_alone() {
    let utf16 =
        |mark: &str| format!("{mark}{HEADER}{JOB}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let folder = with_file(&utf16(""));
    folder.assert_fails("import file", "--encoding");
    folder.assert_prints("import file --encoding utf-16le", "1 added");
    with_file(&utf16("\u{feff}")).assert_prints("import file --encoding windows-1252", "1 added");
}

#[test]
fn a_configuration_that_is_not_utf_8_is_refused_with_its_line() {
    let folder = TestFolder::new("", []);
    std::fs::write(folder.path("c.toml"), b"[[tenant]]\nname = 'Z\xfcrich'\n").unwrap();
    folder.assert_fails("check-config", "line 2: the text is not valid UTF-8");
}

#[test]
fn a_gzipped_file_is_read_to_its_last_member_and_is_the_same_file_as_its_content() {
    let second = JOB.replace("maple", "birch").replace(",1,", ",2,");
    let folder = with_file(&[gzip(format!("{HEADER}{JOB}")), gzip(&second)].concat());
    folder.run("import file");
    assert_eq!(hours(&folder, "2025-11"), "birch 14, maple 7");
    folder.write("plain", &format!("{HEADER}{JOB}{second}"));
    folder.assert_prints("import plain --set gpus=3", "This reading replaces that of import 1");

    let folder = with_file(&gzip(include_str!("samples/line-break.txt")));
    folder.run("import file");
    assert_eq!(hours(&folder, "2026-11"), "maple 7");
}

#[test]
fn a_packed_file_that_is_cut_off_too_large_or_no_workbook_is_refused() {
    let whole = gzip(format!("{HEADER}{JOB}"));
    let zip_of = |name: &str| {
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        writer.start_file(name, SimpleFileOptions::default()).unwrap();
        writer.write_all(JOB.as_bytes()).unwrap();
        writer.finish().unwrap().into_inner()
    };
    // The unpacked size is 24 bytes into the entry of the central directory.
    let mut large = zip_of("xl/workbook.xml");
    let entry = large.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    large[entry + 24..entry + 28].copy_from_slice(&(600_u32 << 20).to_le_bytes());
    for (bytes, cause) in [
        (&whole[..whole.len() - 4], "the gzip data is damaged or cut off"),
        (&gzip(vec![b'\n'; 1 << 20]).repeat(513), "over the limit of 512 MiB"),
        (&SHEETS[..SHEETS.len() / 2], "the workbook is damaged or cut off"),
        (&large, "over the limit of 512 MiB"),
        (&zip_of("jobs.csv"), "no .xlsx workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "save it as .xlsx"),
    ] {
        with_file(bytes).assert_fails("import file", cause);
    }
}

#[test]
fn each_sheet_of_a_workbook_is_a_file_of_its_own() {
    let folder = with_file(SHEETS);
    folder.assert_fails(
        "import file",
        "[\"Dates\", \"Lengths\", \"Errors\", \"sacct\"]; import each one that has jobs with --sheet",
    );
    folder.assert_fails("import file --sheet May", "there is no sheet \"May\"");
    for sheet in ["dates --decimal comma", "Lengths", "sacct"] {
        folder.run(&format!("import file --sheet {sheet}"));
    }
    assert_eq!(hours(&folder, "2025-11"), "ash 14, birch 30, elm 1.5, maple 3, Зрение, \"lab\" 9");
    folder.assert_prints("import file --sheet Lengths --set gpus=2", "This reading replaces that of import 2");

    let header = "id,tenant,start,end,gpus,model\n";
    folder
        .write("csv", &format!("{header}1234567890123,\"Зрение, \"\"lab\"\"\",2025-11-02,2025-11-02 08:00,9/8,A10\n"));
    folder.assert_prints("import csv", "1 already known");
}

#[test]
fn the_only_sheet_with_a_table_needs_no_flag_whatever_its_calendar() {
    let folder = with_file(include_bytes!("samples/dates-from-1904.xlsx"));
    folder.run("import file");
    assert_eq!(hours(&folder, "2025-11"), "maple 7");
}

#[test]
fn a_formula_without_a_value_is_refused_with_its_row() {
    let folder = with_file(SHEETS);
    folder.assert_fails("import file --sheet Errors", "line 3, column \"Tenant\": \"#N/A\" is a spreadsheet's error");
    folder.assert_fails("import file --sheet Errors", "line 4, column \"GPUs\": its formula has no saved value");
}
