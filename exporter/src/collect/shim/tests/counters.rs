//! What the reader makes of counter pages, good and bad.

use gpuledger_node::input::launches::{Tick, Timing};
use gpuledger_node::input::limits::{MAX_KERNEL_NS, MAX_REPORTED_LAUNCHES};
use gpuledger_shim_pages::counters::{self, LAUNCHES, MIX, RING, RING_TICKS, TICK_WORDS, WORDS};
use gpuledger_simulator::fuzz::fuzz;

use crate::collect::shim::counters::{CounterReader, Fault, Gain, Snapshot};

const TICK_NS: u64 = 10_000_000;
const START_NS: u64 = 1_000_000_000_000;

fn time_of(ticks: u64) -> u64 {
    START_NS + ticks * TICK_NS
}

fn slot(tick: u64) -> usize {
    RING + tick as usize % RING_TICKS * TICK_WORDS
}

/// The page of a process that has made 3 launches, a burst of 2 ms and a wait of 1.5 µs before each of its ticks.
fn page_after(ticks: u64) -> Snapshot {
    let mut words = vec![0; WORDS];
    words[LAUNCHES] = 3 * ticks;
    words[MIX + 4] = 2 * ticks;
    words[MIX + 255] = ticks;
    for count in 1..=ticks {
        let tick = counters::Tick {
            at_ns: time_of(count),
            launches: 3 * count,
            burst_ns: 2_000_000 * count,
            burst_launches: 3 * count,
            held_ns: 1_500 * count,
            is_outstanding: Some(true),
            timing: Some(counters::Timing { key: 9, duration_ns: 700 }),
        };
        words[slot(count - 1)..][..TICK_WORDS].copy_from_slice(&tick.encode());
    }
    Snapshot { written_before: ticks, words: words.into_iter().map(u64::to_ne_bytes).collect(), written_after: ticks }
}

fn advance(reader: &mut CounterReader, snapshot: &Snapshot, ticks: u64) -> Result<Gain, Fault> {
    reader.advance(snapshot, time_of(ticks), time_of(ticks))
}

fn reader_after(ticks: u64) -> CounterReader {
    let mut reader = CounterReader::from_start(START_NS);
    advance(&mut reader, &page_after(ticks), ticks).unwrap();
    reader
}

/// Returns each tick's position in the process's life, with its launches.
fn outline(gain: &Gain) -> Vec<(u64, u32)> {
    gain.ticks.iter().map(|tick| ((tick.at_us as u64 * 1_000 - START_NS) / TICK_NS, tick.launches)).collect()
}

#[test]
fn a_sound_page_gives_what_was_added_since_the_last_read() {
    let tick = |at_us, held_us| Tick {
        at_us,
        launches: 3,
        burst_us: 2_000,
        burst_launches: 3,
        held_us,
        is_outstanding: Some(true),
        timing: Some(Timing { key: 9, duration_ns: 700 }),
    };
    let ticks = vec![tick(1_000_110_000, 1), tick(1_000_120_000, 2)];
    let expected = Gain { launches: 6, mix: vec![(4, 4), (255, 2)], ticks };
    assert_eq!(advance(&mut reader_after(10), &page_after(12), 12), Ok(expected));
}

#[test]
fn a_tick_after_the_reports_time_waits_for_the_next_report() {
    let mut reader = reader_after(10);
    assert_eq!(outline(&reader.advance(&page_after(12), time_of(11), time_of(12)).unwrap()), [(11, 3)]);
    assert_eq!(outline(&advance(&mut reader, &page_after(13), 13).unwrap()), [(12, 3), (13, 3)]);
}

#[test]
fn a_ring_that_was_overrun_or_torn_loses_ticks_and_no_launches() {
    let overrun = advance(&mut reader_after(10), &page_after(1_000), 1_000).unwrap();
    assert_eq!((overrun.launches, overrun.ticks.len()), (2_970, 511));
    assert_eq!(outline(&overrun)[..2], [(490, 1_440), (491, 3)]);

    // The shim writes 100 more ticks while the page is copied.
    let torn = Snapshot { written_before: 900, ..page_after(1_000) };
    let torn = outline(&advance(&mut reader_after(400), &torn, 1_000).unwrap());
    assert_eq!((torn[0], torn[torn.len() - 1]), ((490, 270), (900, 3)));

    let lapped = Snapshot { written_before: 20, ..page_after(1_000) };
    assert_eq!(advance(&mut reader_after(10), &lapped, 1_000).unwrap().ticks, []);

    let first = advance(&mut CounterReader::from_start(START_NS), &page_after(1_000), 1_000).unwrap();
    assert_eq!((first.launches, outline(&first)[0]), (3_000, (491, 3)));
}

#[test]
fn a_page_that_an_earlier_exporter_has_read_counts_only_from_now() {
    let mut reader = CounterReader::from_now(&page_after(10), time_of(10));
    let gain = advance(&mut reader, &page_after(13), 13).unwrap();
    assert_eq!((gain.launches, outline(&gain)), (9, vec![(12, 3), (13, 3)]));
}

#[test]
fn a_page_that_does_not_follow_from_the_last_counts_for_nothing() {
    let last = slot(11);
    for (index, value, expected) in [
        (LAUNCHES, 29, Fault::WentBack),
        (LAUNCHES, 1_000_000_000, Fault::Absurd),
        (MIX + 4, 19, Fault::WentBack),
        (MIX + 5, u64::MAX, Fault::Absurd),
        (last, time_of(11) - 1, Fault::OutOfOrder),
        (last, time_of(12) + 1, Fault::InTheFuture),
        (last + 1, 32, Fault::WentBack),
        (last + 1, u64::MAX, Fault::Absurd),
        (last + 2, 0, Fault::WentBack),
        (last + 3, 1 << 50, Fault::Absurd),
        (last + 4, 1 << 50, Fault::Absurd),
        (last + 7, MAX_KERNEL_NS + 1, Fault::Absurd),
    ] {
        let mut page = page_after(12);
        page.words[index] = u64::to_ne_bytes(value);
        assert_eq!(advance(&mut reader_after(10), &page, 12), Err(expected), "word {index}");
    }
    for (written_before, written_after, expected) in
        [(9, 9, Fault::WentBack), (12, 11, Fault::WentBack), (400, 400, Fault::Absurd), (!0, !0, Fault::Absurd)]
    {
        let page = Snapshot { written_before, written_after, ..page_after(12) };
        assert_eq!(advance(&mut reader_after(10), &page, 12), Err(expected), "{written_before}");
    }
}

#[test]
fn counting_goes_on_after_a_fault() {
    let mut reader = reader_after(10);
    let mut page = page_after(12);
    page.words[slot(11)] = [0xff; 8];
    assert!(advance(&mut reader, &page, 12).is_err());
    let gain = advance(&mut reader, &page_after(15), 15).unwrap();
    assert_eq!((gain.launches, outline(&gain)), (9, vec![(14, 3), (15, 3)]));
}

#[test]
fn fuzzed_counter_pages_give_only_bounded_counts_and_ticks_in_order() {
    let ticks = [8, 16, 24];
    let used_words = slot(24);
    let sample = ticks.map(|ticks| {
        let mut words = page_after(ticks).words;
        words[counters::TICKS_WRITTEN] = ticks.to_ne_bytes();
        words[..used_words].concat()
    });
    fuzz(&[sample.concat()], 1_500, |bytes| {
        let mut reader = CounterReader::from_start(START_NS);
        let mut latest_us = 0;
        let mut is_accepted = true;
        for (bytes, ticks) in bytes.chunks(used_words * 8).zip(ticks) {
            let mut words = vec![[0; 8]; WORDS];
            words.as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
            let written = u64::from_ne_bytes(words[counters::TICKS_WRITTEN]);
            let page = Snapshot { written_before: written, words, written_after: written };
            let Ok(gain) = advance(&mut reader, &page, ticks) else {
                is_accepted = false;
                continue;
            };
            assert!(gain.launches <= MAX_REPORTED_LAUNCHES && gain.ticks.len() < RING_TICKS);
            assert!(gain.mix.iter().all(|(_, launches)| (1..=MAX_REPORTED_LAUNCHES).contains(launches)));
            for tick in gain.ticks {
                assert!((latest_us..=time_of(ticks) as i64 / 1_000).contains(&tick.at_us));
                assert!(tick.timing.is_none_or(|timing| (1..=MAX_KERNEL_NS).contains(&timing.duration_ns)));
                latest_us = tick.at_us;
            }
        }
        is_accepted
    });
}
