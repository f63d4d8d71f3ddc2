//! Takes connections, with or without TLS, and bounds what each can hold on to.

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

/// For a handshake, and for a request's head. It is also how long a connection may lie idle.
pub const HEAD_TIME: Duration = Duration::from_secs(20);
pub const MOST_HEAD_BYTES: usize = 32 << 10;
/// Then a client connects again, and so meets renewed certificates.
const CONNECTION_TIME: Duration = Duration::from_secs(300);
/// After that, for the request in hand. It ends a client that never reads its answer.
const LAST_REQUEST_TIME: Duration = Duration::from_secs(120);
const LINGER: Duration = Duration::from_secs(1);
const NOT_TLS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 33\r\n\r\nthis port speaks HTTPS, not HTTP\n";

/// Every request has this as an extension, beside the `Arc<WebConfig>` that is in force.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// The Unix user behind a connection from loopback, or why that is unknown.
    pub user: Result<Uid, Arc<std::io::Error>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Those to try in turn for `HOST:PORT`. `:PORT` is every address: of both kinds where IPv6's take in IPv4's, as is usual.
pub fn addresses(given: &str) -> std::io::Result<Vec<SocketAddr>> {
    let Some(port) = given.strip_prefix(':').and_then(|own| own.parse::<u16>().ok()) else {
        return Ok(given.to_socket_addrs()?.collect());
    };
    let takes_in_ipv4 = std::fs::read_to_string("/proc/sys/net/ipv6/bindv6only").is_ok_and(|own| own.trim() == "0");
    let both = takes_in_ipv4.then_some((Ipv6Addr::UNSPECIFIED, port).into());
    Ok(both.into_iter().chain([(Ipv4Addr::UNSPECIFIED, port).into()]).collect())
}

/// Serves until `stop`, and then until the requests in hand have been answered.
pub async fn serve(listener: TcpListener, router: Router, config: LiveWebConfig, stop: impl Future<Output = ()>) {
    let (config, (close, closing), mut stop) = (Arc::new(config), watch::channel(()), pin!(stop));
    loop {
        let (mut stream, address) = tokio::select! {
            accepted = accept(&listener) => accepted,
            () = &mut stop => break,
        };
        let (router, config, mut closing) = (router.clone(), config.clone(), closing.clone());
        tokio::spawn(async move {
            let peer = Peer { address, user: peer_user(&stream).map_err(Arc::new) };
            let talk = converse(&mut stream, peer, router, &config, &mut closing);
            let _ = timeout(CONNECTION_TIME + LAST_REQUEST_TIME, talk).await;
            drop(closing);
            // Closing with a body unread would reset the connection, and take the refusal with it.
            let _ = stream.shutdown().await;
            let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
        });
    }
    drop((listener, closing));
    close.send_replace(());
    close.closed().await;
}

/// Clients must not use up the descriptors that metering and the ledger need. The kernel hands out the lowest free
/// one, so a high one means that few are left.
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
        stream.write_all(NOT_TLS).await?;
        return Err(std::io::Error::other("it speaks plain HTTP"));
    }
    Ok(Box::new(Box::pin(tokio_rustls::TlsAcceptor::from(tls).accept(stream)).await?))
}

async fn converse(
    stream: &mut TcpStream,
    peer: Peer,
    router: Router,
    config: &Arc<LiveWebConfig>,
    closing: &mut watch::Receiver<()>,
) {
    let stream = match timeout(HEAD_TIME, handshake(stream, config)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(cause)) => return tracing::debug!("no TLS with {}: {cause}", peer.address),
        Err(_) => return,
    };
    let answer = hyper::service::service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        let (router, config) = (router.clone(), config.get());
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().insert(config.clone());
        async move {
            let mut response = router.oneshot(request).await?;
            response.headers_mut().extend(config.headers.clone());
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_header_size(MOST_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer));
    tokio::select! {
        _ = &mut connection => return,
        _ = timeout(CONNECTION_TIME, closing.changed()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
