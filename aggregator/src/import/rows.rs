//! Gathers jobs into Arrow tables.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::{Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::ArrowError;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::{Parts, apportion};
use gpuledger_model::usage::record::Sharing;
use gpuledger_model::workload::WorkloadKind;

const ROWS_PER_TABLE: usize = 65_536;

/// A job's share of one node and one sort of GPU.
pub(super) struct Job<'a> {
    /// The rows of one line are one job. It is never 0, and a backfill counts its rows.
    pub line: usize,
    pub id: Option<Cow<'a, str>>,
    pub cluster: Cow<'a, str>,
    pub tenant: Cow<'a, str>,
    pub workload: Cow<'a, str>,
    pub node: Cow<'a, str>,
    pub model: Cow<'a, str>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub parts: Parts,
    pub history: History<'a>,
}

/// What a scheduler's or a monitor's history says beyond a plain file.
#[derive(Clone, Copy)]
pub(super) struct History<'a> {
    pub kind: WorkloadKind,
    /// As JSON.
    pub attributes: &'a str,
    pub gpu_uuid: &'a str,
    pub profile: &'a str,
    pub sharing: Option<Sharing>,
    /// No two imports count for one track at one time.
    pub track: &'a str,
    pub slice_parts: Parts,
    /// The start of a job that had not ended.
    pub running_since: Option<Timestamp>,
}

impl History<'_> {
    pub const NONE: History<'static> = History {
        kind: WorkloadKind::Imported,
        attributes: "",
        gpu_uuid: "",
        profile: "",
        sharing: None,
        track: "",
        slice_parts: Parts::DEVICE,
        running_since: None,
    };
}

/// What a file's rows come to.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub count: usize,
    pub part_ms: i128,
    /// From the first start to the last end.
    pub during: Option<Range<Timestamp>>,
}

/// The tables have the columns of `imported_usage`, with each row's line in place of the import's id.
#[derive(Default)]
pub(super) struct Builder {
    lines: Int64Builder,
    texts: [StringBuilder; 6],
    numbers: [Int64Builder; 3],
    history: [StringBuilder; 6],
    history_numbers: [Int64Builder; 2],
    tables: Vec<RecordBatch>,
    pub summary: Rows,
}

impl Builder {
    /// Adds a row for each of `nodes`, with an equal part of the job's GPUs. Without any, it adds the job as it is.
    pub fn push_on_nodes<'a>(&mut self, mut job: Job<'a>, nodes: &'a [String]) -> Result<(), ArrowError> {
        if nodes.is_empty() {
            return self.push(&job);
        }
        for (node, parts) in nodes.iter().zip(apportion(job.parts.0, &vec![1; nodes.len()])) {
            job.node = node.into();
            job.parts = Parts(parts);
            self.push(&job)?;
        }
        Ok(())
    }

    pub fn push(&mut self, job: &Job) -> Result<(), ArrowError> {
        self.lines.append_value(job.line as i64);
        self.texts[0].append_option(job.id.as_ref());
        for (column, text) in
            self.texts[1..].iter_mut().zip([&job.cluster, &job.tenant, &job.workload, &job.node, &job.model])
        {
            column.append_value(text);
        }
        for (column, number) in self.numbers.iter_mut().zip([job.start.0, job.end.0, job.parts.0 as i64]) {
            column.append_value(number);
        }
        let History { kind, attributes, gpu_uuid, profile, sharing, track, slice_parts, running_since } = job.history;
        let history = [kind.into(), attributes, gpu_uuid, profile, sharing.map_or("", Into::into), track];
        self.history.iter_mut().zip(history).for_each(|(column, text)| column.append_value(text));
        self.history_numbers[0].append_value(slice_parts.0 as i64);
        self.history_numbers[1].append_option(running_since.map(|time| time.0));
        let summary = &mut self.summary;
        summary.count += 1;
        summary.part_ms += i128::from(job.parts.0) * i128::from(job.end - job.start);
        let during = summary.during.get_or_insert(job.start..job.end);
        *during = during.start.min(job.start)..during.end.max(job.end);
        if summary.count.is_multiple_of(ROWS_PER_TABLE) { self.close_table() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<(Vec<RecordBatch>, Rows), ArrowError> {
        self.close_table()?;
        Ok((self.tables, self.summary))
    }

    fn close_table(&mut self) -> Result<(), ArrowError> {
        const NAMES: &str = "line id cluster tenant workload node model start_ms end_ms parts \
                             kind attributes gpu_uuid profile sharing track slice_parts running_since_ms";
        let mut columns: Vec<ArrayRef> = vec![Arc::new(self.lines.finish())];
        columns.extend(self.texts.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef));
        columns.extend(self.numbers.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef));
        columns.extend(self.history.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef));
        columns.extend(self.history_numbers.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef));
        let named = NAMES
            .split(' ')
            .zip(columns)
            .map(|(name, column)| (name, column, ["id", "running_since_ms"].contains(&name)));
        self.tables.push(RecordBatch::try_from_iter_with_nullable(named)?);
        Ok(())
    }
}
