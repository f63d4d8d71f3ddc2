//! What is known of MIG profiles without a device to ask.

use crate::units::Parts;

/// The words of a model's name, its compute slices, and its profiles below the whole with their usable MiB.
type Board = (&'static [&'static str], u64, &'static [(&'static str, u32)]);

/// The first that fits a name counts.
const BOARDS: [Board; 8] = [
    (
        &["a100", "40gb"],
        7,
        &[("1g.5gb", 4_864), ("1g.10gb", 9_856), ("2g.10gb", 9_856), ("3g.20gb", 19_968), ("4g.20gb", 19_968)],
    ),
    (
        &["a100", "80gb"],
        7,
        &[("1g.10gb", 9_856), ("1g.20gb", 19_968), ("2g.20gb", 19_968), ("3g.40gb", 40_192), ("4g.40gb", 40_192)],
    ),
    (&["h100", "nvl"], 7, &[]),
    (
        &["h100"],
        7,
        &[("1g.10gb", 9_984), ("1g.20gb", 20_096), ("2g.20gb", 20_096), ("3g.40gb", 40_448), ("4g.40gb", 40_448)],
    ),
    (
        &["h200"],
        7,
        &[("1g.18gb", 16_384), ("1g.35gb", 33_280), ("2g.35gb", 33_280), ("3g.71gb", 71_424), ("4g.71gb", 71_424)],
    ),
    (&["b200"], 7, &[("1g.23gb", 20_992), ("1g.45gb", 45_312), ("2g.45gb", 45_312)]),
    (&["a30"], 4, &[("1g.6gb", 5_836), ("2g.12gb", 11_672)]),
    (&["rtx", "pro", "6000"], 4, &[("1g.24gb", 24_192), ("2g.48gb", 48_512)]),
];

fn board(model: &str) -> Option<&'static Board> {
    let model = model.to_ascii_lowercase();
    let words: Vec<&str> = model.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    BOARDS.iter().find(|board| board.0.iter().all(|word| words.contains(word)))
}

/// A profile's compute slices over its device's: `3g.40gb`, or `1c.3g.40gb`. `None` if it is no profile.
pub fn weight(model: &str, profile: &str) -> Option<Parts> {
    let slices: u64 = profile.split('.').next()?.strip_suffix(['g', 'c'])?.parse().ok()?;
    let only_on_four = ["1g.6gb", "2g.12gb", "4g.24gb", "4g.96gb"].iter().any(|own| profile.contains(own));
    let whole = board(model).map_or(if only_on_four { 4 } else { 7 }, |board| board.1);
    (1..=whole).contains(&slices).then(|| Parts(Parts::DEVICE.0 / whole * slices))
}

/// Those below the whole, the smallest first, with their usable MiB.
pub fn profiles(model: &str) -> &'static [(&'static str, u32)] {
    board(model).map_or(&[], |board| board.2)
}
