//! Runs a simulated fleet through the production code, and compares the bill with what the simulator really did.

use gpuledger::demo;
use gpuledger::ledger::Ledger;
use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::time::DAY_MS;
use gpuledger_simulator::fleet::Fault;
use gpuledger_simulator::scenarios::mixed::mixed_fleet;
use gpuledger_simulator::truth::Truth;
use rust_decimal::Decimal;

use crate::support::*;

/// Shares are rounded to one part in five million, and hours to six decimal places.
#[track_caller]
fn assert_close(hours: Decimal, true_seconds: f64) {
    assert!((hours.as_f64() - true_seconds / 3_600.0).abs() < 1e-4, "{hours} h against {true_seconds} s");
}

#[test]
fn five_simulated_days_are_billed_as_they_truly_were() {
    let during = at("2026-11-26 00:00")..at("2026-11-26 00:00") + 5 * DAY_MS;
    let config = Config::parse(demo::CONFIG).unwrap();
    for seed in 1..=3 {
        let mut fleet = mixed_fleet(seed, during.start.0..during.end.0);
        let mut truth = Truth::default();
        for device in fleet.iter_mut().flat_map(|node| &mut node.devices) {
            // What ran during a hang cannot be known.
            device.faults.retain(|(fault, _)| *fault != Fault::Hung);
            truth.add(device, during.start.0..during.end.0);
        }
        let crowded_from = fleet[1].devices[3].jobs.last().unwrap().during.start;
        let ledger = Ledger::in_memory().unwrap();
        demo::run(&ledger, &fleet, during.clone(), &config, LATER).unwrap();
        let statement = statement(&ledger, "2026-11", demo::CONFIG);

        assert!(statement.simulated && statement.tenants.len() == 5);
        for tenant in &statement.tenants {
            assert_close(tenant.gpu_hours, truth.held_gpu_seconds(&tenant.tenant));
        }
        let fleet = &statement.fleet.all;
        assert_close(fleet.idle_gpu_hours, truth.unheld["idle"]);
        assert_close(fleet.stranded_gpu_hours, truth.unheld["stranded"]);
        assert_close(fleet.down_gpu_hours, truth.unheld["down"]);
        assert_close(fleet.unattributed_gpu_hours, truth.unheld["unattributed"]);
        assert_close(fleet.gpu_hours().iter().sum(), 10.0 * 5.0 * 86_400.0);

        let mut slowdowns = ledger.findings(Some(during.start), &config, LATER).unwrap();
        slowdowns.retain(|finding| {
            finding.impact.as_ref().is_some_and(|impact| impact.victim == "vision" && impact.slowdown.is_some())
        });
        let [Finding { impact: Some(impact), start, .. }] = &slowdowns[..] else { panic!("{slowdowns:#?}") };
        assert_eq!((impact.aggressor.as_deref(), start.0), (Some("language"), crowded_from));
        assert!(impact.slowdown >= Some(1.3) && impact.lost_cost > Some(Decimal::ZERO), "{impact:?}");
        assert_eq!(ledger.verify().unwrap().faults, [""; 0]);
    }
}
