//! The fleet's half of gpuledger.
//!
//! Usage comes in through [`api`] and [`ingest`], or from files through [`import`]. [`store`] keeps
//! it in DuckDB and runs the files in `queries/`, [`billing`] prices their rows into a statement, and [`render`] gives that its forms.
//! [`fleet`] compares what the nodes say of themselves, and [`alert`] tells receivers of the findings.
//! [`access`] says who may see what of it, through the API and on the web page.
//! [`archive`] keeps the ledger as Parquet, in a folder or in S3.
//! A command of the [`cli`] reaches the store through [`local`], whether or not a server has it open.

pub mod access;
pub mod alert;
pub mod archive;
pub mod cli;
pub mod demo;
pub mod fleet;
pub mod import;
pub mod ingest;
pub mod ipc;
pub mod ledger;
pub mod metrics;
mod private;
mod review;
pub mod server;
pub mod store;
