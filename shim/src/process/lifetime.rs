//! The ends of handles, which are only forwarded.

use super::{Forward, Stream};
use crate::driver::{Handle, Status};

pub fn destroy_stream(_: Stream, forward: Forward) -> Status {
    forward()
}

pub fn destroy_context(_: Option<Handle>, forward: Forward) -> Status {
    forward()
}

pub fn destroy_graph(_: Handle, forward: Forward) -> Status {
    forward()
}

pub extern "C" fn on_exit() {}
