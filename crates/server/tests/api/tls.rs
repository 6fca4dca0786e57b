//! HTTPS, with certificates made for the test.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tokenmill_server::{Settings, Tls};

use crate::client::{CHAT, Client, PATIENCE};
use crate::model::Setup;

/// Writes `NAME.crt` and `NAME.key`, as an editor on Windows would leave them.
fn certify(folder: &Path, name: &str) -> CertificateDer<'static> {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    for (extension, pem) in [("crt", made.cert.pem()), ("key", made.signing_key.serialize_pem())] {
        let text = format!("\u{feff}{}\r\n\r\n", pem.lines().collect::<Vec<_>>().join("\r\n"));
        fs::write(folder.join(name).with_extension(extension), text).unwrap();
    }
    made.cert.into()
}

fn trusting(certificate: CertificateDer<'static>) -> ClientConnection {
    let mut roots = RootCertStore::empty();
    roots.add(certificate).unwrap();
    #[allow(deprecated, reason = "the post-quantum provider is a far larger C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap()
}

#[test]
fn a_stream_comes_over_tls_while_other_connections_stall_or_speak_plain_http() {
    let folder = tempfile::tempdir().unwrap();
    let certificate = certify(folder.path(), "own");
    let tls = Tls::load(&folder.path().join("own.crt"), &folder.path().join("own.key")).unwrap();
    let client =
        Client::configured(Settings { tls: Some(tls), ..Settings::default() }, Setup::default());
    let connect = || {
        let connection = TcpStream::connect(client.address).unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection
    };
    // If handshakes took turns, the timeouts of these would outlast the test's patience.
    let _silent = [(); 10].map(|()| connect());

    let (mut plain, mut answer) = (connect(), Vec::new());
    plain.write_all(b"GET /healthz HTTP/1.1\r\n\r\n").unwrap();
    _ = plain.read_to_end(&mut answer);
    assert!(!answer.starts_with(b"HTTP"));

    let body = r#"{"messages": [{"role": "user", "content": "z"}], "stream": true}"#;
    let (mut secure, mut answer) =
        (StreamOwned::new(trusting(certificate), connect()), String::new());
    let head =
        format!("POST {CHAT} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}", body.len());
    write!(secure, "{head}\r\n\r\n{body}").unwrap();
    secure.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(r#""content":"z""#) && answer.contains("[DONE]"), "{answer}");
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    certify(folder.path(), "own");
    certify(folder.path(), "other");
    let begin = "-----BEGIN CERTIFICATE-----\nAAAA\n";
    fs::write(path("cut.crt"), begin).unwrap();
    fs::write(path("junk.crt"), format!("{begin}-----END CERTIFICATE-----\n")).unwrap();
    for (certificate, key, expected) in [
        ("absent.crt", "own.key", "absent.crt for TLS"),
        ("own.crt", "absent.key", "absent.key for TLS"),
        ("own.key", "own.crt", "own.key for TLS: it holds no certificate"),
        ("own.crt", "other.crt", "other.crt for TLS: it holds no unencrypted private key"),
        ("own.crt", "other.key", "other.key for TLS: it is not the key of"),
        ("cut.crt", "own.key", "cut.crt for TLS: it is not valid PEM"),
        ("junk.crt", "own.key", "junk.crt for TLS"),
    ] {
        let error = Tls::load(&path(certificate), &path(key)).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
