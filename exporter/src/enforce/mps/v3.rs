//! The commands of MPS v3, which has named servers with namespaces in them.

use super::tool::{Reply, Tool};
use super::{LimitKind, Listing, MpsError, Scope, Server};

/// The columns that the manual shows, for a list that has no header.
const SERVER_COLUMNS: &[&str] = &["name", "uid", "pid", "status"];
const CLIENT_COLUMNS: &[&str] = &["pid", "server", "device", "namespace"];
const NAMESPACE_COLUMNS: &[&str] = &["name", "server"];

/// A list that the daemon has printed as CSV. Drivers differ in their columns, so each is found by its name.
pub(super) struct Table {
    columns: Vec<String>,
    pub rows: Vec<csv::StringRecord>,
}

impl Table {
    /// Parses a list. If it has no header, it is taken to have the `documented` columns.
    pub fn parse(text: &str, documented: &[&str]) -> Option<Table> {
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
        // A line that has no comma is a message, such as that there is nothing to list.
        let mut rows: Vec<_> = reader.into_records().flatten().filter(|row| row.len() > 1).collect();
        if let Some(first) = rows.first() {
            let columns: Vec<String> = first.iter().map(|cell| cell.to_lowercase().replace(['_', ' '], "-")).collect();
            if columns.iter().any(|column| ["name", "pid", "server"].contains(&column.as_str())) {
                return Some(Table { columns, rows: rows.split_off(1) });
            }
        }
        let is_list = !rows.is_empty() || text.is_empty() || text.starts_with("No ");
        is_list.then(|| Table { columns: documented.iter().map(|&column| column.to_owned()).collect(), rows })
    }

    /// Returns the row's cell in the first of the columns `names` that the table has.
    pub fn cell<'a>(&self, row: &'a csv::StringRecord, names: &[&str]) -> Option<&'a str> {
        row.get(names.iter().find_map(|name| self.columns.iter().position(|column| column == name))?)
    }
}

fn run(tool: &Tool, words: &[&str]) -> Result<Reply, MpsError> {
    tool.run_v3(words, tool.settings.timeout)
}

/// Runs `NOUN list`, as CSV, since the default format cuts PIDs short. A daemon that refuses a header, or `option`, is
/// asked again without it.
fn table(tool: &Tool, noun: &str, option: Option<&str>, documented: &[&str]) -> Result<Table, MpsError> {
    let mut commands = Vec::new();
    for format in ["--format=csv", "--format=csv,noheader"] {
        if let Some(option) = option {
            commands.push(vec![noun, "list", format, option]);
        }
        commands.push(vec![noun, "list", format]);
    }
    // A v3 daemon always has a default server, so an empty list of servers comes from a v2 tool.
    let parse = |text: &str| if noun == "server" && text.is_empty() { None } else { Table::parse(text, documented) };

    let mut answer = Err(MpsError::NoDaemon);
    for words in commands {
        answer = run(tool, &words).and_then(|reply| reply.parse(parse));
        if !matches!(answer, Err(MpsError::Refused { .. })) {
            break;
        }
    }
    answer
}

/// Returns the text if it is a harmless name. Nothing else from a reply is ever put into a command or a path.
fn safe_name(text: &str) -> Option<&str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    ((1..=64).contains(&text.len()) && text.bytes().all(is_allowed) && !text.starts_with('-')).then_some(text)
}

/// Parses a client's two cells, either of which may be `SERVER/NAMESPACE`. A number is not an MPS namespace but the
/// client's Linux namespace.
fn parse_scope(server: &str, namespace: &str) -> Option<Scope> {
    let (server, namespace) = server.split_once('/').or(namespace.split_once('/')).unwrap_or((server, namespace));
    let namespace = safe_name(namespace).filter(|name| name.parse::<u64>().is_err())?;
    Some(Scope::namespace(safe_name(server)?, namespace))
}

fn list_servers(tool: &Tool) -> Result<Vec<Server>, MpsError> {
    let servers = table(tool, "server", None, SERVER_COLUMNS)?;
    let parse_row = |row| {
        let status = servers.cell(row, &["status"]).unwrap_or_default().to_lowercase();
        Some(Server {
            name: safe_name(servers.cell(row, &["name", "server"])?)?.to_owned(),
            pid: servers.cell(row, &["pid"]).and_then(|pid| pid.parse().ok()),
            faulted: status.starts_with("fault"),
            is_ready: !status.starts_with("init") && !status.starts_with("starting"),
        })
    };
    Ok(servers.rows.iter().filter_map(parse_row).collect())
}

/// Asks for the scope of one client.
fn client_scope(tool: &Tool, pid: u32) -> Result<Option<Scope>, MpsError> {
    let get = |field| match run(tool, &["client", "get", &pid.to_string(), field]) {
        Err(MpsError::Refused { .. }) => Ok(String::new()),
        reply => reply.map(|reply| reply.text.trim().to_owned()),
    };
    Ok(parse_scope(&get("server")?, &get("maws-ns")?))
}

pub(super) fn list(tool: &Tool) -> Result<Listing, MpsError> {
    let mut listing = Listing { servers: list_servers(tool)?, clients: Vec::new() };
    let clients = table(tool, "client", Some("--all"), CLIENT_COLUMNS)?;
    let pid_of = |row| clients.cell(row, &["pid"])?.parse::<u32>().ok();
    for row in &clients.rows {
        let Some(pid) = pid_of(row) else { continue };
        let cell = |names| clients.cell(row, names).unwrap_or_default();
        // A client chooses its command line, and could forge a row for another client in it.
        let is_only_row = clients.rows.iter().filter(|other| pid_of(other) == Some(pid)).count() == 1;
        let mut scope =
            if is_only_row { parse_scope(cell(&["server"]), cell(&["maws-ns", "namespace"])) } else { None };
        if scope.is_none() && pid != 0 {
            scope = client_scope(tool, pid)?;
        }
        let Some(scope) = scope else { continue };
        let client = (scope, pid);
        if !listing.clients.contains(&client) {
            listing.clients.push(client);
        }
    }
    Ok(listing)
}

fn namespace_name(scope: &Scope) -> &str {
    scope.namespace.as_deref().unwrap_or(super::DEFAULT)
}

fn server_option(scope: &Scope) -> String {
    format!("--server={}", scope.server)
}

pub(super) fn has_namespace(tool: &Tool, scope: &Scope) -> Result<bool, MpsError> {
    let namespaces = table(tool, "namespace", Some(&server_option(scope)), NAMESPACE_COLUMNS)?;
    Ok(namespaces.rows.iter().any(|row| {
        namespaces.cell(row, &["name", "namespace"]) == Some(namespace_name(scope))
            && namespaces.cell(row, &["server"]).is_none_or(|server| server == scope.server)
    }))
}

/// Runs `namespace create` or `namespace delete`, as `verb` says. It never forces, which would end the namespace's clients.
pub(super) fn change_namespace(tool: &Tool, verb: &str, scope: &Scope) -> Result<(), MpsError> {
    let reply = run(tool, &["namespace", verb, namespace_name(scope), &server_option(scope)])?;
    let is_done = has_namespace(tool, scope)? == (verb == "create");
    reply.parse(|_| is_done.then_some(()))
}

fn field(kind: &LimitKind) -> &'static str {
    match kind {
        LimitKind::Threads => "active-thread-percentage",
        LimitKind::Memory(_) => "pinned-memory-limit",
        LimitKind::Priority => "client-priority",
    }
}

pub(super) fn get(tool: &Tool, scope: &Scope, kind: &LimitKind) -> Result<String, MpsError> {
    let reply = run(tool, &["namespace", "get", namespace_name(scope), &scope.server, field(kind)])?;
    reply.parse(|text| kind.allowance(text).map(|_| text.to_owned()))
}

pub(super) fn set(tool: &Tool, scope: &Scope, kind: &LimitKind, value: &str) -> Result<(), MpsError> {
    let option = format!("--{}={value}", field(kind));
    run(tool, &["namespace", "set", namespace_name(scope), &server_option(scope), &option])?.parse(succeeded)
}

fn succeeded(text: &str) -> Option<()> {
    let text = text.to_lowercase();
    (!text.starts_with("fail") && !text.starts_with("error")).then_some(())
}

/// Terminates a client. The reply is not documented, so any other than `0` counts only if the client has gone.
pub(super) fn terminate(tool: &Tool, pid: u32) -> Result<(), MpsError> {
    let reply = tool.run_v3(&["client", "terminate", &pid.to_string()], tool.settings.restart_timeout)?;
    let has_gone = |listing: Listing| {
        listing.servers.iter().all(|server| server.is_ready) && listing.clients.iter().all(|&(_, listed)| listed != pid)
    };
    let is_done = reply.text.trim() == "0" || has_gone(list(tool)?);
    reply.parse(|_| is_done.then_some(()))
}
