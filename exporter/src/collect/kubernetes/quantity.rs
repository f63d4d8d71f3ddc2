//! Parses Kubernetes' notation for amounts, such as `8k`, `4Gi`, `1500m` and `1e3`.

const DECIMAL_SUFFIXES: [(&str, i32); 9] =
    [("n", -3), ("u", -2), ("m", -1), ("k", 1), ("M", 2), ("G", 3), ("T", 4), ("P", 5), ("E", 6)];
const BINARY_SUFFIXES: [(&str, i32); 6] = [("Ki", 1), ("Mi", 2), ("Gi", 3), ("Ti", 4), ("Pi", 5), ("Ei", 6)];

/// Returns `None` for text that is not an amount, and for a negative amount.
pub(super) fn parse(text: &str) -> Option<f64> {
    let scaled = |base: f64, suffixes: &[(&str, i32)]| {
        suffixes.iter().find_map(|&(suffix, power)| Some((text.strip_suffix(suffix)?, base.powi(power))))
    };
    let (number, factor) =
        scaled(1024.0, &BINARY_SUFFIXES).or_else(|| scaled(1000.0, &DECIMAL_SUFFIXES)).unwrap_or((text, 1.0));
    let value = number.parse::<f64>().ok()? * factor;
    (value.is_finite() && value >= 0.0).then_some(value)
}

/// Parses an amount of an extended resource, of which the API server allows no fractions.
pub(super) fn count(text: &str) -> Option<u64> {
    parse(text).map(|value| value.round() as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_notation_is_parsed_and_other_text_is_refused() {
        let amounts =
            [("8k", 8e3), ("10Ki", 10_240.0), ("1.5Gi", 1_610_612_736.0), ("1e3", 1e3), ("1E", 1e18), ("0", 0.0)];
        for (text, value) in amounts {
            assert_eq!(super::parse(text), Some(value), "{text}");
        }
        assert_eq!(super::count("2000m"), Some(2));
        for text in ["", "Gi", "-1", "4GB", "inf", "NaN", "1e999"] {
            assert_eq!(super::parse(text), None, "{text}");
        }
    }
}
