//! The simulated GPUs, which several processes share.
//!
//! Every process appends its launches to one [`log`], reads those of the others from it, and works out the same
//! [`timeline`] for itself. There is no lock and no server, so a process that is killed or stopped blocks nobody.

pub mod log;
pub mod timeline;
