//! Paces tenants through the CUDA shim.

mod order;

pub use self::order::{PaceKind, PaceLimit, PaceOrder};
