//! The HTTP server: its API, its web page, and how it learns who is calling.

pub mod api;
pub mod auth;
mod web;
