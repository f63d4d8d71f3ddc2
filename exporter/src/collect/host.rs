//! The flags that say where this machine's driver, processes and devices are found.

use std::path::PathBuf;
use std::sync::Arc;

use gpuledger_model::text::MAX_TEXT_BYTES;
use gpuledger_service::config::LiveConfig;

use super::context::Context;
use super::dcgm_relay::DcgmUrl;
use super::nvml::sampling::Devices;
use super::nvml::{Driver, NoDriver, WantedExtras};
use super::vfio;

/// The kernel gives the first PID namespace this fixed number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// The warning for an exporter that cannot see other workloads' processes.
pub const OUTSIDE_HOST_PID_NAMESPACE: &str = "the exporter is outside the host's PID namespace, so the driver hides \
    other workloads' processes from it; run it with hostPID: true, or docker run --pid=host";

/// The flags of every command that reads GPUs.
#[derive(Clone, Debug, clap::Args)]
pub struct Host {
    /// Load the NVIDIA driver's library from this path [default: libnvidia-ml.so.1 on the loader's path]
    #[arg(long, value_name = "PATH")]
    pub nvml_library: Option<PathBuf>,
    /// Read the activity counters of GPUs without GPM (A100, A30) from the dcgm-exporter at this URL on the same node
    #[arg(long, value_name = "URL", env = "GPULEDGER_DCGM_URL")]
    pub dcgm_url: Option<DcgmUrl>,
    #[command(flatten)]
    pub roots: Roots,
}

/// The flags that name this node and locate its /proc and /sys.
#[derive(Clone, Debug, clap::Args)]
pub struct Roots {
    /// Read the host's /proc from this folder
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    pub proc_root: PathBuf,
    /// Read the host's /sys from this folder
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    pub sys_root: PathBuf,
    /// Use this name for the node, in the ledger and in Kubernetes [default: the host name]
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = node_name)]
    pub node: Option<String>,
}

fn node_name(name: &str) -> Result<String, String> {
    if name.len() > MAX_TEXT_BYTES {
        Err(format!("a name has at most {MAX_TEXT_BYTES} bytes"))
    } else {
        Ok(name.into())
    }
}

/// The error for a `--proc-root` or `--sys-root` that is not a folder.
#[derive(Debug, thiserror::Error)]
#[error("{} is not a folder; --{name}-root names the host's /{name}", path.display())]
pub struct NoRoot {
    path: PathBuf,
    name: &'static str,
}

impl Host {
    /// Loads the driver, and returns it with the other settings that sampling needs.
    pub fn devices(&self) -> Result<Devices, NoDriver> {
        Ok(Devices {
            driver: self.load_driver()?,
            library: self.nvml_library.clone(),
            dcgm_url: self.dcgm_url.clone(),
            extras: WantedExtras::default(),
        })
    }

    /// Returns `None` on a node whose driver cannot be loaded but which has GPUs that are passed through to VMs.
    fn load_driver(&self) -> Result<Option<Driver>, NoDriver> {
        let sys_root = &self.roots.sys_root;
        Driver::load(self.nvml_library.as_deref()).map(Some).or_else(|error| {
            let addresses = vfio::gpu_addresses(sys_root);
            match vfio::bound(sys_root, &addresses).len() {
                0 => return Err(error),
                bound if bound < addresses.len() => {
                    tracing::error!("{} GPUs are not metered: {error}", addresses.len() - bound)
                }
                _ => {}
            }
            Ok(None)
        })
    }
}

impl Roots {
    /// Checks the folders and builds the collectors' context.
    pub fn context(&self, config: Arc<LiveConfig>, state_dir: Option<PathBuf>) -> Result<Context, NoRoot> {
        let Roots { proc_root, sys_root, .. } = self.clone();
        for (path, name) in [(&proc_root, "proc"), (&sys_root, "sys")] {
            // A sandbox may have no /sys at all, which only leaves some facts unknown.
            if !path.is_dir() && path.as_os_str() != "/sys" {
                return Err(NoRoot { path: path.clone(), name });
            }
        }
        let node = self.node_name();
        Ok(Context { config, node, proc_root, sys_root, state_dir, health: Arc::default(), shim: Arc::default() })
    }

    pub fn node_name(&self) -> String {
        let hostname = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        self.node.clone().filter(|name| !name.is_empty()).unwrap_or_else(hostname)
    }
}

/// Returns whether this process is in the host's PID namespace, or `None` if /proc does not say.
pub fn in_host_pid_namespace() -> Option<bool> {
    Some(std::fs::read_link("/proc/self/ns/pid").ok()?.as_os_str() == HOST_PID_NAMESPACE)
}
