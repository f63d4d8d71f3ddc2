//! `gpuledger price`, through which the Spark job prices the usage that it has grouped.

use std::io::{IsTerminal, Read};

use anyhow::{Context, ensure};
use clap::Args;
use gpuledger_billing::price_command::{self, Step};

use super::print_line;

/// The arguments of `gpuledger price`.
#[derive(Args)]
#[command(after_help = "\
It reads {\"version\": 1, \"request\": {...}} from standard input, and writes one JSON answer to standard output. The \
request holds the terms, so it reads no ledger and no configuration. The manual's page on the archive describes each \
request.")]
pub struct PriceArgs {
    /// What the request asks for
    step: Step,
}

pub fn run(args: &PriceArgs) -> anyhow::Result<()> {
    let mut stdin = std::io::stdin();
    ensure!(
        !stdin.is_terminal(),
        "this command reads a JSON request from standard input; see `gpuledger price --help`"
    );

    let mut request = Vec::new();
    stdin.read_to_end(&mut request).context("cannot read the request")?;
    print_line(&price_command::answer(args.step, &request)?)
}
