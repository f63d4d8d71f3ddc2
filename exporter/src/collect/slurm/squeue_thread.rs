//! Runs `squeue` on a separate thread, so that a slow slurmctld does not hold up the reading of the node's files.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use super::squeue::{self, Answer, CommandError, Query};
use crate::collect::context::Context;

/// The name under which `/health` reports on `squeue`.
pub(super) const SOURCE: &str = "squeue";

/// The Slurm thread's handle on the thread that runs `squeue`.
pub(super) struct SqueueThread {
    /// The thread is started by the first query, so a node without Slurm does not have it.
    unstarted: Option<Worker>,
    queries: Sender<Query>,
    replies: Receiver<Reply>,
    /// The jobs whose query is waiting or under way.
    pending: BTreeSet<String>,
}

struct Worker {
    context: Context,
    queries: Receiver<Query>,
    replies: Sender<Reply>,
}

struct Reply {
    job_name: String,
    /// This is `None` if `squeue` failed.
    answer: Option<Answer>,
}

impl SqueueThread {
    pub fn new(context: &Context) -> Self {
        let (query_sender, query_receiver) = mpsc::channel();
        let (reply_sender, reply_receiver) = mpsc::channel();
        let worker = Worker { context: context.clone(), queries: query_receiver, replies: reply_sender };
        Self { unstarted: Some(worker), queries: query_sender, replies: reply_receiver, pending: BTreeSet::new() }
    }

    /// Queues a query, unless one about the same job is pending.
    pub fn ask(&mut self, query: Query) {
        if let Some(worker) = self.unstarted.take() {
            // If the thread cannot be started, its channels close, and no query is ever pending.
            drop(std::thread::Builder::new().name(SOURCE.into()).spawn(move || worker.run()));
        }
        let job_name = query.name.clone();
        if !self.pending.contains(&job_name) && self.queries.send(query).is_ok() {
            self.pending.insert(job_name);
        }
    }

    /// Whether no query is pending.
    pub fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }

    /// Waits until a query ends or `timeout` has passed. Returns the job's name and the answer, if `squeue` gave one.
    pub fn wait_for_answer(&mut self, timeout: Duration) -> Option<(String, Answer)> {
        match self.replies.recv_timeout(timeout) {
            Ok(Reply { job_name, answer }) => {
                self.pending.remove(&job_name);
                Some((job_name, answer?))
            }
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(timeout);
                None
            }
        }
    }
}

impl Worker {
    /// Answers one query at a time, until the handle is dropped.
    fn run(self) {
        let health = &self.context.health;
        for query in &self.queries {
            let program = self.context.config.get().config.slurm.squeue.clone();
            let is_switched_off = program.as_os_str().is_empty();
            let answer = if is_switched_off { Err(CommandError::NotInstalled) } else { squeue::ask(&program, &query) };
            match &answer {
                Ok(_) => health.answered(SOURCE),
                // `squeue` is optional, unless the operator has configured its full path.
                Err(CommandError::NotInstalled) if !program.is_absolute() => health.forget(&[SOURCE]),
                Err(CommandError::NotInstalled) => {
                    health.failed(SOURCE, &format!("{} does not exist", program.display()))
                }
                Err(CommandError::Failed(cause)) => health.failed(SOURCE, cause),
            }
            if self.replies.send(Reply { job_name: query.name, answer: answer.ok() }).is_err() {
                return;
            }
        }
    }
}
