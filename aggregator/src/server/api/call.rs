//! A request that has been let in, as a route's work sees it.
//!
//! No refusal quotes what was sent, so none can be made to show a secret or another tenant's name.

use std::fmt::Display;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use gpuledger_model::config::{Config, Moment};
use gpuledger_model::time::{Month, Timestamp};
use gpuledger_service::config::ConfigFile;
use gpuledger_service::http::Refusal;
use serde::Serialize;

use super::Api;
use super::route::Reply;
use crate::access::Caller;
use crate::ledger::Ledger;
use crate::store::StoreError;

pub(crate) struct Call {
    pub api: Arc<Api>,
    pub caller: Caller,
    pub address: IpAddr,
    pub with_tls: bool,
    pub headers: HeaderMap,
    /// Those of the path, and then those of the query.
    pub parameters: Vec<(String, String)>,
    pub body: Bytes,
    pub file: Arc<ConfigFile>,
    pub now: Timestamp,
}

/// The database's own words may hold anyone's figures, so they go only to the log.
pub(crate) fn failure(cause: impl Display) -> Refusal {
    tracing::error!("cannot answer a request: {cause}");
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the aggregator failed; its log says why")
}

pub(super) fn json(answer: impl Serialize) -> Reply {
    Ok(Json(answer).into_response())
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Refusal {
        match error {
            StoreError::Refused(cause) => Refusal::bad(cause),
            other => failure(other),
        }
    }
}

impl Call {
    pub fn store(&self) -> &Ledger {
        &self.api.parts.store
    }

    pub fn config(&self) -> &Config {
        &self.file.config
    }

    /// Each value that the parameter was given. An empty one counts as none, as from a form's blank field.
    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.parameters.iter().filter(move |own| own.0 == name && !own.1.is_empty()).map(|own| own.1.as_str())
    }

    /// The same, each split at its commas.
    pub fn list<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.all(name).flat_map(|own| own.split(',')).map(str::trim).filter(|own| !own.is_empty())
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, Refusal> {
        match self.all(name).take(2).collect::<Vec<_>>()[..] {
            [_, _] => Err(Refusal::bad(format!("`{name}` is given twice"))),
            ref own => Ok(own.first().copied()),
        }
    }

    pub fn read<T>(&self, name: &str, expected: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Refusal> {
        let wrong = || Refusal::bad(format!("`{name}`: expected {expected}"));
        self.text(name)?.map(|own| read(own).ok_or_else(wrong)).transpose()
    }

    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, Refusal> {
        self.read(name, expected, |own| own.parse().ok())
    }

    pub fn choice<T: clap::ValueEnum>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let names = T::value_variants().iter().filter_map(T::to_possible_value).map(|own| own.get_name().to_owned());
        self.read(name, &Vec::from_iter(names).join(", "), |own| T::from_str(&own.replace('_', "-"), true).ok())
    }

    pub fn named_month(&self) -> Result<Option<Month>, Refusal> {
        self.parsed("month", "a month as YYYY-MM")
    }

    pub fn month(&self) -> Result<Month, Refusal> {
        Ok(self.named_month()?.unwrap_or(Month::of(self.now, &self.config().timezone)))
    }

    /// A date is its midnight in the configured zone.
    pub fn instant(&self, text: &str) -> Option<Timestamp> {
        // The `+` of an offset arrives as a space, unless it was escaped.
        let moment = text.parse::<Moment>().or_else(|_| text.replace(' ', "+").parse());
        moment.ok()?.in_zone(&self.config().timezone).ok()
    }

    pub fn time(&self, name: &str) -> Result<Option<Timestamp>, Refusal> {
        self.read(name, "a date or a time, such as 2026-01-31 or 2026-01-31T12:00:00Z", |own| self.instant(own))
    }

    /// The tenants that an answer is cut down to: the caller's own, and then the one that it asks for.
    pub fn under(&self) -> Result<Vec<String>, Refusal> {
        let asked = self.text("tenant")?;
        // The answer is the same whether or not there is such a tenant.
        if asked.is_some_and(|name| !self.caller.may_see(name, &self.config().tenants)) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "this token sees only its own tenant and its descendants"));
        }
        Ok(self.caller.tenant().into_iter().chain(asked).map(str::to_owned).collect())
    }
}
