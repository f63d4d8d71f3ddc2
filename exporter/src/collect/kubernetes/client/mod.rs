//! Asks the kubelet and the API server about the node's pods. [`tasks`] drives the other modules.

pub(super) mod api;
pub(super) mod kubelet;
pub(super) mod logs;
pub(super) mod lookup;
pub(super) mod tasks;
