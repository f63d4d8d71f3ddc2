//! The ledger's view of the fleet: its nodes, its findings, and the control loop's pause.
//!
//! The rules that raise the fleet's findings are pure, and are in [`crate::fleet`]. This module gives them the stored
//! nodes, and stores what they find.

mod control;
mod findings;
mod nodes;

pub use self::control::FleetControl;
pub use self::findings::FleetReview;
pub(crate) use self::findings::as_last_reviewed;
pub use self::nodes::RetireCommand;
