//! Any order of imports, re-imports, re-saves, undos and closes of the same jobs ends in the true total or in a refusal.
//! The true total is kept here, apart from the ledger: a job is owed for while any import that was not undone has it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use chrono::DateTime;
use gpuledger::import::identity::Resolution;
use gpuledger::import::{self, Field, Options, Parsed, Source, sacct};
use gpuledger::ledger::{ImportCommand, Ledger, UndoCommand};
use gpuledger::store::StoreError;
use gpuledger_model::config::Config;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rust_decimal::Decimal;

use crate::support::*;

/// A GPU-second costs a cent.
const CONFIG: &str = "[[rate]]\nper_gpu_hour = '36'";
const MONTHS: [&str; 3] = ["2025-10", "2025-11", "2025-12"];
const OCTOBER_S: i64 = 1_759_276_800;
const JOBS: usize = 12;
const STEPS: usize = 8;

struct Job {
    account: u32,
    start_s: i64,
    /// The length is whole minutes, so that rounding both of the job's times to the minute keeps it.
    length_s: i64,
    gpus: i64,
}

/// How some jobs were exported and saved.
#[derive(Clone, Debug)]
struct File {
    jobs: Range<usize>,
    form: Form,
    to_the_minute: bool,
    /// The seed for the order of the file's rows.
    shuffle: u64,
}

/// The format and columns of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Sacct,
    WithIds,
    /// The file's ids are row numbers, which count from 1.
    WithRowNumbers,
    WithNodes,
    Bare,
}

impl File {
    fn random(random: &mut ChaCha8Rng) -> File {
        let first = random.random_range(0..JOBS);
        let forms = [Form::Sacct, Form::WithIds, Form::WithRowNumbers, Form::WithNodes, Form::Bare];
        File {
            jobs: first..random.random_range(first..JOBS) + 1,
            form: *forms.choose(random).unwrap(),
            to_the_minute: random.random_bool(0.3),
            shuffle: random.random(),
        }
    }

    fn text(&self, jobs: &[Job]) -> String {
        let mut numbers: Vec<usize> = self.jobs.clone().collect();
        numbers.shuffle(&mut ChaCha8Rng::seed_from_u64(self.shuffle));
        let pattern = if self.to_the_minute { "%Y-%m-%dT%H:%M:00" } else { "%Y-%m-%dT%H:%M:%S" };
        let time = |seconds: i64| DateTime::from_timestamp(seconds, 0).unwrap().format(pattern);
        let row = |(position, &number): (usize, &usize)| {
            let Job { account, start_s, length_s, gpus } = jobs[number];
            let id = 500 + number;
            let start = time(start_s);
            let end = time(start_s + length_s);
            let more = match self.form {
                Form::Sacct => return format!("{id}|a{account}|{start}|{end}|n{number}|gres/gpu:a10={gpus}\n"),
                Form::WithIds => format!(",{id}"),
                Form::WithRowNumbers => format!(",{}", position + 1),
                Form::WithNodes => format!(",n{number}"),
                Form::Bare => String::new(),
            };
            format!("a{account},u{account},{start},{end},{gpus},A10{more}\n")
        };
        let header = match self.form {
            Form::Sacct => "JobID|Account|Start|End|NodeList|AllocTRES",
            Form::WithIds | Form::WithRowNumbers => "account,user,start,end,gpus,model,id",
            Form::WithNodes => "account,user,start,end,gpus,model,node",
            Form::Bare => "account,user,start,end,gpus,model",
        };
        format!("{header}\n{}", numbers.iter().enumerate().map(row).collect::<String>())
    }

    /// Parses the file, and returns it with the flags of this reading. Mistake 0 is the wrong zone, and mistake 1 is
    /// the wrong column for the tenant. With `ignore_row_numbers`, row numbers are not used as ids, as a refusal advises.
    fn read(&self, jobs: &[Job], mistake: u32, ignore_row_numbers: bool) -> (Parsed, String) {
        let zone = if mistake == 0 { "Asia/Kolkata" } else { "UTC" };
        let mut options = Options { zone: zone.parse().unwrap(), ..Options::default() };
        let text = self.text(jobs);
        let reading = format!("--timezone {zone}");
        if self.form == Form::Sacct {
            return (sacct::parse(text.as_bytes(), &options, &sacct::GresOptions::default()).unwrap(), reading);
        }
        options.sources.push((Field::Tenant, Source::Column(if mistake == 1 { "user" } else { "account" }.into())));
        if ignore_row_numbers && self.form == Form::WithRowNumbers {
            options.sources.push((Field::Id, Source::Value(String::new())));
        }
        (import::parse(text.as_bytes(), &options, |_, _| ()).unwrap(), reading)
    }
}

/// One seed's ledger, with what the test has done to it.
struct History {
    ledger: Ledger,
    config: Config,
    jobs: Vec<Job>,
    files: Vec<File>,
    /// The jobs of each import that has not been undone.
    imports: BTreeMap<i64, Range<usize>>,
    log: Vec<String>,
    refusals: usize,
}

impl History {
    fn try_import(
        &mut self,
        file: &File,
        (parsed, reading): &(Parsed, String),
        resolution: Option<Resolution>,
    ) -> Result<(), StoreError> {
        let command = ImportCommand {
            file: "jobs".to_owned(),
            sha256: parsed.digest.to_string(),
            bytes_sha256: None,
            mapping: parsed.mapping.clone(),
            reading: reading.clone(),
            resolution,
            unmetered: false,
            dry_run: false,
        };
        let before = self.owed_cents();
        let imported = self.ledger.import(&command, &parsed.tables, &self.config, LATER)?;
        self.log.push(format!("  {resolution:?}: import {:?}", imported.import_id));
        if let Some(id) = imported.import_id {
            self.imports.insert(id, file.jobs.clone());
        }
        let gained_cents = (imported.gain.gpu_hours * Decimal::from(3_600)).round();
        assert_eq!(gained_cents, self.owed_cents() - before, "the summary, after {:#?}", self.log);
        Ok(())
    }

    fn import(&mut self, file: File, random: &mut ChaCha8Rng) {
        let mistake = random.random_range(0..6);
        self.log.push(format!("{file:?} with mistake {mistake}"));
        if let Err(error) = self.try_import(&file, &file.read(&self.jobs, mistake, false), None) {
            assert!(matches!(error, StoreError::Refused(_)), "{error}");
            self.refusals += 1;
            if let Some(&answer) = [Resolution::Replace, Resolution::Keep].get(random.random_range(0..3)) {
                self.try_import(&file, &file.read(&self.jobs, mistake, true), Some(answer)).unwrap();
            }
        }
        self.files.push(file);
    }

    fn owed_cents(&self) -> Decimal {
        let owed: BTreeSet<usize> = self.imports.values().cloned().flatten().collect();
        owed.into_iter().map(|number| self.jobs[number].length_s * self.jobs[number].gpus).sum::<i64>().into()
    }

    fn assert_true_total(&self) {
        let billed: Decimal = MONTHS.iter().map(|month| statement(&self.ledger, month, CONFIG).total).sum();
        assert_eq!(billed * Decimal::ONE_HUNDRED, self.owed_cents(), "{:#?}", self.log);
    }
}

/// Runs one seed's steps, and returns how many imports were refused.
fn run(seed: u64) -> usize {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut job = || Job {
        account: random.random_range(0..3),
        start_s: OCTOBER_S + random.random_range(25 * 86_400..35 * 86_400),
        length_s: 60 * random.random_range(5..3_000),
        gpus: random.random_range(1..4),
    };
    let mut jobs: Vec<Job> = std::iter::repeat_with(&mut job).take(JOBS).collect();
    jobs.sort_by_key(|job| job.start_s);
    let mut history = History {
        ledger: Ledger::in_memory().unwrap(),
        config: Config::parse(CONFIG).unwrap(),
        jobs,
        files: Vec::new(),
        imports: BTreeMap::new(),
        log: vec![format!("seed {seed}")],
        refusals: 0,
    };
    for _ in 0..STEPS {
        let earlier_file = history.files.choose(random).cloned();
        let import_ids: Vec<i64> = history.imports.keys().copied().collect();
        let earlier_import = import_ids.choose(random).copied();
        match (random.random_range(0..8), earlier_file, earlier_import) {
            (0 | 1, Some(same), _) => history.import(same, random),
            (2, Some(same), _) => history.import(File { shuffle: random.random(), ..same }, random),
            (3, _, Some(import_id)) => {
                history.log.push(format!("undo {import_id}"));
                history.ledger.undo_import(&UndoCommand { import_id, dry_run: false }, &history.config, LATER).unwrap();
                history.imports.remove(&import_id);
            }
            (4, ..) => {
                let month = MONTHS[random.random_range(0..2)];
                history.log.push(format!("close {month}"));
                try_close(&history.ledger, month, CONFIG, None);
            }
            _ => history.import(File::random(random), random),
        }
        history.assert_true_total();
    }
    assert_eq!(history.ledger.verify().unwrap().faults, [""; 0]);
    history.refusals
}

/// Set `GPULEDGER_SEEDS=0..500` to run other seeds.
#[test]
fn any_order_of_imports_undos_and_closes_ends_in_the_true_total_or_in_a_refusal() {
    let seeds = std::env::var("GPULEDGER_SEEDS").unwrap_or_else(|_| "0..6".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let refusals: usize = (first.parse().unwrap()..end.parse().unwrap()).map(run).sum();
    assert!(refusals > 0, "no seed had an ambiguous job");
}
