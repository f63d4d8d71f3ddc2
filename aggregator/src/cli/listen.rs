//! Opens the socket that `serve` and `demo --serve` listen on.
//!
//! The flags are first resolved to a plan, which can be checked before the ledger is opened. The socket is bound
//! afterwards, since only a ledger that has tokens or an OpenID provider may be served beyond loopback.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, ensure};
use gpuledger_service::http::server;
use gpuledger_service::http::web_config::{LiveWebConfig, WebConfigArg};

/// The flags that say where and how to listen.
#[derive(clap::Args)]
pub struct ListenArgs {
    /// Listen on this address. It must be a loopback address until a token has been created, or the configuration
    /// has an `[oidc]` table
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9410")]
    listen: String,
    #[command(flatten)]
    web: WebConfigArg,
}

/// The resolved addresses and the web config of a socket that is not bound yet.
pub struct ListenPlan {
    /// The address as it was typed, for messages.
    given: String,
    addresses: Vec<SocketAddr>,
    web: LiveWebConfig,
}

/// A bound socket, with its settings for TLS and basic authentication.
pub struct Listener {
    pub socket: TcpListener,
    pub web: LiveWebConfig,
}

impl ListenArgs {
    /// Resolves the address and loads the web config.
    pub fn plan(&self) -> anyhow::Result<ListenPlan> {
        let given = self.listen.clone();
        let addresses = server::addresses(&given).ok().with_context(|| format!("{given:?} is not HOST:PORT"))?;
        Ok(ListenPlan { given, addresses, web: LiveWebConfig::load(self.web.web_config_file.clone())? })
    }

    /// Binds the socket for a ledger that has no token.
    pub fn bind(&self) -> anyhow::Result<Listener> {
        self.plan()?.bind(false)
    }
}

impl ListenPlan {
    fn is_loopback(&self) -> bool {
        self.addresses.iter().all(|address| address.ip().is_loopback())
    }

    /// Fails unless every address is a loopback address.
    pub fn check_loopback(&self) -> anyhow::Result<()> {
        ensure!(
            self.is_loopback(),
            "{} is not a loopback address. With no token, gpuledger listens on loopback only, such as 127.0.0.1:9410; \
             make one with `gpuledger token create --role admin`, and the same --data",
            self.given
        );
        Ok(())
    }

    /// Binds the socket. Without tokens, only loopback addresses are allowed.
    pub fn bind(self, has_tokens: bool) -> anyhow::Result<Listener> {
        if !has_tokens {
            self.check_loopback()?;
        }
        if !self.is_loopback() && !self.web.get().has_tls() {
            tracing::warn!("tokens will cross the network in the clear; --web-config-file turns on TLS");
        }
        let socket =
            TcpListener::bind(&self.addresses[..]).with_context(|| format!("cannot listen on {}", self.given))?;
        Ok(Listener { socket, web: self.web })
    }
}

impl Listener {
    pub fn url(&self) -> std::io::Result<String> {
        Ok(format!("{}://{}", self.web.scheme(), self.socket.local_addr()?))
    }
}
