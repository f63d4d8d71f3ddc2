//! Hands mail to the SMTP server of `[mail]`.
//!
//! Each mail has one recipient, so that one address that is refused affects no other, and no recipient learns of another.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gpuledger_model::config::{self, Mail, MailTls};
use gpuledger_model::text::printable;
use lettre::address::Envelope;
use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Body, Mailbox, MultiPart, SinglePart};
use lettre::transport::smtp;
use lettre::transport::smtp::authentication::{Credentials, Mechanism};
use lettre::transport::smtp::client::{Certificate, CertificateStore, SmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use serde::{Deserialize, Serialize};

use super::send::{SendError, read_secret, read_text};

/// How long each step may take until the server is ready for a mail.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A server may scan a mail before it answers. Giving up on that answer too early would send the mail twice.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);
/// This permanent reply asks the client to sign in, and so says nothing about the mail.
const AUTHENTICATION_REQUIRED: u16 = 530;
/// RFC 2047 limits an encoded word to 75 characters, and its line to 76. A character has up to four bytes.
const CHARACTERS_PER_ENCODED_WORD: usize = 9;
const MAX_SUBJECT_CHARACTERS: usize = 250;

/// What a mail says.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MailContent {
    pub subject: String,
    pub text: String,
    pub attachments: Vec<Attachment>,
}

/// A text file that goes with a mail.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub file_name: String,
    pub media_type: String,
    pub text: String,
}

/// A connection on which the server is ready for one mail. Dropping it says goodbye to the server.
pub(crate) struct MailSession<'a> {
    settings: &'a Mail,
    connection: SmtpConnection,
}

impl<'a> MailSession<'a> {
    /// Connects, starts TLS and signs in. No failure here is permanent, because none is about a particular mail.
    pub fn open(settings: &'a Mail) -> Result<MailSession<'a>, SendError> {
        let Mail { host, port, .. } = settings;
        let failed = |step: &str, error: smtp::Error| printable(&format!("cannot {step} {host}:{port}: {error}"));
        let credentials = match &settings.login {
            Some((user, password)) => Some(Credentials::new(user.clone(), read_secret(password)?)),
            None => None,
        };
        let tls = (settings.tls != MailTls::None).then(|| tls_parameters(settings)).transpose()?;

        let client = ClientId::default();
        let implicit_tls = tls.as_ref().filter(|_| settings.tls == MailTls::Implicit);
        let connection =
            SmtpConnection::connect((host.as_str(), *port), Some(CONNECT_TIMEOUT), &client, implicit_tls, None)
                .map_err(|error| failed("connect to", error))?;
        let mut session = MailSession { settings, connection };
        if let Some(tls) = tls.as_ref().filter(|_| settings.tls == MailTls::Starttls) {
            session.connection.starttls(tls, &client).map_err(|error| failed("start TLS with", error))?;
        }
        if let Some(credentials) = &credentials {
            let signed_in = session.connection.auth(&[Mechanism::Plain, Mechanism::Login], credentials);
            signed_in.map_err(|error| failed("sign in to", error))?;
        }
        session.connection.set_timeout(Some(SEND_TIMEOUT)).map_err(|error| error.to_string())?;
        Ok(session)
    }

    /// Sends one mail. Its Message-ID is made from `id`, and so is the same at each attempt.
    pub fn send(&mut self, id: &str, recipient: &str, content: &MailContent) -> Result<(), SendError> {
        let mail = compose(self.settings, id, recipient, content)
            .map_err(|error| SendError::permanent(printable(&format!("cannot write the mail: {error}"))))?;
        match self.connection.send(mail.envelope(), &mail.formatted()) {
            Ok(_) => Ok(()),
            Err(error) => {
                let is_refused = error.is_permanent() && error.status().map(u16::from) != Some(AUTHENTICATION_REQUIRED);
                let cause = printable(&format!("the mail server did not take it: {error}"));
                Err(SendError { is_permanent: is_refused || error.is_client(), ..cause.into() })
            }
        }
    }
}

impl Drop for MailSession<'_> {
    fn drop(&mut self) {
        // If this fails, the wait for the server's goodbye is only longer.
        let _ = self.connection.set_timeout(Some(CONNECT_TIMEOUT));
        self.connection.abort();
    }
}

fn tls_parameters(settings: &Mail) -> Result<TlsParameters, String> {
    let mut builder = TlsParameters::builder(settings.host.clone());
    if let Some(path) = &settings.ca_file {
        let unreadable = |cause: String| format!("cannot read {}: {cause}", path.display());
        let pem = read_text(path).map_err(unreadable)?;
        let authorities = Certificate::from_pem(pem.as_bytes()).map_err(|error| unreadable(error.to_string()))?;
        builder = builder.certificate_store(CertificateStore::None).add_root_certificate(authorities);
    }
    builder.build().map_err(|error| format!("cannot set TLS up: {error}"))
}

fn compose(settings: &Mail, id: &str, recipient: &str, content: &MailContent) -> anyhow::Result<lettre::Message> {
    let mailbox = |mailbox: &config::Mailbox| anyhow::Ok(Mailbox::new(mailbox.name.clone(), mailbox.address.parse()?));
    let sender = mailbox(&settings.sender)?;
    let recipient = Mailbox::new(None, recipient.parse()?);
    let mut builder = lettre::Message::builder()
        .envelope(Envelope::new(Some(sender.email.clone()), vec![recipient.email.clone()])?)
        .message_id(Some(format!("<{id}@{}>", sender.email.domain())))
        .from(sender)
        .to(recipient)
        .raw_header(subject_header(&content.subject))
        // RFC 3834: this keeps out-of-office replies away.
        .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()));
    if let Some(reply_to) = &settings.reply_to {
        builder = builder.reply_to(mailbox(reply_to)?);
    }

    let text = SinglePart::plain(content.text.clone());
    if content.attachments.is_empty() {
        return Ok(builder.singlepart(text)?);
    }
    let mut parts = MultiPart::mixed().singlepart(text);
    for Attachment { file_name, media_type, text } in &content.attachments {
        // Base64 keeps a file's bytes as they are, line ends included.
        let body = Body::new_with_encoding(text.clone().into_bytes(), ContentTransferEncoding::Base64)
            .map_err(|_| anyhow::anyhow!("cannot encode {file_name}"))?;
        let attachment = lettre::message::Attachment::new(file_name.clone());
        parts = parts.singlepart(attachment.body(body, ContentType::parse(media_type)?));
    }
    Ok(builder.multipart(parts)?)
}

/// Makes the subject. Lettre passes on ASCII that looks like an encoded word, which a mail program would decode into
/// other text, so a subject with such a name in it is encoded as a whole.
fn subject_header(subject: &str) -> HeaderValue {
    let name = HeaderName::new_from_ascii_str("Subject");
    let characters: Vec<char> = printable(subject).chars().take(MAX_SUBJECT_CHARACTERS).collect();
    let subject = String::from_iter(&characters);
    if !subject.contains("=?") {
        return HeaderValue::new(name, subject);
    }
    let encode = |word: &[char]| format!("=?utf-8?b?{}?=", STANDARD.encode(String::from_iter(word)));
    let words: Vec<String> = characters.chunks(CHARACTERS_PER_ENCODED_WORD).map(encode).collect();
    HeaderValue::dangerous_new_pre_encoded(name, subject, words.join("\r\n "))
}
