//! Bounds the open connections, for each account and in all, so that a flood takes no connection from anyone else.

use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::Notify;

pub(super) const MAX_CONNECTIONS: usize = 1_024;
/// One account may have one connection in this many.
pub(super) const ACCOUNT_DIVISOR: usize = 4;
/// A connection takes four file descriptors, and half of the exporter's are left for its other work.
const DESCRIPTORS_PER_CONNECTION: u64 = 8;

/// The open connections of each account, the oldest first. Each is the signal that tells it to close.
pub(super) struct Quota {
    capacity: usize,
    connections: HashMap<Arc<str>, Vec<Rc<Notify>>>,
}

/// Raises the limit on open files as far as is needed and allowed, and returns how many connections fit under it.
pub(super) fn reserve_descriptors() -> io::Result<usize> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let limit = hard.min(MAX_CONNECTIONS as u64 * DESCRIPTORS_PER_CONNECTION);
    if soft < limit {
        setrlimit(Resource::RLIMIT_NOFILE, limit, hard)?;
    }
    Ok((limit / DESCRIPTORS_PER_CONNECTION) as usize)
}

impl Quota {
    pub fn new(capacity: usize) -> Quota {
        Quota { capacity, connections: HashMap::new() }
    }

    /// Makes room for a connection, if its account may have one more. When all are taken, the account that has the
    /// most loses its newest.
    pub fn admit(&mut self, account: &Arc<str>) -> Option<Rc<Notify>> {
        let held = self.connections.get(account).map_or(0, Vec::len);
        if held >= self.capacity / ACCOUNT_DIVISOR {
            return None;
        }
        if self.connections.values().map(Vec::len).sum::<usize>() >= self.capacity {
            let most = self.connections.values_mut().max_by_key(|connections| connections.len())?;
            if most.len() <= held + 1 {
                return None;
            }
            most.pop()?.notify_one();
        }
        let eviction = Rc::new(Notify::new());
        self.connections.entry(account.clone()).or_default().push(eviction.clone());
        Some(eviction)
    }

    pub fn release(&mut self, account: &str, eviction: &Rc<Notify>) {
        let Some(connections) = self.connections.get_mut(account) else { return };
        connections.retain(|other| !Rc::ptr_eq(other, eviction));
        if connections.is_empty() {
            self.connections.remove(account);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn floods_from_several_accounts_leave_a_newcomer_its_share() {
        let mut quota = Quota::new(40);
        let mut flood = |account: &str| (0..100).filter_map(|_| quota.admit(&account.into())).collect::<Vec<_>>();
        let floods = ["a", "b", "c", "d"].map(&mut flood);
        assert_eq!(floods.each_ref().map(Vec::len), [10; 4]);

        let newcomers = flood("e");
        assert_eq!(newcomers.len(), 8);
        let evicted = floods.iter().flatten().filter(|eviction| eviction.notified().now_or_never().is_some());
        assert_eq!(evicted.count(), 8);

        assert!(quota.admit(&"a".into()).is_none());
        quota.release("e", &newcomers[0]);
        assert!(quota.admit(&"a".into()).is_some());
    }
}
