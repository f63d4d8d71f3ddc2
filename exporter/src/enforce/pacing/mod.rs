//! Carries out the controller's [`PaceOrder`]s, by writing the control pages of the connected shims.
//!
//! A pace needs nothing undone after a crash. Each page lapses unless it is written again, and a shim drops its limit
//! as soon as its connection closes.

mod page;
#[cfg(test)]
mod tests;

use gpuledger_model::config::Config;
use gpuledger_node::control::PaceOrder;
use gpuledger_node::input::reading::ProcessId;
use gpuledger_service::threads::lock;

pub use self::page::page_order;
use super::Link;
use crate::collect::shim::{Client, Presence, free_order};
use crate::system::clock;

fn is_client(client: &Client, process: ProcessId, device: &str) -> bool {
    client.identity.process == process && *client.device == *device
}

/// Returns the presence pages of the order's victims, if each of them has one.
fn victims_pages(order: &PaceOrder, clients: &[Client]) -> Option<Vec<Presence>> {
    let page = |&victim| clients.iter().rfind(|client| is_client(client, victim, &order.device))?.presence();
    order.limit.as_ref()?.victims.iter().map(page).collect()
}

/// Gives each client its order, and frees those that have none.
fn write_pages(clients: &mut [Client], orders: &[PaceOrder], config: &Config) {
    let now_us = (clock::uptime_ns() / 1_000) as i64;
    for index in 0..clients.len() {
        let Some(order) = orders.iter().find(|order| is_client(&clients[index], order.process, &order.device)) else {
            clients[index].give_order(free_order(config));
            continue;
        };
        let pages = victims_pages(order, clients);
        let client = &mut clients[index];
        let victim_slots = pages.and_then(|pages| client.send_victims(&pages)).unwrap_or(0);
        client.give_order(page_order(order, victim_slots, now_us, config));
    }
}

/// Writes the pages, unless another thread has freed every client since the orders were made.
pub(super) fn apply(link: &Link, orders: &[PaceOrder], config: &Config) {
    link.shims.with_connected(|clients| {
        // Whoever frees the clients says so first, and then waits for this call to end.
        let is_allowed = lock(&link.shared).allows_pacing();
        write_pages(clients, if is_allowed { orders } else { &[] }, config);
    });
}
