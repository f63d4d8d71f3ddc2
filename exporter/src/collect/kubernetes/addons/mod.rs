//! Reads the labels and annotations that cluster add-ons put on pods: fractions of GPUs, queues and virtual clusters.
//!
//! A pod's owner can write the same labels and annotations, so each module says how far they can be trusted.

pub(super) mod hami;
pub(super) mod kai;
pub(super) mod kueue;
pub(super) mod vcluster;
