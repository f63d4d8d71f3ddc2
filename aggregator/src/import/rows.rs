//! Gathers jobs into Arrow tables.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::{Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::ArrowError;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;

const ROWS_PER_TABLE: usize = 65_536;

pub(super) struct Job<'a> {
    pub id: Option<Cow<'a, str>>,
    pub cluster: Cow<'a, str>,
    pub tenant: Cow<'a, str>,
    pub workload: Cow<'a, str>,
    pub node: Cow<'a, str>,
    pub model: Cow<'a, str>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub parts: Parts,
}

/// What a file's rows come to.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub count: usize,
    pub part_ms: i128,
    /// From the first start to the last end.
    pub during: Option<Range<Timestamp>>,
}

/// The tables have the columns of `imported_usage`, with each row's position in place of the import's id.
#[derive(Default)]
pub(super) struct Builder {
    positions: Int64Builder,
    texts: [StringBuilder; 6],
    numbers: [Int64Builder; 3],
    tables: Vec<RecordBatch>,
    pub summary: Rows,
}

impl Builder {
    pub fn push(&mut self, job: &Job) -> Result<(), ArrowError> {
        self.positions.append_value(self.summary.count as i64);
        self.texts[0].append_option(job.id.as_ref());
        for (column, text) in
            self.texts[1..].iter_mut().zip([&job.cluster, &job.tenant, &job.workload, &job.node, &job.model])
        {
            column.append_value(text);
        }
        for (column, number) in self.numbers.iter_mut().zip([job.start.0, job.end.0, job.parts.0 as i64]) {
            column.append_value(number);
        }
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
        const NAMES: [&str; 10] =
            ["position", "id", "cluster", "tenant", "workload", "node", "model", "start_ms", "end_ms", "parts"];
        let mut columns: Vec<ArrayRef> = vec![Arc::new(self.positions.finish())];
        columns.extend(self.texts.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef));
        columns.extend(self.numbers.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef));
        let named = NAMES.into_iter().zip(columns).map(|(name, column)| (name, column, name == "id"));
        self.tables.push(RecordBatch::try_from_iter_with_nullable(named)?);
        Ok(())
    }
}
