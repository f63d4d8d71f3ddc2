//! The parameters of `/allocation`. A parameter that could change the answer is supported or refused, and never ignored.

use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::filter::Filter;
use super::property::Property;
use super::window::Accumulation;
use crate::ledger::usage::Step;
use crate::server::request::{CommaList, Param};

/// OpenCost's and Kubecost's settings for sampling, for added detail, and for costs other than those of GPUs.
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

/// Kubecost's default values, each of which asks for what this API does anyway.
const HARMLESS_DEFAULTS: [(&str, &str); 5] =
    [("format", "json"), ("shareCost", "0"), ("offset", "0"), ("limit", "0"), ("costMetric", "cumulative")];

/// Whether a parameter that this API does not implement can be ignored without making the answer wrong.
pub(crate) fn may_ignore(name: &str, value: &str) -> bool {
    // Clients send every parameter that they know, so one with no value counts as absent.
    value.is_empty() || WITHOUT_EFFECT.contains(&name) || HARMLESS_DEFAULTS.contains(&(name, value))
}

/// The parameters that are supported.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AllocationParams {
    /// Required. The period to report: today, yesterday, week, lastweek, month, lastmonth, a length such as 7d, or
    /// START,END.
    pub(super) window: Param<String>,
    /// The properties to aggregate by, separated by commas, such as namespace, controller, label:NAME or tenant.
    pub(super) aggregate: CommaList<Property>,
    /// Return a set of allocations for each step of this length, which is a multiple of 15m.
    pub(super) step: Param<Step>,
    /// With true, return a single set. With hour, day, week or month, return a set for each of those.
    pub(super) accumulate: Param<Accumulation>,
    /// This has the same meaning as `accumulate`, and takes precedence over it.
    pub(super) accumulate_by: Param<Accumulation>,
    /// Include only what matches all of these terms, which are joined by +. An example is namespace:"a","b".
    filter: Param<String>,
    /// Include only these clusters, separated by commas. In this and the other lists, a final * matches any ending.
    filter_clusters: CommaList<String>,
    /// Include only these nodes.
    filter_nodes: CommaList<String>,
    /// Include only these namespaces.
    filter_namespaces: CommaList<String>,
    /// Include only these kinds of controller.
    filter_controller_kinds: CommaList<String>,
    /// Include only these controllers, each given as NAME or KIND:NAME.
    filter_controllers: CommaList<String>,
    /// Include only these pods.
    filter_pods: CommaList<String>,
    /// Include only these containers.
    filter_containers: CommaList<String>,
    /// Include only workloads that have one of these labels, each given as NAME:VALUE.
    filter_labels: CommaList<String>,
    /// Include only workloads that have one of these annotations, each given as NAME:VALUE.
    filter_annotations: CommaList<String>,
    /// Include only these values of the label `department`.
    filter_departments: CommaList<String>,
    /// Include only these values of the label `env`.
    filter_environments: CommaList<String>,
    /// Include only these values of the label `owner`.
    filter_owners: CommaList<String>,
    /// Include only these values of the label `app`.
    filter_products: CommaList<String>,
    /// Include only these values of the label `team`.
    filter_teams: CommaList<String>,
    /// Include only this tenant and its descendants.
    pub(super) tenant: Param<String>,
    /// Add the operator's idle capacity as `__idle__`. For a tenant, this and the other idle parameters are ignored.
    pub(super) include_idle: Param<bool>,
    /// This has the same meaning as `includeIdle`.
    pub(super) idle: Param<bool>,
    /// Report idle capacity separately for each cluster.
    pub(super) split_idle: Param<bool>,
    /// Report idle capacity separately for each node.
    pub(super) idle_by_node: Param<bool>,
    /// Spread the cost of idle capacity over the allocations, in proportion to their costs.
    pub(super) share_idle: Param<bool>,
}

impl AllocationParams {
    /// Combines `filter` and the older lists, such as `filterNamespaces`, into one filter.
    pub(super) fn combined_filter(&self) -> Result<Filter, ApiError> {
        let lists = [
            ("filterClusters", "cluster", &self.filter_clusters),
            ("filterNodes", "node", &self.filter_nodes),
            ("filterNamespaces", "namespace", &self.filter_namespaces),
            ("filterControllerKinds", "controllerKind", &self.filter_controller_kinds),
            ("filterControllers", "controllerName", &self.filter_controllers),
            ("filterPods", "pod", &self.filter_pods),
            ("filterContainers", "container", &self.filter_containers),
            ("filterDepartments", "department", &self.filter_departments),
            ("filterEnvironments", "environment", &self.filter_environments),
            ("filterOwners", "owner", &self.filter_owners),
            ("filterProducts", "product", &self.filter_products),
            ("filterTeams", "team", &self.filter_teams),
            ("filterLabels", "label", &self.filter_labels),
            ("filterAnnotations", "annotation", &self.filter_annotations),
        ];
        let invalid = |parameter: &str, cause: String| ApiError::bad_request(format!("`{parameter}`: {cause}"));

        let mut filter =
            Filter::parse(self.filter.text().unwrap_or_default()).map_err(|cause| invalid("filter", cause))?;
        for (parameter, property, list) in lists {
            filter.add_list(property, &list.items).map_err(|cause| invalid(parameter, cause))?;
        }
        Ok(filter)
    }
}
