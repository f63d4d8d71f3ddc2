//! Reads Kueue's labels. Kueue admits workloads through queues, and leaves their GPUs to the device plugin or to DRA.

use kube::ResourceExt;

use crate::collect::kubernetes::pod::ApiPod;

/// Returns the name of the pod's LocalQueue.
///
/// From 0.17 Kueue puts the first of these labels on every pod that it admits. The second is the user's request, which
/// reaches plain pods and those of Deployments, StatefulSets and LeaderWorkerSets, but not those of a Job.
pub fn queue(pod: &ApiPod) -> Option<&String> {
    ["kueue.x-k8s.io/local-queue-name", "kueue.x-k8s.io/queue-name"].into_iter().find_map(|key| pod.labels().get(key))
}
