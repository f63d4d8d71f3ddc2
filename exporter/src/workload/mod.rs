//! Who uses and holds the node's GPUs. The [`Resolver`] follows a process to its workload through /proc,
//! and [`sources`] keeps a [`view`] of what each scheduler knows.

pub mod cgroup;
mod container;
pub mod health;
mod kubernetes;
mod lxc;
mod nomad;
mod pbs;
mod proc;
mod resolver;
pub mod slurm;
pub mod sources;
mod systemd;
#[cfg(test)]
mod tests;
pub mod view;

pub(crate) use self::kubernetes::Eviction;
pub use self::proc::Proc;
pub use self::resolver::{Resolver, describe};
