//! Meters the GPUs that are bound to vfio-pci for VMs.
//!
//! NVML cannot see such a GPU, so it is found in sysfs, which shows only its PCI address and device id and whether a
//! VM has it open. Its UUID and model are those that NVML last showed at that address. A GPU that NVML has never
//! shown gets a placeholder id and a model from a table.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use gpuledger_model::config::Config;
use gpuledger_model::ids::{Digest, GpuUuid};
use gpuledger_model::usage::record::Owner;
use gpuledger_model::usage::span::Device;
use gpuledger_model::wire::report::{DeviceFacts, VFIO};
use gpuledger_node::input::reading::{Activity, Board, Layout, Process, ProcessId, Reading, SliceUsers};

use super::pci::{self, PciDevice};
use crate::system::state_file::StateFile;

const NVIDIA: &str = "10de";

/// The driver's model names, which rates are matched against, by PCI device id.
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

/// A GPU that is bound to vfio-pci.
#[derive(Clone, Debug)]
pub struct BoundGpu {
    address: String,
    device_id: String,
    numa_node: Option<u32>,
    iommu_group: Option<u32>,
    /// vfio-pci enables a device while a VM has it open.
    open: Option<bool>,
}

/// Returns the addresses of NVIDIA's display and 3D controllers, whatever their driver. Virtual functions are left out
/// as parts of another device. NVSwitches and audio functions are of other PCI classes.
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

/// Returns the GPUs among `addresses` that are bound to vfio-pci, or to a variant of it.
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

/// Returns the `addresses` that are bound to NVIDIA's driver.
pub fn with_nvidia(sys_root: &Path, addresses: &[String]) -> Vec<String> {
    let driver = |address: &String| PciDevice::new(sys_root, address).link("driver");
    addresses.iter().filter(|address| driver(address).as_deref() == Some("nvidia")).cloned().collect()
}

/// Gives a GPU one identity, whichever driver has it, so that it is one device in the ledger.
pub(crate) struct Identities {
    /// The device that NVML last showed at each address, or else a placeholder.
    seen: BTreeMap<String, Device>,
    state_file: StateFile<BTreeMap<String, Device>>,
    bound: Vec<String>,
}

impl Identities {
    pub fn open(state_dir: Option<&Path>) -> Self {
        let (state_file, seen) = StateFile::open(state_dir, "addresses");
        Self { seen, state_file, bound: Vec::new() }
    }

    /// Remembers the identity in a reading from NVML. Returns false if the reading must be dropped because vfio has
    /// that GPU, which NVML then reports as lost.
    pub fn admit(&mut self, reading: &Reading) -> bool {
        let Some(address) = &reading.facts.pci_address else { return true };
        if self.seen.get(address) != Some(&reading.device) {
            self.seen.retain(|_, device| device.uuid != reading.device.uuid);
            self.seen.insert(address.clone(), reading.device.clone());
            self.state_file.save(&self.seen);
        }
        !self.bound.contains(address)
    }

    /// Makes a reading for each GPU that is bound to vfio. An open GPU has one unknown process, which is its VM.
    pub fn readings(&mut self, gpus: &[BoundGpu], uptime_ms: i64, node: &str, config: &Config) -> Vec<Reading> {
        self.bound = gpus.iter().map(|gpu| gpu.address.clone()).collect();
        for gpu in gpus {
            let placeholder = || Device { uuid: placeholder_id(&config.cluster, node, &gpu.address), model: "".into() };
            self.seen.entry(gpu.address.clone()).or_insert_with(placeholder);
        }
        self.state_file.save(&self.seen);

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
            let users = SliceUsers {
                processes: gpu.open.map(|open| open.then(vm).into_iter().collect()),
                ..SliceUsers::default()
            };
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

/// Makes a stable id for a GPU whose UUID only a VM's driver has ever seen.
fn placeholder_id(cluster: &str, node: &str, address: &str) -> GpuUuid {
    let node_digest = Digest::sha256(serde_json::json!([cluster, node]).to_string().as_bytes());
    GpuUuid::new(&format!("PCI-{}-{address}", &node_digest.to_string()[..16]))
}

fn model(device_id: &str, config: &Config) -> String {
    let mut configured = config.passthrough.models.iter().map(|(id, model)| (id.trim_start_matches("0x"), &**model));
    let known = configured.by_ref().chain(MODELS).find(|(id, _)| id.eq_ignore_ascii_case(device_id));
    known.map_or_else(|| format!("NVIDIA {NVIDIA}:{device_id}"), |(_, model)| model.chars().take(128).collect())
}
