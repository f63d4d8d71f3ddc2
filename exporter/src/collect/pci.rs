//! Reads PCI devices in sysfs.

use std::path::{Path, PathBuf};

/// Normalises an address to the form that sysfs uses. NVML writes eight digits for the domain, and capitals.
pub fn address(text: &str) -> Option<String> {
    let [domain, bus, slot] = text.split(':').collect::<Vec<_>>()[..] else { return None };
    let (device, function) = slot.split_once('.')?;
    let [domain, bus, device, function] = [domain, bus, device, function].map(|hex| u32::from_str_radix(hex, 16).ok());
    Some(format!("{:04x}:{:02x}:{:02x}.{:x}", domain?, bus?, device?, function?))
}

pub fn devices_folder(sys_root: &Path) -> PathBuf {
    sys_root.join("bus/pci/devices")
}

/// A PCI device's folder in sysfs.
pub struct PciDevice(PathBuf);

impl PciDevice {
    pub fn new(sys_root: &Path, address: &str) -> Self {
        Self(devices_folder(sys_root).join(address))
    }

    /// A file's content, without the `0x` of a number.
    pub fn value(&self, name: &str) -> Option<String> {
        Some(std::fs::read_to_string(self.0.join(name)).ok()?.trim().trim_start_matches("0x").to_owned())
    }

    /// The name of what a link such as `driver` points at.
    pub fn link(&self, name: &str) -> Option<String> {
        Some(std::fs::read_link(self.0.join(name)).ok()?.file_name()?.to_str()?.to_owned())
    }

    /// Returns `None` where the firmware does not say, for which the kernel writes -1.
    pub fn numa_node(&self) -> Option<u32> {
        self.value("numa_node")?.parse().ok()
    }
}
