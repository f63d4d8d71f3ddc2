//! From a month's usage to its statement. Everything here is pure.
//!
//! The store sums usage into [`Cell`]s. [`price`] applies reservations, rates, discounts and spread costs to them, in
//! that order, and [`assemble`] makes the [`Statement`]. A closed month that is worked out again gives [`corrections`].

mod assemble;
mod cell;
mod charge;
mod close;
mod correct;
mod exact;
mod exchange;
pub mod explanation;
mod line;
pub mod mig;
mod pool_income;
mod preview;
mod price;
mod recover;
pub mod render;
mod reserve;
mod spread;
mod standing;
mod statement;
mod tenant_statement;
mod terms;
mod throttle;

pub use self::assemble::{BalanceRow, assemble, tenant_lines};
pub use self::cell::{Cell, HourlyUse};
pub use self::charge::Charge;
pub use self::close::{NodeGap, Review, link_hash, review};
pub use self::correct::{Billed, Credit, Moved, corrections};
pub use self::exact::{gpu_hours, quotient, short_id};
pub use self::exchange::{exchanges, unsettled_currencies};
pub use self::line::{Cause, Corrected, Correction, Kind, Line, LineRate, Origin};
pub use self::preview::{Preview, TenantChange, UnusedRate, preview};
pub use self::price::{Priced, price};
pub use self::standing::{Standing, standing_findings, standings};
pub use self::statement::{
    Balance, Closed, Coverage, Fleet, Group, ModelBalance, Operator, OperatorLine, Pool, STATES, Statement, Status,
    TenantTotal,
};
pub use self::tenant_statement::TenantStatement;
pub use self::terms::{Period, Terms};
pub use self::throttle::Throttle;
