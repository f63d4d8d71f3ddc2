//! Simulates a CUDA driver, and the shim in each of its processes, in virtual time. It shares no formula with the
//! detectors or the controller.
//!
//! A [`Scenario`] says which jobs run on one GPU. A [`Device`] plays it, takes an [`Order`] for any job, and gives back
//! three things: the shims' [`Report`]s, the driver's [`Gauges`], and for each job a [`Tally`] of how long its work took
//! and how long that would have taken alone. [`Scenario::generate`] draws a scenario from published [`KernelData`], and
//! one can also be put together by hand around [`Sequence::made_up`].
//!
//! Nothing happens once for each kernel. A job's place on the device is an amount of work, which prefix sums turn into
//! a number of launches. The events are the edges of steps, requests and holds. All times are seconds from the
//! scenario's start, and work is the seconds that it takes on a device without neighbours.

mod device;
mod order;
mod pacer;
mod process;
mod random;
mod reference;
pub mod scenario;
mod sequence;
mod shim;
mod stream;
mod tally;
#[cfg(test)]
mod tests;
mod traffic;
mod work;

pub use self::device::{Device, Gauges};
pub use self::order::{Limit, LimitKind, Order};
pub use self::reference::KernelData;
pub use self::scenario::Scenario;
pub use self::sequence::{Kernel, Sequence};
pub use self::shim::{Report, Tick};
pub use self::tally::{Latency, Tally};

/// A device has at most this many tenants.
pub const MAX_TENANTS: usize = 4;

/// Two times or two amounts of work that differ by less than this are the same. It absorbs rounding errors.
const EPSILON: f64 = 1e-9;
