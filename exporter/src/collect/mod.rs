//! Makes the node's inputs. Each source has threads of its own, so one that hangs holds up no other.
//!
//! [`nvml`] reads the devices, and asks [`process`] whose each process is. [`vfio`] finds the GPUs that are given to
//! VMs. [`schedulers`] keeps the last views of Kubernetes and [`slurm`]. The [`feed`] puts all of that in one order.
//! [`progress`] collects what workloads say of themselves.

pub mod context;
pub mod dcgm_relay;
pub mod feed;
pub mod host;
pub mod identify;
pub(crate) mod kubernetes;
pub mod nvml;
mod pci;
pub mod process;
pub mod progress;
pub mod schedulers;
pub mod slurm;
mod vfio;
