//! Brings workloads' progress and their host figures to the node, around each tick.

use std::io;
use std::sync::Arc;

use gpuledger_node::{Input, Output};
use gpuledger_service::threads::{self, Signal};
use tracing::dispatcher::{Dispatch, with_default};

use crate::collect::context::Context;
use crate::collect::progress::host::HostUseReader;
use crate::collect::progress::scrape::Scraper;
use crate::collect::progress::socket::Listener;
use crate::collect::progress::{Inbox, ProgressStatus};
use crate::system::published::Published;

/// The progress socket, the scraper and the reader of host figures. The service and `record` both have them.
pub struct ProgressSources {
    pub(super) status: Published<ProgressStatus>,
    inbox: Arc<Inbox>,
    scraper: Scraper,
    host: HostUseReader,
}

impl ProgressSources {
    /// The socket is not open until one of the `listen` methods is called.
    pub fn new(context: &Context) -> ProgressSources {
        let status = Published::<ProgressStatus>::default();
        let inbox = Arc::new(Inbox::default());
        ProgressSources {
            scraper: Scraper::new(inbox.clone(), status.clone()),
            host: HostUseReader::new(context),
            status,
            inbox,
        }
    }

    /// Listens on the progress socket until `stopping` is raised, and keeps trying for one that it cannot have.
    pub(super) fn listen(&self, context: &Context, stopping: Arc<Signal>) -> io::Result<()> {
        spawn(Listener::new(context, self.inbox.clone(), self.status.clone()), stopping)
    }

    /// Listens on the progress socket until the program ends, if it can be had now. Returns whether it could.
    ///
    /// It does not try again, or a service that restarts would find its socket taken.
    pub fn listen_if_free(&self, context: &Context) -> io::Result<bool> {
        // The listener's own warning tells the operator to change a setting, which is advice for the service.
        let listener =
            with_default(&Dispatch::none(), || Listener::new(context, self.inbox.clone(), self.status.clone()));
        let is_listening = self.status.lock().is_listening == Some(true);
        if is_listening {
            spawn(listener, Arc::default())?;
        }
        Ok(is_listening)
    }

    /// Gives `step` the messages that wait and then a tick, and returns the tick's output. Host figures are read only
    /// when the node asks for them, which is once a window.
    pub fn tick(&mut self, now_ms: i64, mut step: impl FnMut(Input) -> Output) -> Output {
        for message in self.inbox.take() {
            step(Input::Progress(message));
        }

        let mut output = step(Input::Tick(now_ms));
        if let Some(processes) = output.host_request.take() {
            let figures = processes.into_iter().map(|process| (process, self.host.read(process, now_ms)));
            step(Input::Host(figures.collect()));
            output = step(Input::Tick(now_ms));
        }

        if let Some(review) = &mut output.review {
            self.scraper.set_targets(std::mem::take(&mut review.scrape_targets), review.scrape_interval);
        }
        output
    }
}

fn spawn(listener: Listener, stopping: Arc<Signal>) -> io::Result<()> {
    threads::spawn("progress", move || listener.run(&stopping))?;
    Ok(())
}
