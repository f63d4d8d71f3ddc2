//! The control page, on which the exporter tells the shim when to hold launches back.
//!
//! The page is one [`Order`] with a checksum, so a reader that meets a write halfway simply reads again. An order is a
//! schedule in absolute time. All the processes of a tenant are therefore held together, and the exporter knows when
//! they were held without having to ask them.

use core::ops::Range;

use crate::messages::VERSION;

/// The size of the page, in words.
pub const WORDS: usize = 14;
/// The share of a process that is not limited, in millionths.
pub const WHOLE: u64 = 1_000_000;

/// No launch is held for longer than this, whatever the page says.
pub const MAX_WAIT_NS: u64 = 5_000_000_000;
/// The bounds of the time between ticks.
pub const TICK_NS: Range<u64> = 5_000_000..1_000_000_000;
/// The bounds of a limit's period.
pub const PERIOD_NS: Range<u64> = 10_000_000..2_000_000_000;

/// What the shim is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    /// Nothing is held from this time on.
    pub valid_until_ns: u64,
    /// The mean time between ticks.
    pub tick_ns: u64,
    /// Whether the order also applies to a process that uses several GPUs or NCCL.
    pub is_forced: bool,
    /// A spell in which every launch is held, so that the neighbours can be measured alone. It may be empty.
    pub probe_ns: Range<u64>,
    pub limit: Option<Limit>,
}

/// A limit on the share of the time in which a process may have work on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub kind: LimitKind,
    /// The share of each period in which the process may run at least, in millionths.
    pub share: u64,
    pub period_ns: u64,
    /// This places the open part of a duty cycle in each period. With 0, it is at the period's start.
    pub seed: u64,
    /// About this much work may be on the device at once, so that a hold takes effect as quickly.
    pub in_flight_ns: u64,
    /// The slots of the victims' presence pages, as bits. With none, the limit always applies.
    pub victims: u8,
    /// The limit is waived while none of those victims has had work outstanding for this long.
    pub rest_ns: u64,
}

/// When a limit holds launches back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitKind {
    /// Launches are held outside [`Limit::open_span`]. Work that runs on past the span's end is paid back from later
    /// spans, so that long kernels get no more than their share.
    DutyCycle,
    /// Launches are held whenever a victim has work outstanding, until the process has been held for all of the period
    /// but its share.
    Gate,
}

/// Spreads the bits of a number. This is the finaliser of the SplitMix64 generator.
pub fn scramble(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

fn checksum(words: &[u64]) -> u64 {
    words.iter().fold(VERSION, |sum, word| scramble(sum ^ word).wrapping_add(VERSION))
}

impl Limit {
    /// Returns the part of a duty cycle's period in which launches may go. Period number `n` begins at `n * period_ns`.
    pub fn open_span(&self, period: u64) -> Range<u64> {
        let open_ns = self.period_ns * self.share / WHOLE;
        let random = if self.seed == 0 { 0 } else { scramble(self.seed.wrapping_add(period)) };
        // The shim must have no path that panics, even one that a decoded limit cannot take.
        let offset_ns = random.checked_rem(self.period_ns - open_ns + 1).unwrap_or(0);
        let start_ns = period * self.period_ns + offset_ns;
        start_ns..start_ns + open_ns
    }
}

impl Order {
    pub fn encode(&self) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        let Order { valid_until_ns, tick_ns, is_forced, ref probe_ns, limit } = *self;
        words[1..6].copy_from_slice(&[valid_until_ns, tick_ns, is_forced.into(), probe_ns.start, probe_ns.end]);
        if let Some(Limit { kind, share, period_ns, seed, in_flight_ns, victims, rest_ns }) = limit {
            let kind = if kind == LimitKind::DutyCycle { 1 } else { 2 };
            words[6..13].copy_from_slice(&[kind, share, period_ns, seed, in_flight_ns, victims.into(), rest_ns]);
        }
        words[0] = checksum(&words[1..]);
        words
    }

    /// Returns the order, unless the page is torn, damaged or out of bounds.
    pub fn decode(words: [u64; WORDS]) -> Option<Order> {
        let [sum, valid_until_ns, tick_ns, is_forced, probe_start_ns, probe_end_ns, limit @ ..] = words;
        let [kind, share, period_ns, seed, in_flight_ns, victims, rest_ns, _] = limit;
        if sum != checksum(&words[1..]) || !TICK_NS.contains(&tick_ns) {
            return None;
        }

        let limit_of = |kind| Limit { kind, share, period_ns, seed, in_flight_ns, victims: victims as u8, rest_ns };
        let limit = match kind {
            0 => None,
            _ if !(1..=WHOLE).contains(&share) || !PERIOD_NS.contains(&period_ns) => return None,
            1 => Some(limit_of(LimitKind::DutyCycle)),
            2 => Some(limit_of(LimitKind::Gate)),
            _ => return None,
        };
        Some(Order {
            valid_until_ns,
            tick_ns,
            is_forced: is_forced != 0,
            probe_ns: probe_start_ns..probe_end_ns,
            limit,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Limit = Limit {
        kind: LimitKind::DutyCycle,
        share: 250_000,
        period_ns: 100_000_000,
        seed: 0,
        in_flight_ns: 4_000_000,
        victims: 0b1000_0001,
        rest_ns: 7,
    };

    fn order(limit: Option<Limit>) -> Order {
        Order { valid_until_ns: 9_000, tick_ns: 20_000_000, is_forced: true, probe_ns: 100..200, limit }
    }

    #[test]
    fn an_order_is_read_as_it_was_written() {
        for limit in [None, Some(LIMIT), Some(Limit { kind: LimitKind::Gate, seed: u64::MAX, ..LIMIT })] {
            assert_eq!(Order::decode(order(limit).encode()), Some(order(limit)));
        }
    }

    #[test]
    fn a_page_that_is_blank_torn_or_wrong_in_any_bit_is_no_order() {
        assert_eq!(Order::decode([0; WORDS]), None);
        assert_eq!(Order::decode([u64::MAX; WORDS]), None);

        let mut torn = order(Some(LIMIT)).encode();
        torn[7..].copy_from_slice(&order(Some(Limit { share: 1, ..LIMIT })).encode()[7..]);
        assert_eq!(Order::decode(torn), None);

        for bit in 0..WORDS * 64 {
            let mut words = order(Some(LIMIT)).encode();
            words[bit / 64] ^= 1 << (bit % 64);
            assert_eq!(Order::decode(words), None, "bit {bit}");
        }
    }

    #[test]
    fn an_order_that_is_out_of_bounds_is_refused_despite_its_checksum() {
        let orders = [
            Order { tick_ns: 0, ..order(None) },
            order(Some(Limit { share: 0, ..LIMIT })),
            order(Some(Limit { share: WHOLE + 1, ..LIMIT })),
            order(Some(Limit { period_ns: 0, ..LIMIT })),
            order(Some(Limit { period_ns: u64::MAX, ..LIMIT })),
        ];
        for order in orders {
            assert_eq!(Order::decode(order.encode()), None, "{order:?}");
        }
    }

    #[test]
    fn an_open_span_has_the_share_of_its_period_and_moves_only_with_a_seed() {
        assert_eq!(LIMIT.open_span(3), 300_000_000..325_000_000);
        assert_eq!(Limit { share: WHOLE, seed: 5, ..LIMIT }.open_span(3), 300_000_000..400_000_000);

        let mut late_spans = 0;
        for period in 0..1_000 {
            let span = Limit { seed: 5, ..LIMIT }.open_span(period);
            let offset_ns = span.start - period * 100_000_000;
            assert_eq!(span.end - span.start, 25_000_000);
            assert!(offset_ns <= 75_000_000);
            late_spans += u32::from(offset_ns > 37_500_000);
        }
        assert!((430..570).contains(&late_spans), "{late_spans}");
    }
}
