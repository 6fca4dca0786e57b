//! Which hosts a request may name, and which origins it may come from.

use std::net::IpAddr;

use axum::http::uri::Authority;

/// A web page can point a name of its own at this machine, and then counts as same-origin. Its
/// requests still carry that name in `Host`.
pub struct Hosts {
    listed: Vec<String>,
    is_loopback: bool,
}

impl Hosts {
    pub fn new(listed: &[String], is_loopback: bool) -> Self {
        let name = |entry: &String| host_name(entry).unwrap_or_else(|| entry.to_lowercase());
        Self { listed: listed.iter().map(name).collect(), is_loopback }
    }

    pub fn allow(&self, host: &str) -> bool {
        // A server that is open to a network cannot know its own names unless it is told them.
        if self.listed.iter().any(|name| name == "*") || !self.is_loopback && self.listed.is_empty()
        {
            return true;
        }
        host_name(host).is_some_and(|name| {
            let is_own_address =
                name.parse::<IpAddr>().is_ok_and(|ip| !self.is_loopback || ip.is_unspecified());
            is_own_address || is_local(&name) || self.listed.contains(&name)
        })
    }

    /// Whether no stranger can have pointed `host` here: it is an address, or is listed by name.
    pub fn vouch_for(&self, host: &str) -> bool {
        host_name(host).is_some_and(|name| {
            name.parse::<IpAddr>().is_ok() || name != "*" && self.listed.contains(&name)
        })
    }
}

pub struct Origins(Vec<String>);

impl Origins {
    pub fn new(listed: &[String]) -> Self {
        Self(listed.iter().map(|origin| as_browsers_write(origin)).collect())
    }

    pub fn allow(&self, origin: &str) -> bool {
        let name = origin.split_once("://").and_then(|(_, authority)| host_name(authority));
        name.is_some_and(|name| is_local(&name))
            || self.0.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(origin))
    }
}

/// Without a final slash or a default port.
fn as_browsers_write(origin: &str) -> String {
    let origin = origin.trim_end_matches('/');
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(origin).into()
}

/// The name or address in `host[:port]`, in lower case and without brackets or a final dot.
fn host_name(authority: &str) -> Option<String> {
    let authority: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_lowercase())
}

fn is_local(name: &str) -> bool {
    name == "localhost"
        || name.ends_with(".localhost")
        || name.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_listener_takes_any_name_until_some_are_listed_and_always_any_address() {
        assert!(Hosts::new(&[], false).allow("llm.example"));
        let hosts = Hosts::new(&["llm.example".into()], false);
        for host in ["llm.example", "192.0.2.7:8000", "[2001:db8::1]", "localhost"] {
            assert!(hosts.allow(host), "{host}");
        }
        assert!(!hosts.allow("other.example"));
    }
}
