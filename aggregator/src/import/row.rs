//! Reads one row as a job.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use csv::StringRecord;
use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::header::{Header, clean};
use super::number::{self, DecimalMark, NumberError};
use super::rows::{History, Job};
use super::time::{self, TimeReader};
use super::{DurationUnit, Field, Options, duration, name, nodes, workbook};

const MOST_GPUS: u32 = 1_000_000;

pub(super) struct RowReader<'a> {
    text: &'a str,
    header: &'a Header,
    options: &'a Options,
    pub times: TimeReader<'a>,
    duration_unit: DurationUnit,
    used_duration_unit: Cell<bool>,
    /// Whether a number was settled by nothing better than the delimiter.
    assumed_mark: Cell<bool>,
    /// How many rows had no end.
    running: usize,
    /// The decimal marks that the file's other numbers prove, looked for when first needed.
    proven_marks: OnceCell<Vec<DecimalMark>>,
}

impl<'a> RowReader<'a> {
    pub fn new(text: &'a str, header: &'a Header, options: &'a Options) -> Self {
        let named = || DurationUnit::named_in(&header.names[header.column(Field::Duration)?]);
        Self {
            text,
            header,
            options,
            times: TimeReader::new(options),
            duration_unit: options.duration_unit.or_else(named).unwrap_or(DurationUnit::Seconds),
            used_duration_unit: Cell::default(),
            assumed_mark: Cell::default(),
            running: 0,
            proven_marks: OnceCell::new(),
        }
    }

    /// What was assumed of the rows so far.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let unit = format!("Durations were read as {} (--duration-unit sets another unit).", self.duration_unit);
        let mark = "In numbers such as 1.234 or 1,234 the mark was read as a decimal one (--decimal says otherwise).";
        let dots = "Dates with dots were read day first.";
        let running =
            format!("Jobs with no end, counted until --as-of: {}. A later import adds the rest.", self.running);
        let notes = [
            (self.running > 0, running),
            (self.used_duration_unit.get(), unit),
            (self.assumed_mark.get(), mark.into()),
            (self.times.assumed_day_first, dots.into()),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
    }

    /// Returns the job, and its nodes if it has a list of them. `raw` is the row as written. An error's text goes on from "line N".
    pub fn read<'r>(
        &mut self,
        record: &'r StringRecord,
        raw: &str,
        line: usize,
    ) -> Result<(Job<'r>, Vec<String>), String>
    where
        'a: 'r,
    {
        let header = self.header;
        if let Some(extra) = record.iter().skip(header.names.len()).map(clean).find(|cell| !cell.is_empty()) {
            return Err(format!(
                ": {:?} is beyond the header's {} columns; a value that holds {:?} needs quotes",
                shorten(extra),
                header.names.len(),
                char::from(header.delimiter)
            ));
        }
        // Such a quote swallows the rows after it, even in a column that no field reads.
        if record.iter().any(|cell| cell.contains(['\n', '\r'])) && !quotes_pair_up(raw, header.delimiter) {
            return Err(": a quote opens here and is not closed at the end of its cell".to_owned());
        }

        if let Some(doubt) = header.doubt(record) {
            return Err(format!(": {doubt}"));
        }

        let value = |field| header.value(field, record);
        let place = |field: Field| match header.column(field) {
            Some(index) => format!("column {:?}", header.names[index]),
            None => format!("--set {field}"),
        };
        let fault = |field: Field, problem: &str| {
            let place = place(field);
            match value(field) {
                "" => format!(", {place}: it is empty, and every job needs its {field}"),
                workbook::UNCALCULATED => {
                    format!(
                        ", {place}: its formula has no saved value; open the workbook in a spreadsheet, and save it"
                    )
                }
                text => format!(", {place}: {:?} {problem}", shorten(text)),
            }
        };
        let name = |field, required: bool| match value(field) {
            "" if required => Err(fault(field, "")),
            text if text.len() > MAX_TEXT_BYTES => Err(fault(field, &format!("is longer than {MAX_TEXT_BYTES} bytes"))),
            text if field != Field::Workload && name::is_formula_error(text) => {
                Err(fault(field, "is a spreadsheet's error, not a name; mend the formula"))
            }
            text => Ok(name::normalise(text)),
        };

        let start = self.time(value(Field::Start)).map_err(|problem| fault(Field::Start, &problem))?;
        let has_end = !name::is_absent(value(Field::End)) && !value(Field::End).eq_ignore_ascii_case("running");
        let has_duration = !name::is_absent(value(Field::Duration));
        let end = if has_end {
            self.time(value(Field::End)).map_err(|problem| fault(Field::End, &problem))?
        } else if has_duration {
            self.end_after(start, value(Field::Duration)).map_err(|problem| fault(Field::Duration, &problem))?
        } else {
            let field = if header.has(Field::End) { Field::End } else { Field::Duration };
            self.end_of_running_job(start).map_err(|problem| format!(", {}: {problem}", place(field)))?
        };
        if end < start {
            return Err(fault(Field::End, &format!("is before the start, {:?}", value(Field::Start))));
        }
        self.options
            .check_times(start, end)
            .map_err(|problem| format!(": the job {problem}; correct the row, or divide it into shorter ones"))?;
        // A duration beside an empty end is the whole job's, and one beside a word such as "Unknown" is its age.
        let has_ended = has_end || (has_duration && value(Field::End).is_empty());
        let nodes = nodes::list(value(Field::Node)).map_err(|problem| fault(Field::Node, &problem))?;
        let has_one_node = nodes.is_empty() && !name::is_absent(value(Field::Node));
        let job = Job {
            line,
            id: Some(name(Field::Id, false)?).filter(|id| !id.is_empty()),
            cluster: name(Field::Cluster, false)?,
            tenant: name(Field::Tenant, true)?,
            workload: name(Field::Workload, false)?,
            node: if has_one_node { name(Field::Node, false)? } else { Cow::default() },
            model: name(Field::Model, true)?,
            start,
            end,
            parts: self.parts(value(Field::Gpus)).map_err(|problem| fault(Field::Gpus, &problem))?,
            history: History { running_since: (!has_ended).then_some(start), ..History::NONE },
        };
        Ok((job, nodes))
    }

    fn end_of_running_job(&mut self, start: Timestamp) -> Result<Timestamp, String> {
        match self.options.as_of {
            None => Err("the job has no end; if it was still running, give the time of the export with --as-of".into()),
            Some(as_of) if as_of < start => Err(format!("the job has no end, and starts after --as-of, at {start}")),
            Some(as_of) => {
                self.running += 1;
                Ok(as_of)
            }
        }
    }

    fn time(&mut self, text: &str) -> Result<Timestamp, String> {
        let number = if time::is_compact(text) || text.contains(':') { None } else { self.number(text)? };
        match number {
            Some(_) if text.split_once(['e', 'E']).is_some_and(|(digits, _)| digits.len() < 11) => {
                Err("has lost digits, as when a spreadsheet shortens a number".to_owned())
            }
            Some(number) => time::from_epoch(number),
            None => self.times.read(text),
        }
    }

    fn end_after(&self, start: Timestamp, text: &str) -> Result<Timestamp, String> {
        let number = self.number(text)?;
        self.used_duration_unit.update(|used| used || number.is_some());
        let ms = match number {
            Some(number) if number < Decimal::ZERO => return Err("is negative".to_owned()),
            Some(number) => number.checked_mul(self.duration_unit.milliseconds()).and_then(|ms| ms.round().to_i64()),
            None => Some(duration::parse(text)?),
        };
        let end = ms.and_then(|ms| start.0.checked_add(ms)).map(Timestamp);
        end.filter(|end| Timestamp::PLAUSIBLE.contains(end)).ok_or_else(|| "would end after the year 2099".to_owned())
    }

    fn parts(&self, text: &str) -> Result<Parts, String> {
        let fraction = || {
            let (above, below) = text.split_once('/')?;
            Decimal::from(above.trim().parse::<i32>().ok()?).checked_div(below.trim().parse::<u32>().ok()?.into())
        };
        match self.number(text)?.or_else(fraction) {
            None => Err("is not a number of GPUs".to_owned()),
            Some(gpus) if gpus < Decimal::ZERO => Err("is negative".to_owned()),
            Some(gpus) => (gpus <= MOST_GPUS.into())
                .then(|| (gpus * Decimal::from(Parts::DEVICE.0)).round().to_u64().map(Parts))
                .flatten()
                .ok_or_else(|| format!("is more than {MOST_GPUS} GPUs")),
        }
    }

    /// `None` for text that is no number at all.
    fn number(&self, text: &str) -> Result<Option<Decimal>, String> {
        match number::parse(text, || self.decimal_mark(text)) {
            Ok(number) => Ok(Some(number)),
            Err(NumberError::NotANumber) => Ok(None),
            Err(NumberError::Ambiguous) => {
                Err("is ambiguous, as its mark could set off thousands or decimals; pass --decimal point or comma"
                    .into())
            }
        }
    }

    /// Settles `1,234` by the option, then by the file's other numbers, then by its delimiter.
    fn decimal_mark(&self, text: &str) -> Option<DecimalMark> {
        if self.options.decimal.is_some() || self.options.from_workbook {
            return self.options.decimal;
        }
        match self.proven_marks.get_or_init(|| self.find_proven_marks())[..] {
            [mark] => Some(mark),
            [] => {
                self.assumed_mark.set(true);
                let (mark, usual) =
                    if self.header.delimiter == b';' { (',', DecimalMark::Comma) } else { ('.', DecimalMark::Point) };
                text.contains(mark).then_some(usual)
            }
            _ => None,
        }
    }

    fn find_proven_marks(&self) -> Vec<DecimalMark> {
        let mut marks = Vec::new();
        for record in self.header.records(self.text).into_records().flatten() {
            let columns =
                [Field::Start, Field::End, Field::Duration, Field::Gpus].map(|field| self.header.column(field));
            for cell in columns.into_iter().filter_map(|index| record.get(index?)) {
                marks.extend(DecimalMark::proven_by(clean(cell)).filter(|mark| !marks.contains(mark)));
            }
        }
        marks
    }
}

/// Whether every quoted cell ends at a delimiter or at the end of the row.
fn quotes_pair_up(raw: &str, delimiter: u8) -> bool {
    let (mut bytes, mut quoted, mut at_start) = (raw.bytes().peekable(), false, true);
    while let Some(byte) = bytes.next() {
        if byte == b'"' && quoted && bytes.next_if_eq(&b'"').is_none() {
            if bytes.peek().is_some_and(|next| ![delimiter, b'\r', b'\n'].contains(next)) {
                return false;
            }
            quoted = false;
        } else if byte == b'"' && at_start {
            quoted = true;
        }
        at_start = byte == delimiter && !quoted;
    }
    !quoted
}

pub(super) fn shorten(text: &str) -> Cow<'_, str> {
    text.char_indices().nth(80).map_or(text.into(), |(at, _)| format!("{}...", &text[..at]).into())
}
