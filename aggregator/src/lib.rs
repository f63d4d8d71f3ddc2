//! The aggregator: the half of gpuledger that keeps the ledger for a whole fleet.
//!
//! Usage comes in from nodes through [`server`] and [`ingest`], or from files through [`import`]. [`ledger`] makes
//! every decision about it: what is booked, what a statement says, and when a month closes. [`store`] is the ledger's
//! SQL and rows in DuckDB, and prices come from the crate `gpuledger_billing`.
//!
//! [`fleet`] compares what the nodes report about themselves, and [`alert`] sends findings to receivers. [`access`]
//! says who may see what, in the API and on the web page. [`archive`] keeps the ledger as Parquet, in a folder or in
//! S3. [`sending`] delivers each tenant's statement.
//!
//! A command of the [`cli`] reaches the ledger through [`ipc`], whether or not a server has it open.

pub mod access;
pub mod alert;
pub mod archive;
pub mod cli;
pub mod demo;
mod file_modes;
pub mod fleet;
pub mod import;
pub mod ingest;
pub mod ipc;
pub mod ledger;
pub mod metrics;
mod review;
pub mod sending;
pub mod server;
pub mod store;
