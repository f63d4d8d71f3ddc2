//! The routes that list the grants, and that tell a scheduler whether a tenant has anything left.

use axum::Json;
use gpuledger_billing::{GrantBalance, GrantStatus};
use gpuledger_model::config::Moment;
use gpuledger_model::workload::{Attribute, Workload, WorkloadKind};
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::server::request::{Param, Query, Reply, RequestContext};

/// The parameters that select grants.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct GrantsParams {
    /// Include only the grants of this tenant and its descendants.
    tenant: Param<String>,
    /// Give the grants as they stood when this day began. The default is now.
    at: Param<Moment>,
}

pub(crate) async fn grants(
    context: RequestContext,
    Query(params): Query<GrantsParams>,
) -> Reply<Json<Vec<GrantStatus>>> {
    let report = move |context: &RequestContext| {
        let scope = context.tenant_scope(params.tenant.text())?;
        let as_of = context.resolve_time("at", &params.at)?.unwrap_or(context.now);
        if as_of > context.now {
            return Err(ApiError::bad_request("`at` is in the future; without it, the answer has a forecast"));
        }

        let config = context.config();
        let mut statuses = context.ledger().grant_statuses(config, as_of, context.now)?;
        // A department that has lost a team must not follow its grants, whichever day it asks for.
        let is_under =
            |tenant: &str, name: &str| [as_of, context.now].iter().all(|&at| config.tenants.is_under(tenant, name, at));
        statuses.retain(|status| scope.iter().all(|name| is_under(&status.tenant, name)));
        Ok(Json(statuses))
    };
    context.run_report(report).await
}

/// The parameters that say whose balance is wanted: a tenant's name, or what is known of a Slurm job.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct BalanceParams {
    /// The tenant's name. Without it, the tenant rules find the tenant from the other parameters.
    tenant: Param<String>,
    /// The job's account.
    slurm_account: Param<String>,
    /// The job's partition.
    slurm_partition: Param<String>,
    /// The job's QOS.
    slurm_qos: Param<String>,
    /// The name of the job's user.
    user: Param<String>,
    /// The id of the job's user.
    uid: Param<String>,
    /// The `cluster` of the exporters that would meter the job. The default is that of the aggregator's configuration.
    cluster: Param<String>,
}

pub(crate) async fn balance(context: RequestContext, Query(params): Query<BalanceParams>) -> Reply<Json<GrantBalance>> {
    let tenant = match find_tenant(&context, &params) {
        Ok(tenant) => tenant,
        Err(error) => return Reply::new(Err(error)),
    };
    // A scheduler asks at every submission, so as a rule it waits for no report permit and causes no query.
    if let Some(balance) = context.ledger().recent_grant_balance(&tenant, context.config(), context.now) {
        return Reply::new(Ok(Json(balance)));
    }
    let report = move |context: &RequestContext| {
        Ok(Json(context.ledger().grant_balance(&tenant, context.config(), context.now)?))
    };
    context.run_report(report).await
}

fn find_tenant(context: &RequestContext, params: &BalanceParams) -> Result<String, ApiError> {
    let attributes = [
        (Attribute::SlurmAccount, params.slurm_account.text()),
        (Attribute::SlurmPartition, params.slurm_partition.text()),
        (Attribute::SlurmQos, params.slurm_qos.text()),
        (Attribute::User, params.user.text().or(params.uid.text())),
        (Attribute::Uid, params.uid.text()),
    ];
    if let Some(tenant) = params.tenant.text() {
        if attributes.iter().any(|(_, value)| value.is_some()) || params.cluster.text().is_some() {
            return Err(ApiError::bad_request("give either `tenant` or the properties of a job, and not both"));
        }
        return Ok(tenant.to_owned());
    }

    let mut job = Workload::new(WorkloadKind::SlurmJob, "");
    for (attribute, value) in attributes {
        job = job.with_known(attribute, value);
    }
    let config = context.config();
    let cluster = params.cluster.text().unwrap_or(&config.cluster);
    let is_named = job.get(Attribute::SlurmAccount).or(job.get(Attribute::User)).is_some();
    match config.tenants.name_on_node(cluster, &job, context.now) {
        Some(tenant) if is_named => Ok(tenant.name),
        _ => Err(ApiError::bad_request("give `tenant`, or a job's `slurm_account`, `user` or `uid`")),
    }
}
