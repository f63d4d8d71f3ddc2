//! Tests of the HTTP routes, served on loopback from ledgers that the tests fill themselves.

mod access;
mod admin;
mod fixtures;
mod grants;
mod limits;
mod openapi;
mod opencost;
mod pages;
mod payers;
mod privacy;
mod server;
mod sign_in;
mod usage;

use gpuledger::access::{Grant, IssueTokenCommand, Role, Secret};
use gpuledger::ledger::Ledger;
use gpuledger_model::config::Config;
use serde_json::{Value, json};

use self::server::{NO_TOKEN, Response, TestServer};
use crate::support::*;
