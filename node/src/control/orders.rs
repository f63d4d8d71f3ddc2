//! The caps that no harm has brought on: an operator's, and a newcomer's.

use std::collections::BTreeSet;

use gpuledger_model::config::Config;
use gpuledger_model::finding::control::{Outcome, Step, UNCAPPED};
use gpuledger_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::cap::{Cap, Purpose};
use super::scene::{Site, Spot, tenant};
use super::{Controller, Key, Turn, gate, others_caps};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManualCap {
    pub percent: u32,
    /// For all the tenant's clients together.
    pub memory_mib: Option<u64>,
    pub lasts_ms: i64,
    pub restart: bool,
    pub reason: String,
}

impl Controller {
    /// The slices that have MPS clients, with their tenants.
    pub fn spots(&self) -> impl Iterator<Item = (&Spot, BTreeSet<&str>)> {
        self.scene.sites.iter().map(|site| (&site.spot, clients_tenants(site))).filter(|own| !own.1.is_empty())
    }

    pub fn cap(&mut self, key: Key, order: &ManualCap, now: Timestamp, config: &Config) -> Result<(), String> {
        let (name, floor) = (&key.tenant, config.floor(&key.tenant));
        if !(floor..UNCAPPED).contains(&order.percent) {
            return Err(format!("a cap on {name} is from its floor of {floor}% to 99%"));
        }
        if order.restart && !config.tenants.consent(name).is_some_and(|own| own.restartable) {
            return Err(format!(
                "{name} is not restartable; leave out --restart, and the cap waits for its next start"
            ));
        }
        let site = self.scene.site(&key.spot).ok_or_else(|| format!("{} has no MPS client", key.spot))?;
        let ManualCap { memory_mib, restart, .. } = *order;
        let cap = self.caps.entry(key.clone()).or_insert_with(|| Cap::new(key, site, Purpose::Admission, false, now));
        cap.purpose = Purpose::Manual { until: now + order.lasts_ms, restart, memory_mib };
        let reason = format!("an operator ordered it: {}", order.reason);
        let mut turn = Turn::new(now, config, &mut self.history, &mut self.ended);
        cap.begin(Step::Manual, [cap.budget, order.percent], reason, site, &mut turn);
        Ok(())
    }

    /// Takes away the caps that `picks` picks, and returns how many there were.
    pub fn withdraw(&mut self, picks: impl Fn(&Key) -> bool, reason: &str, now: Timestamp) -> usize {
        self.take_away(|cap| picks(&cap.key), reason, now)
    }

    /// All but a dry run's.
    pub fn withdraw_enforced(&mut self, reason: &str, now: Timestamp) -> usize {
        self.take_away(|cap| !cap.dry_run, reason, now)
    }

    fn take_away(&mut self, picks: impl Fn(&Cap) -> bool, reason: &str, now: Timestamp) -> usize {
        let outlines = Vec::from_iter(self.caps.extract_if(.., |_, cap| picks(cap)).map(|own| own.1.outline()));
        let count = outlines.len();
        self.ended.extend(outlines.into_iter().flat_map(|own| own.close(now, Outcome::Withdrawn, reason)));
        count
    }

    /// For a client that is about to start. The tenants that opted in share what the reserve leaves.
    pub fn admit(&mut self, key: Key, now: Timestamp, config: &Config, dry_run: bool) {
        let is_fresh = config.control.admission && now - self.scene.at <= config.waits().stale_after;
        let Some(site) = self.scene.site(&key.spot).filter(|site| is_fresh && site.unsound.is_none()) else { return };
        let mut tenants = clients_tenants(site);
        let yields =
            |name: &str, to: &BTreeSet<&str>| to.iter().any(|other| gate::permits(config, name, other).is_ok());
        if self.caps.contains_key(&key) || !yields(&key.tenant, &tenants) {
            return;
        }
        tenants.insert(&key.tenant);
        let rest = UNCAPPED - config.control.reserve;
        let even = rest / tenants.iter().filter(|name| yields(name, &tenants)).count() as u32;
        let to = even.min(rest.saturating_sub(others_caps(&self.caps, &key))).max(config.floor(&key.tenant));
        if to < UNCAPPED {
            let mut cap = Cap::new(key.clone(), site, Purpose::Admission, dry_run, now);
            let reason = "it started beside a tenant of a higher priority".to_owned();
            let mut turn = Turn::new(now, config, &mut self.history, &mut self.ended);
            cap.begin(Step::Admit, [UNCAPPED, to], reason, site, &mut turn);
            self.caps.insert(key, cap);
        }
    }
}

fn clients_tenants(site: &Site) -> BTreeSet<&str> {
    let clients = site.members.iter().filter(|own| !own.clients.is_empty());
    clients.map(|own| tenant(&own.owner)).filter(|name| !name.is_empty()).collect()
}
