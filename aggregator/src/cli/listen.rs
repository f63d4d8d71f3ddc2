//! Where and how `serve` listens.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, ensure};
use gpuledger_service::http::server;
use gpuledger_service::http::web_config::{LiveWebConfig, WebConfigArg};

#[derive(clap::Args)]
pub struct Listen {
    /// Where to serve; loopback only until there is a token
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9410")]
    listen: String,
    #[command(flatten)]
    web: WebConfigArg,
}

pub struct Plan {
    given: String,
    addresses: Vec<SocketAddr>,
    web: LiveWebConfig,
}

pub struct Listener {
    pub socket: TcpListener,
    pub web: LiveWebConfig,
}

impl Listen {
    pub fn plan(&self) -> anyhow::Result<Plan> {
        let given = self.listen.clone();
        let addresses = server::addresses(&given).ok().with_context(|| format!("{given:?} is not HOST:PORT"))?;
        Ok(Plan { given, addresses, web: LiveWebConfig::load(self.web.web_config_file.clone())? })
    }

    /// For a ledger that has no token.
    pub fn bind(&self) -> anyhow::Result<Listener> {
        self.plan()?.bind(false)
    }
}

impl Plan {
    fn is_loopback(&self) -> bool {
        self.addresses.iter().all(|own| own.ip().is_loopback())
    }

    pub fn check_loopback(&self) -> anyhow::Result<()> {
        ensure!(
            self.is_loopback(),
            "{} is not a loopback address. With no token, gpuledger listens on loopback only, such as 127.0.0.1:9410; \
             make one with `gpuledger token create --role admin`, and the same --data",
            self.given
        );
        Ok(())
    }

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
