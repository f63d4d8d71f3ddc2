//! Whether a harm is one to act on, and what its finding says either way.

use gpuledger_model::config::Config;
use gpuledger_model::finding::Finding;
use gpuledger_model::finding::contention::Resource;
use gpuledger_model::finding::control::{Outcome, Stage};
use gpuledger_model::mig;
use gpuledger_model::units::{MIB, Parts};

use super::scene::{Complaint, Site, Spot, tenant};
use crate::detect::contention::Counters;

/// A rise of a counter that is more than its noise.
const STIRRED: f64 = 0.02;
/// Above this a counter has no room to show a rise.
const SATURATED: f64 = 0.95;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Hold {
    #[error("no one tenant is clearly the cause")]
    NoAggressor,
    #[error("the two are not MPS clients on one slice")]
    NotUnderMps,
    #[error("no MPS limit divides this resource ({0})")]
    Resource(Resource),
    #[error("the aggressor's priority is not lower than the victim's")]
    Priority,
    #[error("the aggressor has not opted in to being capped")]
    NoConsent,
    #[error("the aggressor is at its floor")]
    AtFloor,
    #[error("a cap was tried, and did not help enough")]
    Useless,
    #[error("a cap was offered, and no client of the aggressor started under it")]
    Unreached,
    #[error("the device's counters do not bear out what the victim reports")]
    NotBorneOut,
    #[error("the slowdown is within the target")]
    Mild,
    #[error("{0}")]
    Unsound(String),
    #[error("an operator has capped the aggressor")]
    Manual,
    #[error("a cap of {0}% is {1}")]
    UnderWay(u32, Stage),
    #[error("a dry run would cap the aggressor at {0}%")]
    DryRun(u32),
    #[error("the harm has yet to last")]
    TooRecent,
    #[error("another change is under way on this GPU")]
    AnotherChange,
    #[error("the last change on this GPU is too recent")]
    CoolingDown,
}

impl Hold {
    pub fn after(failure: Outcome) -> Hold {
        if failure == Outcome::DidNotHelp { Hold::Useless } else { Hold::Unreached }
    }

    fn is_hopeless(&self) -> bool {
        use Hold::*;
        matches!(self, NoAggressor | NotUnderMps | Resource(_) | Priority | NoConsent | AtFloor | Useless | Unreached)
    }
}

/// A victim can report what it likes, but it cannot make the device look crowded by a neighbour.
pub(super) fn bears_out(before: Option<&Counters>, now: &Counters) -> bool {
    let fullest = |own: &Counters| own.sm.or(own.busy);
    let loaded = now.sm.map_or(now.busy > Some(0.75), |sm| sm > 0.5) || now.power_capped > Some(0.5);
    let rose = |before: &Counters| {
        let pairs = [(fullest(before), fullest(now)), (before.dram, now.dram), (before.power, now.power)];
        pairs.into_iter().any(|(then, now)| then.zip(now).is_some_and(|(then, now)| now > then + STIRRED))
    };
    loaded && before.is_none_or(|before| rose(before) || fullest(before) > Some(SATURATED))
}

/// Whether `aggressor` may be capped for the sake of `victim`.
pub(super) fn permits(config: &Config, aggressor: &str, victim: &str) -> Result<(), Hold> {
    if config.tenants.priority(aggressor) >= config.tenants.priority(victim) {
        return Err(Hold::Priority);
    }
    config.tenants.consent(aggressor).is_some_and(|own| own.cappable).then_some(()).ok_or(Hold::NoConsent)
}

/// The tenant to cap.
pub(super) fn aggressor<'a>(site: &Site, complaint: &'a Complaint, config: &Config) -> Result<&'a str, Hold> {
    let owner = complaint.aggressor.as_deref().ok_or(Hold::NoAggressor)?;
    let (name, is_client) = (tenant(owner), site.member(&complaint.victim).is_some_and(|own| !own.clients.is_empty()));
    if !is_client || site.clients_of(name).next().is_none() {
        return Err(Hold::NotUnderMps);
    }
    // Fewer threads also draw less power.
    if !matches!(complaint.resource, Resource::Sm | Resource::Power) {
        return Err(Hold::Resource(complaint.resource));
    }
    permits(config, name, tenant(&complaint.victim))?;
    if !bears_out(complaint.before.as_ref(), &complaint.now) || site.members_of(name).all(|own| own.idle) {
        return Err(Hold::NotBorneOut);
    }
    if complaint.slowdown <= config.control.target_slowdown {
        return Err(Hold::Mild);
    }
    site.unsound.clone().map_or(Ok(name), |cause| Err(Hold::Unsound(cause)))
}

/// What the controller adds to a contention finding.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    spot: Spot,
    /// The victim's, as a finding names it.
    workload: String,
    pub words: String,
    /// Where no limit can work.
    pub advice: Option<String>,
}

/// The smallest MIG profile that has the victim's memory, and the share of the SMs that it kept busy.
fn profile(site: &Site, complaint: &Complaint) -> Option<&'static str> {
    let bytes = site.member(&complaint.victim)?.memory_bytes?;
    let used = complaint.before.and_then(|before| before.sm.or(before.busy))?;
    let fits = |&&(name, mib): &&(&str, u32)| {
        f64::from(mib) * MIB as f64 >= bytes && mig::weight(&site.model, name) >= Some(Parts::DEVICE.scaled(used))
    };
    mig::profiles(&site.model).iter().find(fits).map(|own| own.0)
}

fn remedy(site: &Site, complaint: &Complaint) -> String {
    let mover = complaint.aggressor.as_ref().unwrap_or(&complaint.victim);
    let (victim, mover) = (&complaint.victim.workload, &mover.workload);
    // All instances share the links, the power and the cooling.
    let of_board =
        matches!(complaint.resource, Resource::Pcie | Resource::Nvlink | Resource::Power | Resource::Thermal);
    match profile(site, complaint) {
        _ if of_board => format!("Move {mover} to another GPU: MIG would not divide this either."),
        _ if !site.spot.slice.is_empty() => format!("Move {mover} to another MIG GPU instance, or to another GPU."),
        Some(profile) => format!("Give {victim} a MIG instance of {profile}, or move {mover} to another GPU."),
        None => format!("Move {mover} to another GPU: no smaller MIG profile is known to fit {victim}."),
    }
}

impl Note {
    pub(super) fn new(site: &Site, complaint: &Complaint, answer: Result<u32, Hold>) -> Note {
        let hold = answer.map_or_else(|hold| hold, |percent| Hold::UnderWay(percent, Stage::Desired));
        Note {
            spot: site.spot.clone(),
            workload: complaint.victim.workload.to_string(),
            words: hold.to_string(),
            advice: hold.is_hopeless().then(|| format!("No cap can mend this: {hold}. {}", remedy(site, complaint))),
        }
    }

    /// Changes only the finding that it is about.
    pub fn annotate(&self, finding: &mut Finding) {
        let is_its = finding.harm.as_ref().is_some_and(|harm| {
            harm.slowdown.is_some() && harm.seat.slice.id == self.spot.slice && finding.kind == "contention"
        }) && finding.workload.as_ref() == Some(&self.workload)
            && finding.gpu_uuid.as_deref() == Some(self.spot.gpu.as_str());
        if is_its {
            finding.details.insert("control".to_owned(), self.words.clone().into());
            self.advice.iter().for_each(|advice| finding.advice.clone_from(advice));
        }
    }
}
