//! Follows a process to its workload.
//!
//! The driver gives only a process id. [`Proc`] reads that process's files in /proc, [`cgroup`] finds its pod, job,
//! container or service in its cgroup path, and the [`Resolver`] caches the result. Each of the other modules knows the
//! cgroup names of one kind of workload.

pub mod cgroup;
pub(super) mod container;
mod lxc;
mod nomad;
mod pbs;
pub(super) mod proc;
mod resolver;
mod systemd;
#[cfg(test)]
mod tests;

pub use self::proc::Proc;
pub use self::resolver::Resolver;
