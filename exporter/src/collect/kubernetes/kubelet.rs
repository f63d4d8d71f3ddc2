//! The kubelet's pod-resources API: which devices each container was given, and which there are.

use std::path::Path;
use std::time::Duration;

use gpuledger_service::errors::with_causes;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

const PATIENCE: Duration = Duration::from_secs(5);
/// An answer lists every device of every plugin, which can pass gRPC's usual 4 MiB.
const MAX_ANSWER_BYTES: usize = 64 << 20;

// Only the fields that are used. The tags are those of the `v1` API.

#[derive(Clone, PartialEq, prost::Message)]
struct Pods {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Allocatable {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Devices>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PodResources {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub containers: Vec<ContainerResources>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ContainerResources {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<Devices>,
    #[prost(message, repeated, tag = "5")]
    pub claims: Vec<DraClaim>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Devices {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(string, repeated, tag = "2")]
    pub ids: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct DraClaim {
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "4")]
    pub devices: Vec<DraDevice>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct DraDevice {
    #[prost(string, tag = "2")]
    pub driver: String,
    #[prost(string, tag = "3")]
    pub pool: String,
    #[prost(string, tag = "4")]
    pub device: String,
}

pub(super) struct Kubelet {
    socket: String,
    /// Dropped at any failure, since a kubelet that restarts makes a new socket.
    connection: Option<Grpc<Channel>>,
}

impl Kubelet {
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.display().to_string(), connection: None }
    }

    pub async fn list(&mut self) -> Result<Vec<PodResources>, String> {
        self.call::<Pods>("/v1.PodResourcesLister/List").await.map(|answer| answer.pods)
    }

    pub async fn allocatable(&mut self) -> Result<Vec<Devices>, String> {
        self.call::<Allocatable>("/v1.PodResourcesLister/GetAllocatableResources").await.map(|answer| answer.devices)
    }

    async fn call<T: prost::Message + Default + 'static>(&mut self, method: &'static str) -> Result<T, String> {
        let earlier = self.connection.take();
        let attempt = async {
            let mut connection = match earlier {
                Some(connection) => connection,
                None => {
                    let endpoint = Endpoint::from_shared(format!("unix://{}", self.socket));
                    let channel = async { endpoint?.connect().await }.await.map_err(|error| with_causes(&error))?;
                    Grpc::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES)
                }
            };
            connection.ready().await.map_err(|error| with_causes(&error))?;
            let (path, codec) = (PathAndQuery::from_static(method), ProstCodec::<(), T>::default());
            let answer = connection.unary(tonic::Request::new(()), path, codec).await;
            Ok((answer.map_err(|status| format!("{:?}: {}", status.code(), status.message()))?, connection))
        };
        let answered = tokio::time::timeout(PATIENCE, attempt).await.unwrap_or_else(|_| Err("no answer".to_owned()));
        let (answer, connection) = answered.map_err(|cause| format!("{}: {cause}", self.socket))?;
        self.connection = Some(connection);
        Ok(answer.into_inner())
    }
}
