//! Checks a stream's headers before Arrow acts on them, so that a small batch cannot make the decoder use much memory.

use arrow_ipc::{Message, MessageHeader, RecordBatch, Schema};
use flatbuffers::VerifierOptions;

use super::{DecodeError, FIRST_VERSION, MAX_COLUMNS, MAX_TABLES, VERSION, VERSION_KEY};

const CONTINUATION: [u8; 4] = [0xff; 4];

fn malformed(cause: &str) -> DecodeError {
    DecodeError::Arrow(arrow_schema::ArrowError::IpcError(cause.to_owned()))
}

/// Takes the next message off `rest`.
fn next_message<'a>(rest: &mut &'a [u8]) -> Result<Option<Message<'a>>, DecodeError> {
    if rest.is_empty() {
        return Ok(None);
    }
    let truncated = || malformed("it is cut short, or a length in it is wrong");
    let (length, after) = rest.strip_prefix(&CONTINUATION).unwrap_or(rest).split_first_chunk().ok_or_else(truncated)?;
    let (header, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(truncated)?;
    if header.is_empty() {
        return if after.is_empty() { Ok(None) } else { Err(malformed("it goes on after its end")) };
    }
    // A header may point at one text many times, and each would become a copy.
    let options = VerifierOptions {
        max_apparent_size: header.len() + (64 << 10),
        max_tables: 2_048,
        ..VerifierOptions::default()
    };
    let message = arrow_ipc::root_as_message_with_opts(&options, header).map_err(|error| match error {
        flatbuffers::InvalidFlatbuffer::ApparentSizeTooLarge | flatbuffers::InvalidFlatbuffer::TooManyTables => {
            DecodeError::OverLimit("has a header that would unfold to far more than its size".into())
        }
        _ => malformed("a header is damaged"),
    })?;
    *rest = usize::try_from(message.bodyLength()).ok().and_then(|length| after.get(length..)).ok_or_else(truncated)?;
    Ok(Some(message))
}

/// Checks the version, and the sizes that the stream's headers declare.
pub(super) fn inspect(mut rest: &[u8]) -> Result<(), DecodeError> {
    let schema = next_message(&mut rest)?.and_then(|first| first.header_as_schema());
    check_schema(schema.ok_or_else(|| malformed("it does not begin with a schema"))?)?;
    let mut tables = 0;
    while let Some(message) = next_message(&mut rest)? {
        tables += 1;
        if tables > MAX_TABLES {
            return Err(DecodeError::OverLimit(format!("has over {MAX_TABLES} tables")));
        }
        match message.header_as_record_batch() {
            Some(table) => {
                check_table(table, message.bodyLength()).map_err(|cause| DecodeError::OverLimit(cause.into()))?
            }
            None if message.header_type() == MessageHeader::NONE => {}
            None => return Err(malformed("something other than a table follows its schema")),
        }
    }
    Ok(())
}

fn check_schema(schema: Schema) -> Result<(), DecodeError> {
    // The version comes first, since a newer one may have other rules.
    let version = schema.custom_metadata().into_iter().flatten().rfind(|pair| pair.key() == Some(VERSION_KEY));
    match version.and_then(|pair| pair.value()?.parse().ok()) {
        Some(FIRST_VERSION..=VERSION) => {}
        Some(newer) if newer > VERSION => return Err(DecodeError::NewerVersion(newer)),
        _ => return Err(DecodeError::Metadata(VERSION_KEY)),
    }
    let fields = || schema.fields().into_iter().flatten();
    if fields().count() > MAX_COLUMNS {
        return Err(DecodeError::OverLimit(format!("has over {MAX_COLUMNS} columns")));
    }
    if fields()
        .any(|field| field.dictionary().is_some() || field.children().is_some_and(|children| !children.is_empty()))
    {
        return Err(DecodeError::OverLimit("has a nested or a dictionary column".into()));
    }
    Ok(())
}

fn check_table(table: RecordBatch, body_bytes: i64) -> Result<(), &'static str> {
    if table.compression().is_some() {
        return Err("is compressed, which the wire format never is");
    }
    // Every row has at least a time, which takes 8 bytes.
    let mut lengths = table.nodes().into_iter().flatten().map(|column| column.length()).chain([table.length()]);
    if lengths.any(|rows| !(0..=body_bytes / 8).contains(&rows)) {
        return Err("claims more rows than its bytes can hold");
    }
    let mut previous_end = 0;
    for buffer in table.buffers().into_iter().flatten().filter(|buffer| buffer.length() != 0) {
        let start = buffer.offset();
        match start.checked_add(buffer.length()) {
            Some(end) if previous_end <= start && start < end && end <= body_bytes => previous_end = end,
            _ => return Err("has buffers that overlap, or that lie outside it"),
        }
    }
    Ok(())
}
