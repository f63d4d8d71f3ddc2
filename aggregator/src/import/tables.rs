//! Collects the rows of an import into Arrow tables.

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

/// A job's share of one node and one kind of GPU.
pub(super) struct JobRow<'a> {
    /// The line of the source, which is never 0. The rows of one line are one job. A backfill numbers its rows instead.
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
    pub details: Details<'a>,
}

/// The facts that a scheduler or a monitor gives, and that a plain file lacks.
#[derive(Clone, Copy)]
pub(super) struct Details<'a> {
    pub kind: WorkloadKind,
    /// The workload's attributes, as JSON.
    pub attributes: &'a str,
    pub gpu_uuid: &'a str,
    pub profile: &'a str,
    pub sharing: Option<Sharing>,
    /// Names the GPU or the Slurm job. No two imports count for one track at one time.
    pub track: &'a str,
    /// The size of the slice, which is the whole device or a MIG instance.
    pub slice_parts: Parts,
    /// The start of a job that had not ended.
    pub running_since: Option<Timestamp>,
}

impl Details<'_> {
    /// The values for a row of a plain file.
    pub const NONE: Details<'static> = Details {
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

/// The totals of an import's rows.
#[derive(Clone, Debug, Default)]
pub struct RowTotals {
    pub count: usize,
    /// The sum of each row's parts multiplied by its length.
    pub part_ms: i128,
    /// The period from the first start to the last end.
    pub during: Option<Range<Timestamp>>,
}

/// The columns of the table that is being filled. They are those of `imported_usage`, with each row's line in place of
/// the import's id.
#[derive(Default)]
struct Columns {
    line: Int64Builder,
    id: StringBuilder,
    cluster: StringBuilder,
    tenant: StringBuilder,
    workload: StringBuilder,
    node: StringBuilder,
    model: StringBuilder,
    start_ms: Int64Builder,
    end_ms: Int64Builder,
    parts: Int64Builder,
    kind: StringBuilder,
    attributes: StringBuilder,
    gpu_uuid: StringBuilder,
    profile: StringBuilder,
    sharing: StringBuilder,
    track: StringBuilder,
    slice_parts: Int64Builder,
    running_since_ms: Int64Builder,
}

impl Columns {
    fn append(&mut self, job: &JobRow) {
        self.line.append_value(job.line as i64);
        self.id.append_option(job.id.as_ref());
        self.cluster.append_value(&job.cluster);
        self.tenant.append_value(&job.tenant);
        self.workload.append_value(&job.workload);
        self.node.append_value(&job.node);
        self.model.append_value(&job.model);
        self.start_ms.append_value(job.start.0);
        self.end_ms.append_value(job.end.0);
        self.parts.append_value(job.parts.0 as i64);

        let Details { kind, attributes, gpu_uuid, profile, sharing, track, slice_parts, running_since } = job.details;
        self.kind.append_value(<&str>::from(kind));
        self.attributes.append_value(attributes);
        self.gpu_uuid.append_value(gpu_uuid);
        self.profile.append_value(profile);
        self.sharing.append_value(sharing.map_or("", <&str>::from));
        self.track.append_value(track);
        self.slice_parts.append_value(slice_parts.0 as i64);
        self.running_since_ms.append_option(running_since.map(|time| time.0));
    }

    /// Returns the rows so far as a table, and leaves the columns empty.
    fn take_table(&mut self) -> Result<RecordBatch, ArrowError> {
        const NULLABLE: [&str; 2] = ["id", "running_since_ms"];
        let columns: [(&str, ArrayRef); 18] = [
            ("line", Arc::new(self.line.finish())),
            ("id", Arc::new(self.id.finish())),
            ("cluster", Arc::new(self.cluster.finish())),
            ("tenant", Arc::new(self.tenant.finish())),
            ("workload", Arc::new(self.workload.finish())),
            ("node", Arc::new(self.node.finish())),
            ("model", Arc::new(self.model.finish())),
            ("start_ms", Arc::new(self.start_ms.finish())),
            ("end_ms", Arc::new(self.end_ms.finish())),
            ("parts", Arc::new(self.parts.finish())),
            ("kind", Arc::new(self.kind.finish())),
            ("attributes", Arc::new(self.attributes.finish())),
            ("gpu_uuid", Arc::new(self.gpu_uuid.finish())),
            ("profile", Arc::new(self.profile.finish())),
            ("sharing", Arc::new(self.sharing.finish())),
            ("track", Arc::new(self.track.finish())),
            ("slice_parts", Arc::new(self.slice_parts.finish())),
            ("running_since_ms", Arc::new(self.running_since_ms.finish())),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, NULLABLE.contains(&name))))
    }
}

/// Collects rows into tables of a bounded size, and keeps their totals.
#[derive(Default)]
pub(super) struct TableBuilder {
    columns: Columns,
    tables: Vec<RecordBatch>,
    pub totals: RowTotals,
}

impl TableBuilder {
    /// Adds a row for each of `nodes`, with an equal part of the job's GPUs. If there are none, it adds the job as it
    /// is.
    pub fn push_on_nodes<'a>(&mut self, mut job: JobRow<'a>, nodes: &'a [String]) -> Result<(), ArrowError> {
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

    pub fn push(&mut self, job: &JobRow) -> Result<(), ArrowError> {
        self.columns.append(job);

        let totals = &mut self.totals;
        totals.count += 1;
        totals.part_ms += i128::from(job.parts.0) * i128::from(job.end - job.start);
        let during = totals.during.get_or_insert(job.start..job.end);
        *during = during.start.min(job.start)..during.end.max(job.end);

        if totals.count.is_multiple_of(ROWS_PER_TABLE) {
            self.tables.push(self.columns.take_table()?);
        }
        Ok(())
    }

    /// Returns the tables and their totals. There is always at least one table, which may be empty.
    pub fn finish(mut self) -> Result<(Vec<RecordBatch>, RowTotals), ArrowError> {
        self.tables.push(self.columns.take_table()?);
        Ok((self.tables, self.totals))
    }
}
