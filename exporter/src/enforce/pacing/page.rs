//! Turns what the controller asks for into the content of a control page. This reads no clock and does no I/O.

use gpuledger_model::config::Config;
use gpuledger_node::control::{PaceKind, PaceLimit, PaceOrder};
use gpuledger_shim_pages::control::{Limit, LimitKind, Order, PERIOD_NS, WHOLE};

use crate::collect::shim::free_order;

/// The pages are written again in each window. This leaves room for a few late ones, and for a shim to notice the lapse
/// within ten.
const VALID_WINDOWS: u64 = 6;

fn nanos(micros: i64) -> u64 {
    u64::try_from(micros).unwrap_or(0).saturating_mul(1_000)
}

/// A shim ignores a whole page that has a figure out of bounds, so each is brought within them.
fn page_limit(limit: &PaceLimit, victim_slots: u8) -> Option<Limit> {
    // A gate that cannot see its victims would never close.
    let is_gate = limit.kind == PaceKind::Gate && victim_slots != 0;
    (limit.share < 1.0).then(|| Limit {
        kind: if is_gate { LimitKind::Gate } else { LimitKind::DutyCycle },
        share: ((limit.share * WHOLE as f64).round() as u64).max(1),
        period_ns: nanos(limit.period_ms.saturating_mul(1_000)).clamp(PERIOD_NS.start, PERIOD_NS.end - 1),
        seed: limit.seed,
        in_flight_ns: nanos(limit.in_flight_us),
        victims: victim_slots,
        rest_ns: nanos(limit.rest_us),
    })
}

/// Returns the page for an order that is given at the uptime `now_us`.
///
/// `victim_slots` has a bit for each slot in which the process has a victim's presence page. It is 0 unless the process
/// has the pages of all its victims. The limit is then a duty cycle that always applies.
pub fn page_order(order: &PaceOrder, victim_slots: u8, now_us: i64, config: &Config) -> Order {
    // A window ends only with a sample.
    let window_ns = config.detect.window.max(config.meter.interval).as_nanos() as u64;
    Order {
        valid_until_ns: nanos(now_us) + VALID_WINDOWS * window_ns,
        probe_ns: order.probe_us.as_ref().map_or(0..0, |probe| nanos(probe.start)..nanos(probe.end)),
        limit: order.limit.as_ref().and_then(|limit| page_limit(limit, victim_slots)),
        ..free_order(config)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use gpuledger_node::input::reading::ProcessId;

    use super::*;

    fn order(kind: PaceKind, share: f64, period_ms: i64) -> PaceOrder {
        let limit =
            PaceLimit { kind, share, period_ms, seed: 7, in_flight_us: 2_000, victims: Vec::new(), rest_us: 50 };
        PaceOrder { process: ProcessId::UNSEEN, device: "".into(), probe_us: Some(5..9), limit: Some(limit) }
    }

    #[test]
    fn an_order_lapses_after_six_windows_and_carries_the_settings() {
        let mut config = Config::default();
        config.meter.interval = Duration::from_millis(50);
        config.detect.window = Duration::from_millis(100);
        config.control.pace_multi_gpu = true;
        let limit = Limit {
            kind: LimitKind::Gate,
            share: 250_000,
            period_ns: 100_000_000,
            seed: 7,
            in_flight_ns: 2_000_000,
            victims: 0b101,
            rest_ns: 50_000,
        };
        let expected = Order {
            valid_until_ns: 1_600_000_000,
            tick_ns: 10_000_000,
            is_forced: true,
            probe_ns: 5_000..9_000,
            limit: Some(limit),
        };
        assert_eq!(page_order(&order(PaceKind::Gate, 0.25, 100), 0b101, 1_000_000, &config), expected);
    }

    #[test]
    fn every_limit_gives_a_page_that_a_shim_accepts() {
        for (order, expected) in [
            (order(PaceKind::Gate, 0.5, 100), Some((LimitKind::DutyCycle, 500_000, 100_000_000))),
            (order(PaceKind::DutyCycle, 0.0, -1), Some((LimitKind::DutyCycle, 1, 10_000_000))),
            (order(PaceKind::DutyCycle, 0.9, i64::MAX), Some((LimitKind::DutyCycle, 900_000, 1_999_999_999))),
            (order(PaceKind::DutyCycle, 1.0, 100), None),
            (order(PaceKind::DutyCycle, f64::NAN, 100), None),
        ] {
            let page = Order::decode(page_order(&order, 0, 0, &Config::default()).encode()).unwrap();
            assert_eq!(page.limit.map(|limit| (limit.kind, limit.share, limit.period_ns)), expected, "{order:?}");
        }
    }
}
