//! The archive in a bucket with Object Lock, and with a role's credentials.
//!
//! Every service is a stand-in on loopback. Each command has either the metadata service turned off or a stand-in's
//! address for it.

mod bucket;

use std::process::Output;

use axum::body::Bytes;
use axum::http::Request;
use axum::response::Response;
use serde_json::json;

use self::bucket::{Bucket, header};
use crate::commands::TestFolder;
use crate::loopback::{Loopback, fields, response};
use crate::support::exclusive;

const KEY: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "FIXED"), ("AWS_SECRET_ACCESS_KEY", "hush")];
const ROLE_ARN: &str = "arn:aws:iam::111122223333:role/ledger";
const EXPIRATION: &str = "2100-01-01T00:00:00Z";

fn sample_folder() -> TestFolder {
    let config = "[archive]\nlocation = 's3://books/gpu'\nname = 'east'\nkeep = '0s'";
    let folder = TestFolder::new(config, [exclusive("H100", "a", "2025-10-12 00:00", 60)]);
    folder.write("token", "pods-token");
    folder
}

/// Returns standard error if the command succeeded, and as the error if it failed.
fn run(folder: &TestFolder, bucket: &Bucket, arguments: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let mut command = folder.command(arguments);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_")) {
        command.env_remove(name);
    }
    let has_stand_in = variables.iter().any(|(name, _)| *name == "AWS_EC2_METADATA_SERVICE_ENDPOINT");
    command.env("AWS_EC2_METADATA_DISABLED", (!has_stand_in).to_string());
    command.env("HOME", folder.path("")).env("AWS_ENDPOINT_URL_S3", &bucket.server.url);
    let Output { status, stderr, .. } = command.envs(variables.iter().copied()).output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    if status.success() { Ok(stderr) } else { Err(stderr) }
}

fn snapshots(bucket: &Bucket) -> Vec<u64> {
    let state = bucket.state.lock().unwrap();
    state.objects.keys().filter_map(|key| key.strip_suffix(".jsonl")?.rsplit('/').next()?.parse().ok()).collect()
}

#[test]
fn a_bucket_with_object_lock_takes_snapshots_whether_or_not_old_ones_can_go() {
    let folder = sample_folder();
    let bucket = Bucket::start();
    let without_checksums = [KEY[0], KEY[1], ("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")];
    assert!(run(&folder, &bucket, "archive write", &without_checksums).unwrap_err().contains("Object Lock"));
    for _ in 0..2 {
        assert_eq!(run(&folder, &bucket, "archive write", &KEY).unwrap(), "");
    }
    assert_eq!(snapshots(&bucket), [2]);

    bucket.state.lock().unwrap().refuses_deletes = true;
    assert!(run(&folder, &bucket, "archive write", &KEY).unwrap().contains("older snapshots stay for now"));
    assert_eq!(snapshots(&bucket), [2, 3]);
    bucket.state.lock().unwrap().refuses_deletes = false;
    run(&folder, &bucket, "archive write", &KEY).unwrap();
    assert_eq!(snapshots(&bucket), [4]);
}

#[test]
fn requests_go_through_no_proxy_and_follow_no_redirect() {
    let folder = sample_folder();
    let bucket = Bucket::start();
    let elsewhere = Bucket::start();
    let proxy = [KEY[0], KEY[1], ("HTTP_PROXY", &elsewhere.server.url), ("NO_PROXY", ""), ("no_proxy", "")];
    run(&folder, &bucket, "archive write", &proxy).unwrap();
    assert_eq!(snapshots(&bucket), [1]);
    assert!(elsewhere.state.lock().unwrap().callers.is_empty());

    let target = elsewhere.server.url.clone();
    let redirecting =
        Loopback::start(move |request| response(307, &[("Location", &format!("{target}{}", request.uri()))], ""));
    let variables = [KEY[0], KEY[1], ("AWS_ENDPOINT_URL_S3", &redirecting.url)];
    let stderr = run(&folder, &bucket, "archive list", &variables).unwrap_err();
    assert!(stderr.contains("307"), "{stderr}");
    assert!(elsewhere.state.lock().unwrap().callers.is_empty());
}

#[test]
fn a_ca_file_without_certificates_is_named() {
    let variables = [KEY[0], KEY[1], ("AWS_CA_BUNDLE", "token")];
    let stderr = run(&sample_folder(), &Bucket::start(), "archive list", &variables).unwrap_err();
    assert!(stderr.contains("token: expected certificates in PEM"), "{stderr}");
}

/// Responds as STS's `AssumeRoleWithWebIdentity`, as a container's credentials agent, and as version 2 of the instance
/// metadata service.
fn role_services(request: Request<Bytes>) -> Response {
    let credentials = |key_id: &str| {
        let body =
            json!({"AccessKeyId": key_id, "SecretAccessKey": "hush", "Token": "session", "Expiration": EXPIRATION});
        response(200, &[], body.to_string())
    };
    let query = fields(request.uri().query().unwrap_or_default().as_bytes());
    let assumes_role =
        [("Action", "AssumeRoleWithWebIdentity"), ("RoleArn", ROLE_ARN), ("WebIdentityToken", "pods-token")]
            .iter()
            .all(|(name, value)| query.get(*name).is_some_and(|given| given == value));
    let has_session = header(&request, "x-aws-ec2-metadata-token") == "imds-session";
    match (request.method().as_str(), request.uri().path()) {
        ("POST", "/") if assumes_role => {
            let body = format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <SessionToken>session</SessionToken><SecretAccessKey>hush</SecretAccessKey>\
                 <Expiration>{EXPIRATION}</Expiration><AccessKeyId>WEB</AccessKeyId>\
                 </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
            );
            response(200, &[], body)
        }
        ("GET", "/v1/credentials") if header(&request, "authorization") == "pods-token" => credentials("POD"),
        ("GET", "/open/credentials") => credentials("OPEN"),
        ("PUT", "/latest/api/token") if !header(&request, "x-aws-ec2-metadata-token-ttl-seconds").is_empty() => {
            response(200, &[], "imds-session")
        }
        ("GET", "/latest/meta-data/iam/security-credentials/") if has_session => response(200, &[], "ledger"),
        ("GET", "/latest/meta-data/iam/security-credentials/ledger") if has_session => credentials("INSTANCE"),
        _ => response(401, &[], ""),
    }
}

#[test]
fn each_sort_of_role_signs_the_requests_and_comes_before_the_instances() {
    let folder = sample_folder();
    let bucket = Bucket::start();
    let services = Loopback::start(role_services);
    let root = format!("{}/", services.url);
    let agent = format!("{}/v1/credentials", services.url);
    let open_agent = format!("{}/open/credentials", services.url);
    let web_identity =
        [("AWS_WEB_IDENTITY_TOKEN_FILE", "token"), ("AWS_ROLE_ARN", ROLE_ARN), ("AWS_ENDPOINT_URL_STS", &root)];
    let container = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent);
    for (variables, caller) in [
        (&[][..], "INSTANCE session"),
        (&web_identity, "WEB session"),
        (&[container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token")], "POD session"),
        (&[container, ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pods-token")], "POD session"),
        (&[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*open_agent)], "OPEN session"),
        (&[&web_identity[..], &KEY].concat(), "FIXED "),
    ] {
        let variables = [variables, &[("AWS_EC2_METADATA_SERVICE_ENDPOINT", &root)]].concat();
        run(&folder, &bucket, "archive write", &variables).unwrap();
        let callers: Vec<String> = std::mem::take(&mut bucket.state.lock().unwrap().callers).into_iter().collect();
        assert_eq!(callers, [caller]);
    }
}

#[test]
fn a_role_that_gives_nothing_is_named_without_its_token_and_no_other_is_tried() {
    let folder = sample_folder();
    let bucket = Bucket::start();
    let services = Loopback::start(role_services);
    folder.write("token", "expired-token");
    let agent = format!("{}/v1/credentials", services.url);
    let no_role = format!("{}/elsewhere", services.url);
    let instance = ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*services.url);
    let web_identity = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
        ("AWS_ROLE_ARN", ROLE_ARN),
        ("AWS_ENDPOINT_URL_STS", &services.url),
        instance,
    ];
    let container = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token"),
        instance,
    ];
    for (variables, cause) in [
        (&web_identity[..], "role/ledger cannot be assumed"),
        (&container, "the container's role gave no credentials"),
        (&[("AWS_EC2_METADATA_SERVICE_ENDPOINT", &*no_role)], "The metadata service gave none"),
        (&[instance, ("AWS_EC2_METADATA_DISABLED", "true")], "there are no credentials"),
    ] {
        let stderr = run(&folder, &bucket, "archive list", variables).unwrap_err();
        assert!(stderr.contains(cause) && !stderr.contains("expired-token"), "{stderr}");
    }
    assert!(bucket.state.lock().unwrap().callers.is_empty());
}
