//! Turns a month's usage into its statement. Everything here is pure: it reads no file, clock or database.
//!
//! The caller, which is the aggregator's store or the Spark job, sums usage into [`Cell`]s. [`price`] applies
//! reservations, rates, discounts and shared costs to them, in that order, and [`assemble`] makes the [`Statement`].
//! When a closed month is priced again, the differences become [`Correction`]s in the next open month.
//!
//! | Module | Subject |
//! |---|---|
//! | `terms` | Which tenant, rate, reservation and payer apply to some usage, and when |
//! | `pricing` | What the usage costs, and each cost centre's part of that |
//! | `corrections` | Changes to closed months, credits, and changes of currency |
//! | `statement`, [`explanation`] | The results, whose types are also their JSON form |
//! | `closing` | Whether a month may close, and the chain of closed months |
//! | `budgets`, [`mig`] | Budgets, fair shares, and the prices of MIG profiles |
//! | `grants`, `thresholds` | What is drawn on grants, and when a budget or a grant raises a finding |
//! | [`journal`] | A statement as double entries for the general ledger |
//! | `overview` | What each reader is shown beside a bill: last month, the budget and the grants |
//! | [`render`] | Tables, HTML, CSV and FOCUS |
//! | [`price_command`] | The requests of `gpuledger price`, through which the Spark job uses this crate |
//! | `exact` | Integer arithmetic that rounds once |

mod budgets;
mod closing;
mod corrections;
mod exact;
pub mod explanation;
mod grants;
pub mod journal;
pub mod mig;
mod overview;
pub mod price_command;
mod pricing;
pub mod render;
mod statement;
mod terms;
mod thresholds;

pub use self::budgets::{BudgetStatus, budget_findings, budget_statuses};
pub use self::closing::{
    ClosedMonth, ClosedMonths, NodeGap, Preview, Review, TenantChange, UnusedRate, link_hash, preview_close,
    review_close,
};
pub use self::corrections::{
    BilledLines, ChargedCentres, CostMove, Credit, MovedPart, Reassignment, corrections, exchanges,
    unsettled_currencies,
};
pub use self::exact::{apportion_decimal, gpu_hours, quotient};
pub use self::grants::{
    BalanceState, DatedCharges, GrantBalance, GrantState, GrantStatus, LineDay, grant_findings, grant_statuses,
    line_days,
};
pub use self::overview::Overviews;
pub use self::pricing::{BalanceRow, Charge, PricedMonth, assemble, price, tenant_lines};
pub use self::statement::{
    Balance, Cause, Closed, Corrected, Correction, CostCentreTotal, CostShare, Coverage, Fleet, Group, JobLimit, Kind,
    Line, LineRate, ModelBalance, Operator, OperatorLine, Origin, Payer, Pool, STATES, Statement, Status,
    TenantStatement, TenantTotal, Throttle, short_id,
};
pub use self::statement::{BudgetUse, GrantUse, LastMonth, Overview, TopJob, TopUser};
pub use self::terms::{Cell, HourlyUse, Period, Terms, imported_job_tenant};
