//! The ledger, driven through its library: ingest, statements, closing, imports and reports.

#![allow(clippy::unwrap_used)]

mod api;
mod closing;
mod commands;
mod corrections;
mod demo;
mod documentation;
mod exactly_once;
mod fleet;
mod goodput;
mod imports;
mod outputs;
mod pricing;
mod reports;
mod sacct;
mod standing;
mod statements;
mod support;
mod the_bill;
mod verification;
