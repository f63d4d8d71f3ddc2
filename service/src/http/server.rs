//! Accepts connections, with or without TLS, and limits the time and the resources that each can take.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Uid;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::peer_user::peer_user;
use super::web_config::LiveWebConfig;

/// The time limit for a TLS handshake, and for a request's headers. It is also how long a connection may be idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(20);
/// The limit on the size of a request's headers.
pub const MAX_HEADER_BYTES: usize = 32 << 10;
/// After this long a client has to connect again, and so meets renewed certificates.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);
/// The further time for the request that is in progress then. It disconnects a client that never reads its response.
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// How long unread input is discarded for before a connection is closed.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);
const PLAIN_HTTP_RESPONSE: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 33\r\n\r\nthis port speaks HTTPS, not HTTP\n";

/// The client of a connection. Every request has this as an extension, beside the `Arc<WebConfig>` that is in force.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// The Unix user behind a connection from loopback, or why that is unknown.
    pub user: Result<Uid, Arc<std::io::Error>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Returns the addresses to try to listen on, in order, for `HOST:PORT`. `:PORT` means every address. That includes
/// IPv6 if an IPv6 socket also accepts IPv4, as it usually does.
pub fn addresses(given: &str) -> std::io::Result<Vec<SocketAddr>> {
    let Some(port) = given.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) else {
        return Ok(given.to_socket_addrs()?.collect());
    };
    let ipv4 = SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
    let ipv6 = SocketAddr::from((Ipv6Addr::UNSPECIFIED, port));
    let is_dual_stack = std::fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|flag| flag.trim() == "0");
    Ok(if is_dual_stack { vec![ipv6, ipv4] } else { vec![ipv4] })
}

/// Serves until `stop` resolves, and then until the requests in progress have been answered.
pub async fn serve(listener: TcpListener, router: Router, config: LiveWebConfig, stop: impl Future<Output = ()>) {
    let config = Arc::new(config);
    // Each connection holds a receiver. It learns of the shutdown through that, and drops it when it has finished.
    let (close, closing) = watch::channel(());
    let mut stop = pin!(stop);
    loop {
        let (mut stream, address) = tokio::select! {
            accepted = accept(&listener) => accepted,
            () = &mut stop => break,
        };
        let router = router.clone();
        let config = config.clone();
        let mut closing = closing.clone();
        tokio::spawn(async move {
            let peer = Peer { address, user: peer_user(&stream).map_err(Arc::new) };
            let connection = serve_connection(&mut stream, peer, router, &config, &mut closing);
            let _ = timeout(MAX_CONNECTION_AGE + LAST_REQUEST_TIMEOUT, connection).await;
            drop(closing);
            // Closing with a body unread would reset the connection, and the client would lose the error response.
            let _ = stream.shutdown().await;
            let _ = timeout(LINGER_TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
        });
    }
    drop(listener);
    drop(closing);
    close.send_replace(());
    close.closed().await;
}

/// Accepts the next connection, and drops any that arrive while few file descriptors are left, since metering and the
/// ledger need those. The kernel hands out the lowest free descriptor, so a high one means that few are left.
async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        if stream.as_raw_fd() as u64 <= limit - (limit / 4).min(256) {
            let _ = stream.set_nodelay(true);
            return (stream, peer);
        }
    }
}

async fn handshake<'a>(stream: &'a mut TcpStream, config: &LiveWebConfig) -> std::io::Result<Box<dyn Stream + 'a>> {
    const HANDSHAKE_RECORD: u8 = 22;
    let Some(tls) = config.get().tls.clone() else { return Ok(Box::new(stream)) };
    let mut first = [0];
    if stream.peek(&mut first).await? == 1 && first != [HANDSHAKE_RECORD] {
        stream.write_all(PLAIN_HTTP_RESPONSE).await?;
        return Err(std::io::Error::other("it speaks plain HTTP"));
    }
    Ok(Box::new(Box::pin(tokio_rustls::TlsAcceptor::from(tls).accept(stream)).await?))
}

async fn serve_connection(
    stream: &mut TcpStream,
    peer: Peer,
    router: Router,
    config: &Arc<LiveWebConfig>,
    closing: &mut watch::Receiver<()>,
) {
    let stream = match timeout(HEADER_TIMEOUT, handshake(stream, config)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(cause)) => {
            tracing::debug!("the TLS handshake with {} failed: {cause}", peer.address);
            return;
        }
        Err(_) => return,
    };
    let service = hyper::service::service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        let router = router.clone();
        let config = config.get();
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().insert(config.clone());
        async move {
            let mut response = router.oneshot(request).await?;
            response.headers_mut().extend(config.headers.clone());
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_header_size(MAX_HEADER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(MAX_CONNECTION_AGE, closing.changed()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
