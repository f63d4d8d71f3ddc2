//! Writes spans in the wire format.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow_ipc::MetadataVersion;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::{ArrowError, Field, Schema};
use strum::VariantArray;

use super::report::NodeReport;
use super::{FIRST_VERSION, ORIGIN_KEY, Origin, REPORT_KEY, VERSION, VERSION_KEY};
use crate::usage::record::{Basis, Measure, Record};
use crate::usage::span::Span;

/// Arrow copies a table several times on its way out, so a large batch goes as several small ones.
const ROWS_PER_TABLE: usize = 256;

/// The rows of one table, from which its columns are built.
struct Rows<'a>(&'a [(&'a Span, &'a Record)]);

impl<'a> Rows<'a> {
    fn text<T: AsRef<str>>(&self, cell: impl Fn(&'a Span, &'a Record) -> Option<T>) -> ArrayRef {
        Arc::new(self.0.iter().map(|(span, record)| cell(span, record)).collect::<StringArray>())
    }

    fn amounts(&self, cell: impl Fn(&Span, &Record) -> Option<u64>) -> ArrayRef {
        Arc::new(self.0.iter().map(|(span, record)| cell(span, record)).collect::<UInt64Array>())
    }

    fn times(&self, cell: impl Fn(&Span) -> i64) -> ArrayRef {
        Arc::new(self.0.iter().map(|(span, _)| cell(span)).collect::<Int64Array>())
    }
}

fn columns(rows: &Rows) -> Vec<(&'static str, ArrayRef)> {
    let mut columns = vec![
        ("gpu_uuid", rows.text(|span, _| Some(span.device.uuid.as_str()))),
        ("model", rows.text(|span, _| Some(&span.device.model))),
        ("start_ms", rows.times(|span| span.start.0)),
        ("end_ms", rows.times(|span| span.end.0)),
        ("board_energy_mj", rows.amounts(|span, _| span.board_energy_mj)),
        ("slice", rows.text(|_, record| Some(&record.slice.id))),
        ("profile", rows.text(|_, record| Some(&record.slice.profile))),
        ("slice_parts", rows.amounts(|_, record| Some(record.slice.weight.0))),
        ("state", rows.text(|_, record| Some(record.holder.state()))),
        ("sharing", rows.text(|_, record| record.holder.sharing().map(<&str>::from))),
        ("workload_kind", rows.text(|_, record| Some(<&str>::from(record.holder.owner()?.workload.kind)))),
        ("workload_id", rows.text(|_, record| Some(&record.holder.owner()?.workload.id))),
        (
            "attributes",
            rows.text(|_, record| Some(serde_json::json!(record.holder.owner()?.workload.attributes).to_string())),
        ),
        ("tenant", rows.text(|_, record| Some(&record.holder.owner()?.tenant.as_ref()?.name))),
        ("tenant_source", rows.text(|_, record| Some(<&str>::from(record.holder.owner()?.tenant.as_ref()?.source)))),
        ("held_part_ms", rows.amounts(|_, record| Some(record.held.amount))),
        ("held_basis", rows.text(|_, record| Some(<&str>::from(record.held.basis)))),
        ("memory_peak_bytes", rows.amounts(|_, record| record.memory_peak_bytes)),
    ];
    for &measure in Measure::VARIANTS {
        columns.push((measure.amount_column(), rows.amounts(|_, record| record.figures.amount(measure))));
        columns
            .push((measure.basis_column(), rows.text(|_, record| Some(<&str>::from(record.figures[measure]?.basis)))));
    }
    columns
}

/// Encodes spans as one batch. The origin and the report travel as JSON in the schema's metadata.
pub fn encode(origin: &Origin, spans: &[Span], report: Option<&NodeReport>) -> Result<Vec<u8>, ArrowError> {
    let rows: Vec<_> = spans.iter().flat_map(|span| span.records.iter().map(move |record| (span, record))).collect();
    let fields = columns(&Rows(&[])).into_iter().map(|(name, array)| Field::new(name, array.data_type().clone(), true));
    let has_reported_time = rows.iter().any(|(_, record)| record.held.basis == Basis::Reported);
    let version = if has_reported_time { VERSION } else { FIRST_VERSION };
    let mut metadata = HashMap::from([
        (VERSION_KEY.to_owned(), version.to_string()),
        (ORIGIN_KEY.to_owned(), serde_json::json!(origin).to_string()),
    ]);
    if let Some(report) = report {
        let json = serde_json::to_string(report).map_err(|error| ArrowError::JsonError(error.to_string()))?;
        metadata.insert(REPORT_KEY.to_owned(), json);
    }
    let schema = Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), metadata));

    // Batches are small, so the default padding of each buffer to 64 bytes would be a large part of one.
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &schema, options)?;
    for rows in rows.chunks(ROWS_PER_TABLE) {
        let arrays = columns(&Rows(rows)).into_iter().map(|(_, array)| array).collect();
        writer.write(&RecordBatch::try_new(schema.clone(), arrays)?)?;
    }
    writer.into_inner()
}
