//! Runs a stand-in for the kubelet's pod-resources API, which is a gRPC server on a Unix socket.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tonic::codegen::http;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

// These messages share no code with the exporter's, and they include fields that the exporter leaves out.

#[derive(Clone, PartialEq, prost::Message)]
struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    pod_resources: Vec<Pod>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct AllocatableResponse {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "2")]
    cpu_ids: Vec<i64>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Pod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Container {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "3")]
    cpu_ids: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    dynamic_resources: Vec<DynamicResource>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource_name: String,
    #[prost(string, repeated, tag = "2")]
    device_ids: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct DynamicResource {
    #[prost(string, tag = "2")]
    claim_name: String,
    #[prost(message, repeated, tag = "4")]
    claim_resources: Vec<ClaimResource>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ClaimResource {
    #[prost(string, tag = "2")]
    driver_name: String,
    #[prost(string, tag = "3")]
    pool_name: String,
    #[prost(string, tag = "4")]
    device_name: String,
}

#[derive(Default)]
struct State {
    pods: Vec<Pod>,
    allocatable: Vec<Devices>,
    hung: bool,
}

/// A stand-in kubelet, to which a test adds pods and devices. It stops serving when it is dropped.
pub struct Kubelet {
    state: Arc<Mutex<State>>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

/// Builds the entry for one device id. The real kubelet also makes a separate entry for each id.
fn device(resource: &str, id: &str) -> Devices {
    Devices { resource_name: resource.into(), device_ids: vec![id.into()] }
}

fn gpu(id: &str) -> Devices {
    device("nvidia.com/gpu", id)
}

async fn reply<T>(request: http::Request<tonic::body::Body>, message: T) -> http::Response<tonic::body::Body>
where
    T: prost::Message + Clone + Send + 'static,
{
    let service = tower::service_fn(move |_: Request<()>| std::future::ready(Ok(Response::new(message.clone()))));
    tonic::server::Grpc::new(ProstCodec::<T, ()>::default()).unary(service, request).await
}

async fn answer(
    state: Arc<Mutex<State>>,
    request: http::Request<tonic::body::Body>,
) -> http::Response<tonic::body::Body> {
    while state.lock().unwrap().hung {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    let pod_resources;
    let devices;
    {
        let state = state.lock().unwrap();
        pod_resources = state.pods.clone();
        devices = state.allocatable.clone();
    }
    match request.uri().path() {
        "/v1.PodResourcesLister/List" => reply(request, ListResponse { pod_resources }).await,
        "/v1.PodResourcesLister/GetAllocatableResources" => {
            reply(request, AllocatableResponse { devices, cpu_ids: vec![0, 1] }).await
        }
        _ => Status::unimplemented("no such method").into_http(),
    }
}

impl Kubelet {
    pub fn start(socket: &Path) -> Kubelet {
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        let _ = std::fs::remove_file(socket);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(async { tokio::net::UnixListener::bind(socket) }).unwrap();

        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let service = tower::service_fn(move |request| {
            let state = shared.clone();
            async move { Ok::<_, Infallible>(answer(state, request).await) }
        });
        let incoming = futures_util::stream::poll_fn(move |context| {
            listener.poll_accept(context).map(|accepted| Some(accepted.map(|(stream, _)| stream)))
        });

        let (stop, stopped) = tokio::sync::oneshot::channel();
        runtime.spawn(async { tonic::transport::Server::builder().serve_with_incoming(service, incoming).await });
        std::thread::spawn(move || runtime.block_on(stopped));
        Kubelet { state, _stop: stop }
    }

    /// Makes `count` replicas of a slice allocatable.
    pub fn replicate(&self, id: &str, count: u32) {
        self.state.lock().unwrap().allocatable.extend((0..count).map(|number| gpu(&format!("{id}::{number}"))));
    }

    /// Makes these ids of a device plugin's resource allocatable.
    pub fn offer(&self, resource: &str, ids: &[String]) {
        self.state.lock().unwrap().allocatable.extend(ids.iter().map(|id| device(resource, id)));
    }

    /// Adds a pod with one container, `main`, which has these ids of each resource.
    pub fn admit_with_resources(&self, namespace: &str, name: &str, resources: &[(&str, &[String])]) {
        let devices = resources.iter().flat_map(|(resource, ids)| ids.iter().map(|id| device(resource, id)));
        self.add(namespace, name, Container { devices: devices.collect(), ..Container::default() });
    }

    /// Adds a pod with one container, `main`, which has these ids of `nvidia.com/gpu`.
    pub fn admit(&self, namespace: &str, name: &str, ids: &[&str]) {
        self.add(
            namespace,
            name,
            Container { devices: ids.iter().map(|id| gpu(id)).collect(), ..Container::default() },
        );
    }

    /// Adds a pod with one container, `main`, which has one device of NVIDIA's DRA driver.
    pub fn admit_with_claim(&self, namespace: &str, name: &str, pool: &str, device: &str) {
        let resource =
            ClaimResource { driver_name: "gpu.nvidia.com".into(), pool_name: pool.into(), device_name: device.into() };
        let claim = DynamicResource { claim_name: format!("{name}-gpu"), claim_resources: vec![resource] };
        self.add(namespace, name, Container { dynamic_resources: vec![claim], ..Container::default() });
    }

    fn add(&self, namespace: &str, name: &str, container: Container) {
        let containers = vec![Container { name: "main".into(), cpu_ids: vec![1], ..container }];
        self.state.lock().unwrap().pods.push(Pod { name: name.into(), namespace: namespace.into(), containers });
    }

    /// Removes the pod of this name.
    pub fn remove(&self, name: &str) {
        self.state.lock().unwrap().pods.retain(|pod| pod.name != name);
    }

    /// Sets whether the kubelet hangs. While it does, it accepts requests and answers none.
    pub fn set_hung(&self, hung: bool) {
        self.state.lock().unwrap().hung = hung;
    }
}
