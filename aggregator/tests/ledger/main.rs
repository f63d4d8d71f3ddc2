//! The ledger, driven through its library: ingest, statements, imports and verification.

#![allow(clippy::unwrap_used)]

mod demo;
mod documentation;
mod exactly_once;
mod fleet;
mod imports;
mod statements;
mod support;
mod verification;
