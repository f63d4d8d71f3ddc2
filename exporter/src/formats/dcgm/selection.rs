//! Parses dcgm-exporter's `--devices`, which chooses the GPUs and MIG instances that have series.

use std::ops::RangeInclusive;
use std::str::FromStr;

/// The devices that `--devices` selects. The default is all GPUs and all instances.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// The indexes of the GPUs that are wanted as a whole.
    gpus: Vec<RangeInclusive<u32>>,
    pub(crate) instances: bool,
}

impl Default for Selection {
    fn default() -> Self {
        Self { gpus: vec![0..=u32::MAX], instances: true }
    }
}

impl Selection {
    pub(crate) fn has_gpu(&self, index: u32) -> bool {
        self.gpus.iter().any(|range| range.contains(&index))
    }
}

fn range(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).filter(|(first, last)| first <= last);
    range.map(|(first, last)| first..=last).ok_or_else(|| format!("{text:?} is not a GPU index or a range such as 2-4"))
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut selection = Selection { gpus: Vec::new(), instances: false };
        for part in text.split('+').map(str::trim) {
            match part.split_once(':').map_or((part, None), |(letter, ids)| (letter, Some(ids))) {
                ("f" | "", None) => selection = Selection::default(),
                ("g", None) => selection.gpus.push(0..=u32::MAX),
                ("g", Some(ids)) => selection.gpus.extend(ids.split(',').map(range).collect::<Result<Vec<_>, _>>()?),
                ("i", None) => selection.instances = true,
                ("i", Some(_)) => {
                    return Err("only DCGM knows its numbers for instances; write i for all of them".into());
                }
                _ => return Err("expected f, g, g:INDEXES (such as g:0,2-4) or i, joined by + if need be".into()),
            }
        }
        Ok(selection)
    }
}
