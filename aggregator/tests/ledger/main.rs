//! The ledger, driven through its library: ingest, statements, closing, imports and reports.

#![allow(clippy::unwrap_used)]

mod adding_up;
mod ageing;
mod api;
mod archive;
mod budgets;
mod closing;
mod cohorts;
mod commands;
mod corrections;
mod demo;
mod documentation;
mod exactly_once;
mod fleet;
mod fuzz;
mod goodput;
mod grants;
mod imports;
#[cfg(not(feature = "bundled"))]
mod linking;
mod loopback;
mod outputs;
mod pricing;
mod reports;
mod restoring;
mod roster;
mod s3;
mod sending;
mod set_aside;
mod statements;
mod support;
mod terms;
mod the_bill;
mod upgrades;
mod verification;
mod what_if;
