//! Decides which pods still hold what they were granted, when the kubelet and the API server disagree or are down.

use super::{AdmittedPod, SourceStatus, State};
use crate::collect::kubernetes::client::kubelet::ContainerResources;
use crate::collect::kubernetes::pod::{NamespacedName, Pod};

/// A pod that holds whatever it was granted, as the kubelet, the API server or both show it.
pub struct Holder<'a> {
    pub name: &'a NamespacedName,
    pub uid: Option<&'a String>,
    /// This is `None` unless the API server has shown the pod.
    pub pod: Option<&'a Pod>,
    /// This is empty unless the kubelet has admitted the pod.
    pub containers: &'a [ContainerResources],
    pub is_admitted: bool,
    /// The uptime since which no source has confirmed the grants, or `None` if one confirms them.
    pub doubted_since_ms: Option<i64>,
}

/// Whether a pod still holds what it was granted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GrantStatus {
    Held { doubted_since_ms: Option<i64> },
    Released,
}

impl State {
    /// Returns the pods that hold their grants: first those that the kubelet has admitted, and then the others.
    pub fn holders(&self) -> Vec<Holder<'_>> {
        let is_admitted =
            |pod: &Pod| self.admitted.get(&pod.name).is_some_and(|admitted| admitted.uid.as_ref() == Some(&pod.uid));
        let admitted = self.admitted.iter().filter_map(|(name, pod)| self.holder(name, pod.uid.as_ref(), Some(pod)));
        let others = self.known.all_pods().filter(|pod| !is_admitted(pod));
        admitted.chain(others.filter_map(|pod| self.holder(&pod.name, Some(&pod.uid), None))).collect()
    }

    /// Returns `None` if the pod has released its grants.
    fn holder<'a>(
        &'a self,
        name: &'a NamespacedName,
        uid: Option<&'a String>,
        admitted: Option<&'a AdmittedPod>,
    ) -> Option<Holder<'a>> {
        let GrantStatus::Held { doubted_since_ms } = self.grant_status(name, uid) else { return None };
        Some(Holder {
            name,
            uid,
            pod: uid.and_then(|uid| self.known.pod(uid)),
            containers: admitted.map_or(&[], |admitted| &admitted.containers),
            is_admitted: admitted.is_some(),
            doubted_since_ms,
        })
    }

    /// Decides whether one pod holds its grants. The first case that applies wins.
    pub(super) fn grant_status(&self, name: &NamespacedName, uid: Option<&String>) -> GrantStatus {
        let pod = uid.and_then(|uid| self.known.pod(uid));
        let admitted = self.admitted.get(name).filter(|admitted| admitted.uid.as_ref() == uid);
        let is_listed = admitted.is_some_and(|admitted| admitted.listed);
        let kubelet_up = self.kubelet == SourceStatus::Up;
        let confirmed = GrantStatus::Held { doubted_since_ms: None };
        match pod {
            // A poll has shown the grant, so the release waits for a poll too. The watch reports it sooner, and going
            // by the watch would shorten every claim.
            Some(pod) if pod.finished && admitted.is_some_and(|admitted| admitted.ran_at_last_poll) => confirmed,
            // Before 1.34 the kubelet goes on listing a finished pod's devices.
            Some(pod) if pod.finished => GrantStatus::Released,
            _ if kubelet_up && is_listed => confirmed,
            Some(pod) if !self.known.is_live(&pod.uid) || (kubelet_up && pod.deleting) => GrantStatus::Released,
            // A kubelet that has just started lists nothing for a while, and a grant lasts as long as its pod.
            Some(pod) if self.api == SourceStatus::Up && !pod.deleting => confirmed,
            // Only the kubelet can finish a pod's deletion, so while it is down the API server shows the pod for ever.
            Some(pod) if pod.deleting => GrantStatus::Held { doubted_since_ms: self.kubelet.down_since_ms() },
            _ if kubelet_up => GrantStatus::Released,
            // Both sources are down. The grants were last confirmed by the one that failed later.
            Some(_) => {
                GrantStatus::Held { doubted_since_ms: self.kubelet.down_since_ms().max(self.api.down_since_ms()) }
            }
            None => GrantStatus::Held { doubted_since_ms: self.kubelet.down_since_ms() },
        }
    }
}
