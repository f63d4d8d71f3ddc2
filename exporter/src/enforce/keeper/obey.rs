//! Carries out an operator's orders.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::text::in_words;
use gpuledger_node::control::{EffectiveMode, Key, ManualCap, Spot};
use gpuledger_service::threads::lock;

use super::Keeper;
use crate::enforce::orders::{Order, Reply};

const TO_LISTEN: Duration = Duration::from_secs(2);

fn is_named(spot: &Spot, name: Option<&str>) -> bool {
    name.map(|own| own.split_once('/').unwrap_or((own, "")))
        .is_none_or(|(gpu, slice)| spot.gpu.as_str().starts_with(gpu) && (slice.is_empty() || *spot.slice == *slice))
}

impl Keeper {
    pub(super) fn answer(&mut self, order: Order, mut stream: &UnixStream, config: &Config) {
        let reply = serde_json::json!(self.obey(order, config));
        // Whoever has stopped listening has still been obeyed.
        let _ = stream.set_nonblocking(false).and(stream.set_write_timeout(Some(TO_LISTEN)));
        let _ = stream.write_all(format!("{reply}\n").as_bytes());
    }

    /// With no exporter running. To look changes nothing.
    pub fn obey_alone(mut self, order: Order) -> Reply {
        let file = self.context.config.get();
        if !matches!(order, Order::Status) {
            self.recover();
        }
        let mut status = self.obey(order, &file.config)?;
        status.problems.push("the exporter is not running, so the launcher gives no limits".to_owned());
        Ok(status)
    }

    fn obey(&mut self, order: Order, config: &Config) -> Reply {
        match order {
            Order::Status => return Ok(self.status(config)),
            Order::Cap { tenant, slice, cap } => self.cap(&tenant, slice.as_deref(), &cap, config)?,
            Order::Release { tenant, slice } => {
                let picks = |key: &Key| key.tenant == tenant && is_named(&key.spot, slice.as_deref());
                if self.controller.withdraw(picks, "an operator released it", self.link.now()) == 0 {
                    return Err(format!("{tenant} has no cap there"));
                }
            }
            Order::Restore { keep_on } => {
                self.journal.entries.switched_off |= !keep_on;
                if !keep_on {
                    self.finish_restarts(config);
                }
                self.restore("an operator restored the node", config);
            }
            Order::Resume => {
                self.journal.set_aside()?;
                // An aggregator that is still paused says so again in its next receipt.
                (self.journal.entries.switched_off, lock(&self.link.shared).pause) = (false, None);
            }
        }
        self.settle(config);
        self.unwritable.clone().map_or_else(|| Ok(self.status(config)), Err)
    }

    fn cap(&mut self, tenant: &str, slice: Option<&str>, cap: &ManualCap, config: &Config) -> Result<(), String> {
        match self.stance(config) {
            EffectiveMode::Enforce => self.unwritable.clone().map_or(Ok(()), Err)?,
            EffectiveMode::Paused => {
                return Err("enforcement is paused on the fleet; see `gpuledger control`".to_owned());
            }
            EffectiveMode::SwitchedOff => {
                return Err("control is switched off here; `control resume` switches it on".to_owned());
            }
            EffectiveMode::DryRun | EffectiveMode::Off => {
                return Err("a cap takes control.mode = \"enforce\"".to_owned());
            }
        }
        let is_configured = config.tenants.policy(tenant).is_some();
        let fitting = self.controller.spots().filter(|(spot, tenants)| {
            is_named(spot, slice) && (tenants.contains(tenant) || (is_configured && slice.is_some()))
        });
        let keys = Vec::from_iter(fitting.map(|own| Key { spot: own.0.clone(), tenant: tenant.to_owned() }));
        if keys.is_empty() {
            let all = self.controller.spots().map(|(spot, tenants)| format!("{spot} ({})", in_words(tenants)));
            let all = Some(in_words(all)).filter(|own| !own.is_empty()).unwrap_or_else(|| "no slice".to_owned());
            return Err(format!("{tenant} has no MPS client there; there are clients on {all}"));
        }
        keys.into_iter().try_for_each(|key| self.controller.cap(key, cap, self.link.now(), config))
    }
}
