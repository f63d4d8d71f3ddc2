//! The parameters of `/allocation`. One that could change the answer is honoured or refused, and never passed over.

use gpuledger_service::http::Refusal;

use crate::server::api::call::Call;

pub(in crate::server::api) const PARAMETERS: &[(&str, &str)] = &[
    ("window", "Required: today, yesterday, week, lastweek, month, lastmonth, a length such as 7d, or START,END."),
    ("aggregate", "Properties, with commas between them, such as namespace, controller, label:NAME or tenant."),
    ("step", "A set for each such length; a multiple of 15m."),
    ("accumulate", "true for one set, or hour, day, week or month for one each."),
    ("accumulateBy", "The same."),
    ("filter", "Terms such as namespace:\"a\",\"b\", joined by +."),
    (
        "filterClusters",
        "Only these, with commas between them. A * at the end stands for any rest, as in the next ones.",
    ),
    ("filterNodes", "Only these nodes."),
    ("filterNamespaces", "Only these namespaces."),
    ("filterControllerKinds", "Only these kinds of controller."),
    ("filterControllers", "Only these controllers, each as NAME or KIND:NAME."),
    ("filterPods", "Only these pods."),
    ("filterContainers", "Only these containers."),
    ("filterLabels", "Only what has one of these labels, each as NAME:VALUE."),
    ("filterAnnotations", "Only what has one of these annotations, each as NAME:VALUE."),
    ("filterDepartments", "Only these values of the label `department`."),
    ("filterEnvironments", "Only these values of the label `env`."),
    ("filterOwners", "Only these values of the label `owner`."),
    ("filterProducts", "Only these values of the label `app`."),
    ("filterTeams", "Only these values of the label `team`."),
    ("tenant", "Only this tenant and its descendants."),
    ("includeIdle", "Add the operator's idle capacity as __idle__. It is ignored for a tenant, like the next four."),
    ("idle", "The same."),
    ("splitIdle", "Keep idle capacity apart by cluster."),
    ("idleByNode", "Keep idle capacity apart by node."),
    ("shareIdle", "Spread it over the allocations, by their cost."),
];

/// OpenCost's and Kubecost's settings for sampling, for added detail, and for costs that are not a GPU's.
const WITHOUT_EFFECT: [&str; 11] = [
    "resolution",
    "includeProportionalAssetResourceCosts",
    "includeAggregatedMetadata",
    "sharelb",
    "reconcile",
    "reconcileNetwork",
    "external",
    "shareTenancyCosts",
    "shareSplit",
    "disableAdjustments",
    "req",
];

/// Kubecost's defaults, which ask for what is given anyway.
const DEFAULTS: [(&str, &str); 5] =
    [("format", "json"), ("shareCost", "0"), ("offset", "0"), ("limit", "0"), ("costMetric", "cumulative")];

/// Clients send every parameter that they know, so one with no value is as good as absent.
pub(super) fn refuse_unknown(call: &Call) -> Result<(), Refusal> {
    let is_known = |name: &str, value: &str| {
        PARAMETERS.iter().any(|(known, _)| *known == name)
            || WITHOUT_EFFECT.contains(&name)
            || DEFAULTS.contains(&(name, value))
    };
    if call.parameters.iter().all(|(name, value)| value.is_empty() || is_known(name, value)) {
        return Ok(());
    }
    let names: Vec<&str> = PARAMETERS.iter().map(|(name, _)| *name).collect();
    Err(Refusal::bad(format!(
        "a parameter is not supported, and the answer would be wrong without it; this route takes [{}]",
        names.join(", ")
    )))
}
