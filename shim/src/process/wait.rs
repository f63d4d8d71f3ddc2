//! Waits, which are only forwarded.

use super::{Forward, Stream};
use crate::driver::{Handle, Status};

pub enum Awaited {
    Stream(Stream),
    Event,
    Context(Handle),
}

pub fn run(_: Awaited, forward: Forward) -> Status {
    forward()
}
