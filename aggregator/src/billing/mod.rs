//! A month's statement. Everything here is pure; the prices are applied by `queries/statement_lines.sql`.

mod assemble;
pub mod csv;
mod period;
mod statement;
pub mod table;

pub use self::assemble::{BalanceRow, LineRow, assemble, gpu_hours};
pub use self::period::{Period, periods};
pub use self::statement::{Balance, Fleet, Line, LineRate, ModelBalance, STATES, Statement, TenantTotal};
