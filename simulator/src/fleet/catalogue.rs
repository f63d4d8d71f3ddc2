//! The GPU models that can be simulated, with the sizes that their drivers report.

use serde::{Deserialize, Serialize};

/// A GPU model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Model {
    H100,
    H200,
    A100,
    A30,
    A40,
    T4,
    GB10,
    GH200,
    /// A time-sliced vGPU, as its guest sees it.
    A40Vgpu,
    /// A MIG-backed vGPU, as its guest sees it.
    A100Vgpu,
}

/// Where a model's memory is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Dedicated,
    /// The GPU's memory is a NUMA node of the host, so the amount in use is the operating system's figure.
    NumaNode,
    /// The GPU uses the host's memory, and the driver gives no figure for the device.
    Unified,
}

/// The sizes and features of a model.
pub struct Spec {
    pub name: &'static str,
    pub memory_mib: u64,
    pub reserved_mib: u64,
    pub idle_watts: f64,
    pub peak_watts: f64,
    pub has_gpm: bool,
    pub memory_kind: MemoryKind,
    /// The GPU is a vGPU as its guest sees it, which has no power or energy readings.
    pub is_vgpu: bool,
    /// The MIG profiles, smallest first. A model without MIG has none.
    pub profiles: &'static [Profile],
}

/// A size of MIG GPU instance, such as `3g.40gb`.
pub struct Profile {
    pub name: &'static str,
    pub compute_slices: u32,
    pub sm_count: u32,
    pub memory_mib: u64,
}

const fn profile(name: &'static str, compute_slices: u32, sm_count: u32, memory_mib: u64) -> Profile {
    Profile { name, compute_slices, sm_count, memory_mib }
}

const H100: Spec = Spec {
    name: "NVIDIA H100 80GB HBM3",
    memory_mib: 81_559,
    reserved_mib: 479,
    idle_watts: 69.0,
    peak_watts: 630.0,
    has_gpm: true,
    memory_kind: MemoryKind::Dedicated,
    is_vgpu: false,
    profiles: &[
        profile("1g.10gb", 1, 16, 9_984),
        profile("1g.20gb", 1, 26, 20_096),
        profile("2g.20gb", 2, 32, 20_096),
        profile("3g.40gb", 3, 60, 40_448),
        profile("4g.40gb", 4, 64, 40_448),
        profile("7g.80gb", 7, 132, 81_152),
    ],
};

const H200: Spec = Spec {
    name: "NVIDIA H200",
    memory_mib: 143_771,
    idle_watts: 78.0,
    profiles: &[
        profile("1g.18gb", 1, 16, 16_384),
        profile("2g.35gb", 2, 32, 33_280),
        profile("3g.71gb", 3, 60, 71_424),
        profile("4g.71gb", 4, 64, 71_424),
        profile("7g.141gb", 7, 132, 143_360),
    ],
    ..H100
};

const A100: Spec = Spec {
    name: "NVIDIA A100-SXM4-80GB",
    memory_mib: 81_920,
    idle_watts: 60.0,
    peak_watts: 400.0,
    has_gpm: false,
    profiles: &[
        profile("1g.10gb", 1, 14, 9_856),
        profile("1g.20gb", 1, 14, 19_968),
        profile("2g.20gb", 2, 28, 19_968),
        profile("3g.40gb", 3, 42, 40_192),
        profile("4g.40gb", 4, 56, 40_192),
        profile("7g.80gb", 7, 98, 80_384),
    ],
    ..H100
};

const A30: Spec = Spec {
    name: "NVIDIA A30",
    memory_mib: 24_576,
    idle_watts: 30.0,
    peak_watts: 165.0,
    profiles: &[profile("1g.6gb", 1, 14, 5_836), profile("2g.12gb", 2, 28, 11_672), profile("4g.24gb", 4, 56, 23_344)],
    ..A100
};

const A40: Spec = Spec { name: "NVIDIA A40", memory_mib: 46_068, peak_watts: 300.0, profiles: &[], ..A30 };
const T4: Spec = Spec { name: "Tesla T4", memory_mib: 15_360, idle_watts: 10.0, peak_watts: 70.0, ..A40 };
const GB10: Spec = Spec { name: "NVIDIA GB10", memory_mib: 124_610, memory_kind: MemoryKind::Unified, ..T4 };
const GH200: Spec =
    Spec { name: "NVIDIA GH200 480GB", memory_mib: 97_871, memory_kind: MemoryKind::NumaNode, profiles: &[], ..H100 };
const A40_VGPU: Spec = Spec { name: "NVIDIA A40-12Q", memory_mib: 12_288, is_vgpu: true, ..A40 };
const A100_VGPU: Spec = Spec { name: "GRID A100D-3-40C", memory_mib: 40_960, is_vgpu: true, ..A100 };

impl Model {
    pub fn spec(self) -> &'static Spec {
        match self {
            Model::H100 => &H100,
            Model::H200 => &H200,
            Model::A100 => &A100,
            Model::A30 => &A30,
            Model::A40 => &A40,
            Model::T4 => &T4,
            Model::GB10 => &GB10,
            Model::GH200 => &GH200,
            Model::A40Vgpu => &A40_VGPU,
            Model::A100Vgpu => &A100_VGPU,
        }
    }
}

impl Spec {
    /// Returns how many MIG compute slices the model has, which is 0 for a model without MIG.
    pub fn compute_slices(&self) -> u32 {
        self.profiles.last().map_or(0, |largest| largest.compute_slices)
    }

    /// # Panics
    /// If the model has no such profile, which is a mistake in the scenario.
    pub fn profile(&self, name: &str) -> &'static Profile {
        let found = self.profiles.iter().find(|profile| profile.name == name);
        found.unwrap_or_else(|| panic!("{} has no MIG profile {name}", self.name))
    }
}
