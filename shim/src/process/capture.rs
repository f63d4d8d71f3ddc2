//! Captures, which are only forwarded.

use super::{Forward, Stream};
use crate::driver::Status;

pub fn begin(_: Stream, forward: Forward) -> Status {
    forward()
}

pub fn end(_: Stream, forward: Forward) -> Status {
    forward()
}
