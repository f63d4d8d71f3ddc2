//! The API's description, made from the table of routes and the types that they answer with.

use gpuledger_billing::TenantStatement;
use gpuledger_model::wire::delivery;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::call::{self, Call};
use super::route::{Answer, Reply, Route, Work};
use super::table::ROUTES;
use crate::access::Need;

const ABOUT: &str = "Per-tenant GPU usage and chargeback. Decimals are strings, unknown is null, times are RFC 3339, \
    and an end is exclusive. A tenant's token gets only what is that tenant's or its descendants'.";

/// A tenant gets its statement from the same route, so a key that its view lacks is optional.
fn require_only_what_tenants_see(schemas: &mut Value) {
    let view = json!(schemars::schema_for!(TenantStatement));
    let parts = [
        ("Statement", &view),
        ("Coverage", &view["$defs"]["VisibleCoverage"]),
        ("Closed", &view["$defs"]["VisibleClosed"]),
        ("TenantTotal", &view["$defs"]["VisibleTotal"]),
    ];
    for (name, visible) in parts {
        if let Some(required) = schemas[name]["required"].as_array_mut() {
            required.retain(|key| key.as_str().is_some_and(|key| visible["properties"].get(key).is_some()));
        }
    }
}

fn operation(route: &Route, requests: &mut SchemaGenerator, answers: &mut SchemaGenerator) -> Option<Value> {
    let text = json!({"type": "string"});
    let content = match route.answer {
        Answer::Page => return None,
        Answer::Text => json!({"text/plain": {"schema": text}}),
        Answer::Json(shape) | Answer::OpenCost(shape) => json!({"application/json": {"schema": shape(answers)}}),
        Answer::File(shape) => json!({
            "application/json": {"schema": shape(answers)},
            "application/vnd.apache.parquet": {}, "text/csv": {}, "text/html": {}, "text/plain": {},
        }),
    };
    let in_path = route.path.split('/').filter_map(|own| own.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": text}));
    let in_query = route.parameters.iter();
    let in_query =
        in_query.map(|(name, about)| json!({"name": name, "in": "query", "description": about, "schema": text}));
    let words = route.path.trim_start_matches("/api/v1").split(|own: char| !own.is_alphanumeric());
    let name = [route.method.as_str()].into_iter().chain(words.filter(|own| !own.is_empty())).collect::<Vec<_>>();
    let roles: Vec<&str> = route.need.roles().iter().map(<&str>::from).collect();
    let mut operation = json!({
        "operationId": name.join("_").to_lowercase(),
        "summary": route.summary,
        "description": format!("Roles: {}.", roles.join(", ")),
        "parameters": Vec::from_iter(in_path.chain(in_query)),
        "responses": {
            "200": {"description": "The answer.", "content": content},
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    });
    if route.need == Need::Nothing {
        (operation["description"], operation["security"]) = (json!("It needs no token."), json!([]));
    }
    if let Some(shape) = route.body {
        operation["requestBody"] = json!({"content": {"application/json": {"schema": shape(requests)}}});
    } else if let Work::Deliver = route.work {
        operation["requestBody"] = json!({"required": true, "content": {delivery::CONTENT_TYPE: {}}});
    }
    Some(operation)
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|own| own.definitions_path = "/components/schemas".into());
    let (mut requests, mut answers) = (settings.clone().into_generator(), settings.for_serialize().into_generator());
    let mut paths = json!({});
    for route in ROUTES {
        if let Some(operation) = operation(route, &mut requests, &mut answers) {
            paths[route.path][route.method.as_str().to_lowercase()] = operation;
        }
    }
    let mut schemas: Value =
        requests.take_definitions(true).into_iter().chain(answers.take_definitions(true)).collect();
    require_only_what_tenants_see(&mut schemas);
    let refusal = json!({"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "gpuledger", "version": "1", "description": ABOUT},
        "security": [{"token": []}, {"user": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {"Refusal": {"description": "Why not.", "content": {"application/json": {"schema": refusal}}}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}, "user": {"type": "http", "scheme": "basic"}},
        },
    })
}

pub(super) fn serve(_: &Call) -> Reply {
    call::json(document())
}
