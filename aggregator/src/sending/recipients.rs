//! Decides who is sent a tenant's statement.

use gpuledger_model::config::{Config, Protocol};

use crate::store::sent_statements::{Channel, Recipient};

/// Returns the owners of `tenant`, and its receivers that take statements, each once.
///
/// Where there is no mail server, a tenant that has a chat or a webhook is served by that alone.
pub(super) fn recipients(tenant: &str, config: &Config) -> Vec<Recipient> {
    let by_mail = |address: &String| Recipient { channel: Channel::Mail, to: address.clone() };
    let receivers = config.receivers.iter();
    let mut listed = Vec::new();
    for receiver in receivers.filter(|receiver| receiver.takes_statements && receiver.owner.as_deref() == Some(tenant))
    {
        match receiver.protocol {
            Protocol::Mail => listed.extend(receiver.to.iter().map(by_mail)),
            Protocol::Slack => listed.push(Recipient { channel: Channel::Slack, to: receiver.name.clone() }),
            Protocol::Webhook => listed.push(Recipient { channel: Channel::Webhook, to: receiver.name.clone() }),
            // The configuration lets no Alertmanager take statements.
            Protocol::Alertmanager => {}
        }
    }
    if config.mail.is_some() || listed.is_empty() {
        listed.splice(..0, config.tenants.owners(tenant).iter().map(by_mail));
    }

    let mut distinct: Vec<Recipient> = Vec::new();
    for recipient in listed {
        if !distinct.iter().any(|earlier| earlier.is_same(&recipient)) {
            distinct.push(recipient);
        }
    }
    distinct
}
