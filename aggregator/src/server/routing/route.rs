//! One row of the table of routes.

use aide::axum::routing::{ApiMethodRouter, delete_with, get_with, post_with, put_with};
use aide::openapi::{Operation, Parameter, ReferenceOr};
use aide::operation::OperationHandler;
use aide::transform::TransformOperation;
use aide::{OperationInput, OperationOutput};
use axum::handler::Handler;

use super::openapi;
use crate::server::auth::Permission;

/// The HTTP methods that routes use.
#[derive(Clone, Copy, PartialEq, strum::AsRefStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Method {
    Get,
    Post,
    Put,
    Delete,
}

/// The kind of client that a route serves. It decides how errors are written, and what an unknown query parameter does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RouteKind {
    /// A route of the JSON API, which refuses unknown parameters.
    Api,
    /// A route for probes and scrapers, which ignores unknown parameters.
    Monitoring,
    /// A route that imitates OpenCost, in its errors too. It ignores only the parameters that cannot change its answer.
    OpenCost,
    /// A route of the web page. It ignores unknown parameters, writes errors as HTML, and is not in the OpenAPI document.
    Page,
}

/// What the guard and the OpenAPI document need to know about a route.
pub struct RouteSpec {
    pub method: Method,
    pub path: &'static str,
    pub permission: Permission,
    pub(super) kind: RouteKind,
    /// The names of the query parameters that the handler's extractors read.
    pub(super) query_parameters: Vec<String>,
}

/// A route together with its handler.
pub struct Route {
    pub spec: RouteSpec,
    pub(super) handler: ApiMethodRouter,
}

impl Route {
    /// Declares a route. Its parameters, body and responses are taken from the handler's signature.
    pub(super) fn new<H, Inputs, Output, T>(
        kind: RouteKind,
        method: Method,
        path: &'static str,
        permission: Permission,
        handler: H,
        summary: &str,
    ) -> Route
    where
        H: Handler<T, ()> + OperationHandler<Inputs, Output>,
        Inputs: OperationInput,
        Output: OperationOutput,
        T: 'static,
    {
        let mut spec = RouteSpec { method, path, permission, kind, query_parameters: Vec::new() };
        let handler = documented(method, handler, |mut operation| {
            spec.query_parameters = query_parameter_names(operation.inner_mut());
            openapi::describe_route(operation, &spec, summary)
        });
        Route { spec, handler }
    }
}

/// Routes `method` to `handler`, and lets `describe` complete the operation that aide derives from the handler.
fn documented<H, Inputs, Output, T>(
    method: Method,
    handler: H,
    describe: impl FnOnce(TransformOperation<'_>) -> TransformOperation<'_>,
) -> ApiMethodRouter
where
    H: Handler<T, ()> + OperationHandler<Inputs, Output>,
    Inputs: OperationInput,
    Output: OperationOutput,
    T: 'static,
{
    match method {
        Method::Get => get_with(handler, describe),
        Method::Post => post_with(handler, describe),
        Method::Put => put_with(handler, describe),
        Method::Delete => delete_with(handler, describe),
    }
}

fn query_parameter_names(operation: &Operation) -> Vec<String> {
    let mut names = Vec::new();
    for parameter in &operation.parameters {
        if let ReferenceOr::Item(Parameter::Query { parameter_data, .. }) = parameter {
            names.push(parameter_data.name.clone());
        }
    }
    names
}
