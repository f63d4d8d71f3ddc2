//! Writes the series of the control loop, and of the MPS daemons and clients that it knows.

use std::fmt;

use gpuledger_model::units::MIB;
use gpuledger_node::control::{CapKey, EffectiveMode};
use gpuledger_service::metrics::Sink;
use strum::VariantArray;

use super::catalogue::*;
use crate::enforce::{ClientStatus, ControlStatus, Status};

pub(super) fn encode(sink: &mut impl Sink, control: &ControlStatus) -> fmt::Result {
    let ControlStatus { current: Some(status), actions, restarts } = control else { return Ok(()) };
    let modes = EffectiveMode::VARIANTS.iter().map(|&mode| ([mode.into()], f64::from(mode == status.state)));
    CONTROL_STATE.encode(sink, modes)?;
    CONTROL_UNRESTORED.encode_one(sink, status.unrestored.len() as f64)?;

    let caps = status.caps.iter().map(|cap| {
        let CapKey { slice_id: slice, tenant } = &cap.key;
        let stage = cap.open.as_ref().map_or("settled", |record| record.action.stage.into());
        let dry_run = if cap.dry_run { "true" } else { "false" };
        ([tenant, slice.gpu.as_str(), &slice.slice, stage, dry_run], f64::from(cap.percent) / 100.0)
    });
    CONTROL_CAP.encode(sink, caps)?;
    CONTROL_ACTIONS.encode(sink, actions.iter().map(|(labels, &count)| (borrowed(labels), count as f64)))?;
    CONTROL_RESTARTS.encode(sink, restarts.iter().map(|(labels, &count)| (borrowed(labels), count.into())))?;

    encode_daemons(sink, status)?;
    encode_clients(sink, &status.clients)
}

fn borrowed<const N: usize>(labels: &[String; N]) -> [&str; N] {
    labels.each_ref().map(String::as_str)
}

fn encode_daemons(sink: &mut impl Sink, status: &Status) -> fmt::Result {
    let daemons = status.daemons.iter().filter_map(|daemon| {
        let labels = [daemon.pipe_directory.to_str()?, daemon.protocol.as_deref().unwrap_or_default()];
        Some((labels, f64::from(daemon.failure.is_none())))
    });
    MPS_DAEMON_UP.encode(sink, daemons)
}

fn encode_clients(sink: &mut impl Sink, clients: &[ClientStatus]) -> fmt::Result {
    let pids: Vec<String> = clients.iter().map(|client| client.pid.to_string()).collect();
    let labelled = || {
        clients
            .iter()
            .zip(&pids)
            .map(|(client, pid)| ([&client.tenant, client.slice.gpu.as_str(), &client.slice.slice, pid], client))
    };

    let info = labelled().map(|([tenant, uuid, slice, pid], client)| {
        let scope = client.scope.as_ref();
        let server = scope.map_or("", |scope| &scope.server);
        let namespace = scope.and_then(|scope| scope.namespace.as_deref()).unwrap_or_default();
        ([tenant, uuid, slice, pid, &client.workload, server, namespace], 1.0)
    });
    MPS_CLIENT_INFO.encode(sink, info)?;

    let limits = || labelled().map(|(labels, client)| (labels, client.limits));
    let threads = limits().filter_map(|(labels, limits)| Some((labels, limits.threads_percent? / 100.0)));
    MPS_CLIENT_THREADS.encode(sink, threads)?;
    let memory = limits().filter_map(|(labels, limits)| Some((labels, limits.memory_mib? as f64 * MIB as f64)));
    MPS_CLIENT_MEMORY.encode(sink, memory)?;
    let priority = limits().filter_map(|(labels, limits)| Some((labels, f64::from(limits.low_priority?))));
    MPS_CLIENT_PRIORITY.encode(sink, priority)
}
