//! Builds small batches by hand, and posts them as a node would.

use std::sync::Arc;

use gpuledger_model::ids::{BatchName, GpuUuid};
use gpuledger_model::tenant::{Tenant, TenantSource};
use gpuledger_model::time::Timestamp;
use gpuledger_model::units::Parts;
use gpuledger_model::usage::record::{Basis, Figure, Holder, Owner, Record, Sharing, Slice};
use gpuledger_model::usage::span::{Device, Span};
use gpuledger_model::wire::delivery::{CONTENT_TYPE, EncodedBatch};
use gpuledger_model::wire::{self, Origin};
use gpuledger_model::workload::{Workload, WorkloadKind};

use crate::programs::daemon::try_post;

/// This is 2025-03-01T00:00:00Z.
pub const MARCH: Timestamp = Timestamp(1_740_787_200_000);

/// Returns the node that these batches come from, `by-hand/n1`.
pub fn origin() -> Origin {
    Origin { cluster: "by-hand".into(), node: "n1".into(), simulated: true }
}

/// Builds a span in which `tenant` holds all of `gpu` for one minute. The minutes are numbered from [`MARCH`].
pub fn minute_span(gpu: &str, tenant: &str, number: i64) -> Span {
    let workload = Workload::new(WorkloadKind::User, tenant);
    let owner = Owner { workload, tenant: Some(Tenant { name: tenant.into(), source: TenantSource::User }) };
    let held = Figure { amount: Parts::DEVICE.0 * 60_000, basis: Basis::Measured };
    Span {
        device: Device { uuid: GpuUuid::new(gpu), model: "H100".into() },
        start: MARCH + number * 60_000,
        end: MARCH + (number + 1) * 60_000,
        board_energy_mj: None,
        records: vec![Record::new(Holder::Workload(Arc::new(owner), Sharing::Exclusive), Slice::whole(), held)],
    }
}

/// Encodes spans as the body of a batch from [`origin`].
pub fn batch_body(spans: &[Span]) -> Vec<u8> {
    wire::encode(&origin(), spans, None).unwrap()
}

/// Posts a batch. Returns the status and the body of the response, or `None` if the connection failed.
pub fn deliver(url: &str, spool: u8, sequence: u64, body: Vec<u8>) -> Option<(u16, String)> {
    let batch = named_batch(spool, sequence, body);
    try_post(&format!("{url}{}", batch.path_and_query()), CONTENT_TYPE, &batch.body)
}

/// Names a body as the batch `sequence` of a spool, which directly follows the one before it.
pub fn named_batch(spool: u8, sequence: u64, body: Vec<u8>) -> EncodedBatch {
    let name = BatchName { spool: format!("{spool:032x}").parse().unwrap(), sequence };
    EncodedBatch { name, previous: sequence - 1, body }
}

/// Posts a batch with a bearer token. Returns the status and the body of the response.
pub fn deliver_with_token(url: &str, token: &str, batch: &EncodedBatch) -> (u16, String) {
    let agent = gpuledger_service::http::client::agent(false, crate::TIMEOUT);
    let request = agent.post(format!("{url}{}", batch.path_and_query())).content_type(CONTENT_TYPE);
    let mut response = request.header("authorization", format!("Bearer {token}")).send(&batch.body[..]).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}
