//! The commands of MPS v3, which has named servers with namespaces in them.

use super::tool::{Reply, Tool};
use super::{Fault, Knob, Listing, Scope, Server};

/// The columns that the manual shows, for a list that has no header.
const SERVER_COLUMNS: &[&str] = &["name", "uid", "pid", "status"];
const CLIENT_COLUMNS: &[&str] = &["pid", "server", "device", "namespace"];
const NAMESPACE_COLUMNS: &[&str] = &["name", "server"];

/// Drivers differ in their columns, so each is found by its name.
pub(super) struct Table {
    columns: Vec<String>,
    pub rows: Vec<csv::StringRecord>,
}

impl Table {
    pub fn parse(text: &str, documented: &[&str]) -> Option<Table> {
        let mut reader = csv::ReaderBuilder::new();
        let reader = reader.has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
        // A line that has no comma is a message, such as that there is nothing to list.
        let mut rows = Vec::from_iter(reader.into_records().flatten().filter(|row| row.len() > 1));
        let first =
            Vec::from_iter(rows.first().into_iter().flatten().map(|own| own.to_lowercase().replace(['_', ' '], "-")));
        if first.iter().any(|own| ["name", "pid", "server"].contains(&own.as_str())) {
            return Some(Table { columns: first, rows: rows.split_off(1) });
        }
        let is_list = !rows.is_empty() || text.is_empty() || text.starts_with("No ");
        is_list.then(|| Table { columns: documented.iter().map(|&own| own.to_owned()).collect(), rows })
    }

    pub fn cell<'a>(&self, row: &'a csv::StringRecord, names: &[&str]) -> Option<&'a str> {
        row.get(names.iter().find_map(|name| self.columns.iter().position(|own| own == name))?)
    }
}

fn run(tool: &Tool, words: &[&str]) -> Result<Reply, Fault> {
    tool.run(words, tool.settings.timeout)
}

/// The default format cuts PIDs short. A daemon that refuses a header, or `option`, is asked without.
fn table(tool: &Tool, noun: &str, option: Option<&str>, documented: &[&str]) -> Result<Table, Fault> {
    let ask = |(format, option)| {
        let words = Vec::from_iter([noun, "list", format].into_iter().chain(option));
        // There is a default server, and silence is what a v2 tool may make of these words.
        run(tool, &words)?.parse(|text| Table::parse(text, documented).filter(|_| noun != "server" || !text.is_empty()))
    };
    let options = || option.map(Some).into_iter().chain([None]);
    let forms = ["--format=csv", "--format=csv,noheader"]
        .into_iter()
        .flat_map(|format| options().map(move |own| (format, own)));
    let mut answer = Err(Fault::Absent);
    for form in forms {
        answer = ask(form);
        if !matches!(answer, Err(Fault::Refused { .. })) {
            break;
        }
    }
    answer
}

/// Nothing else from a reply is ever put into a command or a path.
fn name(text: &str) -> Option<&str> {
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    ((1..=64).contains(&text.len()) && text.bytes().all(is_letter) && !text.starts_with('-')).then_some(text)
}

/// Either may be `SERVER/NAMESPACE`. A number is the client's Linux namespace.
fn scope(server: &str, namespace: &str) -> Option<Scope> {
    let (server, namespace) = server.split_once('/').or(namespace.split_once('/')).unwrap_or((server, namespace));
    Some(Scope::namespace(name(server)?, name(namespace).filter(|own| own.parse::<u64>().is_err())?))
}

pub(super) fn list(tool: &Tool) -> Result<Listing, Fault> {
    let (servers, mut listing) = (table(tool, "server", None, SERVER_COLUMNS)?, Listing::default());
    listing.servers.extend(servers.rows.iter().filter_map(|row| {
        let status = servers.cell(row, &["status"]).unwrap_or_default().to_lowercase();
        Some(Server {
            name: name(servers.cell(row, &["name", "server"])?)?.to_owned(),
            pid: servers.cell(row, &["pid"]).and_then(|pid| pid.parse().ok()),
            faulted: status.starts_with("fault"),
            is_ready: !status.starts_with("init") && !status.starts_with("starting"),
        })
    }));
    let clients = table(tool, "client", Some("--all"), CLIENT_COLUMNS)?;
    let pid_of = |row| clients.cell(row, &["pid"])?.parse::<u32>().ok();
    for (row, pid) in clients.rows.iter().filter_map(|row| Some((row, pid_of(row)?))) {
        let cell = |names| clients.cell(row, names).unwrap_or_default();
        // A client chooses its command line, and could write a row for another into it.
        let is_sole = clients.rows.iter().filter(|own| pid_of(own) == Some(pid)).count() == 1;
        let mut found = scope(cell(&["server"]), cell(&["maws-ns", "namespace"])).filter(|_| is_sole);
        if found.is_none() && pid != 0 {
            let get = |field| match run(tool, &["client", "get", &pid.to_string(), field]) {
                Err(Fault::Refused { .. }) => Ok(String::new()),
                reply => reply.map(|reply| reply.text.trim().to_owned()),
            };
            found = scope(&get("server")?, &get("maws-ns")?);
        }
        listing.clients.extend(found.map(|scope| (scope, pid)).filter(|own| !listing.clients.contains(own)));
    }
    Ok(listing)
}

fn parts(scope: &Scope) -> (&str, String) {
    (scope.namespace.as_deref().unwrap_or(super::DEFAULT), format!("--server={}", scope.server))
}

pub(super) fn has_namespace(tool: &Tool, scope: &Scope) -> Result<bool, Fault> {
    let (name, server) = parts(scope);
    let all = table(tool, "namespace", Some(&server), NAMESPACE_COLUMNS)?;
    Ok(all.rows.iter().any(|row| {
        all.cell(row, &["name", "namespace"]) == Some(name)
            && all.cell(row, &["server"]).is_none_or(|own| own == scope.server)
    }))
}

/// `verb` is `create` or `delete`. Neither is ever forced, which would end the clients that are in it.
pub(super) fn change_namespace(tool: &Tool, verb: &str, scope: &Scope) -> Result<(), Fault> {
    let (name, server) = parts(scope);
    let reply = run(tool, &["namespace", verb, name, &server])?;
    let is_done = has_namespace(tool, scope)? == (verb == "create");
    reply.parse(|_| is_done.then_some(()))
}

fn field(knob: &Knob) -> &'static str {
    match knob {
        Knob::Threads => "active-thread-percentage",
        Knob::Memory(_) => "pinned-memory-limit",
        Knob::Priority => "client-priority",
    }
}

pub(super) fn get(tool: &Tool, scope: &Scope, knob: &Knob) -> Result<String, Fault> {
    let reply = run(tool, &["namespace", "get", parts(scope).0, &scope.server, field(knob)])?;
    reply.parse(|text| knob.allowance(text).map(|_| text.to_owned()))
}

pub(super) fn set(tool: &Tool, scope: &Scope, knob: &Knob, value: &str) -> Result<(), Fault> {
    let (name, server) = parts(scope);
    run(tool, &["namespace", "set", name, &server, &format!("--{}={value}", field(knob))])?.parse(succeeded)
}

fn succeeded(text: &str) -> Option<()> {
    let text = text.to_lowercase();
    (!text.starts_with("fail") && !text.starts_with("error")).then_some(())
}

/// Its reply is not documented, so any but `0` must be borne out by the client's having gone.
pub(super) fn terminate(tool: &Tool, pid: u32) -> Result<(), Fault> {
    let reply = tool.run(&["client", "terminate", &pid.to_string()], tool.settings.restart_timeout)?;
    let has_gone = |listing: Listing| {
        listing.servers.iter().all(|server| server.is_ready) && listing.clients.iter().all(|client| client.1 != pid)
    };
    let is_done = reply.text.trim() == "0" || has_gone(list(tool)?);
    reply.parse(|_| is_done.then_some(()))
}
