//! The OpenAPI document.

use gpuledger::server::routing::openapi::document;

use super::*;

#[test]
fn the_openapi_file_is_what_the_routes_declare_and_refers_only_to_what_it_has() {
    let document = document();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/openapi.json");
    let text = serde_json::to_string_pretty(&document).unwrap() + "\n";
    if std::env::var_os("GPULEDGER_REWRITE").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "run this test with GPULEDGER_REWRITE=1");

    let references: Vec<&str> =
        text.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(references.len() > 50);
    for reference in references {
        assert!(document.pointer(reference).is_some(), "{reference}");
    }
}

#[test]
fn the_server_serves_the_same_document() {
    let server = TestServer::start(Ledger::in_memory().unwrap(), "");
    assert!(server.get(NO_TOKEN, "/api/v1/openapi.json").json() == document());
}

#[test]
fn a_tenants_statement_has_every_key_that_the_document_requires() {
    let document = document();
    let server = fixtures::neighbours();
    let statement = server.get(&server.tenant_token("vision"), "/api/v1/statements/2025-10").json();

    for (schema, part) in [
        ("Statement", &statement),
        ("Coverage", &statement["coverage"]),
        ("Closed", &statement["closed"]),
        ("TenantTotal", &statement["tenants"][0]),
    ] {
        let required = document["components"]["schemas"][schema]["required"].as_array().unwrap();
        assert!(!required.is_empty(), "{schema}");
        for key in required {
            assert!(part.get(key.as_str().unwrap()).is_some(), "{schema} requires {key}");
        }
    }
}

#[test]
fn a_request_body_requires_only_the_fields_that_have_no_default() {
    let document = document();
    let body_of = |path: &str| &document["paths"][path]["post"]["requestBody"];

    let new_token = body_of("/api/v1/tokens");
    assert_eq!(new_token["required"], true);
    assert_eq!(new_token["content"]["application/json"]["schema"]["required"], json!(["role"]));
    assert_ne!(body_of("/api/v1/statements/{month}/close")["required"], true);
}
