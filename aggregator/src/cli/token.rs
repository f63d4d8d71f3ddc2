//! `gpuledger token` creates, lists and revokes the tokens for the API and the web page.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use gpuledger_model::config::Moment;
use gpuledger_model::tenant::TenantRules;
use gpuledger_model::text::printable;
use gpuledger_model::text::table::layout;
use gpuledger_model::time::Timestamp;
use gpuledger_service::http::client::read_secret;

use super::{CommonArgs, ListFormat, print_line};
use crate::access::{Grant, IssueTokenCommand, IssuedToken, Secret, Token};

const MAX_NAMES_SHOWN: usize = 10;

/// The subcommands of `gpuledger token`.
#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Create a token and print it once. As soon as there is a token, every request except /health needs one
    Create {
        #[command(flatten)]
        grant: Grant,
        /// Let the token expire after a time such as 90d, or at a date or time [default: never]
        #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
        expires: Option<Expiry>,
        /// Take the secret from this file. This is safe to repeat, and revokes other tokens with the same --name
        #[arg(long, value_name = "FILE")]
        from_file: Option<PathBuf>,
    },
    /// List the tokens, without their secrets
    List {
        /// Print the list in this format
        #[arg(long, value_enum, default_value_t)]
        format: ListFormat,
    },
    /// Revoke a token, with immediate effect
    Revoke {
        /// Revoke the token with this id, which `gpuledger token list` shows
        id: String,
    },
}

/// The value of `--expires`.
#[derive(Clone, Copy)]
pub enum Expiry {
    After(Duration),
    At(Moment),
}

fn parse_expiry(text: &str) -> Result<Expiry, &'static str> {
    let after = gpuledger_model::time::parse_duration(text).ok().map(Expiry::After);
    after.or(text.parse().ok().map(Expiry::At)).ok_or("expected a time such as 90d, or a date such as 2030-01-01")
}

fn table(tokens: &[Token]) -> String {
    if tokens.is_empty() {
        return "There are no tokens, so `serve` lets in only its own Unix user and root, unless it has --node-service-account.\n"
            .to_owned();
    }
    let time = |instant: Timestamp| instant.floor(1_000).to_string();
    let row = |token: &Token| {
        let Grant { role, tenant, node, cluster, name } = &token.grant;
        let scope: Vec<&str> = [tenant, cluster, node].into_iter().flatten().map(String::as_str).collect();
        vec![
            token.id.clone(),
            printable(name.as_deref().unwrap_or_default()),
            <&str>::from(role).to_owned(),
            printable(&scope.join("/")),
            time(token.created),
            token.expires.map_or("never".to_owned(), time),
            token.state(SystemTime::now().into()).to_string(),
        ]
    };
    let header = ["Id", "Name", "Role", "For", "Made", "Expires", "State"].map(str::to_owned);
    layout(header.into(), tokens.iter().map(row).collect(), 0..0) + "\n"
}

/// Describes what a token for `tenant` can see.
fn describe_scope(tenant: &str, rules: &TenantRules) -> String {
    let now = SystemTime::now().into();
    let descendants: Vec<&str> =
        rules.names().filter(|name| *name != tenant && rules.is_under(name, tenant, now)).collect();
    if !descendants.is_empty() {
        let mut names = descendants[..descendants.len().min(MAX_NAMES_SHOWN)].join(", ");
        if descendants.len() > MAX_NAMES_SHOWN {
            names += &format!(" and {} more", descendants.len() - MAX_NAMES_SHOWN);
        }
        return format!("it sees {tenant:?} and its descendants, which are now {names}");
    }
    let scope = format!(
        "it sees what is billed to {tenant:?}, and to any tenant that the server's configuration puts under it"
    );
    match rules.policy(tenant) {
        Some(_) => scope,
        None => format!("no [[tenant]] or parent is named {tenant:?} in the configuration that was read; {scope}"),
    }
}

fn create(common: &CommonArgs, grant: Grant, expires: Option<Expiry>, file: Option<PathBuf>) -> anyhow::Result<()> {
    grant.check().map_err(|cause| anyhow!(cause))?;
    let secret = match &file {
        Some(path) => Secret::from_text(read_secret(path)?).map_err(|cause| anyhow!("{}: {cause}", path.display()))?,
        None => Secret::random().map_err(|cause| anyhow!(cause))?,
    };
    let ledger = common.ledger_to_write()?;
    let config = &ledger.config.config;
    let expires_given = expires.is_some();
    let expires = expires.map(|expiry| match expiry {
        Expiry::After(time) => {
            SystemTime::now().checked_add(time).map(Timestamp::from).context("--expires is too far off")
        }
        Expiry::At(moment) => moment.in_zone(&config.timezone).map_err(|cause| anyhow!(cause)),
    });
    let command =
        IssueTokenCommand { grant, sha256: secret.sha256(), expires: expires.transpose()?, replace: file.is_some() };
    let IssuedToken { token, repeat, replaced, first } = ledger.issue_token(command)?;

    let label = printable(&token.label());
    let folder = common.data_dir();
    eprintln!("{} token {label} in {}", if repeat { "there already is" } else { "made" }, folder.display());
    if repeat && expires_given {
        eprintln!("note: it keeps the expiry that it had");
    }
    for id in &replaced {
        eprintln!("revoked token {id}, which had that name");
    }
    if let Some(tenant) = &token.grant.tenant {
        eprintln!("note: {}", printable(&describe_scope(tenant, &config.tenants)));
    }
    if first {
        eprintln!("note: it is the first, so from now on nodes, Prometheus and browsers each need one");
    }
    if file.is_some() { Ok(()) } else { print_line(&secret.reveal()) }
}

pub fn run(common: &CommonArgs, command: TokenCommand) -> anyhow::Result<()> {
    match command {
        TokenCommand::Create { grant, expires, from_file } => create(common, grant, expires, from_file),
        TokenCommand::List { format } => {
            let tokens = common.ledger_to_read()?.tokens()?;
            format.print(&tokens, || table(&tokens))
        }
        TokenCommand::Revoke { id } => print_line(&printable(&format!(
            "Token {} is revoked.",
            common.existing_ledger()?.revoke_token(&id)?.label()
        ))),
    }
}
