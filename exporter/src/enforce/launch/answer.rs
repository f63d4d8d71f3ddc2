//! Works out the limits of a process that is about to start. It never waits for a daemon.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_model::config::Config;
use gpuledger_model::usage::record::Owner;
use gpuledger_model::workload::{Workload, WorkloadKind};
use gpuledger_node::attribute::claims;
use gpuledger_node::control::{Key, SliceAssignments};
use gpuledger_node::input::reading::ProcessId;
use gpuledger_service::config::LiveConfig;
use gpuledger_service::threads::lock;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::{Answer, Launch, Namespace, Offer, Question};
use crate::collect::context::Context;
use crate::collect::process::{Proc, Resolver};
use crate::enforce::link::{Event, Link};
use crate::enforce::mps::{self, Limits};
use crate::system::clock;

/// A pod or a job can start before its scheduler has told of it.
const PATIENCE: Duration = Duration::from_secs(3);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);
const FOR_ADMISSION: Duration = Duration::from_secs(1);
const MOST_LAUNCHES: usize = 1_024;

pub struct Clerk {
    link: Arc<Link>,
    config: Arc<LiveConfig>,
    proc: Proc,
    resolver: RefCell<Resolver>,
}

impl Clerk {
    pub fn new(context: &Context, link: Arc<Link>) -> Clerk {
        let resolver = Resolver::new(context.proc_root.clone(), context.config.clone()).into();
        Clerk { link, config: context.config.clone(), proc: Proc::new(context.proc_root.clone()), resolver }
    }

    fn name(&self, seen: &Workload, lodging: Option<&SliceAssignments>, config: &Config) -> (Owner, bool) {
        let described = lodging.and_then(|own| claims::describe(seen, &own.views));
        let workload = described.map_or(seen, |own| own.0).clone();
        let tenant = config.tenants.name_on_node(&config.cluster, &workload, self.link.now());
        (Owner { workload, tenant }, described.is_some_and(|own| own.1))
    }

    pub async fn answer(&self, pid: u32, question: &Question) -> Answer {
        let process = self.resolver.borrow_mut().identify(pid, clock::uptime_ms());
        self.resolver.borrow_mut().forget_before(i64::MAX);
        let (file, seen, deadline) = (self.config.get(), &process.owner.workload, Instant::now() + PATIENCE);
        let (config, is_scheduled) = (&file.config, matches!(seen.kind, WorkloadKind::Pod | WorkloadKind::SlurmJob));
        let (owner, lodging) = loop {
            let (lodging, capped) = {
                let shared = lock(&self.link.shared);
                (shared.lodging.clone(), Vec::from_iter(shared.offers.iter().map(|own| own.wanted.key.tenant.clone())))
            };
            let (owner, is_known) = self.name(seen, lodging.as_deref(), config);
            let name = owner.tenant.as_ref().map_or("", |own| &own.name);
            let is_admitted = config.control.admission && config.tenants.consent(name).is_some_and(|own| own.cappable);
            let is_concerned = is_admitted || capped.iter().any(|own| own == name);
            let is_settled = match &lodging {
                None => capped.is_empty() && !config.control.admission,
                Some(lodging) if is_scheduled && lodging.views.iter().any(|own| own.view.active) => {
                    is_known && !(is_concerned && lodging.slices_of(&owner.workload, &question.visible).is_empty())
                }
                Some(_) => true,
            };
            if is_settled || Instant::now() >= deadline {
                break (Arc::new(owner), lodging);
            }
            sleep(BETWEEN_LOOKS).await;
        };
        if let Some((lodging, tenant)) =
            lodging.as_ref().zip(owner.tenant.as_ref()).filter(|_| config.control.admission)
        {
            let mut slices = lodging.slices_of(&owner.workload, &question.visible);
            slices.extend(lodging.slices.first().filter(|_| lodging.slices.len() == 1 && slices.is_empty()));
            let keys = slices.iter().map(|own| Key { spot: own.0.clone(), tenant: tenant.name.clone() }).collect();
            let (done, awaited) = oneshot::channel();
            self.link.send(Event::Admit(keys, done));
            let _ = timeout(FOR_ADMISSION, awaited).await;
        }
        self.grant(process.id, owner, lodging.as_deref(), question, config)
    }

    fn grant(
        &self,
        process: ProcessId,
        owner: Arc<Owner>,
        lodging: Option<&SliceAssignments>,
        question: &Question,
        config: &Config,
    ) -> Answer {
        let slices = lodging.map(|own| own.slices_of(&owner.workload, &question.visible)).unwrap_or_default();
        // An entry for a device that the client cannot see takes away all its memory limits.
        let sees_all =
            question.visible.is_empty() && matches!(owner.workload.kind, WorkloadKind::User | WorkloadKind::Unit);
        let all = Vec::from_iter(lodging.iter().flat_map(|own| &own.slices));
        let visible = if slices.is_empty() && (sees_all || all.len() == 1) { &all } else { &slices };

        let (now, mut answer) = (self.link.now(), Answer::default());
        let mut shared = lock(&self.link.shared);
        let offers = Vec::from_iter(shared.offers.iter().filter(|Offer { wanted, .. }| {
            owner.tenant.as_ref().is_some_and(|own| own.name == wanted.key.tenant)
                && (slices.is_empty() || slices.iter().any(|own| own.0 == wanted.key.spot))
                && (shared.restarting || (now - wanted.renewed).abs() <= config.waits().lease)
                && shared.pause.is_none()
                && !shared.stopping
        }));
        for offer in &offers {
            let others = offer.wanted.holders.iter().filter(|&&own| self.proc.is_alive(own)).count();
            let (percent, memory_mib) = (offer.wanted.share(others), offer.wanted.memory_mib);
            answer.threads_percent = answer.threads_percent.into_iter().chain([percent]).min();
            let device = visible.iter().find(|own| own.0 == offer.wanted.key.spot).map(|own| own.1.to_string());
            answer.memory_mib.extend(device.zip(memory_mib));
        }
        let limits = Limits {
            threads_percent: answer.threads_percent.map(f64::from),
            memory_mib: answer.memory_mib.iter().map(|own| own.1).min(),
            low_priority: answer.threads_percent.map(|_| true),
        };
        // A namespace's percentage may override a lower one in the environment.
        let mut places =
            offers.iter().flat_map(|own| &own.places).filter(|own| own.1.threads_percent == limits.threads_percent);
        let found = places
            .find_map(|(place, _)| Some((place, mps::inode(&place.folder()?)?)))
            .filter(|_| !question.for_another);
        answer.namespace = found.map(|(place, inode)| Namespace {
            server: place.scope.server.clone(),
            name: place.scope.namespace.clone().unwrap_or_default(),
            inode,
        });
        let launch = Launch { process, owner, limits, sent_to: found.map(|own| own.0.clone()) };
        if launch.sent_to.is_some() {
            self.link.send(Event::Look);
        }
        shared.launches.retain(|own| own.process != process);
        shared.launches.push(launch);
        if shared.launches.len() > MOST_LAUNCHES {
            shared.launches.retain(|own| self.proc.is_alive(own.process));
            let excess = shared.launches.len().saturating_sub(MOST_LAUNCHES / 2);
            shared.launches.drain(..excess);
        }
        answer
    }
}
