//! Learns who sent a request, and checks what they may do.

pub(crate) mod token_review;
