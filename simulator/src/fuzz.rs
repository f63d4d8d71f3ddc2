//! Seeded fuzzing: valid inputs, damaged in the ways that break parsers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Multiplies every test's number of cases.
pub const SCALE_VARIABLE: &str = "GPULEDGER_FUZZ";

const WORDS: &[&str] = &[
    "\0", "\n", "\r", "\r\n", "\t", " ", "\"", "\\", ",", ";", "|", ":", "/", "..", ".", "-", "+", "=", "#", "%", "[",
    "]", "{", "}", "_", "é", "İ", "٣", "😀", "\u{feff}", "\u{a0}", "\u{2212}", "\u{1b}", "null", "NaN", "inf", "T",
    "Z", "K", "G",
];
const NUMBERS: &str = "0 -1 00 0.5 60 9999 1e308 1e-400 2147483648 4294967295 4294967296 9223372036854775807 \
    -9223372036854775808 18446744073709551615 79228162514264337593543950335 0.0000000000000000000000000001 \
    170141183460469231731687303715884105727";
const INTEGERS: [i64; 10] = [0, 1, -1, 8, 255, 1 << 20, i32::MAX as i64, 1 << 40, i64::MAX, i64::MIN];

fn pick<T: Copy>(random: &mut ChaCha8Rng, all: &[T]) -> T {
    all[random.random_range(0..all.len())]
}

fn damage(bytes: &mut Vec<u8>, samples: &[&[u8]], random: &mut ChaCha8Rng) {
    let at = random.random_range(0..=bytes.len());
    let end = (at + (1 << random.random_range(0..7))).min(bytes.len());
    let (range, new): (_, Vec<u8>) = match random.random_range(0..12) {
        0 => (at..end, Vec::new()),
        1 if random.random_ratio(1, 3) => (at..bytes.len(), Vec::new()),
        2 => (at..at, bytes[at..end].repeat(1 << random.random_range(0..7))),
        3 | 4 => (at..at, pick(random, WORDS).into()),
        5 => {
            let other = pick(random, samples);
            let from = random.random_range(0..=other.len());
            (at..end, other[from..].iter().copied().take(random.random_range(1..40)).collect())
        }
        6..=8 => {
            let first = (at..bytes.len()).find(|&index| bytes[index].is_ascii_digit()).unwrap_or(at);
            let digits = bytes[first..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let numbers: Vec<&str> = NUMBERS.split(' ').collect();
            (first..first + digits, pick(random, &numbers).into())
        }
        // These two keep the length, so that a binary format's offsets stay right.
        9 => {
            let width = pick(random, &[4, 8]);
            let first = at / width * width;
            let range = first..(first + width).min(bytes.len());
            (range.clone(), pick(random, &INTEGERS).to_le_bytes()[..range.len()].into())
        }
        _ => {
            let range = at..(at + 1).min(bytes.len());
            (range.clone(), bytes[range].iter().map(|byte| byte ^ (1 << random.random_range(0..8))).collect())
        }
    };
    bytes.splice(range, new);
}

/// Calls `accepts` with `cases` damaged forms of `samples`.
///
/// `accepts` runs the parser, asserts whatever must hold of its result, and returns whether the parser accepted the
/// input. The samples themselves must be accepted. Of the damaged forms, some must be accepted and some refused.
pub fn fuzz(samples: &[impl AsRef<[u8]>], cases: u64, mut accepts: impl FnMut(&[u8]) -> bool) {
    let samples: Vec<&[u8]> = samples.iter().map(AsRef::as_ref).collect();
    for sample in &samples {
        assert!(accepts(sample), "refused: {}", sample.escape_ascii());
    }

    let scale = std::env::var(SCALE_VARIABLE).map_or(1, |text| text.parse().expect("the scale is a whole number"));
    let cases = cases * scale;
    let mut accepted = 0;
    for case in 0..cases {
        let mut random = ChaCha8Rng::seed_from_u64(case);
        let mut input = pick(&mut random, &samples).to_vec();
        for _ in 0..pick(&mut random, &[1, 1, 1, 2, 2, 3, 6]) {
            damage(&mut input, &samples, &mut random);
        }
        match catch_unwind(AssertUnwindSafe(|| accepts(&input))) {
            Ok(was_accepted) => accepted += u64::from(was_accepted),
            Err(_) => panic!("case {case} fails: {}", input[..input.len().min(2_000)].escape_ascii()),
        }
    }
    println!("{accepted} of {cases} cases were accepted");
    assert!((1..cases).contains(&accepted), "{accepted} of {cases} cases were accepted, so they show nothing");
}
