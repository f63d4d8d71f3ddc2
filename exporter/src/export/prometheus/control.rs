//! The series of MPS daemons and clients, and of the control loop.

use std::fmt;

use gpuledger_model::units::MIB;
use gpuledger_node::control::{EffectiveMode, Key};
use gpuledger_service::metrics::Sink;
use strum::VariantArray;

use super::catalogue::*;
use crate::enforce::ControlStatus;
use crate::enforce::mps::Limits;

#[derive(Debug, Default)]
pub struct Control(pub crate::system::published::Published<ControlStatus>);

type Gauge = fn(Limits) -> Option<f64>;

fn texts<const N: usize>(labels: &[String; N]) -> [&str; N] {
    labels.each_ref().map(String::as_str)
}

impl Control {
    pub(super) fn write(&self, sink: &mut impl Sink) -> fmt::Result {
        let ControlStatus { current: Some(status), actions, restarts } = &*self.0.lock() else { return Ok(()) };
        CONTROL_STATE
            .encode(sink, EffectiveMode::VARIANTS.iter().map(|&own| ([own.into()], f64::from(own == status.state))))?;
        CONTROL_UNRESTORED.encode_one(sink, status.unrestored.len() as f64)?;
        let caps = status.caps.iter().map(|cap| {
            let stage = cap.open.as_ref().map_or("settled", |own| own.action.stage.into());
            let (Key { spot, tenant }, dry_run) = (&cap.key, if cap.dry_run { "true" } else { "false" });
            ([tenant, spot.gpu.as_str(), &spot.slice, stage, dry_run], f64::from(cap.percent) / 100.0)
        });
        CONTROL_CAP.encode(sink, caps)?;
        CONTROL_ACTIONS.encode(sink, actions.iter().map(|(labels, &count)| (texts(labels), count as f64)))?;
        CONTROL_RESTARTS.encode(sink, restarts.iter().map(|(labels, &count)| (texts(labels), count.into())))?;

        let daemons = status.daemons.iter().filter_map(|own| {
            Some((
                [own.pipe_directory.to_str()?, own.protocol.as_deref().unwrap_or_default()],
                own.failure.is_none().into(),
            ))
        });
        MPS_DAEMON_UP.encode(sink, daemons)?;
        let pids = Vec::from_iter(status.clients.iter().map(|own| own.pid.to_string()));
        let clients = || {
            status
                .clients
                .iter()
                .zip(&pids)
                .map(|(own, pid)| (own, [&own.tenant, own.spot.gpu.as_str(), &own.spot.slice, pid]))
        };
        let info = clients().map(|(own, [tenant, uuid, slice, pid])| {
            let (server, namespace) =
                own.scope.as_ref().map_or(("", None), |own| (&own.server, own.namespace.as_deref()));
            ([tenant, uuid, slice, pid, &own.workload, server, namespace.unwrap_or_default()], 1.0)
        });
        MPS_CLIENT_INFO.encode(sink, info)?;
        let gauges: [(_, Gauge); 3] = [
            (MPS_CLIENT_THREADS, |own| Some(own.threads_percent? / 100.0)),
            (MPS_CLIENT_MEMORY, |own| Some(own.memory_mib? as f64 * MIB as f64)),
            (MPS_CLIENT_PRIORITY, |own| own.low_priority.map(f64::from)),
        ];
        gauges.iter().try_for_each(|(metric, of)| {
            metric.encode(sink, clients().filter_map(|(own, labels)| Some((labels, of(own.limits)?))))
        })
    }
}
