//! The `shim` thread, which serves the shim's socket. It sleeps unless a client is connecting or hanging up.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use gpuledger_service::threads;
use gpuledger_shim_pages::messages::{Message, SOCKET};
use nix::sys::socket::{getsockopt, sockopt};
use tokio::io::Interest;
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use super::client::Hello;
use super::identity::Identity;
use super::pages::CounterPage;
use super::quota::{self, Quota};
use super::transport::{self, Received, Socket};
use super::{Client, ProcessState};
use crate::collect::context::Context;
use crate::collect::process::Resolver;
use crate::system::{clock, socket};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// What is known of a process is kept for this long, which makes a flood of its connections cheap.
const IDENTITY_LIFETIME_MS: i64 = 1_000;

/// Why a connection did not become a client.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Refusal {
    TooMany,
    OtherVersion,
    BadPage,
    /// Its first message was no greeting, or did not come.
    Invalid,
    /// The exporter could not make or send its control page.
    Failed,
}

struct Listener {
    context: Context,
    resolver: RefCell<Resolver>,
    quota: RefCell<Quota>,
}

async fn receive(connection: &Socket) -> Received {
    connection.async_io(Interest::READABLE, |socket| transport::receive(socket)).await.unwrap_or(Received::HangUp)
}

async fn receive_hello(connection: &Socket) -> Result<Hello, Refusal> {
    match timeout(HELLO_TIMEOUT, receive(connection)).await {
        Ok(Received::Message(Message::Hello { device, is_repeat }, pages)) => {
            let mut pages = pages.into_iter();
            let counters = pages.next().and_then(CounterPage::new).ok_or(Refusal::BadPage)?;
            Ok(Hello { device, is_repeat, counters, presence: pages.next() })
        }
        Ok(Received::OtherVersion) => Err(Refusal::OtherVersion),
        _ => Err(Refusal::Invalid),
    }
}

impl Listener {
    fn identify(&self, connection: &OwnedFd) -> Option<Identity> {
        let credentials = getsockopt(connection, sockopt::PeerCredentials).ok()?;
        let pid = u32::try_from(credentials.pid()).ok()?;
        let uid = credentials.uid();
        let now_ms = clock::uptime_ms();
        let mut resolver = self.resolver.borrow_mut();
        resolver.forget_before(now_ms - IDENTITY_LIFETIME_MS);
        let found = Identity::of_process(resolver.identify(pid, now_ms));
        Some(found.or_else(|| self.context.shim.find_launch(pid, uid)).unwrap_or_else(|| Identity::of_user(pid, uid)))
    }

    fn refuse(&self, identity: &Identity, refusal: Refusal) {
        self.context.shim.count_connection(refusal.into());
        match refusal {
            Refusal::OtherVersion => self.context.shim.note_refusal(identity.process, ProcessState::OtherVersion),
            Refusal::BadPage => self.context.shim.note_refusal(identity.process, ProcessState::BadPage),
            Refusal::TooMany | Refusal::Invalid | Refusal::Failed => {}
        }
    }

    /// Swaps pages with a shim, and keeps it among the clients until it hangs up.
    async fn serve_client(&self, id: u64, connection: Arc<OwnedFd>, identity: &Identity) -> Result<(), Refusal> {
        let connection = transport::watch(connection).map_err(|_| Refusal::Failed)?;
        let hello = receive_hello(&connection).await?;
        let file = self.context.config.get();
        let client = Client::new(id, connection.get_ref().clone(), identity.clone(), hello, &file.config);
        let client = client.map_err(|_| Refusal::Failed)?;
        // A program that has ended already is counted like any other. One that lives would offer its counts again.
        let has_ended =
            |error: &io::Error| matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionRefused);
        if client.welcome().is_err_and(|error| !has_ended(&error)) {
            return Err(Refusal::Failed);
        }
        self.context.shim.add(client);
        self.context.shim.count_connection("accepted");

        // A shim sends nothing after its greeting, so whatever comes ends the connection.
        receive(&connection).await;
        Ok(())
    }

    async fn serve_connection(self: Rc<Self>, id: u64, connection: Arc<OwnedFd>, identity: Identity) {
        let account = identity.account();
        let Some(eviction) = self.quota.borrow_mut().admit(&account) else {
            return self.refuse(&identity, Refusal::TooMany);
        };
        let served = async {
            if let Err(refusal) = self.serve_client(id, connection.clone(), &identity).await {
                self.refuse(&identity, refusal);
            }
            self.context.shim.remove(id);
            // The kernel limits how many of the exporter's pages may wait unread, so those count against the quota.
            while transport::has_unread(&connection) {
                sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::select! {
            () = served => {}
            () = eviction.notified() => self.context.shim.remove(id),
        }
        self.quota.borrow_mut().release(&account, &eviction);
    }

    async fn run(self: Rc<Self>, listener: Socket) {
        for id in 0.. {
            let Ok(connection) = listener.async_io(Interest::READABLE, |socket| transport::accept(socket)).await else {
                sleep(RETRY_INTERVAL).await;
                continue;
            };
            if let Some(identity) = self.identify(&connection) {
                tokio::task::spawn_local(self.clone().serve_connection(id, Arc::new(connection), identity));
            }
            // A flood of connections must not keep the open ones from being served.
            tokio::task::yield_now().await;
        }
    }
}

/// Returns whether a program listens on the shim's socket in this state folder.
pub fn is_served(state_dir: &Path) -> bool {
    let connected = socket::with_short_path(&state_dir.join(SOCKET), transport::connect);
    !connected.is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused))
}

fn serve(context: &Context, socket: OwnedFd) -> io::Result<()> {
    let resolver = Resolver::new(context.proc_root.clone(), context.config.clone()).into();
    let quota = Quota::new(quota::reserve_descriptors()?).into();
    let listener = Rc::new(Listener { context: context.clone(), resolver, quota });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, async {
        listener.run(transport::watch(Arc::new(socket))?).await;
        Ok(())
    })
}

/// Takes over the shim's socket in the state folder, and serves it until the program ends.
pub fn listen(context: &Context, state_dir: &Path) -> io::Result<()> {
    let socket = socket::replace(&state_dir.join(SOCKET), 0o666, transport::bind)?;
    let context = context.clone();
    threads::spawn("shim", move || {
        if let Err(error) = serve(&context, socket) {
            context.health.failed("shim_socket", &error.to_string());
        }
    })?;
    Ok(())
}
