//! The values that collectors make: what the driver, the kernel, the schedulers and the workloads said, before
//! anything is derived from it. Each can be written to a recording, and reaches the node inside an `Input`.

mod all_facts;
pub mod driver;
pub mod endpoint;
pub mod fault;
pub mod host;
pub mod launches;
pub mod limits;
pub mod placement;
pub mod progress;
pub mod reading;
pub mod slurm;
pub mod telemetry;
pub mod time;
pub mod view;
