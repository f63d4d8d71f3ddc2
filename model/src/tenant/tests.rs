//! Tests of which tenant a workload gets, and of what tenants inherit.

use super::*;
use crate::money::Currency;
use crate::text::line_at;
use crate::time::zone::Zone;
use crate::units::Parts;

/// 2026-11-01 in UTC.
const NOW: Timestamp = Timestamp(1_793_491_200_000);

/// Resolves the `[[tenant]]` entries of `text`, in its `timezone`.
fn parse(text: &str) -> TenantRules {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        #[serde(default)]
        timezone: Zone,
        tenant: Vec<Entry>,
    }
    let file: File = toml::from_str(text).unwrap();
    TenantRules::resolve(&file.tenant, Currency::default(), &file.timezone, &|offset| line_at(text, offset))
        .unwrap_or_else(|error| panic!("{}", error.message))
}

fn rules() -> TenantRules {
    let text = r#"
            [[tenant]]
            name = "vision"
            match = [{ namespace = "vision-*" }, { uid = 2001 }, { imported_tenant = "11cb48" }]
            [[tenant]]
            name = "east"
            match = [{ cluster = "east", user = "svc-*" }, { cluster = "edge" }]
        "#;
    parse(text)
}

fn user(uid: &str, name: &str) -> Workload {
    Workload::new(WorkloadKind::User, uid).with(Attribute::Uid, uid).with(Attribute::User, name)
}

#[test]
fn the_first_matching_rule_wins_and_the_workload_names_the_rest() {
    let pod = |namespace| Workload::new(WorkloadKind::Pod, "p").with(Attribute::Namespace, namespace);
    for (cluster, workload, expected) in [
        ("east", user("2001", "svc-a"), Some("vision")),
        ("east", user("2002", "svc-a"), Some("east")),
        ("west", user("2002", "svc-a"), Some("svc-a")),
        ("west", user("20011", "vision"), Some("user:vision")),
        ("west", pod("vision-prod"), Some("vision")),
        ("west", pod("vision"), Some("namespace:vision")),
        ("west", pod("x").with(Attribute::Vcluster, "lab"), Some("lab")),
        ("west", Workload::new(WorkloadKind::Pod, "p"), None),
        ("edge", Workload::unknown(), None),
    ] {
        let tenant = rules().name_on_node(cluster, &workload, NOW);
        assert_eq!(tenant.map(|tenant| tenant.name).as_deref(), expected, "{workload:?}");
    }
}

#[test]
fn the_nodes_name_is_kept_where_no_rule_matches_unless_it_came_from_a_rule_for_a_configured_tenant() {
    let decide = |name: &str, source| {
        rules().decide("west", &user("7", "x"), Some(Tenant { name: name.into(), source }), NOW).unwrap().name
    };
    assert_eq!(decide("audio", TenantSource::Rule), "audio");
    assert_eq!(decide("vision", TenantSource::Rule), "x");
    assert_eq!(decide("vision", TenantSource::User), "user:vision");
}

#[test]
fn only_a_rule_about_imports_renames_an_imported_tenant() {
    let decide = |name: &str| {
        let workload = Workload::new(WorkloadKind::Imported, name).with(Attribute::ImportedTenant, name);
        let named = Tenant { name: name.into(), source: TenantSource::Import };
        rules().decide("edge", &workload, Some(named), NOW).unwrap().name
    };
    assert_eq!([decide("11cb48"), decide("audio"), decide("vision")], ["vision", "audio", "vision"]);
}

#[test]
fn a_rule_holds_between_its_dates_and_a_corrected_date_overrides_the_nodes_name() {
    let text = "timezone = 'Europe/Berlin'\n\
        [[tenant]]\nname = 'old'\nmatch = [{ user = 'svc', until = 2026-11-01 }]\n\
        [[tenant]]\nname = 'new'\nfrom = 2026-11-02\nmatch = [{ user = 'svc' }]";
    let rules = parse(text);
    let midnight = NOW + -3_600_000;
    let named = || Some(Tenant { name: "old".into(), source: TenantSource::Rule });
    let names = [-1, 0, 86_399_999, 86_400_000].map(|ms| rules.decide("c", &user("7", "svc"), named(), midnight + ms));
    assert_eq!(names.map(|tenant| tenant.unwrap().name), ["old", "svc", "svc", "new"]);
    assert_eq!(rules.decide("c", &user("8", "other"), named(), NOW).unwrap().name, "other");
    assert_eq!(rules.decide_by(BillingVersion::V1, "c", &user("8", "other"), named(), NOW), named());
}

#[test]
fn labels_annotations_and_namespace_labels_are_matched_apart() {
    let text = "[[tenant]]\nname = 'a'\nmatch = [{ namespace = 'n', namespace_labels = { 'x.io/team' = 'v*' } }]";
    let rules = parse(text);
    let name = |key: &str| {
        let mut pod = Workload::new(WorkloadKind::Pod, "p").with(Attribute::Namespace, "n");
        pod.attributes.extend([(key, "vision")]);
        rules.name_on_node("c", &pod, NOW).unwrap().name
    };
    assert_eq!(["namespace_label:x.io/team", "label:x.io/team", "annotation:x.io/team"].map(name), ["a", "n", "n"]);
}

#[test]
fn a_tenant_inherits_what_it_leaves_out_but_not_a_quota() {
    let text = "[[tenant]]\nname = 'team'\nparent = 'department'\ncost_center = '4711'\n\
        [[tenant]]\nname = 'department'\nparent = 'company'\ncost_centre = '1'\n\
        trust_domain = 'restricted'\nguarantee = 'hard'\ngpu_quota = 8";
    let rules = parse(text);
    let team = rules.policy("team").unwrap();
    assert_eq!(team.ancestors, ["department", "company"]);
    assert_eq!((team.cost_centre.as_deref(), team.guarantee, team.gpu_quota), (Some("4711"), Guarantee::Hard, None));
    assert_eq!(["team", "stranger"].map(|name| rules.trust_domain(name)), ["restricted", "default"]);
    assert_eq!(rules.policy("department").unwrap().gpu_quota, Some(Parts(40_320_000)));
}

proptest::proptest! {
    #[test]
    fn the_index_finds_the_entry_that_trying_each_in_order_finds(
        entries in proptest::collection::vec(proptest::collection::btree_map(
            "namespace|user|cluster", "[aé]{0,2}(\\*|\\?|\\[aé\\]|\\[!a\\])?[aé]?", 1..3), 1..12),
        values in proptest::array::uniform3("[aé]{1,3}"),
    ) {
        let entry = |(number, globs): (usize, &std::collections::BTreeMap<String, String>)| {
            let globs: Vec<String> = globs.iter().map(|(key, glob)| format!("{key} = '{glob}'")).collect();
            format!("[[tenant]]\nname = 't{number}'\nmatch = [{{ {} }}]\n", globs.join(", "))
        };
        let rules = parse(&entries.iter().enumerate().map(entry).collect::<String>());
        let workload = user("1", &values[0]).with(Attribute::Namespace, &values[1]);
        let first_in_order = rules.matches().find(|(_, entry)| entry.matches(&values[2], &workload));
        let expected = first_in_order.map(|(rule, _)| &rule.name);
        assert_eq!(rules.first_match(&values[2], &workload, NOW).map(|(rule, _)| &rule.name), expected);
    }
}
