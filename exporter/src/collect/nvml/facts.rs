//! Reads the facts that seldom change: a device's PCI address, its NVLink peers, its modes and its versions.

use std::collections::BTreeSet;

use gpuledger_model::wire::report::DeviceFacts;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::GpuVirtualizationMode as Mode;

use super::calls::Abort;
use super::device::DeviceReader;
use super::{links, raw};
use crate::collect::pci::{self, PciDevice};

impl<'driver> DeviceReader<'driver> {
    /// A fact that the driver fails to give keeps its earlier value.
    pub(super) fn read_facts(&mut self, handle: &Device<'driver>) -> Result<DeviceFacts, Abort> {
        let calls = &mut self.calls;
        let earlier = DeviceFacts::clone(&self.facts);
        let pci_address = calls.optional("pci", handle.pci_info())?.and_then(|info| pci::address(&info.bus_id));
        let pci_address = pci_address.or(earlier.pci_address);
        let virtualization = calls.optional("virtualization", handle.virtualization_mode())?.map(|mode| match mode {
            Mode::Bare => "none",
            Mode::PassThrough => "passthrough",
            Mode::Vgpu => "vgpu",
            Mode::HostVgpu => "host_vgpu",
            Mode::HostVsga => "host_vsga",
        });
        let confidential = calls.optional("confidential_compute", raw::confidential_compute(handle))?;

        let mut link_peers = BTreeSet::new();
        for (link, is_up) in links::read_states(calls, handle)? {
            if is_up {
                let link = handle.link_wrapper_for(link);
                // Some drivers give no address for a switch. All of a node's switches are one domain.
                let peer =
                    calls.optional("nvlink", link.remote_pci_info())?.and_then(|info| pci::address(&info.bus_id));
                link_peers.insert(peer.unwrap_or_else(|| "switch".to_owned()));
            }
        }

        let non_empty = |text: Option<String>| text.filter(|text| !text.is_empty());
        let gsp = non_empty(calls.optional("firmware", handle.gsp_firmware_version())?);
        Ok(DeviceFacts {
            numa_node: pci_address.as_ref().and_then(|address| PciDevice::new(&self.sys_root, address).numa_node()),
            pci_address,
            virtualization: virtualization.map(str::to_owned).or(earlier.virtualization),
            confidential_compute: confidential.map(str::to_owned).or(earlier.confidential_compute),
            driver_version: self.driver.version.clone(),
            firmware_version: non_empty(calls.optional("firmware", handle.vbios_version())?)
                .or(earlier.firmware_version),
            gsp_firmware_version: gsp.or(earlier.gsp_firmware_version),
            index: Some(self.index),
            minor: calls.optional("minor_number", handle.minor_number())?.or(earlier.minor),
            iommu_group: None,
            fabric: calls.optional("fabric", raw::fabric(handle))?.unwrap_or(earlier.fabric),
            link_peers,
        })
    }
}
