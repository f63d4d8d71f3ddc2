//! A stand-in for `libcuda.so.1`, written from NVIDIA's `cuda.h`, `cudaTypedefs.h` and programming guide.
//!
//! A test describes a [`Machine`] and installs it in a folder. Processes that have this folder on their library path and
//! in [`FOLDER_VARIABLE`] then share its GPUs in real time, and the test reads the [`Truth`] from the same folder.
//!
//! No kernel really runs. A module has a function of every name, and each takes two 64-bit parameters: the nanoseconds
//! that it needs on a GPU of its own, and a serial number by which a test can follow it. The kernel `rendezvous` also
//! waits for a second one on another stream, so one that is launched alone never ends.

mod api;
mod device;
mod driver;
mod machine;
mod truth;

pub use self::device::log::now_ns;
pub use self::machine::Machine;
pub use self::truth::{Launch, Truth};

/// Names the folder in which a [`Machine`] is installed. Without it, the driver finds no device.
pub const FOLDER_VARIABLE: &str = "GPULEDGER_CUDA_STAND_IN";

/// Makes a process an MPS client, whose kernels take this many times as long while a neighbour has work on the GPU.
/// Without it, the processes that have work get equal slices of the GPU's time.
pub const SLOWDOWN_VARIABLE: &str = "GPULEDGER_CUDA_STAND_IN_SLOWDOWN";
