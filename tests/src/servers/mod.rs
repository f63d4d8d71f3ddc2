//! The servers that the programs talk to in a test: a real Kubernetes API server, and mocks of the others.

pub mod alert_receiver;
pub mod api_server;
pub mod kubelet;
pub mod mock_server;
