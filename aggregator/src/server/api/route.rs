//! What is declared of a route.

use axum::http::Method;
use axum::response::Response;
use gpuledger_service::http::Refusal;
use schemars::{Schema, SchemaGenerator};

use super::call::Call;
use crate::access::Need;

pub(crate) type Reply = Result<Response, Refusal>;
pub(super) type Shape = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub need: Need,
    pub(super) summary: &'static str,
    /// Those of its query, each with its meaning.
    pub(super) parameters: &'static [(&'static str, &'static str)],
    pub(super) body: Option<Shape>,
    pub(super) answer: Answer,
    pub(super) work: Work,
}

#[derive(Clone, Copy)]
pub(super) enum Answer {
    Json(Shape),
    /// JSON, or the file that `format` asks for.
    File(Shape),
    /// JSON in OpenCost's form, refusals too. Its work checks the parameters, since clients send some that have no effect.
    OpenCost(Shape),
    Text,
    Page,
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    /// It needs no query, so it is answered however busy the ledger is.
    Quick(fn(&Call) -> Reply),
    /// It waits for its turn, and is given up if it takes too long.
    Report(fn(&Call) -> Reply),
    /// It is never given up, since its caller must hear what came of it.
    Change(fn(&Call) -> Reply),
    Deliver,
}
