//! Which terms can never apply. Each entry of a case is on a line of its own, and the first is on line 2.

use super::Config;

/// Describes each ineffective term by its line and the lines that its message names, such as "4 by 2 3".
fn faults(text: &str) -> String {
    let describe = |error: &super::ConfigError| {
        let number = |rest: &str| rest.chars().take_while(char::is_ascii_digit).collect::<String>();
        let named: Vec<String> = error.message.split("line ").skip(1).map(number).collect();
        if named.is_empty() { error.line.to_string() } else { format!("{} by {}", error.line, named.join(" ")) }
    };
    Config::parse(text).unwrap().ineffective.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// Builds the TOML list `key` from `entries`, which are separated by `|`.
fn list(key: &str, entries: &str, entry: impl Fn(usize, &str) -> String) -> String {
    let lines = entries.split('|').enumerate().map(|(number, keys)| format!("{{ {} }},\n", entry(number, keys.trim())));
    format!("{key} = [\n{}]\n", lines.collect::<String>())
}

#[test]
fn a_rate_is_refused_exactly_when_it_can_never_win() {
    for (rates, expected) in [
        ("from = 2026-01-01 | from = 2026-11-01", "3 by 2"),
        ("from = 2026-11-01 | from = 2026-01-01", ""),
        ("until = 2026-11-01 | from = 2026-11-01", ""),
        (" | model = '*H100*' | cluster = 'east'", "3 by 2, 4 by 2"),
        ("model = '*', cluster = '*' | ", "3 by 2"),
        ("model = '?*' | ", "3 by 2"),
        ("cluster = '?*' | ", ""),
        ("model = '*A10*' | model = '*A100*'", "3 by 2"),
        ("model = '*A100*' | model = '*A10*'", ""),
        ("model = '*H100*' | model = 'NVIDIA H100 80GB HBM3'", "3 by 2"),
        ("model = '*H100*' | model = '*h100*'", ""),
        ("model = '*H?00*' | model = '*H[12]00 *'", "3 by 2"),
        ("model = 'H?' | model = 'H*'", ""),
        ("model = '*H100*' | model = '*H200*' | model = '*H[12]00*'", "4 by 2 3"),
        ("model = '*H100*' | model = '*H200*' | model = '*H[1-3]00*'", ""),
        ("model = 'A*' | model = '[!A]*' | ", "4 by 2 3"),
        // The second wins the Slurm type `a100`.
        ("model = '[!a]100' | model = 'A100'", ""),
        ("until = 2026-06-01 | from = 2026-06-01 | model = 'T4'", "4 by 2 3"),
        ("until = 2026-06-01 | from = 2026-06-01T00:15:00Z | model = 'T4'", ""),
        ("model = 'A', until = 2026-06-01 | model = 'B' | from = 2026-06-01 | model = '[AB]'", "5 by 2 3 4"),
        ("model = 'A', until = 2026-06-01 | model = 'B', from = 2026-06-01 | model = '[AB]'", ""),
        ("priority = 'protected' | priority = 'normal' | ", ""),
        ("priority = 'protected' | priority = 'normal' | priority = 'best-effort' | ", "5 by 2 3 4"),
        ("sharing = 'exclusive' | sharing = 'mig' | sharing = 'mps' | sharing = 'time_slice' | ", ""),
        ("sharing = 'mps' | sharing = 'mps', model = 'T4'", "3 by 2"),
        ("model = '*H100*' | model = '*H100*', profile = '1g.10gb'", "3 by 2"),
        ("profile = '*' | ", ""),
        ("profile = '1g.*' | profile = '1g.10gb' | profile = '2g.*'", "3 by 2"),
        ("model = '' | model = '[z-a]*' | profile = '*', sharing = 'exclusive'", "2, 3, 4"),
    ] {
        let entry = |_, keys: &str| format!("per_gpu_hour = 1, {keys}").trim_end_matches([',', ' ']).to_owned();
        assert_eq!(faults(&list("rate", rates, entry)), expected, "{rates}");
    }
}

#[test]
fn a_match_is_refused_exactly_when_its_tenant_can_never_get_its_workloads() {
    for (matches, expected) in [
        ("namespace = 'v-*' | namespace = 'v-prod'", "3 by 2"),
        ("namespace = 'v-prod' | namespace = 'v-*'", ""),
        ("uid = 1 | uid = '1', from = 2026-11-01", "3 by 2"),
        ("uid = 1, until = 2026-11-01 | uid = 1", ""),
        ("uid = 1, until = 2026-11-01 | uid = 1, from = 2026-11-01 | uid = 1, user = 'a'", "4 by 2 3"),
        ("uid = '1[0-4]' | uid = '1[5-9]' | uid = '1?'", "4 by 2 3"),
        ("uid = 1, cluster = 'east' | uid = 1", ""),
        ("uid = 1, cluster = '*' | uid = 1", "3 by 2"),
        ("cluster = '*' | slurm_account = 'cv' | imported_tenant = 'cv'", "3 by 2"),
        ("cluster = '*' | imported_tenant = 'cv', user = 'a'", "3 by 2"),
        ("imported_tenant = '*' | imported_tenant = 'cv'", "3 by 2"),
        (
            "namespace = '*' | namespace_labels = { team = 'a' } | queue = 'q' | labels = { team = 'a' }",
            "3 by 2, 4 by 2",
        ),
        ("labels = { team = '*' } | labels = { team = 'a', app = 'b' } | labels = { app = 'b' }", "3 by 2"),
        ("user = '*' | slurm_account = 'cv'", ""),
        ("cgroup = '/a/**' | cgroup = '/a/**/b'", "3 by 2"),
        ("vcluster = 'lab' | controller = 'web' | uid = 'alice' | vcluster = '*lab'", "2, 3, 4"),
        ("namespace = 'a', slurm_account = 'a' | pod = 'a', uid = 1", "2, 3"),
        ("namespace = 'v-*' }, { namespace = 'v-prod'", ""),
    ] {
        let entry = |number, keys: &str| format!("name = 't{number}', match = [{{ {keys} }}]");
        assert_eq!(faults(&list("tenant", matches, entry)), expected, "{matches}");
    }
    assert_eq!(faults("[[tenant]]\nname = 'a'\ndiscount = '10%'\nfrom = 2026-11-01"), "2");
}

#[test]
fn reservations_add_up_but_a_burst_price_can_be_shadowed() {
    let tenants = "tenant = [{ name = 'lab' }, { name = 'a', parent = 'lab' }]";
    for (reservations, expected) in [
        ("tenant = 'a' | tenant = 'a'", ""),
        ("tenant = 'a' | tenant = 'a', burst = 4", ""),
        ("tenant = 'a', burst = 3 | tenant = 'a', burst = '3.00'", ""),
        ("tenant = 'a', burst = 3 | tenant = 'a', model = 'T4', burst = 4", "3 by 2"),
        ("tenant = 'a', burst = 3, until = 2027-01-01 | tenant = 'a', burst = 4", ""),
        ("tenant = 'lab', burst = 3 | tenant = 'a', burst = 4", "3 by 2"),
        ("tenant = 'a', burst = 3 | tenant = 'lab', burst = 4", ""),
        ("tenant = 'a', model = ''", "2"),
    ] {
        let entry = |_, keys: &str| {
            format!("gpus = 1, per_gpu_hour = 1, from = 2026-01-01, {}", keys.replace("burst", "burst_per_gpu_hour"))
        };
        assert_eq!(faults(&(list("reservation", reservations, entry) + tenants)), expected, "{reservations}");
    }
}

#[test]
fn a_long_history_of_prices_shadows_a_rate_below_it() {
    let years = (2000..2100).map(|year| format!("from = {year}-01-01, until = {}-01-01 |", year + 1));
    let rates = years.collect::<String>() + "model = '*H100*', from = 2000-06-01, until = 2099-06-01";
    let text = list("rate", &rates, |_, keys| format!("per_gpu_hour = 1, {keys}"));
    assert_eq!(faults(&text), "102 by 2 3 4 5");
}

#[test]
fn a_file_that_has_lost_its_terms_counts_as_truncated() {
    let whole = "currency = 'EUR'\n[[tenant]]\nname = 'a'\n[[rate]]\nper_gpu_hour = 1\n";
    let only_tenants = "[[tenant]]\nname = 'a'\n";
    for (before, after, expected) in [
        (whole, " \n", Some("is empty")),
        (whole, "# Managed by Puppet\n", Some("has only comments")),
        (whole, "currency = 'EUR'\n", Some("has lost every [[rate]]")),
        (whole, only_tenants, Some("has lost every [[rate]]")),
        (only_tenants, "currency = 'EUR'\n[meter]\n", Some("has lost every [[tenant]]")),
        (whole, "[[rate]]\nper_gpu_hour = 1\n", None),
        (whole, "rate = []\n", None),
        (only_tenants, "tenant = []\n", None),
        ("# Nothing yet\n", "", None),
    ] {
        let loss = Config::truncation_between(before, after);
        assert_eq!(loss.map(|loss| loss.split(';').next().unwrap()), expected, "{after:?}");
    }
}
