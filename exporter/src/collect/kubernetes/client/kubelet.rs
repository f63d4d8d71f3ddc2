//! A client of the kubelet's pod-resources API, which says which devices there are and which each container was given.

use std::path::Path;
use std::time::Duration;

use gpuledger_service::errors::with_causes;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

const TIMEOUT: Duration = Duration::from_secs(5);
/// An answer lists every device of every plugin, which can pass gRPC's usual 4 MiB.
const MAX_ANSWER_BYTES: usize = 64 << 20;

// The messages declare only the fields that are used. Their tags are those of the `v1` API.

#[derive(Clone, PartialEq, prost::Message)]
struct ListResponse {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<PodResources>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct AllocatableResponse {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Devices>,
}

/// A pod that the kubelet has admitted. The kubelet does not give its UID.
#[derive(Clone, PartialEq, prost::Message)]
pub struct PodResources {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, repeated, tag = "3")]
    pub containers: Vec<ContainerResources>,
}

/// What device plugins and DRA have granted to one container.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ContainerResources {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub devices: Vec<Devices>,
    #[prost(message, repeated, tag = "5")]
    pub claims: Vec<DraClaim>,
}

/// Device ids of one extended resource, such as `nvidia.com/gpu`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Devices {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(string, repeated, tag = "2")]
    pub ids: Vec<String>,
}

/// A ResourceClaim that a container uses.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DraClaim {
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "4")]
    pub devices: Vec<DraDevice>,
}

/// A device that is allocated to a ResourceClaim.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DraDevice {
    #[prost(string, tag = "2")]
    pub driver: String,
    #[prost(string, tag = "3")]
    pub pool: String,
    #[prost(string, tag = "4")]
    pub device: String,
}

/// A client that connects to the kubelet's socket when it is first called.
pub struct Kubelet {
    socket: String,
    /// The connection is dropped at any failure, since a kubelet that restarts makes a new socket.
    connection: Option<Grpc<Channel>>,
}

impl Kubelet {
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.display().to_string(), connection: None }
    }

    /// Returns the admitted pods and their devices.
    pub async fn list(&mut self) -> Result<Vec<PodResources>, String> {
        self.call::<ListResponse>("/v1.PodResourcesLister/List").await.map(|answer| answer.pods)
    }

    /// Returns the healthy devices of all device plugins, whether or not they are granted.
    pub async fn allocatable(&mut self) -> Result<Vec<Devices>, String> {
        let answer: AllocatableResponse = self.call("/v1.PodResourcesLister/GetAllocatableResources").await?;
        Ok(answer.devices)
    }

    async fn call<T: prost::Message + Default + 'static>(&mut self, method: &'static str) -> Result<T, String> {
        match tokio::time::timeout(TIMEOUT, self.call_without_timeout(method)).await {
            Ok(answer) => answer.map_err(|cause| format!("{}: {cause}", self.socket)),
            Err(_) => Err(format!("{}: there was no answer in {} s", self.socket, TIMEOUT.as_secs())),
        }
    }

    async fn call_without_timeout<T>(&mut self, method: &'static str) -> Result<T, String>
    where
        T: prost::Message + Default + 'static,
    {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => connect(&self.socket).await.map_err(|error| with_causes(&error))?,
        };
        connection.ready().await.map_err(|error| with_causes(&error))?;

        let path = PathAndQuery::from_static(method);
        let answer = connection
            .unary(tonic::Request::new(()), path, ProstCodec::<(), T>::default())
            .await
            .map_err(|status| format!("{:?}: {}", status.code(), status.message()))?;
        self.connection = Some(connection);
        Ok(answer.into_inner())
    }
}

async fn connect(socket: &str) -> Result<Grpc<Channel>, tonic::transport::Error> {
    let channel = Endpoint::from_shared(format!("unix://{socket}"))?.connect().await?;
    Ok(Grpc::new(channel).max_decoding_message_size(MAX_ANSWER_BYTES))
}
