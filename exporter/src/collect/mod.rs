//! Collects the node's inputs. Each source has its own threads, so one that hangs delays no other.
//!
//! [`nvml`] reads the devices, and asks [`process`] which workload each process belongs to. `vfio` finds the GPUs that
//! are passed through to VMs. [`schedulers`] keeps the latest views of Kubernetes and [`slurm`]. The [`feed`] merges
//! all of that into one ordered stream. [`progress`] collects the workloads' progress reports, and [`shim`] what
//! the CUDA shim sees inside their processes.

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
pub mod shim;
pub mod slurm;
mod vfio;
