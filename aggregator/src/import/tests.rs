//! Tests of reading CSV files, in the many forms in which people save them.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use gpuledger_model::time::Timestamp;

use super::*;

const CLEAN: &str = "tenant,start,end,gpus,model\n\
    Zürich lab,2026-03-14T10:00:00Z,2026-03-14T12:30:00Z,0.5,H100\n\
    b,2026-03-15T00:00:00Z,2026-03-16T00:00:00Z,1200,A100\n";

/// Parses a file, and returns each job as "tenant start seconds gpus model".
fn jobs_with(file: impl AsRef<[u8]>, options: &Options) -> Result<Vec<String>, String> {
    let parsed = parse(file.as_ref(), options, |_, _| {}).map_err(|error| error.to_string())?;
    let table = &parsed.tables[0];
    let job = |row| {
        let text = |name| table[name].as_string::<i32>().value(row);
        let number = |name| table[name].as_primitive::<Int64Type>().value(row);
        let seconds = (number("end_ms") - number("start_ms")) as f64 / 1e3;
        let gpus = number("parts") as f64 / 5.04e6;
        format!("{} {} {seconds} {gpus} {}", text("tenant"), Timestamp(number("start_ms")), text("model"))
    };
    Ok((0..table.num_rows()).map(job).collect())
}

fn jobs(file: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    jobs_with(file, &Options::default())
}

/// Parses a file whose only job has these cells, and returns the word at `index` of what [`jobs_with`] gives for it.
fn job_word(index: usize, [start, duration, gpus]: [&str; 3], options: &Options) -> Result<String, String> {
    let file = format!("tenant,start,duration,gpus,model\na,\"{start}\",\"{duration}\",\"{gpus}\",m");
    Ok(jobs_with(file, options)?[0].split(' ').nth(index).unwrap().to_owned())
}

fn in_berlin() -> Options {
    Options { zone: "Europe/Berlin".parse().unwrap(), ..Options::default() }
}

#[track_caller]
fn assert_error(result: Result<impl std::fmt::Debug, String>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert!(parts.iter().all(|part| error.contains(part)), "expected {parts:?} in: {error}");
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let expected = ["Zürich lab 2026-03-14T10:00:00Z 9000 0.5 H100", "b 2026-03-15T00:00:00Z 86400 1200 A100"];
    let semicolons = CLEAN.replace(',', ";").replace("0.5", "0,5");
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace(',', ", ").replace("H100", "\"H100\""),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace('ü', "u\u{308}"),
        CLEAN.replace(' ', "\u{a0}"),
        CLEAN.replace("1200", "\"1,200\""),
        CLEAN.replace("0.5", "1/2"),
        format!("sep=;\n{}", semicolons.replace("1200", "1.200")),
        format!("GPU usage, March\n\"Exported today\n,,,,\n\n{header}\n\n{}\n  \n,,,,\n", rows.replace('\n', "\n\n")),
        format!("{}\n{rows}", header.to_uppercase()),
        format!("{header}\n# checked\n{}Total,,,1200.5,\n", rows.replacen('\n', &format!("\n\u{feff}{header}\n"), 1)),
        format!("{header},\"free\ntext\"\n{}", rows.replace('\n', ",\"two\nlines, \"\"quoted\"\"\"\n")),
        semicolons,
    ];
    let utf16 =
        "\u{feff}".encode_utf16().chain(CLEAN.replace(',', "\t").encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for file in texts.into_iter().map(String::into_bytes).chain([utf16]) {
        assert_eq!(jobs(&file), Ok(expected.map(String::from).into()), "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn one_instant_has_many_spellings() {
    for start in [
        "2026-03-14T13:00:00Z",
        "2026-03-14 14:00",
        "2026-03-14t14:00:00.000+01:00",
        "2026-03-14 18:45:00 +0545",
        "2026-03-14 05:00:00-08",
        "2026-03-14 13:00:00 UTC",
        "2026-03-14 15:00:00 GMT +02:00",
        "2026-03-14 05:00 UTC -8",
        "2026-03-14 13:00:00 +0000 UTC",
        "2026-03-14T09:00:00[America/New_York]",
        "20260314T130000Z",
        "20260314140000",
        "2026-W11-6T14:00",
        "2026/3/14 2:00 PM",
        "14.03.2026 14:00",
        "14/03/2026 14:00",
        "3/14/2026, 2:00:00 pm",
        "Sat, 14 Mar 2026 13:00:00 GMT",
        "March 14, 2026 14:00",
        "1773493200",
        "1773493200.0",
        "1,773,493,200",
        "1773493200000",
        "1773493200000000000",
    ] {
        assert_eq!(job_word(1, [start, "1", "1"], &in_berlin()).as_deref(), Ok("2026-03-14T13:00:00Z"), "{start}");
    }
    for midnight in ["2026-03-15", "20260315", "2026-03-14T24:00:00", "15-Mar-2026 12:00 AM"] {
        assert_eq!(
            job_word(1, [midnight, "1", "1"], &in_berlin()).as_deref(),
            Ok("2026-03-14T23:00:00Z"),
            "{midnight}"
        );
    }
}

#[test]
fn a_duration_has_many_spellings_and_its_column_may_name_the_unit() {
    for duration in
        ["95400", "95400.0", "9.54e4", "26:30:00", "1-02:30:00", "1.02:30:00", "P1DT2H30M", "26h 30m", "26.5h"]
    {
        assert_eq!(
            job_word(2, ["2026-03-14", duration, "1"], &Options::default()).as_deref(),
            Ok("95400"),
            "{duration}"
        );
    }
    for (column, seconds) in [
        ("Runtime (hours)", 5_400.0),
        ("elapsedMin", 90.0),
        ("admin_time", 1.5),
        ("min_duration", 1.5),
        ("duration_m", 90.0),
        ("durationhours", 5_400.0),
    ] {
        let options = Options { sources: vec![(Field::Duration, Source::Column(column.into()))], ..Options::default() };
        let jobs = jobs_with(format!("tenant,start,{column},gpus,model\na,2026-03-14,1.5,1,m"), &options);
        assert_eq!(jobs.unwrap(), [format!("a 2026-03-14T00:00:00Z {seconds} 1 m")]);
    }
}

#[test]
fn a_bad_value_is_named_with_its_line_and_column() {
    for (column, value, cause) in [
        ("start", "03/04/2026 10:00", "--date-order"),
        ("start", "14/03/26", "--date-order"),
        ("start", "2026-02-30", "does not exist"),
        ("start", "2026-03-29 02:30", "does not exist in Europe/Berlin"),
        ("start", "2026-10-25 02:30", "--repeated-hour"),
        ("start", "2026-03-14 10:00 CST", "no offset"),
        ("start", "2026-03-14 25:00", "not a time"),
        ("start", "46095.5", "day number"),
        ("start", "1.77349E+09", "lost digits"),
        ("start", "1970-01-01", "not between"),
        ("duration", "-5", "negative"),
        ("duration", "-1:00:00", "negative"),
        ("duration", "12:30", "H:MM:SS"),
        ("duration", "P1M", "not a duration"),
        ("duration", "18446744073709551615s 1000ms", "not a duration"),
        ("start", "2026-03-14 10:00 UTC Berlin", "no offset"),
        ("duration", "1e20", "after the year"),
        ("gpus", "-1", "negative"),
        ("gpus", "two", "not a number"),
        ("gpus", "NaN", "not a number"),
        ("gpus", "1,234", "--decimal"),
        ("gpus", "1e9", "more than"),
    ] {
        let cells = [("start", "2026-03-14"), ("duration", "1"), ("gpus", "1")]
            .map(|(name, good)| if name == column { value } else { good });
        assert_error(job_word(0, cells, &in_berlin()), &[&format!("line 2, column {column:?}: {value:?}"), cause]);
    }
}

#[test]
fn lines_are_counted_as_an_editor_shows_them() {
    let file = "Title\r\n\r\nTenant,Start,End,GPUs,Model,Note\r\na,2026-03-14,2026-03-15,1,m,\"x\r\ny\"\r\n\r\n\
        a,2026-03-14,2026-03-13,1,m\r\n,2026-03-14,2026-03-15,1,m\r\n";
    assert_error(
        jobs(file),
        &["line 7, column \"End\": \"2026-03-13\" is before the start", "line 8, column \"Tenant\""],
    );
}

#[test]
fn an_option_settles_what_is_ambiguous() {
    let start = |text, options| job_word(1, [text, "1", "1"], &options).unwrap();
    let ordered = |order| Options { date_order: Some(order), ..Options::default() };
    assert_eq!(start("03/04/26", ordered(DateOrder::Dmy)), "2026-04-03T00:00:00Z");
    assert_eq!(start("03/04/2026", ordered(DateOrder::Mdy)), "2026-03-04T00:00:00Z");
    let repeated = |which| Options { repeated_hour: Some(which), ..in_berlin() };
    assert_eq!(start("2026-10-25 02:30", repeated(RepeatedHour::Earlier)), "2026-10-25T00:30:00Z");
    assert_eq!(start("2026-10-25 02:30", repeated(RepeatedHour::Later)), "2026-10-25T01:30:00Z");
    let gpus = |mark| {
        job_word(3, ["2026-03-14", "1", "1,250"], &Options { decimal: Some(mark), ..Options::default() }).unwrap()
    };
    assert_eq!([gpus(DecimalMark::Point), gpus(DecimalMark::Comma)], ["1250", "1.25"]);
}

#[test]
fn a_file_whose_shape_is_wrong_is_refused_with_the_cause() {
    assert_error(jobs(CLEAN.replace("0.5", "0,5")), &["line 2", "beyond the header's 5 columns"]);
    assert_error(jobs(CLEAN.replace("H100", "\"H100")), &["line 2", "quote"]);
    assert_error(jobs(CLEAN.replace("H100", "\"H100").replace("A100", "\"A100\"")), &["line 2", "quote"]);
    assert_error(jobs(CLEAN.replace("gpus", "count")), &["line 1", "no column for gpus", "--map", "\"count\""]);
    assert_error(jobs(CLEAN.replace("model", "model,model")), &["columns 5 and 6"]);
    assert_error(jobs("tenant;start;duration;gpus;model\na;2026-03-14;3.600;1;m"), &["line 2", "ambiguous"]);
    assert_error(jobs("tenant,start,end,gpus,model\na,13/01/2026,01/14/2026,1,m"), &["line 2", "other way round"]);
    assert_error(jobs(CLEAN.replace(",A100\n", "")), &["line 3", "cut off"]);
    assert_error(jobs(CLEAN.replace("\nb,", "\n#N/A,")), &["line 3", "a spreadsheet's error"]);
    assert_error(jobs(" \n"), &["empty"]);
}

#[test]
fn a_tenant_called_total_is_a_job_and_is_never_skipped() {
    assert_eq!(jobs(CLEAN.replace("\nb,", "\nTotal,")).unwrap().len(), 2);
    assert_error(jobs(CLEAN.replace("\nb,", "\nTotal,").replace("1200", "-1")), &["line 3", "negative"]);
}

#[test]
fn names_that_look_alike_stay_apart_and_are_pointed_out() {
    let notes = |file: &str| parse(file.as_bytes(), &Options::default(), |_, _| {}).unwrap().notes;
    assert_eq!(notes(CLEAN), BTreeSet::new());
    let file = CLEAN.replace("\nb,", "\nZÜRICH-LAB.,");
    assert!(notes(&file).first().unwrap().contains("different tenants: \"ZÜRICH-LAB.\" and \"Zürich lab\""));
    assert!(jobs(file).unwrap()[1].starts_with("ZÜRICH-LAB. "));
}

#[test]
fn no_job_is_skipped_as_a_comment_and_no_comment_or_total_is_billed() {
    let header = "start,tenant,duration,gpus,model\n";
    for row in ["########,a,1,1,m", "#N/A,a,1,1,m", "# a, b,\"see ticket\n2026-03-14,a,1,1,m"] {
        assert_error(jobs(format!("{header}{row}\n")), &["line 2"]);
    }
    assert_error(jobs(CLEAN.replace("\nb,", "\n# b,")), &["line 3", "comment or a job"]);
    let options = Options { sources: vec![(Field::Start, Source::Value("2026-03-01".into()))], ..Options::default() };
    assert_error(
        jobs_with("tenant,duration,gpus,model\na,1,1,m\nTotal,1,1,m", &options),
        &["line 3", "total or a job"],
    );
}

#[test]
fn a_date_alone_is_the_days_first_instant_even_where_midnight_is_skipped() {
    let options = Options { zone: "America/Santiago".parse().unwrap(), ..Options::default() };
    assert_eq!(job_word(1, ["2026-09-06", "1", "1"], &options).unwrap(), "2026-09-06T04:00:00Z");
}

#[test]
fn what_was_assumed_is_noted() {
    let file = b"tenant;start;duration;gpus;model\na;01.02.2026;3,600;1;m";
    let options = Options { duration_unit: Some(DurationUnit::Hours), ..Options::default() };
    let notes = format!("{:?}", parse(file, &options, |_, _| {}).unwrap().notes);
    assert!(["day first", "as hours", "a decimal one"].iter().all(|note| notes.contains(note)), "{notes}");
    assert_eq!(jobs_with(file, &options).unwrap(), ["a 2026-02-01T00:00:00Z 12960 1 m"]);
}

#[test]
fn a_file_is_the_same_file_whatever_its_line_ends() {
    let digest = |end| parse(CLEAN.replace('\n', end).as_bytes(), &Options::default(), |_, _| {}).unwrap().digest;
    assert_eq!([digest("\r\n"), digest("\r")], [digest("\n"); 2]);
}
