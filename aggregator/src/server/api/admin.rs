//! The routes with which an administrator changes the ledger.
//!
//! Each handler makes the same request as the matching command of the command line, and is audited in the same way.

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gpuledger_billing::{CostMove, Credit, Preview, Reassignment, Statement};
use gpuledger_model::finding::{Accepted, Finding};
use gpuledger_service::http::ApiError;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::statements::MonthPath;
use crate::access::{Grant, IssueTokenCommand, IssuedToken, Role, Secret, Token};
use crate::ipc::{self, LedgerError, Request};
use crate::ledger::{
    CloseCommand, CloseOutcome, CreditCommand, MoveCostCommand, ReassignCommand, RetireCommand, StoredAmendment,
};
use crate::server::request::{JsonBody, Path, Reply, RequestContext, describe_response, internal_error};

/// The path of a route that concerns one amendment, finding or token.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct IdPath {
    /// The id, as the matching list gives it.
    id: String,
}

/// The outcome of a request that may have had nothing to do.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Changed {
    /// This is false if the ledger was already in the requested state.
    changed: bool,
}

/// Carries a request out in the caller's name, and records it in the audit log.
fn execute<T: DeserializeOwned>(context: &RequestContext, request: Request) -> Result<T, ApiError> {
    let token = context.caller.token().map(Token::label).unwrap_or_default();
    let actor = format!("token {token} from {}", context.address);
    let folder = &context.server.parts.folder;
    match ipc::execute(context.ledger(), folder, &context.config_file.text, &actor, request, &[]) {
        Ok(answer) => serde_json::from_value(answer).map_err(internal_error),
        Err(LedgerError::Store(error)) => Err(error.into()),
        Err(error) => Err(internal_error(error)),
    }
}

fn check_reason(text: &str) -> Result<String, ApiError> {
    ipc::parse_reason(text).map_err(ApiError::bad_request)
}

/// How to close a month.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CloseBody {
    /// The reason for closing the month despite unpriced usage, a missing cost centre or too much unknown time.
    override_reason: Option<String>,
    /// Show what closing the month would do, and leave it open.
    #[serde(default)]
    dry_run: bool,
}

/// The statement of a month that has been closed, or that a dry run would close.
#[derive(Serialize, JsonSchema)]
pub(crate) struct ClosedStatement {
    #[serde(flatten)]
    statement: Box<Statement>,
    /// Only a dry run has a preview.
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<Preview>,
}

/// The answer to a request to close a month.
pub(crate) enum CloseResponse {
    Closed(Box<ClosedStatement>),
    Blocked(Value),
}

impl IntoResponse for CloseResponse {
    fn into_response(self) -> Response {
        match self {
            CloseResponse::Closed(statement) => Json(statement).into_response(),
            CloseResponse::Blocked(reasons) => (StatusCode::CONFLICT, Json(reasons)).into_response(),
        }
    }
}

impl OperationOutput for CloseResponse {
    type Inner = ClosedStatement;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let closed = "The month is closed, or a dry run has found that it can be.";
        let blocked = "The month was not closed. Besides `error`, the body has `objections`, `gaps` and `preview`.";
        vec![
            describe_response::<Json<ClosedStatement>>(context, operation, StatusCode::OK, closed),
            describe_response::<Json<Value>>(context, operation, StatusCode::CONFLICT, blocked),
        ]
    }
}

pub(crate) async fn close_month(
    context: RequestContext,
    Path(MonthPath { month }): Path<MonthPath>,
    JsonBody(body): JsonBody<CloseBody>,
) -> Reply<CloseResponse> {
    let command = move |context: &RequestContext| {
        let override_reason = body.override_reason.as_deref().map(check_reason).transpose()?;
        let request = Request::Close(CloseCommand { month, override_reason, dry_run: body.dry_run });
        Ok(match execute(context, request)? {
            CloseOutcome::Closed { statement, preview, .. } => {
                CloseResponse::Closed(Box::new(ClosedStatement { statement, preview }))
            }
            CloseOutcome::Already(statement) => {
                CloseResponse::Closed(Box::new(ClosedStatement { statement, preview: None }))
            }
            CloseOutcome::Refused { objections, gaps, preview, .. } => {
                let error = format!("it was not closed: {}", objections.join("; "));
                CloseResponse::Blocked(
                    json!({"error": error, "objections": objections, "gaps": gaps, "preview": preview}),
                )
            }
        })
    };
    context.run_command(command).await
}

pub(crate) async fn credit(
    context: RequestContext,
    JsonBody(credit): JsonBody<CreditCommand>,
) -> Reply<Json<StoredAmendment<Credit>>> {
    let command = move |context: &RequestContext| {
        let reason = check_reason(&credit.reason)?;
        execute(context, Request::Credit(CreditCommand { reason, ..credit })).map(Json)
    };
    context.run_command(command).await
}

pub(crate) async fn reassign(
    context: RequestContext,
    JsonBody(reassignment): JsonBody<ReassignCommand>,
) -> Reply<Json<Option<StoredAmendment<Reassignment>>>> {
    let command = move |context: &RequestContext| {
        let reason = check_reason(&reassignment.reason)?;
        execute(context, Request::Reassign(ReassignCommand { reason, ..reassignment })).map(Json)
    };
    context.run_command(command).await
}

pub(crate) async fn move_cost(
    context: RequestContext,
    JsonBody(cost_move): JsonBody<MoveCostCommand>,
) -> Reply<Json<StoredAmendment<CostMove>>> {
    let command = move |context: &RequestContext| {
        let reason = check_reason(&cost_move.reason)?;
        execute(context, Request::MoveCost(MoveCostCommand { reason, ..cost_move })).map(Json)
    };
    context.run_command(command).await
}

pub(crate) async fn undo_amendment(context: RequestContext, Path(IdPath { id }): Path<IdPath>) -> Reply<Json<Changed>> {
    let command = move |context: &RequestContext| {
        execute::<()>(context, Request::WithdrawAmendment(id))?;
        Ok(Json(Changed { changed: true }))
    };
    context.run_command(command).await
}

/// Why a finding is accepted, and for how long.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AcceptanceBody {
    reason: String,
    /// The date or time at which the acceptance ends.
    until: String,
}

pub(crate) async fn accept_finding(
    context: RequestContext,
    Path(IdPath { id }): Path<IdPath>,
    JsonBody(body): JsonBody<AcceptanceBody>,
) -> Reply<Json<Finding>> {
    let command = move |context: &RequestContext| {
        let reason = check_reason(&body.reason)?;
        let until = context.parse_time("until", &body.until)?;
        if until <= context.now {
            return Err(ApiError::bad_request("`until` has passed"));
        }
        execute(context, Request::Accept(id, Some(Accepted { reason, until }))).map(Json)
    };
    context.run_command(command).await
}

pub(crate) async fn withdraw_acceptance(
    context: RequestContext,
    Path(IdPath { id }): Path<IdPath>,
) -> Reply<Json<Finding>> {
    context.run_command(move |context| execute(context, Request::Accept(id, None)).map(Json)).await
}

/// Why enforcement is paused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PauseBody {
    reason: String,
    /// Also restart the jobs that keep an MPS limit, where their tenants allow that.
    #[serde(default)]
    restart: bool,
}

pub(crate) async fn pause_control(
    context: RequestContext,
    JsonBody(body): JsonBody<PauseBody>,
) -> Reply<Json<Changed>> {
    let command = move |context: &RequestContext| {
        let reason = check_reason(&body.reason)?;
        let changed = execute(context, Request::SetPause(Some(reason)))?;
        if body.restart {
            execute::<()>(context, Request::OrderRestarts)?;
        }
        Ok(Json(Changed { changed }))
    };
    context.run_command(command).await
}

pub(crate) async fn resume_control(context: RequestContext) -> Reply<Json<Changed>> {
    context.run_command(|context| Ok(Json(Changed { changed: execute(context, Request::SetPause(None))? }))).await
}

/// The node or GPU to take out of service.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RetirementBody {
    node: String,
    cluster: Option<String>,
    /// Retire only this GPU of the node.
    gpu_uuid: Option<String>,
    /// The date or time from which it is out of service. The default is the time of its last record.
    from: Option<String>,
    reason: Option<String>,
    /// Put the node or GPU back in service instead.
    #[serde(default)]
    undo: bool,
}

pub(crate) async fn retire(
    context: RequestContext,
    JsonBody(body): JsonBody<RetirementBody>,
) -> Reply<Json<Vec<String>>> {
    let command = move |context: &RequestContext| {
        let RetirementBody { node, cluster, gpu_uuid, from, reason, undo } = body;
        let from = from.map(|text| context.parse_time("from", &text)).transpose()?;
        let reason = reason.as_deref().map(check_reason).transpose()?;
        execute(context, Request::Retire(RetireCommand { node, cluster, gpu_uuid, from, reason, undo })).map(Json)
    };
    context.run_command(command).await
}

/// The token to create.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewTokenBody {
    role: Role,
    /// The tenant whose figures a tenant token may see.
    tenant: Option<String>,
    /// The only node that a node token may deliver usage for.
    node: Option<String>,
    /// The only cluster that a node token may deliver usage for.
    cluster: Option<String>,
    /// A name that says what the token is for.
    name: Option<String>,
    /// The date or time at which the token expires.
    expires: Option<String>,
}

/// A token that has just been created.
#[derive(Serialize, JsonSchema)]
pub(crate) struct CreatedToken {
    #[serde(flatten)]
    token: Token,
    /// The secret to send as a bearer token. It is shown only this once.
    secret: String,
}

pub(crate) async fn create_token(
    context: RequestContext,
    JsonBody(body): JsonBody<NewTokenBody>,
) -> Reply<Json<CreatedToken>> {
    let command = move |context: &RequestContext| {
        let NewTokenBody { role, tenant, node, cluster, name, expires } = body;
        let expires = expires.map(|text| context.parse_time("expires", &text)).transpose()?;
        let grant = Grant { role, tenant, node, cluster, name };
        let secret = Secret::random().map_err(internal_error)?;

        let request =
            Request::IssueToken(IssueTokenCommand { grant, sha256: secret.sha256(), expires, replace: false });
        let issued: IssuedToken = execute(context, request)?;
        Ok(Json(CreatedToken { token: issued.token, secret: secret.reveal() }))
    };
    context.run_command(command).await
}

pub(crate) async fn revoke_token(context: RequestContext, Path(IdPath { id }): Path<IdPath>) -> Reply<Json<Token>> {
    context.run_command(move |context| execute(context, Request::RevokeToken(id)).map(Json)).await
}
