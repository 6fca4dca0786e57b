//! What a server that has become ready tells its operator to try.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Value, json};
use tokenmill_chat::reply::Generator;

use crate::commands::report::escape_controls;
use crate::config::ServerSettings;
use crate::terminal::{note, quoted};

const REPLY_TOKENS: usize = 64;

pub fn url(address: SocketAddr, settings: &ServerSettings) -> String {
    format!("{}://{address}", if settings.tls_cert.is_some() { "https" } else { "http" })
}

/// `generator` is the first model, and `id` its name.
pub fn print(address: SocketAddr, settings: &ServerSettings, id: &str, generator: &Generator) {
    let url = url(reachable(address), settings);
    let max_tokens = REPLY_TOKENS.min(settings.max_tokens_limit.unwrap_or(usize::MAX));
    let (route, body) = request(id, generator, max_tokens);
    let (mut flags, mut remarks) = (String::new(), String::new());
    if !settings.api_key.is_empty() {
        flags += r#" -H "Authorization: Bearer $KEY""#;
        remarks += ", with your API key in $KEY";
    }
    if settings.tls_cert.is_some() {
        flags += " --insecure";
        remarks += " (--insecure, since the certificate may not name this address)";
    }
    let [endpoint, body] =
        [format!("{url}/v1/{route}"), escape_controls(&body.to_string())].map(|it| quoted(&it));
    note(format_args!("Ready: the OpenAI API is at {url}/v1"));
    note(format_args!("Open {url}/ in a browser, or try this{remarks}:"));
    note(format_args!("  curl {endpoint}{flags} -H 'Content-Type: application/json' -d {body}"));
}

/// One can listen on 0.0.0.0, but not connect to it everywhere.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

/// A route that the model serves, and a body for it.
fn request(model: &str, generator: &Generator, max_tokens: usize) -> (&'static str, Value) {
    let abilities = generator.engine().abilities();
    let has_template = generator.template().is_some();
    let question = "Why is the sky blue?";
    let messages = json!([{"role": "user", "content": question}]);
    match abilities.labels {
        _ if abilities.generates && has_template => (
            "chat/completions",
            json!({"model": model, "messages": messages, "max_tokens": max_tokens}),
        ),
        _ if abilities.generates => (
            "completions",
            json!({"model": model, "prompt": "The sky is blue because", "max_tokens": max_tokens}),
        ),
        None => ("embeddings", json!({"model": model, "input": question})),
        Some(1) => {
            let documents = ["Air scatters blue light.", "Mills grind grain."];
            ("rerank", json!({"model": model, "query": question, "documents": documents}))
        }
        Some(_) if has_template || abilities.is_encoder => {
            ("reward", json!({"model": model, "messages": messages}))
        }
        Some(_) => {
            let ids = generator.tokenizer().encode(question, true).unwrap_or_default();
            ("reward", json!({"model": model, "messages": ids}))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::reachable;

    #[test]
    fn a_server_on_every_address_is_reached_on_the_loopback_one() {
        for (bound, reached) in
            [("0.0.0.0:1", "127.0.0.1:1"), ("[::]:1", "[::1]:1"), ("127.0.0.2:1", "127.0.0.2:1")]
        {
            assert_eq!(reachable(bound.parse().unwrap()).to_string(), reached);
        }
    }
}
