//! Runs a real kube-apiserver and etcd on loopback, with RBAC switched on.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{eventually, run};

/// A child process that is killed with SIGKILL when this is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A running kube-apiserver with its etcd. Both are killed when this is dropped.
pub struct ApiServer {
    server: Option<Process>,
    _etcd: Process,
    folder: TempDir,
    port: u16,
    etcd_url: String,
    flags: &'static str,
}

fn spawn(folder: &TempDir, name: &str, arguments: &str) -> Process {
    let log = File::create(folder.path().join(format!("{name}.log"))).unwrap();
    let mut command = Command::new(name);
    command.args(arguments.split_whitespace()).current_dir(folder.path()).stdout(log.try_clone().unwrap()).stderr(log);
    Process(command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}")))
}

impl ApiServer {
    /// Starts both servers, and applies the project's RBAC objects.
    pub fn start() -> ApiServer {
        ApiServer::start_with("")
    }

    /// Works like [`Self::start`], and passes further flags to kube-apiserver.
    pub fn start_with(flags: &'static str) -> ApiServer {
        let folder = TempDir::new().unwrap();
        let tokens = "admin,admin,1,system:masters\nexporter,system:serviceaccount:gpuledger:gpuledger-exporter,2\n";
        fs::write(folder.path().join("tokens.csv"), tokens).unwrap();
        run(Command::new("openssl").args(["genrsa", "-out", "accounts.key", "2048"]).current_dir(folder.path()))
            .succeeded();

        // All three ports are bound before any is released, so that they differ.
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, client, peer] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let [client, peer] = [client, peer].map(|port| format!("http://127.0.0.1:{port}"));
        let arguments = format!(
            "--listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer}
             --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        );
        let mut api_server = ApiServer {
            server: None,
            _etcd: spawn(&folder, "etcd", &arguments),
            folder,
            port,
            etcd_url: client,
            flags,
        };
        api_server.restart();

        let manifest =
            fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes/rbac.yaml")).unwrap();
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let paths = [
            "/api/v1/namespaces".to_owned(),
            "/api/v1/namespaces/gpuledger/serviceaccounts".to_owned(),
            format!("{rbac}/clusterroles"),
            format!("{rbac}/clusterrolebindings"),
        ];
        for (path, document) in paths.into_iter().zip(manifest.split("\n---\n")) {
            api_server.call("POST", &path, "application/yaml", document).unwrap();
        }
        api_server
    }

    /// Kills kube-apiserver, and leaves etcd running.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Starts kube-apiserver on its port and its etcd, as after [`Self::kill`], and waits until it is ready.
    pub fn restart(&mut self) {
        let arguments = format!(
            "--etcd-servers {} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} --cert-dir certs
             --endpoint-reconciler-type none --disable-admission-plugins ServiceAccount --authorization-mode RBAC
             --token-auth-file tokens.csv --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer test
             --service-account-key-file accounts.key --service-account-signing-key-file accounts.key {}",
            self.etcd_url, self.port, self.flags
        );
        self.server = Some(spawn(&self.folder, "kube-apiserver", &arguments));
        eventually("kube-apiserver to be ready", || self.call("GET", "/readyz", "text/plain", "").ok());
    }

    /// Writes a kubeconfig for the exporter's service account, and returns its path.
    pub fn kubeconfig(&self) -> PathBuf {
        let cluster =
            json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.certificate()});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "exporter"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        fs::write(self.folder.path().join("kubeconfig"), config.to_string()).unwrap();
        self.folder.path().join("kubeconfig")
    }

    fn certificate(&self) -> PathBuf {
        self.folder.path().join("certs/apiserver.crt")
    }

    /// Makes one request as the cluster's administrator.
    pub fn call(&self, method: &str, path: &str, content_type: &str, body: &str) -> Result<Value, String> {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail-with-body", "--noproxy", "*", "--request", method, "--cacert"]);
        curl.arg(self.certificate()).args(["--header", "Authorization: Bearer admin"]);
        curl.args(["--header", &format!("Content-Type: {content_type}"), "--data-raw", body]);
        let outcome = run(curl.arg(format!("https://127.0.0.1:{}{path}", self.port)));
        if outcome.success {
            Ok(serde_json::from_str(&outcome.stdout).unwrap_or_default())
        } else {
            Err(format!("{outcome:?}"))
        }
    }

    /// Makes these requests in turn over one connection. Each is a method, a path and a body.
    pub fn call_all(&self, calls: impl IntoIterator<Item = (&'static str, String, Value)>) -> Vec<Value> {
        let request = |(method, path, body): (&str, String, Value)| {
            let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
            format!(
                "url = https://127.0.0.1:{}{path}\nrequest = {method}\ncacert = {:?}\nnoproxy = *\nfail-with-body\n\
                 header = \"Authorization: Bearer admin\"\nheader = \"Content-Type: application/{kind}\"\ndata-raw = {:?}\n",
                self.port,
                self.certificate(),
                body.to_string(),
            )
        };
        let file = self.folder.path().join("requests");
        let requests: Vec<String> = calls.into_iter().map(request).collect();
        fs::write(&file, requests.join("next\n")).unwrap();
        let answers =
            run(Command::new("curl").args(["--silent", "--show-error", "--fail-early", "--config"]).arg(file))
                .succeeded();
        serde_json::Deserializer::from_str(&answers).into_iter().map(Result::unwrap).collect()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.call("POST", path, "application/json", &object.to_string()).unwrap()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, changes: &Value) -> Value {
        self.call("PATCH", path, "application/merge-patch+json", &changes.to_string()).unwrap()
    }
}
