//! A mail server on loopback, written from RFC 5321. It has no extensions, and so no TLS.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// What the server does with mail for one address, in place of accepting it.
#[derive(Clone, Copy)]
pub enum Fault {
    /// It gives this reply to `RCPT`.
    Reply(&'static str),
    /// It keeps the mail, and never confirms that.
    Silence,
}

/// A mail that the server has kept.
#[derive(Clone, Debug)]
pub struct Mail {
    pub recipients: Vec<String>,
    pub data: String,
}

#[derive(Default)]
struct State {
    faults: HashMap<String, Fault>,
    mails: Vec<Mail>,
    connections: usize,
}

pub struct MailServer {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl MailServer {
    pub fn start() -> MailServer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = MailServer { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || converse(stream, &state));
            }
        });
        server
    }

    pub fn set_fault(&self, address: &str, fault: Fault) {
        self.state.lock().unwrap().faults.insert(address.to_owned(), fault);
    }

    pub fn clear_faults(&self) {
        self.state.lock().unwrap().faults.clear();
    }

    pub fn mails(&self) -> Vec<Mail> {
        self.state.lock().unwrap().mails.clone()
    }

    pub fn mails_to(&self, address: &str) -> Vec<Mail> {
        self.mails().into_iter().filter(|mail| mail.recipients == [address]).collect()
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }
}

fn converse(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    state.lock().unwrap().connections += 1;
    let mut lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
    let fault_of = |address: &str| state.lock().unwrap().faults.get(address).copied();
    let mut recipients: Option<Vec<String>> = None;
    stream.write_all(b"220 localhost ready\r\n")?;
    while let Some(line) = lines.next() {
        let reply = match (line.get(..4).unwrap_or_default().to_uppercase().as_str(), &mut recipients) {
            ("EHLO" | "HELO", _) => "250 localhost",
            ("MAIL", None) => {
                recipients = Some(Vec::new());
                "250 OK"
            }
            ("RCPT", Some(accepted)) => {
                let address = line.split(['<', '>']).nth(1).unwrap_or_default();
                if let Some(Fault::Reply(reply)) = fault_of(address) {
                    reply
                } else {
                    accepted.push(address.to_owned());
                    "250 OK"
                }
            }
            ("DATA", Some(accepted)) if !accepted.is_empty() => {
                stream.write_all(b"354 End the mail with a period\r\n")?;
                let mut data = String::new();
                loop {
                    let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
                    if line == "." {
                        break;
                    }
                    // Section 4.5.2: the client has doubled a period at the start of a line.
                    data += line.strip_prefix('.').unwrap_or(&line);
                    data += "\n";
                }
                let is_silent = accepted.iter().any(|address| matches!(fault_of(address), Some(Fault::Silence)));
                state.lock().unwrap().mails.push(Mail { recipients: recipients.take().unwrap(), data });
                if is_silent {
                    continue;
                }
                "250 OK"
            }
            ("QUIT", _) => return stream.write_all(b"221 Goodbye\r\n"),
            ("MAIL" | "RCPT" | "DATA", _) => "503 Bad sequence of commands",
            _ => "502 Command not implemented",
        };
        stream.write_all(format!("{reply}\r\n").as_bytes())?;
    }
    Ok(())
}

/// Returns a header of a mail or of one of its parts, unfolded.
fn header(part: &str, name: &str) -> Option<String> {
    let headers = part.split("\n\n").next().unwrap().replace("\n ", " ");
    headers.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(": ")?.to_owned()))
}

/// Decodes the body of a part, as section 6 of RFC 2045 says.
fn body(part: &str) -> String {
    let (_, body) = part.split_once("\n\n").unwrap();
    let bytes = match header(part, "Content-Transfer-Encoding").as_deref() {
        Some("base64") => STANDARD.decode(body.replace('\n', "")).unwrap(),
        Some("quoted-printable") => {
            let joined = body.replace("=\n", "");
            let mut pieces = joined.split('=');
            let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
            for piece in pieces {
                bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
                bytes.extend(piece[2..].bytes());
            }
            bytes
        }
        _ => body.into(),
    };
    String::from_utf8(bytes).unwrap()
}

impl Mail {
    pub fn header(&self, name: &str) -> String {
        header(&self.data, name).unwrap()
    }

    /// Returns the decoded text, and then each attachment.
    pub fn parts(&self) -> Vec<String> {
        let content_type = self.header("Content-Type");
        let Some(boundary) = content_type.split("boundary=\"").nth(1) else { return vec![body(&self.data)] };
        let delimiter = format!("--{}", boundary.trim_end_matches('"'));
        self.data.split(&delimiter).skip(1).filter_map(|part| part.strip_prefix('\n')).map(body).collect()
    }
}
