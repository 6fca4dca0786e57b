//! The workers that the operator listed, and whether a request names one of them.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use axum::http::uri::Authority;
use ipnet::IpNet;

/// The longest that DNS allows.
const MAX_NAME_LEN: usize = 253;

/// `HOST:PORT`, where the host is an address, a network or a name.
#[derive(Clone, Debug)]
pub struct Peer {
    host: Host,
    port: u16,
}

#[derive(Clone, Debug)]
enum Host {
    Network(IpNet),
    Name(String),
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            name.chars().all(is_allowed) && name.contains(char::is_alphabetic)
        };
        let peer = text.rsplit_once(':').and_then(|(host, port)| {
            let Named { host, port } = Named::new(host, port.parse().ok().filter(|&it| it > 0)?);
            let address = host.parse::<IpAddr>().map(|address| address.to_canonical().into());
            let host = match address.ok().or_else(|| host.parse().ok()) {
                Some(network) => Host::Network(network),
                None => Host::Name(Some(host).filter(|name| is_name(name))?),
            };
            Some(Self { host, port })
        });
        peer.ok_or_else(|| {
            "a peer is HOST:PORT, such as 10.0.0.5:8000, 10.0.0.0/24:8000 or prefill:8000".into()
        })
    }
}

/// A worker as a request names it.
pub struct Named {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Named {
    pub(super) fn new(host: &str, port: u16) -> Self {
        let kept = host.chars().filter(|&c| c != '[' && c != ']').take(MAX_NAME_LEN + 1);
        Self { host: kept.map(|c| c.to_ascii_lowercase()).collect(), port }
    }

    pub(super) fn from_host_header(header: &str) -> Option<Self> {
        let authority: Authority = header.parse().ok()?;
        Some(Self::new(authority.host(), authority.port_u16().unwrap_or(80)))
    }

    /// Where to connect: nowhere unless it is listed. Only listed names are ever looked up, and
    /// anew each time, since the workers behind them come and go.
    pub(super) async fn addresses(&self, peers: &[Peer]) -> Vec<SocketAddr> {
        let hosts = || peers.iter().filter(|peer| peer.port == self.port).map(|peer| &peer.host);
        let look_up = async |name: &str| match tokio::net::lookup_host((name, self.port)).await {
            Ok(addresses) => addresses.collect(),
            Err(error) => {
                tracing::warn!("cannot look up the --transfer-peer {name}: {error}");
                Vec::new()
            }
        };
        let Ok(address) = self.host.parse().map(|address: IpAddr| address.to_canonical()) else {
            let is_listed = hosts().any(|it| matches!(it, Host::Name(name) if *name == self.host));
            return if is_listed { look_up(&self.host).await } else { Vec::new() };
        };
        let own = SocketAddr::new(address, self.port);
        if hosts().any(|it| matches!(it, Host::Network(network) if network.contains(&address))) {
            return vec![own];
        }
        for peer in peers {
            if let Host::Name(name) = &peer.host
                && peer.port == self.port
                && look_up(name).await.contains(&own)
            {
                return vec![own];
            }
        }
        Vec::new()
    }
}

impl fmt::Display for Named {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = (self.host.escape_debug(), self.port);
        match self.host.contains(':') {
            true => write!(formatter, "[{host}]:{port}"),
            false => write!(formatter, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_needs_a_host_and_a_port() {
        for good in ["192.0.2.1:1", "192.0.2.0/24:80", "[2001:db8::]/32:80", "[::1]:80", "a-b.c:80"]
        {
            assert!(good.parse::<Peer>().is_ok(), "{good}");
        }
        for bad in ["a", "a:0", ":80", "a:65536", "http://a:80", "*:80", "1.2.3:80", "::/129:80"] {
            assert!(bad.parse::<Peer>().is_err(), "{bad}");
        }
    }

    #[tokio::test]
    async fn only_listed_hosts_on_their_own_ports_have_addresses() {
        let peers =
            ["192.0.2.0/28:1", "[2001:db8::1]:2", "localhost:3"].map(|it| it.parse().unwrap());
        for (host, port, is_listed) in [
            ("192.0.2.15", 1, true),
            ("::ffff:192.0.2.15", 1, true),
            ("192.0.2.16", 1, false),
            ("192.0.2.15", 2, false),
            ("[2001:DB8::1]", 2, true),
            ("2001:db8::2", 2, false),
            ("LOCALHOST", 3, true),
            ("127.0.0.1", 3, true),
            ("127.0.0.2", 3, false),
            ("localhost", 1, false),
            ("user@localhost", 3, false),
            ("", 3, false),
        ] {
            let addresses = Named::new(host, port).addresses(&peers).await;
            assert_eq!(!addresses.is_empty(), is_listed, "{host} {port}");
        }
    }
}
