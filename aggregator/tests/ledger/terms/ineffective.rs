//! Terms that can never apply, and rules that are corrected.

use std::sync::Arc;

use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::usage::record::{Holder, Owner, Sharing, Slice};
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};

use super::*;
use crate::support::*;

const JANUARY: &str = "[[rate]]\nper_gpu_hour = '1.00'\nfrom = 2025-01-01\n";
const NOVEMBER: &str = "[[rate]]\nper_gpu_hour = '2.00'\nfrom = 2025-11-01\n";

#[test]
fn a_hidden_rate_is_refused_with_both_lines_by_whatever_would_bill_with_it() {
    let folder = with_jobs(&format!("{JANUARY}{NOVEMBER}"), &["maple,2025-11-10,10h,T4"]);
    for command in [
        "check-config",
        "serve --listen 127.0.0.1:0",
        "report --month 2025-11",
        "close --month 2025-11 --override hurry",
        "query monthly_chargeback",
        "archive write archive --name east",
    ] {
        folder.assert_fails(command, "line 4: this [[rate]] can never apply: the [[rate]] on line 1 comes first");
    }
    folder.run("verify");
    folder.write("c.toml", &format!("{NOVEMBER}{JANUARY}"));
    folder.assert_prints("check-config", "is valid");
    assert_eq!(total(&folder, "2025-11"), "20.00");
}

#[test]
fn a_hidden_match_is_refused_with_both_lines() {
    let config = "[[tenant]]\nname = 'a'\nmatch = [{ namespace = 'v-*' }]\n\
                  [[tenant]]\nname = 'b'\nmatch = [\n{ uid = 1 },\n{ namespace = 'v-prod' },\n]";
    let expected = "line 8: the match { namespace = \"v-prod\" } of \"b\" can never apply: the match on line 3 comes";
    TestFolder::new(config, []).assert_fails("check-config", expected);
}

#[test]
fn usage_leaves_a_tenant_whose_rule_is_corrected() {
    let workload =
        Workload::new(WorkloadKind::User, "52001").with(Attribute::Uid, "52001").with(Attribute::User, "ann");
    let tenant = Some(Tenant { name: "maple".into(), source: TenantSource::Rule });
    let holder = Holder::Workload(Arc::new(Owner { workload, tenant }), Sharing::Exclusive);
    let folder =
        TestFolder::new("", [span_on("T4", Slice::whole(), holder, at("2025-11-10 00:00"), at("2025-11-10 10:00"))]);
    for (rule, payer) in [
        ("name = 'maple'\nmatch = [{ uid = 52001 }]", "maple"),
        ("name = 'maple'\nmatch = [{ uid = 52002 }]", "ann"),
        ("name = 'maple'", "ann"),
        // Only the node has a rule for maple.
        ("name = 'birch'\nmatch = [{ uid = 52002 }]", "maple"),
    ] {
        folder.write("c.toml", &format!("[[tenant]]\n{rule}\n{JANUARY}"));
        let tenant = &folder.json("report --month 2025-11")["tenants"][0];
        assert_eq!([&tenant["tenant"], &tenant["cost"]], [payer, "10.00"], "{rule}");
    }
}
