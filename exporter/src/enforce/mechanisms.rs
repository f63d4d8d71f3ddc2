//! Decides where a daemon can hold a tenant's cap without limiting any other tenant. It does no I/O.
//!
//! MPS v3 has namespaces, so each tenant gets one of its own. MPS v2 has one set of limits for each server, so a server
//! is used only if no other tenant can ever connect to it. Where neither works, only the launcher applies the cap.

use gpuledger_model::config::Config;
use gpuledger_model::ids::Digest;
use gpuledger_model::workload::{Attribute, Tag};
use gpuledger_node::control::CapKey;

use super::limit_writer::Target;
use super::mps::{DEFAULT, DaemonRecord, LimitKind, MpsInventory, Protocol, Scope, ServerRecord};

const MAX_NAMESPACE_CHARS: usize = 32;

/// Returns the tenant's name in the characters that a namespace may have.
fn sanitize(tenant: &str) -> String {
    let replace = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
    tenant.chars().map(replace).take(MAX_NAMESPACE_CHARS).collect()
}

/// Returns the tenant's `mps_namespace`, or else its sanitized name, or a hash if that is taken or not allowed.
fn namespace_of(tenant: &str, config: &Config) -> String {
    let configured = |name: &str| config.tenants.consent(name)?.mps_namespace.clone();
    if let Some(name) = configured(tenant) {
        return name;
    }
    let name = sanitize(tenant);
    let mut others = config.tenants.names().filter(|&other| other != tenant);
    let is_taken = others.any(|other| configured(other).unwrap_or_else(|| sanitize(other)) == name);
    if is_taken || name == DEFAULT || !name.starts_with(|first: char| first.is_ascii_lowercase()) {
        format!("t{}", &Digest::sha256(tenant.as_bytes()).to_string()[..12])
    } else {
        name
    }
}

/// Whether only one tenant can ever connect to a v2 server. It is not enough that no other is on it at present.
fn is_private(server: &ServerRecord, serves_claim: bool, config: &Config, is_scheduled: bool) -> bool {
    use Attribute::*;
    let rules_use_only = |allowed: &dyn Fn(&str) -> bool| config.tenants.patterns().all(|(key, _)| allowed(key));
    let is_one_of = |key: &str, attributes: &[Attribute]| attributes.iter().any(|attribute| attribute.key() == key);
    let keeps_users_whole = |key: &str| is_one_of(key, &[Uid, User, Cluster, ImportedTenant]);
    // Any pod in a claim's namespace can use the claim. No pod has a user, a job or a unit.
    let keeps_namespaces_whole = |key: &str| {
        keeps_users_whole(key)
            || key.starts_with(&Tag::NamespaceLabel.key(""))
            || is_one_of(key, &[Namespace, SlurmAccount, SlurmJob, SlurmPartition, SlurmQos, Unit])
    };
    let serves_one_user = server.uid.is_some_and(|uid| uid != 0) && !is_scheduled && rules_use_only(&keeps_users_whole);
    serves_one_user || (serves_claim && !server.has_had_non_pod_client && rules_use_only(&keeps_namespaces_whole))
}

/// A server that has had clients on the capped slice.
struct Candidate<'a> {
    daemon: &'a DaemonRecord,
    name: &'a str,
    server: &'a ServerRecord,
    /// The slice's UUID, as the daemon names it.
    device: &'a str,
}

/// Returns the servers on the cap's slice. Of several, it returns only those that the tenant has used.
fn candidates<'a>(key: &CapKey, inventory: &'a MpsInventory) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for daemon in inventory.daemons.iter().filter(|daemon| daemon.pipe.may_be_changed()) {
        for (name, server) in &daemon.servers {
            if let Some(device) = server.slices.get(&key.slice_id) {
                candidates.push(Candidate { daemon, name, server, device });
            }
        }
    }
    if candidates.len() > 1 {
        candidates.retain(|Candidate { daemon, name, server, .. }| {
            let clients = inventory.clients.iter().filter(|client| client.seen.tenant() == key.tenant);
            let mut attachments = clients.filter_map(|client| client.attachment.as_ref());
            server.tenants.contains(&key.tenant)
                || attachments.any(|attachment| attachment.pipe == daemon.pipe.path && attachment.scope.server == *name)
        });
    }
    candidates
}

/// A client that the daemon cannot see, and lists as PID 0, could be anyone's. One that is merely new is known by the
/// next window.
fn may_have_other_tenants(target: &Target, daemon: &DaemonRecord, tenant: &str, inventory: &MpsInventory) -> bool {
    let others = inventory.clients.iter().filter(|client| client.seen.tenant() != tenant);
    daemon.unmatched_clients.iter().any(|(attachment, _)| attachment.scope == target.scope && attachment.pid == 0)
        || others.filter_map(|client| client.attachment.as_ref()).any(|attachment| target.contains(attachment))
}

/// Returns the targets that can hold the cap, each with the limits that may be set there.
pub(super) fn targets(
    key: &CapKey,
    inventory: &MpsInventory,
    config: &Config,
    is_scheduled: bool,
) -> Vec<(Target, Vec<LimitKind>)> {
    let mut targets = Vec::new();
    for Candidate { daemon, name, server, device } in candidates(key, inventory) {
        let serves_claim = daemon.pipe.serves_claim;
        let (scope, kinds) = match daemon.protocol {
            Some(Protocol::V3) => {
                let kinds = vec![LimitKind::Threads, LimitKind::Memory(String::new()), LimitKind::Priority];
                (Scope::namespace(name, &namespace_of(&key.tenant, config)), kinds)
            }
            Some(Protocol::V2)
                if server.tenants.iter().eq([&key.tenant])
                    && is_private(server, serves_claim, config, is_scheduled) =>
            {
                let mut kinds = vec![LimitKind::Threads, LimitKind::Memory(device.to_owned())];
                // In v2 the priority applies to the whole daemon.
                if serves_claim && daemon.servers.len() == 1 {
                    kinds.push(LimitKind::Priority);
                }
                (Scope { server: name.to_owned(), namespace: None }, kinds)
            }
            _ => continue,
        };
        let target = Target { pipe: daemon.pipe.path.clone(), scope };
        if !may_have_other_tenants(&target, daemon, &key.tenant, inventory) {
            targets.push((target, kinds));
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_v2_server_is_private_only_if_the_rules_let_no_other_tenant_connect() {
        for (rule, uid, serves_claim, is_scheduled, expected) in [
            ("uid = 7", 7, false, false, true),
            ("uid = 7", 0, false, false, false),
            ("uid = 7", 7, false, true, false),
            ("unit = 'a.service'", 7, false, false, false),
            ("namespace_labels = { team = 'a' }", 0, true, true, true),
            ("namespace = 'a', labels = { tier = 'batch' }", 0, true, true, false),
        ] {
            let config = Config::parse(&format!("[[tenant]]\nname = 'a'\nmatch = [{{ {rule} }}]")).unwrap();
            let server = ServerRecord { uid: Some(uid), ..ServerRecord::default() };
            assert_eq!(is_private(&server, serves_claim, &config, is_scheduled), expected, "{rule} {uid}");
        }
    }

    #[test]
    fn no_two_tenants_have_one_namespace_and_none_has_the_default() {
        let names = ["ML-Batch", "a-b", "a_b", "default", "7up", "own", "x"];
        let entries = names.map(|name| format!("[[tenant]]\nname = '{name}'\n")).concat();
        let config = Config::parse(&format!("{entries}mps_namespace = 'own'")).unwrap();
        let found = names.map(|name| namespace_of(name, &config));
        assert_eq!([&found[0], &found[6]], ["ml_batch", "own"]);
        assert!(
            found[1..6].iter().all(|name| name.len() == 13 && found.iter().filter(|other| name == *other).count() == 1)
        );
    }
}
