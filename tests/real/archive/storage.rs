//! Runs SeaweedFS as an S3 server, in a network namespace that has only loopback.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use gpuledger_tests::{CommandOutput, Daemon, eventually, program, run};

pub const ENDPOINT: &str = "http://127.0.0.1:8333";
pub const TLS_ENDPOINT: &str = "https://localhost:8443";
pub const ACCESS_KEY: &str = "ledger";
pub const SECRET_KEY: &str = "made-up+secret/1";
/// This variable is set for a test that is running inside its namespaces.
const ISOLATED_VARIABLE: &str = "GPULEDGER_TEST_IS_ISOLATED";
/// SeaweedFS also listens on Unix sockets in /tmp, whose names are the same in every network namespace.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Returns `true` inside new network and PID namespaces, whose processes all end with the test.
///
/// Outside them, it runs the test of this name again inside, asserts that it passes, and returns `false`.
pub fn run_isolated(test: &str) -> bool {
    if std::env::var_os(ISOLATED_VARIABLE).is_some() {
        run(Command::new("ip").args(["link", "set", "lo", "up"])).succeeded();
        return true;
    }
    let _guard = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new("unshare");
    command.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).env(ISOLATED_VARIABLE, "1");
    command.env("GPULEDGER_PROGRAMS", Path::new(program("gpuledger").get_program()).parent().unwrap());
    // The test must not use this machine's AWS account or its proxy.
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    let outcome = run(command.env("AWS_EC2_METADATA_DISABLED", "true"));
    assert!(outcome.success && outcome.stdout.contains("1 passed"), "{}\n{}", outcome.stdout, outcome.stderr);
    false
}

/// Sends a signed request to the server with curl.
pub fn request(method: &str, path: &str, curl_arguments: &[&str]) -> CommandOutput {
    let mut curl = Command::new("curl");
    curl.args(["--fail-with-body", "--silent", "--request", method, "--aws-sigv4", "aws:amz:us-east-1:s3"]);
    curl.args(curl_arguments);
    run(curl.arg("--user").arg(format!("{ACCESS_KEY}:{SECRET_KEY}")).arg(format!("{ENDPOINT}/{path}")))
}

/// Starts the server with the bucket `books`, and writes its certificate to `s3.crt` in `folder`.
pub fn start(folder: &Path) -> Daemon {
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(folder.join("s3.crt"), pair.cert.pem()).unwrap();
    fs::write(folder.join("s3.key"), pair.signing_key.serialize_pem()).unwrap();

    let credentials = serde_json::json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
    let user = serde_json::json!({"name": "ledger", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]});
    fs::write(folder.join("s3.json"), serde_json::json!({"identities": [user]}).to_string()).unwrap();

    fs::create_dir(folder.join("weed")).unwrap();
    let mut command = Command::new("weed");
    command.current_dir(folder).args(include_str!("weed.args").split_whitespace());
    let server = Daemon::start_announced(&mut command, "Start Seaweed S3 API Server");
    eventually("the bucket to take a file", || {
        let put = |path: &str| request("PUT", path, &["--data", ""]).success;
        put("books");
        put("books/ready").then_some(())
    });
    server
}
