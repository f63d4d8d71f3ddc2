//! What a handler knows about a request that the guard has admitted, and the two ways to run blocking work for it.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use gpuledger_model::config::{Config, Moment};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_service::config::ConfigFile;
use gpuledger_service::http::ApiError;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::param::{EXPECTED_TIME, FromParam, Param};
use super::reply::{Reply, internal_error};
use crate::ledger::Ledger;
use crate::server::ServerState;
use crate::server::auth::Caller;
use crate::server::limits::REPORT_TIMEOUT;

/// The caller of an admitted request, with the configuration and the time that hold for the whole request.
#[derive(Clone)]
pub(crate) struct RequestContext {
    pub server: Arc<ServerState>,
    pub caller: Caller,
    pub address: IpAddr,
    /// Whether this server itself speaks TLS.
    pub has_tls: bool,
    pub config_file: Arc<ConfigFile>,
    pub now: Timestamp,
}

impl RequestContext {
    pub fn ledger(&self) -> &Ledger {
        &self.server.parts.ledger
    }

    pub fn config(&self) -> &Config {
        &self.config_file.config
    }

    pub fn current_month(&self) -> Month {
        Month::containing(self.now, &self.config().timezone)
    }

    /// Resolves the date or time in the parameter `name`. A date stands for its midnight in the configured time zone.
    pub fn resolve_time(&self, name: &str, param: &Param<Moment>) -> Result<Option<Timestamp>, ApiError> {
        let resolved = param.value().map(|moment| moment.in_zone(&self.config().timezone));
        resolved.transpose().map_err(|_| invalid_time(name))
    }

    /// Parses the date or time in the field `name` of a request's body, by the same rules as a parameter.
    pub fn parse_time(&self, name: &str, text: &str) -> Result<Timestamp, ApiError> {
        let moment = Moment::from_param(text).map_err(|_| invalid_time(name))?;
        moment.in_zone(&self.config().timezone).map_err(|_| invalid_time(name))
    }

    /// Runs a query of the ledger on a blocking thread. It waits for a report permit, and times out if it takes too long.
    pub async fn run_report<T: IntoResponse + 'static>(
        self,
        report: impl FnOnce(&RequestContext) -> Result<T, ApiError> + Send + 'static,
    ) -> Reply<T> {
        let permits = match self.server.limits.acquire_report_permits(&self.caller).await {
            Ok(permits) => permits,
            Err(error) => return Reply::new(Err(error)),
        };
        let task = spawn_blocking(move || {
            // The task holds the permits, because its query keeps running after a time-out.
            let _permits = permits;
            Reply::new(report(&self))
        });

        let error = match timeout(REPORT_TIMEOUT, task).await {
            Ok(Ok(reply)) => return reply,
            Ok(Err(panic)) => internal_error(panic),
            Err(_) => ApiError::new(
                StatusCode::GATEWAY_TIMEOUT,
                format!("the report took over {REPORT_TIMEOUT:?}; ask for less at once"),
            ),
        };
        Reply::new(Err(error))
    }

    /// Runs a change to the ledger on a blocking thread. It never times out, because the caller must learn the outcome.
    pub async fn run_command<T: IntoResponse + 'static>(
        self,
        command: impl FnOnce(&RequestContext) -> Result<T, ApiError> + Send + 'static,
    ) -> Reply<T> {
        let task = spawn_blocking(move || Reply::new(command(&self)));
        task.await.unwrap_or_else(|panic| Reply::new(Err(internal_error(panic))))
    }
}

fn invalid_time(name: &str) -> ApiError {
    ApiError::bad_request(format!("`{name}`: {EXPECTED_TIME}"))
}
