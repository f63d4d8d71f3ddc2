//! The OpenAPI document, which aide generates from the handlers in the table of routes.
//!
//! Parameters, bodies and responses come from the handlers' types, and their descriptions from those types' doc
//! comments. This module adds what the types cannot say: the roles, the security schemes and the form of an error.

use aide::axum::ApiRouter;
use aide::generate;
use aide::openapi::{Components, OpenApi, ReferenceOr, Response, SecurityRequirement, SecurityScheme};
use aide::transform::TransformOperation;
use axum::Json;
use gpuledger_billing::TenantStatement;
use schemars::generate::SchemaSettings;
use schemars::json_schema;
use serde_json::{Value, json};

use super::route::{Route, RouteKind, RouteSpec};
use super::table::routes;
use crate::server::auth::Permission;
use crate::server::request::{Reply, media_type};

const DESCRIPTION: &str = "This API reports GPU usage and charges for each tenant. Decimals are strings, an unknown \
    value is null, times are in RFC 3339, and the end of an interval is exclusive. A tenant's token sees only the data \
    of that tenant and its descendants.";

/// The name of the shared response that every operation gives for an error.
const ERROR_RESPONSE: &str = "Error";

/// Generates the document.
pub fn document() -> Value {
    // aide collects schemas in a thread-local context while the routes are declared, so that is set up first.
    generate::reset_context();
    generate::in_context(|context| {
        let mut settings = SchemaSettings::draft2020_12().for_serialize();
        settings.definitions_path = "#/components/schemas/".into();
        context.schema = settings.into_generator();
    });

    let mut router = ApiRouter::new();
    for Route { spec, handler } in routes() {
        if spec.kind != RouteKind::Page {
            router = router.api_route(spec.path, handler);
        }
    }

    let mut api = OpenApi::default();
    let _router = router.finish_api_with(&mut api, |api| {
        api.title("gpuledger")
            .version("1")
            .description(DESCRIPTION)
            .security_scheme("token", http_scheme("bearer"))
            .security_scheme("user", http_scheme("basic"))
            .security_requirement("token")
            .security_requirement("user")
    });

    let components = api.components.get_or_insert_default();
    components.responses.insert(ERROR_RESPONSE.to_owned(), ReferenceOr::Item(error_response()));
    require_only_what_tenants_see(components);
    json!(api)
}

pub(super) async fn serve() -> Reply<Json<Value>> {
    Reply::new(Ok(Json(document())))
}

/// Adds what the table says about a route to its operation.
pub(super) fn describe_route<'a>(
    mut operation: TransformOperation<'a>,
    route: &RouteSpec,
    summary: &str,
) -> TransformOperation<'a> {
    let error = ReferenceOr::ref_(&format!("#/components/responses/{ERROR_RESPONSE}"));
    operation.inner_mut().responses.get_or_insert_default().default = Some(error);

    let description = if route.permission == Permission::Public {
        // An empty requirement overrides those of the whole document.
        operation.inner_mut().security.push(SecurityRequirement::default());
        "This route needs no token.".to_owned()
    } else {
        format!("These roles may call this route: {}.", route.permission.role_names().join(", "))
    };
    operation.id(&operation_id(route)).summary(summary).description(&description)
}

/// Names an operation after its method and path, as in `get_statements_month`.
fn operation_id(route: &RouteSpec) -> String {
    let path = route.path.trim_start_matches("/api/v1");
    let mut words = vec![route.method.as_ref()];
    words.extend(path.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()));
    words.join("_").to_lowercase()
}

fn http_scheme(scheme: &str) -> SecurityScheme {
    SecurityScheme::Http {
        scheme: scheme.to_owned(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    }
}

fn error_response() -> Response {
    let schema = json_schema!({"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}});
    Response {
        description: "The request failed, and `error` says why.".to_owned(),
        content: [("application/json".to_owned(), media_type(schema))].into(),
        ..Response::default()
    }
}

/// Makes each key optional that a tenant's statement lacks, since tenants get their statements from the same route.
fn require_only_what_tenants_see(components: &mut Components) {
    let tenant_view = json!(schemars::schema_for!(TenantStatement));
    let visible_parts = [
        ("Statement", &tenant_view),
        ("Coverage", &tenant_view["$defs"]["VisibleCoverage"]),
        ("Closed", &tenant_view["$defs"]["VisibleClosed"]),
        ("TenantTotal", &tenant_view["$defs"]["VisibleTotal"]),
    ];
    for (name, visible) in visible_parts {
        if let Some(schema) = components.schemas.get_mut(name)
            && let Some(Value::Array(required)) = schema.json_schema.get_mut("required")
        {
            required.retain(|key| key.as_str().is_some_and(|key| visible["properties"].get(key).is_some()));
        }
    }
}
