//! What is known about MIG profiles when there is no device to ask, as in an import.

use crate::units::Parts;

/// A model of GPU that supports MIG.
struct Board {
    /// The words that the model's name must all contain.
    name_words: &'static [&'static str],
    compute_slices: u64,
    /// The profiles that are smaller than the whole device, each with its usable MiB.
    profiles: &'static [(&'static str, u32)],
}

/// The first board that matches a name is used.
const BOARDS: [Board; 8] = [
    Board {
        name_words: &["a100", "40gb"],
        compute_slices: 7,
        profiles: &[
            ("1g.5gb", 4_864),
            ("1g.10gb", 9_856),
            ("2g.10gb", 9_856),
            ("3g.20gb", 19_968),
            ("4g.20gb", 19_968),
        ],
    },
    Board {
        name_words: &["a100", "80gb"],
        compute_slices: 7,
        profiles: &[
            ("1g.10gb", 9_856),
            ("1g.20gb", 19_968),
            ("2g.20gb", 19_968),
            ("3g.40gb", 40_192),
            ("4g.40gb", 40_192),
        ],
    },
    Board { name_words: &["h100", "nvl"], compute_slices: 7, profiles: &[] },
    Board {
        name_words: &["h100"],
        compute_slices: 7,
        profiles: &[
            ("1g.10gb", 9_984),
            ("1g.20gb", 20_096),
            ("2g.20gb", 20_096),
            ("3g.40gb", 40_448),
            ("4g.40gb", 40_448),
        ],
    },
    Board {
        name_words: &["h200"],
        compute_slices: 7,
        profiles: &[
            ("1g.18gb", 16_384),
            ("1g.35gb", 33_280),
            ("2g.35gb", 33_280),
            ("3g.71gb", 71_424),
            ("4g.71gb", 71_424),
        ],
    },
    Board {
        name_words: &["b200"],
        compute_slices: 7,
        profiles: &[("1g.23gb", 20_992), ("1g.45gb", 45_312), ("2g.45gb", 45_312)],
    },
    Board { name_words: &["a30"], compute_slices: 4, profiles: &[("1g.6gb", 5_836), ("2g.12gb", 11_672)] },
    Board {
        name_words: &["rtx", "pro", "6000"],
        compute_slices: 4,
        profiles: &[("1g.24gb", 24_192), ("2g.48gb", 48_512)],
    },
];

/// Only boards with four compute slices have these profiles.
const FOUR_SLICE_PROFILES: [&str; 4] = ["1g.6gb", "2g.12gb", "4g.24gb", "4g.96gb"];

fn board(model: &str) -> Option<&'static Board> {
    let model = model.to_ascii_lowercase();
    let words: Vec<&str> = model.split(|character: char| !character.is_ascii_alphanumeric()).collect();
    BOARDS.iter().find(|board| board.name_words.iter().all(|word| words.contains(word)))
}

/// Returns the share of a device's compute slices that a profile such as `3g.40gb` or `1c.3g.40gb` has, or `None` if
/// `profile` is not a profile of this model.
pub fn weight(model: &str, profile: &str) -> Option<Parts> {
    let slices: u64 = profile.split('.').next()?.strip_suffix(['g', 'c'])?.parse().ok()?;
    let device_slices = match board(model) {
        Some(board) => board.compute_slices,
        None if FOUR_SLICE_PROFILES.iter().any(|name| profile.contains(name)) => 4,
        None => 7,
    };
    (1..=device_slices).contains(&slices).then(|| Parts(Parts::DEVICE.0 / device_slices * slices))
}

/// Returns the name and the usable MiB of each profile that is smaller than the whole device, the smallest first.
pub fn profiles(model: &str) -> &'static [(&'static str, u32)] {
    board(model).map_or(&[], |board| board.profiles)
}
