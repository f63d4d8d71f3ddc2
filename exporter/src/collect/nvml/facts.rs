//! Reads what seldom changes about a device: where it sits, what it is linked to, and what it runs.

use std::collections::BTreeSet;

use gpuledger_model::wire::report::DeviceFacts;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::GpuVirtualizationMode as Mode;

use super::calls::Abort;
use super::device::DeviceReader;
use super::{links, raw};
use crate::collect::pci::{self, PciDevice};

impl<'driver> DeviceReader<'driver> {
    /// What the driver fails to say this time stays as it was.
    pub(super) fn read_facts(&mut self, handle: &Device<'driver>) -> Result<DeviceFacts, Abort> {
        let (calls, earlier) = (&mut self.calls, DeviceFacts::clone(&self.facts));
        let pci_address = calls.optional("pci", handle.pci_info())?.and_then(|info| pci::address(&info.bus_id));
        let pci_address = pci_address.or(earlier.pci_address);
        let virtualization = calls.optional("virtualization", handle.virtualization_mode())?.map(|mode| match mode {
            Mode::Bare => "none",
            Mode::PassThrough => "passthrough",
            Mode::Vgpu => "vgpu",
            Mode::HostVgpu => "host_vgpu",
            Mode::HostVsga => "host_vsga",
        });
        let confidential = match calls.optional("confidential_compute", raw::confidential_compute(handle))? {
            Some((true, true)) => Some("devtools"),
            modes => modes.map(|(on, _)| if on { "on" } else { "off" }),
        };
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
        let known = |text: Option<String>| text.filter(|text| !text.is_empty());
        let gsp = known(calls.optional("firmware", handle.gsp_firmware_version())?);
        Ok(DeviceFacts {
            numa_node: pci_address.as_ref().and_then(|address| PciDevice::new(&self.sys_root, address).numa_node()),
            pci_address,
            virtualization: virtualization.map(str::to_owned).or(earlier.virtualization),
            confidential_compute: confidential.map(str::to_owned).or(earlier.confidential_compute),
            driver_version: self.driver.version.clone(),
            firmware_version: known(calls.optional("firmware", handle.vbios_version())?).or(earlier.firmware_version),
            gsp_firmware_version: gsp.or(earlier.gsp_firmware_version),
            index: Some(self.index),
            minor: calls.optional("minor_number", handle.minor_number())?.or(earlier.minor),
            iommu_group: None,
            fabric: calls.optional("fabric", raw::fabric(handle))?.unwrap_or(earlier.fabric),
            link_peers,
        })
    }
}
