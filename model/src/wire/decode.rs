//! Decodes and checks a batch, which is untrusted input.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::str::FromStr;
use std::sync::Arc;

use arrow_array::{Array, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::{ArrowError, SchemaRef};
use strum::VariantArray;

use super::inspect::inspect;
use super::report::NodeReport;
use super::{
    Batch, MAX_ATTRIBUTES, MAX_REPORT_BYTES, MAX_REPORT_OBJECTS, MAX_REPORT_VALUES, ORIGIN_KEY, Origin, REPORT_KEY,
    VERSION,
};
use crate::ids::GpuUuid;
use crate::tenant::{Tenant, TenantSource};
use crate::text::MAX_TEXT_BYTES;
use crate::time::Timestamp;
use crate::units::Parts;
use crate::usage::record::{Figure, Figures, Holder, Measure, Owner, Record, Slice};
use crate::usage::span::{Device, Span, SpanError};
use crate::workload::attributes::Attributes;
use crate::workload::{Workload, WorkloadKind};

const MAX_ATTRIBUTES_BYTES: usize = 16 * MAX_TEXT_BYTES;

/// Why a batch is refused.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the batch has wire format {0}, and this program reads up to {VERSION}; upgrade it")]
    NewerVersion(u32),
    #[error("the batch is not an Arrow IPC stream: {0}")]
    Arrow(#[from] ArrowError),
    #[error("the batch {0}")]
    OverLimit(String),
    #[error("the batch's schema has no valid {0:?} in its metadata")]
    Metadata(&'static str),
    #[error("the column {0:?} is missing or has another type")]
    Column(&'static str),
    #[error("row {row}, column {column:?}: the value {problem}")]
    Cell { row: usize, column: &'static str, problem: &'static str },
    #[error("the span of {device:?} from {start} is refused: {fault}")]
    Span { device: String, start: Timestamp, fault: SpanError },
}

/// Decodes a batch, and checks that each of its spans balances.
pub fn decode(body: &[u8]) -> Result<Batch, DecodeError> {
    decode_owned(body.to_vec())
}

/// Like [`decode`], without copying the body.
pub fn decode_owned(body: Vec<u8>) -> Result<Batch, DecodeError> {
    inspect(&body)?;
    // Arrow's reader panics on some inconsistent headers, and anyone may have written these.
    let (schema, tables) = std::panic::catch_unwind(|| read_stream(body))
        .unwrap_or_else(|_| Err(ArrowError::IpcError("its headers contradict its content".to_owned())))?;
    let metadata = |key| schema.metadata().get(key).map_or("", String::as_str);
    let origin = serde_json::from_str::<Origin>(metadata(ORIGIN_KEY))
        .ok()
        .filter(|origin| origin.cluster.len().max(origin.node.len()) <= MAX_TEXT_BYTES)
        .ok_or(DecodeError::Metadata(ORIGIN_KEY))?;

    let mut spans: Vec<Span> = Vec::new();
    let mut owners = Owners::default();
    let rows = tables.iter().flat_map(|table| (0..table.num_rows()).map(move |index| (table, index)));
    for ((table, index), number) in rows.zip(1..) {
        let mut span = Row { table, index, number }.span(&mut owners)?;
        match spans.last_mut() {
            Some(last) if (&last.device, last.start, last.end) == (&span.device, span.start, span.end) => {
                last.records.append(&mut span.records);
            }
            _ => spans.push(span),
        }
    }
    drop(owners);
    drop(tables);
    for span in &spans {
        let refuse = |fault| DecodeError::Span { device: span.device.uuid.to_string(), start: span.start, fault };
        span.check().map_err(refuse)?;
    }
    let report = schema.metadata().get(REPORT_KEY).map(|json| decode_report(json)).transpose();
    Ok(Batch { origin, spans, report })
}

fn decode_report(json: &str) -> Result<NodeReport, String> {
    let count = |punctuation: &[u8]| json.bytes().filter(|byte| punctuation.contains(byte)).count();
    // A shorter text cannot have too many objects or values, so it need not be counted.
    let is_long = json.len() > MAX_REPORT_OBJECTS;
    if json.len() > MAX_REPORT_BYTES
        || is_long && (count(b"{[") > MAX_REPORT_OBJECTS || count(b",") > MAX_REPORT_VALUES)
    {
        return Err(format!(
            "it has over {MAX_REPORT_BYTES} bytes, {MAX_REPORT_OBJECTS} objects and lists, or {MAX_REPORT_VALUES} values"
        ));
    }
    let report: NodeReport = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let mut held = report.holdings.iter().flat_map(|holding| &holding.gpus);
    if !Timestamp::PLAUSIBLE.contains(&report.at) || held.any(|(_, parts)| *parts > Parts::DEVICE) {
        return Err("its time or a holding is out of range".to_owned());
    }
    if !report.goodput.iter().all(crate::usage::goodput::GoodputEntry::is_valid) {
        return Err("its goodput is out of range".to_owned());
    }
    Ok(report)
}

fn read_stream(body: Vec<u8>) -> Result<(SchemaRef, Vec<RecordBatch>), ArrowError> {
    let mut decoder = StreamDecoder::new();
    let mut buffer = Buffer::from_vec(body);
    let mut tables = Vec::new();
    while !buffer.is_empty() {
        tables.extend(decoder.decode(&mut buffer)?);
    }
    decoder.finish()?;
    Ok((decoder.schema().ok_or_else(|| ArrowError::IpcError("it is empty".to_owned()))?, tables))
}

/// The cells that an [`Owner`] is read from: the workload's kind, id and attributes, and the tenant.
type OwnerKey<'a> = (WorkloadKind, &'a str, &'a str, Option<(&'a str, TenantSource)>);

/// The owners that have been decoded, so that the records of one workload share one copy.
#[derive(Default)]
struct Owners<'a> {
    known: HashMap<OwnerKey<'a>, Arc<Owner>>,
    attribute_count: usize,
}

/// One row of a table, which holds one record.
struct Row<'a> {
    table: &'a RecordBatch,
    index: usize,
    /// The row's number in the whole batch, counting from 1.
    number: usize,
}

impl<'a> Row<'a> {
    fn span(&self, owners: &mut Owners<'a>) -> Result<Span, DecodeError> {
        Ok(Span {
            device: Device { uuid: GpuUuid::new(self.text("gpu_uuid")?), model: self.text("model")?.into() },
            start: self.time("start_ms")?,
            end: self.time("end_ms")?,
            board_energy_mj: self.optional_amount("board_energy_mj")?,
            records: vec![self.record(owners)?],
        })
    }

    fn record(&self, owners: &mut Owners<'a>) -> Result<Record, DecodeError> {
        let mut figures = Figures::default();
        for &measure in Measure::VARIANTS {
            if let Some(amount) = self.optional_amount(measure.amount_column())? {
                figures[measure] = Some(Figure { amount, basis: self.parsed(measure.basis_column())? });
            }
        }
        Ok(Record {
            holder: self.holder(owners)?,
            slice: Slice {
                id: self.text("slice")?.into(),
                profile: self.text("profile")?.into(),
                weight: Parts(self.amount("slice_parts")?),
            },
            held: Figure { amount: self.amount("held_part_ms")?, basis: self.parsed("held_basis")? },
            figures,
            memory_peak_bytes: self.optional_amount("memory_peak_bytes")?,
        })
    }

    fn holder(&self, owners: &mut Owners<'a>) -> Result<Holder, DecodeError> {
        let tenant = match self.text("state")? {
            "held" => Some((self.text("tenant")?, self.parsed("tenant_source")?)),
            "unattributed" => None,
            state => {
                let holders = [Holder::Idle, Holder::Stranded, Holder::Down, Holder::Unobserved];
                let holder = holders.into_iter().find(|holder| holder.state() == state);
                return holder.ok_or_else(|| self.cell_error("state", "is unknown"));
            }
        };
        let kind = self.parsed("workload_kind")?;
        let id = self.text("workload_id")?;
        let attributes = self.text_up_to("attributes", MAX_ATTRIBUTES_BYTES)?;
        let owner = match owners.known.entry((kind, id, attributes, tenant)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let attributes: Attributes = serde_json::from_str(attributes)
                    .map_err(|_| self.cell_error("attributes", "is not a JSON object of strings"))?;
                owners.attribute_count += attributes.iter().count();
                if owners.attribute_count > MAX_ATTRIBUTES {
                    return Err(DecodeError::OverLimit(format!("has over {MAX_ATTRIBUTES} attributes of workloads")));
                }
                let tenant = tenant.map(|(name, source)| Tenant { name: name.to_owned(), source });
                new.insert(Arc::new(Owner { workload: Workload { kind, id: id.to_owned(), attributes }, tenant }))
            }
        };
        Ok(Holder::Workload(owner.clone(), self.parsed("sharing")?))
    }

    fn cell_error(&self, column: &'static str, problem: &'static str) -> DecodeError {
        DecodeError::Cell { row: self.number, column, problem }
    }

    fn column<A: Array + 'static>(&self, name: &'static str) -> Result<&'a A, DecodeError> {
        let array = self.table.column_by_name(name).and_then(|array| array.as_any().downcast_ref());
        array.ok_or(DecodeError::Column(name))
    }

    fn non_null<A: Array + 'static>(&self, name: &'static str) -> Result<&'a A, DecodeError> {
        let array = self.column::<A>(name)?;
        if array.is_null(self.index) { Err(self.cell_error(name, "is null")) } else { Ok(array) }
    }

    fn text_up_to(&self, name: &'static str, limit: usize) -> Result<&'a str, DecodeError> {
        let text = self.non_null::<StringArray>(name)?.value(self.index);
        if text.len() > limit { Err(self.cell_error(name, "is too long")) } else { Ok(text) }
    }

    fn text(&self, name: &'static str) -> Result<&'a str, DecodeError> {
        self.text_up_to(name, MAX_TEXT_BYTES)
    }

    fn parsed<T: FromStr>(&self, name: &'static str) -> Result<T, DecodeError> {
        self.text(name)?.parse().map_err(|_| self.cell_error(name, "is unknown"))
    }

    fn time(&self, name: &'static str) -> Result<Timestamp, DecodeError> {
        Ok(Timestamp(self.non_null::<Int64Array>(name)?.value(self.index)))
    }

    fn amount(&self, name: &'static str) -> Result<u64, DecodeError> {
        Ok(self.non_null::<UInt64Array>(name)?.value(self.index))
    }

    fn optional_amount(&self, name: &'static str) -> Result<Option<u64>, DecodeError> {
        let array = self.column::<UInt64Array>(name)?;
        Ok(array.is_valid(self.index).then(|| array.value(self.index)))
    }
}
