//! The handlers of the JSON API.
//!
//! The doc comments on parameter and body types are published in the OpenAPI document, so they address the API's users.

pub(super) mod admin;
pub(super) mod delivery;
pub(super) mod fleet;
pub(super) mod grants;
pub(super) mod opencost;
pub(super) mod statements;
pub(super) mod usage;
