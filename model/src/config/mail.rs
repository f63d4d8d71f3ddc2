//! The `[mail]` table: the SMTP server that takes statements and alerts, and who they come from.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::Deserialize;

use super::Secret;
use crate::tenant::is_mail_address;

/// The ports for submitting mail, as RFC 8314 has them, and the port of a relay.
const STARTTLS_PORT: u16 = 587;
const IMPLICIT_TLS_PORT: u16 = 465;
const PLAIN_PORT: u16 = 25;

/// How the connection to the mail server is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MailTls {
    /// The connection begins in plain text, and nothing is sent unless the server upgrades it.
    Starttls,
    /// The connection begins with TLS.
    Implicit,
    None,
}

/// An address, with the name that a mail program shows for it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Mailbox {
    pub name: Option<String>,
    pub address: String,
}

impl TryFrom<String> for Mailbox {
    type Error = String;

    fn try_from(text: String) -> Result<Mailbox, String> {
        let with_name = text.trim().strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
        let (name, address) = with_name.unwrap_or(("", text.trim()));
        if !is_mail_address(address) || name.contains(char::is_control) {
            return Err(format!(
                "{text:?} is not an address such as billing@example.org, or Name <billing@example.org>"
            ));
        }
        let name = name.trim().trim_matches('"');
        Ok(Mailbox { name: (!name.is_empty()).then(|| name.to_owned()), address: address.to_owned() })
    }
}

/// A host's name or its IP address, and its port if one is written.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Server {
    host: String,
    port: Option<u16>,
}

impl TryFrom<String> for Server {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Server, &'static str> {
        // The text is not quoted, because a URL that is given by mistake may hold a password.
        const EXPECTED: &str = "expected a host and perhaps a port, such as smtp.example.org:587 or [::1]:25";
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|&port| port > 0).ok_or(EXPECTED)?))
            }
            _ => (text.as_str(), None),
        };
        let is_name =
            !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) if address.parse::<IpAddr>().is_ok() => address,
            None if is_name => host,
            _ => return Err(EXPECTED),
        };
        Ok(Server { host: host.to_owned(), port })
    }
}

/// The checked settings of `[mail]`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Table")]
pub struct Mail {
    pub host: String,
    pub port: u16,
    pub tls: MailTls,
    /// Certificate authorities to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// The user and the password.
    pub login: Option<(String, Secret)>,
    pub sender: Mailbox,
    pub reply_to: Option<Mailbox>,
}

/// The table as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    server: Server,
    sender: Mailbox,
    reply_to: Option<Mailbox>,
    user: Option<String>,
    password_file: Option<PathBuf>,
    password_env: Option<String>,
    tls: Option<MailTls>,
    ca_file: Option<PathBuf>,
}

impl TryFrom<Table> for Mail {
    type Error = &'static str;

    fn try_from(table: Table) -> Result<Mail, &'static str> {
        let Table { server: Server { host, port }, sender, reply_to, ca_file, .. } = table;
        let login = match (table.user, table.password_file, table.password_env) {
            (None, None, None) => None,
            (Some(user), Some(path), None) => Some((user, Secret::File(path))),
            (Some(user), None, Some(variable)) => Some((user, Secret::Variable(variable))),
            _ => return Err("to sign in, [mail] needs a user and exactly one of password_file and password_env"),
        };
        let usual_tls = if port == Some(IMPLICIT_TLS_PORT) { MailTls::Implicit } else { MailTls::Starttls };
        let tls = table.tls.unwrap_or(usual_tls);
        let usual_port = match tls {
            MailTls::Starttls => STARTTLS_PORT,
            MailTls::Implicit => IMPLICIT_TLS_PORT,
            MailTls::None => PLAIN_PORT,
        };

        let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        if tls == MailTls::None && login.is_some() && !is_loopback {
            return Err("with tls = \"none\" the password would cross the network in plain text; remove one of them");
        }
        if tls == MailTls::None && ca_file.is_some() {
            return Err("with tls = \"none\" the ca_file has no effect; remove one of them");
        }
        Ok(Mail { host, port: port.unwrap_or(usual_port), tls, ca_file, login, sender, reply_to })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn parse(server: &str, more: &str) -> Result<Config, String> {
        let text = format!("currency = 'USD'\n[mail]\nserver = '{server}'\nsender = 'b@example.org'\n{more}");
        Config::parse(&text).map_err(|error| error.to_string())
    }

    #[test]
    fn tls_is_required_unless_it_is_turned_off_and_the_port_goes_with_it() {
        for (server, more, expected) in [
            ("smtp.example.org", "", ("smtp.example.org", 587, MailTls::Starttls)),
            ("localhost:25", "", ("localhost", 25, MailTls::Starttls)),
            ("smtp.example.org:465", "", ("smtp.example.org", 465, MailTls::Implicit)),
            ("[::1]", "tls = 'implicit'", ("::1", 465, MailTls::Implicit)),
            ("[::1]:2525", "tls = 'none'\nuser = 'u'\npassword_env = 'P'", ("::1", 2525, MailTls::None)),
            ("relay", "tls = 'none'", ("relay", 25, MailTls::None)),
        ] {
            let mail = parse(server, more).unwrap().mail.unwrap();
            assert_eq!((mail.host.as_str(), mail.port, mail.tls), expected);
        }
    }

    #[test]
    fn settings_that_cannot_work_or_would_expose_the_password_are_errors() {
        let receiver = "[[receiver]]\nname = 'r'\ntype";
        for (server, more, expected) in [
            ("smtp://example.org", String::new(), "expected a host"),
            ("relay:0", String::new(), "expected a host"),
            ("relay", "user = 'u'".into(), "exactly one of password_file"),
            ("relay", "password_env = 'P'".into(), "needs a user"),
            ("relay", "tls = 'none'\nuser = 'u'\npassword_env = 'P'".into(), "in plain text"),
            ("relay", "reply_to = \"A\\r\\nBcc: <a@example.org>\"".into(), "is not an address"),
            ("relay", format!("{receiver} = 'mail'"), "needs `to`"),
            ("relay", format!("{receiver} = 'mail'\nowner = 'vision'"), "has no owners"),
            ("relay", format!("{receiver} = 'mail'\nto = ['nobody']"), "is not a mail address"),
            ("relay", format!("{receiver} = 'mail'\nto = ['a@example.org']\nurl_env = 'U'"), "no URL"),
            ("relay", format!("{receiver} = 'slack'\nto = ['a@example.org']\nurl_env = 'U'"), "`to` is for"),
            ("relay", format!("{receiver} = 'slack'\nurl_env = 'U'\nstatements = true"), "needs an owner"),
            ("relay", format!("{receiver} = 'slack'\nurl_env = 'U'\nfindings = false"), "would get nothing"),
        ] {
            let message = parse(server, &more).unwrap_err();
            assert!(message.contains(expected) && message.contains("line "), "{more}: {message}");
        }
        let without_server = Config::parse(&format!("{receiver} = 'mail'\nto = ['a@example.org']"));
        assert!(without_server.unwrap_err().to_string().contains("[mail]"));
    }
}
