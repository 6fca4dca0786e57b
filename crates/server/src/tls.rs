//! The server's certificate and key.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{Error, ServerConfig};
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} for TLS: {problem}", path.display())]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

impl Tls {
    /// Reads two PEM files, or one twice: the chain, leaf first, and its unencrypted private key.
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, TlsError> {
        let chain = read(certificate, "certificate", |text| {
            let chain = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>()?;
            if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) }
        })?;
        let secret = read(key, "unencrypted private key", PrivateKeyDer::from_pem_slice)?;
        #[allow(deprecated, reason = "the post-quantum provider is a far larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret));
        let mut config = config.map_err(|error| match error {
            Error::InconsistentKeys(_) => {
                fault(key, format_args!("it is not the key of {}", certificate.display()))
            }
            Error::InvalidCertificate(_) => fault(certificate, error),
            _ => fault(key, error),
        })?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self(Arc::new(config).into()))
    }
}

fn read<T>(
    path: &Path,
    what: &str,
    parse: impl Fn(&[u8]) -> Result<T, pem::Error>,
) -> Result<T, TlsError> {
    let text = std::fs::read(path).map_err(|error| fault(path, error))?;
    parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)).map_err(|error| match error {
        pem::Error::NoItemsFound => fault(path, format_args!("it holds no {what} in PEM form")),
        // The parser's own message can quote a line of the key.
        _ => fault(path, "it is not valid PEM"),
    })
}

fn fault(path: &Path, problem: impl Display) -> TlsError {
    TlsError { path: path.into(), problem: problem.to_string() }
}
