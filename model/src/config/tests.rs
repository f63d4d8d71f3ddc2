//! Tests of parsing: defaults, dates, and the errors that mistakes give.

use std::time::Duration;

use super::*;

#[test]
fn an_empty_file_gives_the_defaults() {
    let config = Config::parse("").unwrap();
    assert_eq!((config.currency.code(), config.timezone.name()), ("USD", "UTC"));
    assert_eq!((config.meter.interval, config.meter.flush), (Duration::from_secs(1), Duration::from_secs(60)));
    assert_eq!(config.control.mode, ControlMode::DryRun);
}

#[test]
fn a_rates_date_is_its_midnight_in_the_zone_and_its_price_is_exact() {
    let text =
        "timezone = 'Asia/Kolkata'\n[[rate]]\nper_gpu_hour = 0.1\nfrom = 2026-01-01\nuntil = '2026-02-01T12:15:00Z'";
    let rate = &Config::parse(text).unwrap().rates[0];
    assert_eq!(rate.from.unwrap().to_string(), "2025-12-31T18:30:00Z");
    assert_eq!(rate.until.unwrap().to_string(), "2026-02-01T12:15:00Z");
    assert!(matches!(rate.price, super::RatePrice::Fixed(price) if price.billionths() == 100_000_000));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, line, cause) in [
        ("\ncurency = 'USD'", 2, "unknown key `curency`"),
        ("[meter]\n\nintervall = '1s'", 3, "unknown key `intervall`"),
        ("[meter]\r\n\rflush = 5", 3, "not a duration"),
        ("[meter]\ninterval = 5", 2, "not a duration"),
        ("[meter]\ninterval = '0s'", 2, "not between 10ms and 15m"),
        ("[spool]\nmax_size = '1KiB'", 2, "less than 64.0 KiB"),
        ("currency = 'dollars'", 1, "ISO 4217"),
        ("timezone = 'Mars/Olympus'", 1, "IANA"),
        ("[control]\nmode = 'on'", 2, "`dry-run`"),
        ("[control]\nfloor = 0", 2, "1 to 100"),
        ("[control]\ntarget_slowdown = 15", 2, "1.05 to 10"),
        ("[[tenant]]\nname = 'a'\nrestartable = true", 3, "set cappable = true"),
        ("[[tenant]]\nname = 'a'\nmps_namespace = 'default'", 3, "which all tenants share"),
        ("[[tenant]]\nname = 'a'\nmps_namespace = 'x'\n[[tenant]]\nname = 'b'\nmps_namespace = 'x'", 6, "affect both"),
        ("[[tenant]]\nname = 'a'\nmatch = [\n{ namspace = 'x' }]", 4, "`namspace`"),
        ("[[tenant]]\nname = 'a'\nrate_target = 0", 3, "above 0"),
        ("[[tenant]]\nname = 'a'\nlatency_percentile = 0.95", 3, "from 50 to 99.9"),
        ("\n[[scrape]]\nmatch = { uid = 1 }", 2, "either a url"),
        ("\n[[scrape]]\nmatch = { uid = 1 }\nurl = 'file:///etc/passwd'", 2, "not an HTTP URL such as"),
        ("\n[[scrape]]\nmatch = { uid = 1 }\nport = 80\ncounter = 'a{b}'", 2, "no labels"),
        ("\n[[receiver]]\nname = 'a'\ntype = 'slack'", 2, "one of url, url_file and url_env"),
        ("\n[[receiver]]\nname = 'a'\ntype = 'webhook'\nurl_env = 'U'", 2, "needs secret_file"),
        ("[[receiver]]\nname = 'a'\ntype = 'slack'\nkinds = ['noise']", 4, "`contention`"),
        ("[[receiver]]\nname = 'a'\ntype = 'slack'\nevidence = 'weak'", 4, "`suspected`"),
        ("[[receiver]]\nname='a'\ntype='slack'\nurl_env='U'\nevidence='suspected'\nseverity='high'", 1, "get none"),
        (
            "[[receiver]]\nname='a'\ntype='slack'\nurl_env='U'\n[[receiver]]\nname='a'\ntype='slack'\nurl_env='U'",
            5,
            "twice",
        ),
        ("[[tenant]]\nname = 'a'\nmatch = [{}]", 3, "empty"),
        ("[[tenant]]\nname = 'a'\nmatch = [{ user = '[' }]", 3, "not a pattern"),
        ("[[tenant]]\nname = 'a'\n[[tenant]]\nname = 'a'", 4, "defined twice"),
        ("[[tenant]]\nname = 'a'\nmatch = [{ from = 2026-01-01 }]", 3, "empty"),
        ("[[tenant]]\nname = 'a'\nmatch = [{ labels = 'team' }]", 3, "expected a map"),
        ("[[tenant]]\nname = 'a'\nuntil = 2026-01-01\nmatch = [\n{ uid = 1, from = 2026-02-01 }]", 5, "never in force"),
        ("[[tenant]]\nname = 'a'\nmatch = [{ uid = 1, from = 2026-02-01T10:07:00Z }]", 3, "quarter of an hour"),
        ("[[tenant]]\nname = 'a'\nparent = 'b'\n[[tenant]]\nname = 'b'\nparent = 'a'", 3, "cycle"),
        ("[[tenant]]\nname = 'a'\nparent = 'a'", 3, "cycle"),
        ("[[tenant]]\nname = 'a'\ngpu_quota = nan", 3, "number of GPUs"),
        ("[[tenant]]\nname = 'a'\nguarantee = 'firm'", 3, "`hard`"),
        ("[[tenant]]\nname = 'a'\ntrust_domain = ' '", 3, "trust domain must have 1 to"),
        ("[[accept]]\nkind = 'shared_host'\nreason = 'x'", 1, "`until`"),
        ("[[accept]]\nkind = 'shared_host'\nreason = ' '\nuntil = 2027-01-01", 1, "needs a reason"),
        ("[findings]\npage = ['shared']", 2, "`shared_device`"),
        ("[fleet]\nexpected_nodes = ['gpu[1-']", 2, "not a list of nodes"),
        ("[fleet]\nexpected_nodes = ['gpu[1-999999999]']", 2, "more than 200000"),
        ("[billing]\nexchange_rates = { USD = 1 }", 1, "has no effect"),
        ("[billing]\nexchange_rates = { EUR = 0 }", 1, "above 0"),
        ("[billing]\nexchange_rates = { eur = 1 }", 1, "in capitals"),
        ("[billing]\nexchange_rates = { EURO = 1 }", 1, "ISO 4217"),
        ("[[rate]]\nper_gpu_hour = '2,50'", 2, "not a price"),
        ("[[rate]]\nper_gpu_hour = '-1'", 2, "negative"),
        ("[[rate]]\nper_gpu_hour = '1'\n[[rate]]\nmodel = '*'", 3, "needs either"),
        ("[[rate]]\nper_instance_hour = '1'", 1, "needs a MIG profile"),
        ("[[rate]]\nper_gpu_hour = 1\nfrom = 2026-02-01\nuntil = 2026-02-01", 1, "never in force"),
        ("[[rate]]\nper_gpu_hour = 1\nfrom = '01-02-03'", 3, "not a date"),
        ("[[rate]]\nper_gpu_hour = 1\nfrom = 2026-02-01T10:07:00Z", 1, "quarter of an hour"),
    ] {
        let error = Config::parse(text).unwrap_err();
        assert!(error.line == line && error.to_string().contains(cause), "{text:?} gave: {error}");
    }
}

#[test]
fn a_rates_time_needs_no_seconds() {
    let rate = &Config::parse("[[rate]]\nper_gpu_hour = 1\nfrom = 2026-01-06T12:00\nuntil = 2026-01-07T12:00Z")
        .unwrap()
        .rates[0];
    assert_eq!(
        [rate.from, rate.until].map(|time| time.unwrap().to_string()),
        ["2026-01-06T12:00:00Z", "2026-01-07T12:00:00Z"]
    );
}

#[test]
fn expected_nodes_are_host_lists_in_any_cluster_or_in_one() {
    let fleet =
        Config::parse("[fleet]\nexpected_nodes = ['east/gpu[09-10]', 'ip-10-0-1-7.ec2.internal']").unwrap().fleet;
    let nodes: Vec<_> = fleet.expected_nodes.iter().map(|(cluster, node)| (cluster.as_deref(), &**node)).collect();
    assert_eq!(nodes, [(None, "ip-10-0-1-7.ec2.internal"), (Some("east"), "gpu09"), (Some("east"), "gpu10")]);
}

#[test]
fn the_rules_digest_follows_the_rules_and_not_their_layout() {
    let digest = |rest: &str| Config::parse(&format!("[[tenant]]\nname = 'a'\n{rest}")).unwrap().tenants.digest();
    let plain = digest("match = [{ uid = 1, user = 'x' }, { uid = 2 }]");
    assert_eq!(plain, digest("# note\nmatch = [\n{ uid = '2' },\n{ user = \"x\", uid = 1 }]\n[meter]\nflush = '5s'"));
    assert_ne!(plain, digest("match = [{ uid = 1, user = 'x' }, { uid = 3 }]"));
    assert_ne!(plain, digest("match = [{ uid = 1, user = 'x' }, { uid = 2 }]\ntrust_domain = 't'"));
}

#[test]
fn an_error_shows_no_url_or_secret() {
    for line in ["url = https://example.com/HIDDEN", "hook = 'http://HIDDEN@example.com'", "secret = 'HIDDEN'"] {
        let error = Config::parse(&format!("[[receiver]]\n{line}")).unwrap_err().to_string();
        assert!(error.starts_with("line 2") && !error.contains("HIDDEN"), "{error}");
    }
}
