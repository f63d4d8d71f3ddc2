//! Reads one row of a CSV file as a job.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};

use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_service::tabular::cell::{clean, is_absent};
use gpuledger_service::tabular::number::{self, DecimalMark, NumberError};
use gpuledger_service::tabular::rows::Row;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::cells::Cells;
use super::header::Header;
use super::tables::{Details, JobRow};
use super::time::{self, TimeReader, Times};
use super::{DurationUnit, Field, Options, duration, nodes};

const MAX_GPUS: u32 = 1_000_000;

/// Reads the rows of one file, and remembers what it had to assume about them.
pub(super) struct RowReader<'a> {
    text: &'a str,
    header: &'a Header,
    options: &'a Options,
    pub times: TimeReader<'a>,
    duration_unit: DurationUnit,
    used_duration_unit: Cell<bool>,
    /// Whether the decimal mark of any number was guessed from the delimiter alone.
    assumed_mark: Cell<bool>,
    /// How many rows had no end.
    running: usize,
    /// The decimal marks that the file's numbers prove. They are looked for when they are first needed.
    proven_marks: OnceCell<Vec<DecimalMark>>,
}

impl<'a> RowReader<'a> {
    pub fn new(text: &'a str, header: &'a Header, options: &'a Options) -> Self {
        let named = || DurationUnit::from_column_name(&header.line.names[header.column(Field::Duration)?]);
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

    /// Returns a note on each thing that was assumed about the rows so far.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.running > 0 {
            let count = self.running;
            notes.push(format!("Jobs with no end, counted until --as-of: {count}. A later import adds the rest."));
        }
        if self.used_duration_unit.get() {
            notes.push(format!("Durations were read as {} (--duration-unit sets another unit).", self.duration_unit));
        }
        if self.assumed_mark.get() {
            let note =
                "In numbers such as 1.234 or 1,234 the mark was read as a decimal one (--decimal says otherwise).";
            notes.push(note.to_owned());
        }
        if self.times.dates.assumed_day_first {
            notes.push("Dates with dots were read day first.".to_owned());
        }
        notes
    }

    /// Returns the job, and its nodes if it has a list of them. An error continues a text that begins with
    /// "line N".
    pub fn read<'r>(&mut self, row: &Row<'r>) -> Result<(JobRow<'r>, Vec<String>), String>
    where
        'a: 'r,
    {
        let Row { record, line, .. } = *row;
        self.header.line.check_shape(row).map_err(|problem| format!(": {problem}"))?;
        if let Some(ambiguity) = self.header.ambiguity(record) {
            return Err(format!(": {ambiguity}"));
        }
        let cells = Cells { header: self.header, record };
        let Times { start, end, running } = self.read_times(cells)?;
        let nodes =
            nodes::parse_list(cells.value(Field::Node)).map_err(|problem| cells.fault(Field::Node, &problem))?;
        let has_one_node = nodes.is_empty() && !is_absent(cells.value(Field::Node));
        let job = JobRow {
            line,
            id: Some(cells.name(Field::Id)?).filter(|id| !id.is_empty()),
            cluster: cells.name(Field::Cluster)?,
            tenant: cells.required_name(Field::Tenant)?,
            workload: cells.name(Field::Workload)?,
            node: if has_one_node { cells.name(Field::Node)? } else { Cow::default() },
            model: cells.required_name(Field::Model)?,
            start,
            end,
            parts: self.parts(cells.value(Field::Gpus)).map_err(|problem| cells.fault(Field::Gpus, &problem))?,
            details: Details { running_since: running.then_some(start), ..Details::NONE },
        };
        Ok((job, nodes))
    }

    fn read_times(&mut self, cells: Cells) -> Result<Times, String> {
        let start_text = cells.value(Field::Start);
        let end_text = cells.value(Field::End);
        let duration_text = cells.value(Field::Duration);
        let has_end = !is_absent(end_text) && !end_text.eq_ignore_ascii_case("running");
        let has_duration = !is_absent(duration_text);

        let start = self.time(start_text).map_err(|problem| cells.fault(Field::Start, &problem))?;
        let end = if has_end {
            self.time(end_text).map_err(|problem| cells.fault(Field::End, &problem))?
        } else if has_duration {
            self.end_after(start, duration_text).map_err(|problem| cells.fault(Field::Duration, &problem))?
        } else {
            let field = if self.header.has(Field::End) { Field::End } else { Field::Duration };
            self.end_of_running_job(start).map_err(|problem| format!(", {}: {problem}", cells.source(field)))?
        };
        if end < start {
            return Err(cells.fault(Field::End, &format!("is before the start, {start_text:?}")));
        }
        self.options
            .check_times(start, end)
            .map_err(|problem| format!(": the job {problem}; correct the row, or divide it into shorter ones"))?;

        // Beside an empty end, a duration is the length of the whole job. Beside a word such as "Unknown", it is how
        // long the job had run so far.
        let has_ended = has_end || (has_duration && end_text.is_empty());
        Ok(Times { start, end, running: !has_ended })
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

    /// Reads a number of GPUs, which may be a fraction such as `1/2`.
    fn parts(&self, text: &str) -> Result<Parts, String> {
        let fraction = || {
            let (numerator, denominator) = text.split_once('/')?;
            let numerator = Decimal::from(numerator.trim().parse::<i32>().ok()?);
            numerator.checked_div(denominator.trim().parse::<u32>().ok()?.into())
        };
        let gpus = self.number(text)?.or_else(fraction).ok_or("is not a number of GPUs")?;
        if gpus < Decimal::ZERO {
            return Err("is negative".to_owned());
        }
        let too_many = || format!("is more than {MAX_GPUS} GPUs");
        if gpus > MAX_GPUS.into() {
            return Err(too_many());
        }
        (gpus * Decimal::from(Parts::DEVICE.0)).round().to_u64().map(Parts).ok_or_else(too_many)
    }

    /// Returns `None` for a text that is not a number at all, and an error for one that is ambiguous.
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

    /// Chooses the decimal mark of a number such as `1,234`: by the option, else by the file's other numbers, else by
    /// its delimiter.
    fn decimal_mark(&self, text: &str) -> Option<DecimalMark> {
        if self.options.decimal.is_some() || self.options.from_workbook {
            return self.options.decimal;
        }
        match self.proven_marks.get_or_init(|| self.find_proven_marks())[..] {
            [mark] => Some(mark),
            [] => {
                self.assumed_mark.set(true);
                let (mark, usual) = if self.header.line.delimiter == b';' {
                    (',', DecimalMark::Comma)
                } else {
                    ('.', DecimalMark::Point)
                };
                text.contains(mark).then_some(usual)
            }
            _ => None,
        }
    }

    fn find_proven_marks(&self) -> Vec<DecimalMark> {
        let fields = [Field::Start, Field::End, Field::Duration, Field::Gpus];
        let columns: Vec<usize> = fields.into_iter().filter_map(|field| self.header.column(field)).collect();
        let mut marks = Vec::new();
        for record in self.header.line.records(self.text).into_records().flatten() {
            for cell in columns.iter().filter_map(|&index| record.get(index)) {
                if let Some(mark) = DecimalMark::proven_by(clean(cell))
                    && !marks.contains(&mark)
                {
                    marks.push(mark);
                }
            }
        }
        marks
    }
}
