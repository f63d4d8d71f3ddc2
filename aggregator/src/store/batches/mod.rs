//! Writes what batches bring: their names, their usage, and their nodes' reports.

mod booked;
mod devices;
mod goodput;
mod keys;
mod names;
mod records;
mod reports;
mod series;
mod watched;

use std::borrow::Cow;
use std::slice;

use gpuledger_model::usage::span::Span;
use gpuledger_model::wire::report::NodeReport;
use gpuledger_model::wire::{Batch, Origin};

pub(crate) use self::booked::{Stretch, Stretches};
pub(crate) use self::keys::{RowKeys, digest_key};
pub(crate) use self::names::{ArrivedNames, SpoolProgress};
use super::{StoreError, Transaction};

/// A span that is being booked, or the piece of one whose time was free.
pub(crate) struct BookedSpan<'a> {
    origin: &'a Origin,
    pub span: Cow<'a, Span>,
    /// The key of each record's series.
    series_keys: Cow<'a, [i128]>,
}

impl<'a> BookedSpan<'a> {
    /// `span` is borrowed if it is the whole span at `position` in its batch, and owned if it is a piece of that one.
    pub fn new(origin: &'a Origin, keys: &'a RowKeys, position: usize, span: Cow<'a, Span>) -> Self {
        let series_keys = match &span {
            Cow::Borrowed(_) => Cow::from(&keys.series[position]),
            // A piece's figures have other bases, so its records belong to other series.
            Cow::Owned(piece) => keys::series_keys(origin, slice::from_ref(piece)).concat().into(),
        };
        BookedSpan { origin, span, series_keys }
    }
}

/// Returns the batch's report, if it has one that could be read.
fn report(batch: &Batch) -> Option<&NodeReport> {
    batch.report.as_ref().ok()?.as_ref()
}

impl Transaction<'_> {
    /// Stores the spans' records, and adds them to the rollups and to the watched time.
    pub fn add_usage(self, spans: &[BookedSpan]) -> Result<(), StoreError> {
        records::insert(self.connection, spans)?;
        watched::extend(self.connection, spans)
    }
}
