//! dcgm-exporter's interface: its flags, and the names and units of its fields. `export::dcgm` serves those fields,
//! and `collect::dcgm_relay` reads some of them from a real dcgm-exporter.

mod extra_fields;
pub(crate) mod fields;
pub mod flags;
pub(crate) mod selection;
mod unsupported;
