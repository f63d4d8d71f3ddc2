//! Infers a GPU's model and MIG profile from the name of its GRES type. Each site chooses these names freely.

const MIG_MODELS: [&str; 5] = ["a100", "a30", "h100", "h200", "b200"];
/// The memory sizes that a MIG instance can have, and that no whole GPU of those models has.
const INSTANCE_GIGABYTES: [&str; 11] = ["5", "6", "10", "12", "18", "20", "23", "35", "45", "47", "71"];

fn can_have_mig(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    MIG_MODELS.iter().any(|name| model.contains(name))
}

/// Returns the profile as the driver would name it, if the text is one such as `1g.10gb`, `1c.3g.40gb`, `1g10gb` or
/// `3g`.
fn as_profile(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    match text.as_bytes() {
        [b'1'..=b'7', b'g'] => Some(text),
        [b'1'..=b'7', b'g' | b'c', b'.', ..] if text.contains("gb") => Some(text),
        [b'1'..=b'7', b'g', ..] if text.contains("gb") && text.len() > 4 => {
            Some(format!("{}.{}", &text[..2], text[2..].trim_start_matches(['_', '-'])))
        }
        _ => None,
    }
}

/// Splits a type into a model and a MIG profile, either of which may be empty: `a100`, `1g.10gb` or
/// `nvidia_a100_80gb_pcie_1g.10gb`.
pub(super) fn model_and_profile(name: &str) -> (&str, String) {
    let word_starts = std::iter::once(0).chain(name.match_indices(['_', '-', '.']).map(|(index, _)| index + 1));
    for start in word_starts {
        let Some(profile) = as_profile(&name[start..]) else { continue };
        let model = &name[..start.saturating_sub(1)];
        // After a model that has no MIG, a short word such as `4g` is its memory.
        if profile.len() > 2 || model.is_empty() || can_have_mig(model) {
            return (model, profile);
        }
    }
    (name, String::new())
}

/// Returns whether a name without a profile may still mean a MIG instance: `big.2`, `a100_mig`, `big_2g` or
/// `a100_10gb`.
pub(super) fn hints_at_mig(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).collect();
    let names_a_model = words[0].contains(|character: char| character.is_ascii_digit()) || words.len() > 2;
    let is_hint = |word: &&str| {
        let gigabytes = word.trim_end_matches("gb").trim_end_matches('g');
        let is_instance_memory =
            INSTANCE_GIGABYTES.contains(&gigabytes) || (gigabytes == "40" && !name.contains("a100"));
        match word.as_bytes() {
            [b'1'..=b'7', b'g', b'0'..=b'9', ..] => true,
            [b'1'..=b'7', b'g'] => !names_a_model || can_have_mig(&name),
            _ => word.contains("mig") || word.starts_with("slice") || (is_instance_memory && can_have_mig(&name)),
        }
    };
    let has_numbered_part =
        name.split('.').skip(1).any(|part| part.starts_with(|character: char| character.is_ascii_digit()));
    has_numbered_part || words.iter().any(is_hint)
}

#[cfg(test)]
mod tests {
    use super::hints_at_mig;

    #[test]
    fn a_name_hints_at_mig_only_where_a_whole_gpu_would_not_have_it() {
        for name in
            ["big.2", "a100_mig", "mig-small", "big_2g", "a100_10gb", "h100-40", "3g20", "a100_1g.10", "a100_2g_x"]
        {
            assert!(hints_at_mig(name), "{name}");
        }
        for name in
            ["a100", "a100_40gb", "nvidia_h100_80gb_hbm3", "m10_4g", "rtx_2080_ti", "v100-32", "tesla", "k80_12gb"]
        {
            assert!(!hints_at_mig(name), "{name}");
        }
    }
}
