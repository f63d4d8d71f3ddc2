//! Follows a process to its workload. The [`Resolver`] reads /proc, and each small module here knows the cgroup names
//! of one kind of workload.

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
