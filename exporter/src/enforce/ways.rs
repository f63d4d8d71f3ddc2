//! Where a daemon can hold a tenant's cap without its reaching any other tenant. It is pure.

use gpuledger_model::config::Config;
use gpuledger_model::ids::Digest;
use gpuledger_model::workload::{Attribute, Tag};
use gpuledger_node::control::Key;

use super::mps::{Census, DEFAULT, Knob, Post, Protocol, Scope, ServerRecord};
use super::settings::Place;

const LONGEST_NAME: usize = 32;

/// The tenant's `mps_namespace`, or else its name in the letters that a namespace may have.
pub(super) fn namespace_of(tenant: &str, config: &Config) -> String {
    let chosen = |name: &str| config.tenants.consent(name)?.mps_namespace.clone();
    let spelt = |name: &str| {
        let letters = name.chars().map(|own| if own.is_ascii_alphanumeric() { own.to_ascii_lowercase() } else { '_' });
        String::from_iter(letters.take(LONGEST_NAME))
    };
    chosen(tenant).unwrap_or_else(|| {
        let name = spelt(tenant);
        let mut others = config.tenants.names().filter(|&other| other != tenant);
        let is_taken = others.any(|other| chosen(other).unwrap_or_else(|| spelt(other)) == name);
        match is_taken || name == DEFAULT || !name.starts_with(|own: char| own.is_ascii_lowercase()) {
            true => format!("t{}", &Digest::of(tenant.as_bytes()).to_string()[..12]),
            false => name,
        }
    })
}

/// Whether only one tenant can ever come to a v2 server. That no other is on it now says nothing of who starts next.
fn is_private(server: &ServerRecord, of_claim: bool, config: &Config, is_scheduled: bool) -> bool {
    use Attribute::*;
    let rules_go_by = |allowed: &dyn Fn(&str) -> bool| config.tenants.patterns().all(|(key, _)| allowed(key));
    let of_user = |key: &str| [Uid, User, Cluster, ImportedTenant].iter().any(|own| own.key() == key);
    // Any pod of its namespace can use a claim. No pod has a user, a job or a unit.
    let keeps_namespaces_whole = |key: &str| {
        of_user(key)
            || key.starts_with(&Tag::NamespaceLabel.key(""))
            || [Namespace, SlurmAccount, SlurmJob, SlurmPartition, SlurmQos, Unit].iter().any(|own| own.key() == key)
    };
    let is_one_users = server.uid.is_some_and(|uid| uid != 0) && !is_scheduled && rules_go_by(&of_user);
    is_one_users || (of_claim && !server.has_had_others_than_pods && rules_go_by(&keeps_namespaces_whole))
}

/// Each with the limits that may be set there.
pub(super) fn places(key: &Key, census: &Census, config: &Config, is_scheduled: bool) -> Vec<(Place, Vec<Knob>)> {
    // A client that the daemon cannot see could be anyone's. One that is merely new is known by the next window.
    let has_others = |post: &Post, scope: &Scope| {
        let mut others =
            census.clients.iter().filter(|own| own.seen.tenant() != key.tenant).flat_map(|own| &own.attachment);
        post.strangers.iter().any(|own| own.0.scope == *scope && own.0.pid == 0)
            || others.any(|own| own.pipe == post.pipe.path && own.scope == *scope)
    };
    let posts = census.posts.iter().filter(|post| post.pipe.may_be_changed());
    let mut servers = Vec::from_iter(posts.flat_map(|post| {
        post.servers.iter().filter_map(move |(name, server)| Some((post, name, server, server.spots.get(&key.spot)?)))
    }));
    if servers.len() > 1 {
        let is_on = |post: &Post, name: &str| {
            let mut own =
                census.clients.iter().filter(|own| own.seen.tenant() == key.tenant).flat_map(|own| &own.attachment);
            own.any(|own| own.pipe == post.pipe.path && own.scope.server == name)
        };
        servers.retain(|&(post, name, server, _)| server.tenants.contains(&key.tenant) || is_on(post, name));
    }
    let places = servers.into_iter().filter_map(|(post, name, server, device)| {
        let (scope, knobs) = match post.protocol? {
            Protocol::V3 => {
                let knobs = vec![Knob::Threads, Knob::Memory(String::new()), Knob::Priority];
                (Scope::namespace(name, &namespace_of(&key.tenant, config)), knobs)
            }
            Protocol::V2 => {
                (server.tenants.iter().eq([&key.tenant])
                    && is_private(server, post.pipe.of_claim, config, is_scheduled))
                .then_some(())?;
                let of_daemon = (post.pipe.of_claim && post.servers.len() == 1).then_some(Knob::Priority);
                let knobs = [Knob::Threads, Knob::Memory(device.to_string())].into_iter().chain(of_daemon);
                (Scope { server: name.clone(), namespace: None }, knobs.collect())
            }
        };
        (!has_others(post, &scope)).then(|| (Place { pipe: post.pipe.path.clone(), scope }, knobs))
    });
    places.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_v2_server_is_private_only_where_the_rules_leave_no_other_tenant_a_way_to_it() {
        for (rule, uid, of_claim, is_scheduled, expected) in [
            ("uid = 7", 7, false, false, true),
            ("uid = 7", 0, false, false, false),
            ("uid = 7", 7, false, true, false),
            ("unit = 'a.service'", 7, false, false, false),
            ("namespace_labels = { team = 'a' }", 0, true, true, true),
            ("namespace = 'a', labels = { tier = 'batch' }", 0, true, true, false),
        ] {
            let config = Config::parse(&format!("[[tenant]]\nname = 'a'\nmatch = [{{ {rule} }}]")).unwrap();
            let server = ServerRecord { uid: Some(uid), ..ServerRecord::default() };
            assert_eq!(is_private(&server, of_claim, &config, is_scheduled), expected, "{rule} {uid}");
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
            found[1..6].iter().all(|own| own.len() == 13 && found.iter().filter(|other| own == *other).count() == 1)
        );
    }
}
