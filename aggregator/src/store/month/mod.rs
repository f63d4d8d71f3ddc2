//! The steps that turn a month's rollups into rows for the pricing, and its prices back into detail.
//!
//! Each step runs a file of `queries/steps/` and leaves its result in a temporary table. It returns a value that stands
//! for that table, and the next step takes the value:
//!
//! ```text
//! BillingPeriods ─► MonthUsage ─► Payers ─► OwnedUsage ─┬─► cells, for the pricing
//!                                                       ├─► with Pieces: OpenDetail ─► Detail ─► SelectedDetail
//!                                                       └─► PlaceUsage ─► FleetTime ─► NodeMonth
//! ```
//!
//! A **period** is a part of the month in which no rate, reservation or tenant rule changes. A **cell** is all the usage
//! of one period that no price can tell apart: it has one tenant, cluster, model, profile, sharing mode and basis. The
//! pricing sees only cells, so its work does not grow with the fleet. It returns each line's cost in **pieces**, one for
//! each cell. The **detail** divides those pieces among the workloads and devices that made up the cells.

mod balance;
mod cells;
mod detail;
mod goodput;
mod holdings;
mod payers;
mod periods;
mod top_lists;
mod window;

pub(crate) use self::balance::{FleetTime, NodeCoverage, NodeMonth, PlaceUsage};
pub(crate) use self::cells::OwnedUsage;
pub(crate) use self::detail::{DaySums, Detail, DetailTarget, LinePrice, OpenDetail, Piece, Pieces};
pub use self::goodput::GoodputRow;
pub(crate) use self::payers::{ImportedJob, MeteredWorkload, Reassignments};
pub(super) use self::periods::stage_unmetered;
pub(crate) use self::periods::{BillingPeriods, Rollups};
pub(crate) use self::top_lists::TopRow;
pub(crate) use self::window::{Figures, Grouping, LineShare, Steps, USAGE_COLUMNS, VisibleLine};
