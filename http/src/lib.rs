//! HTTP as both programs speak it.
