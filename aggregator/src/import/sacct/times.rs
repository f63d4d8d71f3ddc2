//! Works out when a run of a job held its GPUs, from `Start`, `End`, `Elapsed` and `Suspended`.

use gpuledger_model::time::{HOUR_MS, Timestamp};

use super::columns::{Row, fault};
use crate::import::time::{TimeReader, Times, from_epoch, is_compact};
use crate::import::{MINUTE_MS, Options, RepeatedHour};

const TIME_FORMAT_HINT: &str = "sacct writes times that can be read if SLURM_TIME_FORMAT is not set";

/// One way to read a row's start and end. There are several if either is in the hour that the clocks repeat.
#[derive(Clone, Copy)]
struct Candidate {
    start: Timestamp,
    end: Timestamp,
}

impl Candidate {
    fn length_ms(&self) -> i64 {
        self.end - self.start
    }
}

/// Reads the times of the rows of one file.
pub(super) struct TimesReader<'a> {
    options: &'a Options,
    reader: TimeReader<'a>,
}

/// Returns the time in a column, if there is one. Slurm stores 0 or `NO_VAL` for no time, which some releases and
/// formats show as 1970 or 2106.
pub(super) fn time_in<'a>(row: &'a Row, column: &str) -> Option<&'a str> {
    let is_placeholder = |number: &str| ["1969", "1970", "2106", "4294967294", "4294967295"].contains(&number);
    row.get(column)
        .filter(|text| *text != "0" && !text.split(|character: char| !character.is_ascii_digit()).any(is_placeholder))
}

/// Reads `[D-]HH:MM:SS`, `MM:SS` or seconds, and returns milliseconds. A spreadsheet may have turned the value into a
/// time of day.
fn length_ms(text: &str) -> Option<i64> {
    for (suffix, offset_ms) in [(" AM", 0), (" PM", 12 * HOUR_MS)] {
        if let Some(clock) = text.strip_suffix(suffix).filter(|clock| clock.matches(':').count() == 2) {
            return Some(clock_ms(clock)? % (12 * HOUR_MS) + offset_ms);
        }
    }
    clock_ms(text)
}

fn clock_ms(text: &str) -> Option<i64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let mut seconds = 0;
    for (index, field) in clock.split(':').enumerate() {
        if index == 3 {
            return None;
        }
        seconds = 60 * seconds + i64::from(field.parse::<u32>().ok()?);
    }
    let days = i64::from(days.parse::<u32>().ok()?);
    Some(1_000 * (seconds + 86_400 * days))
}

fn length_in(row: &Row, column: &str) -> Result<Option<i64>, String> {
    row.get(column)
        .map(|text| length_ms(text).ok_or_else(|| fault(column, text, "is not a length of time")))
        .transpose()
}

/// Returns how long the job held its GPUs, if the row says. A suspended job keeps its GPUs.
pub(super) fn held_ms(row: &Row) -> Result<Option<i64>, String> {
    let suspended_ms = length_in(row, "Suspended")?.unwrap_or(0);
    Ok(length_in(row, "ElapsedRaw")?.or(length_in(row, "Elapsed")?).map(|elapsed_ms| elapsed_ms + suspended_ms))
}

impl<'a> TimesReader<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, reader: TimeReader::new(options) }
    }

    pub fn used_zone(&self) -> bool {
        self.reader.used_zone
    }

    /// Returns the instants that a time could mean. There are two if the clocks show it twice as they go back.
    fn readings(&mut self, column: &str, text: &str) -> Result<Vec<Timestamp>, String> {
        let unreadable = |problem: String| fault(column, text, &format!("{problem}; {TIME_FORMAT_HINT}"));
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        if !is_compact(text)
            && let Ok(seconds) = text.parse::<u64>()
        {
            return from_epoch(seconds.into()).map(|time| vec![time]).map_err(unreadable);
        }
        let mut instants = Vec::new();
        for which in [RepeatedHour::Earlier, RepeatedHour::Later] {
            self.reader.repeated_hour = Some(which);
            instants.push(self.reader.read(text).map_err(unreadable)?);
        }
        if !text.contains(':') && digits < "202601311400".len() {
            return Err(unreadable("has no time of day".to_owned()));
        }
        instants.dedup();
        Ok(instants)
    }

    /// Returns every way to read the run's start and end. Without an end, the elapsed time or `--as-of` gives one.
    fn candidates(&mut self, row: &Row, started: &str, held_ms: Option<i64>) -> Result<Vec<Candidate>, String> {
        let starts = self.readings("Start", started)?;
        if let Some(ended) = time_in(row, "End") {
            let ends = self.readings("End", ended)?;
            return combine(&starts, &ends)
                .ok_or_else(|| fault("End", ended, &format!("is before the start, {started:?}")));
        }
        if let Some(held_ms) = held_ms {
            if let Some(text) = row.get("Elapsed")
                && text.matches(':').count() == 1
                && !row.has("ElapsedRaw")
            {
                return Err(fault("Elapsed", text, "could be hours and minutes, or minutes and seconds"));
            }
            return Ok(starts.iter().map(|&start| Candidate { start, end: start + held_ms }).collect());
        }
        let as_of = self.options.as_of.ok_or(
            ": the job is still running, and there is no Elapsed; add that to sacct's --format, or give the time \
             of the export with --as-of",
        )?;
        combine(&starts, &[as_of]).ok_or_else(|| fault("Start", started, "is after --as-of"))
    }

    /// Reads the times of a row whose `Start` is `started`. An error continues a text that begins with "line N".
    pub fn read(&mut self, row: &Row, started: &str) -> Result<Times, String> {
        let held_ms = held_ms(row)?;
        let ended = time_in(row, "End");
        let candidates = self.candidates(row, started, held_ms)?;
        let Candidate { start, mut end } = self.choose(candidates, held_ms).ok_or_else(|| {
            let problem =
                "or its end is a time that the clocks show twice; add Elapsed to --format, or pass --repeated-hour";
            fault("Start", started, problem)
        })?;

        if let (Some(ended), Some(held_ms)) = (ended, held_ms) {
            let difference_ms = (end - start - held_ms).abs();
            // A spreadsheet saves times without their seconds.
            if ended.matches(':').count() == 1 && difference_ms < MINUTE_MS {
                end = start + held_ms;
            } else if difference_ms == HOUR_MS && self.used_zone() {
                return Err(format!(
                    ": its Start and End in {} are exactly an hour off its Elapsed, as when the clocks change in another \
                     zone; pass the --timezone that sacct ran in, or add Suspended to its --format if the job was suspended",
                    self.options.zone
                ));
            }
        }
        self.options.check_times(start, end).map_err(|problem| {
            format!(": the job {problem}; if Slurm has lost track of it, `sacctmgr show runawayjobs` fixes its record")
        })?;
        let is_unfinished = row.get("State").is_some_and(|state| ["RUNNING", "SUSPENDED"].contains(&state));
        Ok(Times { start, end, running: ended.is_none() && (row.has("End") || is_unfinished) })
    }

    /// Chooses among the candidates, by the elapsed time or else by `--repeated-hour`. Returns `None` if the choice
    /// affects the run's length and neither settles it.
    fn choose(&self, mut candidates: Vec<Candidate>, held_ms: Option<i64>) -> Option<Candidate> {
        if let Some(held_ms) = held_ms {
            let difference_ms = |candidate: &Candidate| (candidate.length_ms() - held_ms).abs();
            let least_ms = candidates.iter().map(difference_ms).min()?;
            candidates.retain(|candidate| difference_ms(candidate) == least_ms);
        }
        // A job that lies wholly in the repeated hour has the same length under either reading.
        let are_alike = candidates.iter().all(|candidate| candidate.length_ms() == candidates[0].length_ms());
        match self.options.repeated_hour {
            Some(RepeatedHour::Later) => candidates.pop(),
            None if !are_alike => None,
            _ => candidates.first().copied(),
        }
    }
}

/// Combines each start with each end that is not before it. Returns `None` if there is no such combination.
fn combine(starts: &[Timestamp], ends: &[Timestamp]) -> Option<Vec<Candidate>> {
    let mut candidates = Vec::new();
    for &start in starts {
        candidates.extend(ends.iter().filter(|&&end| start <= end).map(|&end| Candidate { start, end }));
    }
    if candidates.is_empty() { None } else { Some(candidates) }
}
