//! GPUs that are bound to vfio-pci for VMs. NVML cannot see them, so they are found in sysfs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::ids::{Digest, GpuUuid};
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::{DeviceFacts, VFIO};
use gpuledger_node::input::reading::{Activity, Board, Layout, Process, ProcessId, Reading, Users};

use super::pci::{self, PciDevice};
use crate::system::state_file::StateFile;

const NVIDIA: &str = "10de";

/// The driver's names, which rates match, by PCI device id.
const MODELS: [(&str, &str); 17] = [
    ("1eb8", "Tesla T4"),
    ("20b0", "NVIDIA A100-SXM4-40GB"),
    ("20b2", "NVIDIA A100-SXM4-80GB"),
    ("20b5", "NVIDIA A100 80GB PCIe"),
    ("20b7", "NVIDIA A30"),
    ("20f1", "NVIDIA A100-PCIE-40GB"),
    ("2235", "NVIDIA A40"),
    ("2236", "NVIDIA A10"),
    ("2321", "NVIDIA H100 NVL"),
    ("2330", "NVIDIA H100 80GB HBM3"),
    ("2331", "NVIDIA H100 PCIe"),
    ("2335", "NVIDIA H200"),
    ("233b", "NVIDIA H200 NVL"),
    ("26b5", "NVIDIA L40"),
    ("26b9", "NVIDIA L40S"),
    ("27b8", "NVIDIA L4"),
    ("2901", "NVIDIA B200"),
];

#[derive(Clone, Debug)]
pub struct BoundGpu {
    address: String,
    device_id: String,
    numa_node: Option<u32>,
    iommu_group: Option<u32>,
    /// vfio-pci enables a device while a VM has it open.
    open: Option<bool>,
}

/// The addresses of NVIDIA's display and 3D controllers, whatever their driver. A virtual function is
/// a part of another, and NVSwitches and audio functions are of other classes.
pub fn gpu_addresses(sys_root: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(pci::devices_folder(sys_root)).into_iter().flatten().flatten();
    let is_gpu = |address: &String| {
        let device = PciDevice::new(sys_root, address);
        device.value("vendor").as_deref() == Some(NVIDIA)
            && device.value("class").is_some_and(|class| class.starts_with("03"))
            && device.link("physfn").is_none()
    };
    entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_gpu).collect()
}

/// Those of `addresses` that vfio-pci, or a variant of it, has now.
pub fn bound(sys_root: &Path, addresses: &[String]) -> Vec<BoundGpu> {
    let bound = |address: &String| {
        let device = PciDevice::new(sys_root, address);
        device.link("driver").filter(|driver| driver.replace('_', "-").ends_with("vfio-pci"))?;
        Some(BoundGpu {
            address: address.clone(),
            device_id: device.value("device").unwrap_or_default(),
            numa_node: device.numa_node(),
            iommu_group: device.link("iommu_group").and_then(|group| group.parse().ok()),
            open: device.value("enable").map(|count| count != "0"),
        })
    };
    addresses.iter().filter_map(bound).collect()
}

/// Those of `addresses` that NVIDIA's driver has now.
pub fn with_nvidia(sys_root: &Path, addresses: &[String]) -> Vec<String> {
    let driver = |address: &String| PciDevice::new(sys_root, address).link("driver");
    addresses.iter().filter(|address| driver(address).as_deref() == Some("nvidia")).cloned().collect()
}

/// Gives a GPU one identity, whichever driver has it, so that it is one device in the ledger.
pub(crate) struct Identities {
    /// What NVML last showed at each address, or else its stand-in.
    seen: BTreeMap<String, Device>,
    memo: StateFile<BTreeMap<String, Device>>,
    bound: Vec<String>,
}

impl Identities {
    pub fn open(state_dir: Option<&Path>) -> Self {
        let (memo, seen) = StateFile::open(state_dir, "addresses");
        Self { seen, memo, bound: Vec::new() }
    }

    /// Takes note of a reading from NVML. Returns false if vfio has that GPU, which NVML then calls lost.
    pub fn admit(&mut self, reading: &Reading) -> bool {
        let Some(address) = &reading.facts.pci_address else { return true };
        if self.seen.get(address) != Some(&reading.device) {
            self.seen.retain(|_, device| device.uuid != reading.device.uuid);
            self.seen.insert(address.clone(), reading.device.clone());
            self.memo.save(&self.seen);
        }
        !self.bound.contains(address)
    }

    pub fn readings(&mut self, gpus: &[BoundGpu], uptime_ms: i64, node: &str, config: &Config) -> Vec<Reading> {
        self.bound = gpus.iter().map(|gpu| gpu.address.clone()).collect();
        for gpu in gpus {
            let stand_in = || Device { uuid: stand_in_id(&config.cluster, node, &gpu.address), model: "".into() };
            self.seen.entry(gpu.address.clone()).or_insert_with(stand_in);
        }
        self.memo.save(&self.seen);
        let reading = |gpu: &BoundGpu| {
            let mut device = self.seen[&gpu.address].clone();
            if device.model.is_empty() {
                device.model = model(&gpu.device_id, config).into();
            }
            let facts = DeviceFacts {
                pci_address: Some(gpu.address.clone()),
                numa_node: gpu.numa_node,
                iommu_group: gpu.iommu_group,
                virtualization: Some(VFIO.to_owned()),
                ..DeviceFacts::default()
            };
            let vm = || Process::new(ProcessId::UNSEEN, Arc::new(Owner::unknown()));
            let users =
                Users { processes: gpu.open.map(|open| open.then(vm).into_iter().collect()), ..Users::default() };
            let layout = Layout::Whole { memory: None, activity: Activity::default(), users };
            Reading {
                device,
                facts: facts.into(),
                uptime_ms,
                board: Some(Board { energy_mj: None, power_mw: None, layout }),
                telemetry: Default::default(),
            }
        };
        gpus.iter().map(reading).collect()
    }
}

/// For a GPU that only a VM's driver has ever seen.
fn stand_in_id(cluster: &str, node: &str, address: &str) -> GpuUuid {
    let place = Digest::of(serde_json::json!([cluster, node]).to_string().as_bytes());
    GpuUuid::new(&format!("PCI-{}-{address}", &place.to_string()[..16]))
}

fn model(device_id: &str, config: &Config) -> String {
    let mut configured = config.passthrough.models.iter().map(|(id, model)| (id.trim_start_matches("0x"), &**model));
    let known = configured.by_ref().chain(MODELS).find(|(id, _)| id.eq_ignore_ascii_case(device_id));
    known.map_or_else(|| format!("NVIDIA {NVIDIA}:{device_id}"), |(_, model)| model.chars().take(128).collect())
}
