//! Mutual TLS from three files, which are read again for every new connection, so that a
//! rotated certificate takes effect without a restart.

use std::{fmt::Display, fs, path::PathBuf, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::SetupError;

/// The cryptography behind every TLS connection here.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is what kube and tonic are built on here")]
pub fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // As in Go. A handshake with P-384 takes milliseconds.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(provider)
}

/// The flags that turn on mutual TLS.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Mutual TLS for gRPC")]
pub struct TlsFlags {
    /// This side's certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["grpc_key", "grpc_ca"])]
    grpc_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["grpc_cert", "grpc_ca"])]
    grpc_key: Option<PathBuf>,
    /// The CA that signs the other side's certificate, in PEM
    #[arg(long, value_name = "FILE", requires_all = ["grpc_cert", "grpc_key"])]
    grpc_ca: Option<PathBuf>,
}

impl TlsFlags {
    /// The files, checked once, or `None` for plaintext.
    pub fn files(&self) -> Result<Option<TlsFiles>, SetupError> {
        let Self { grpc_cert: Some(cert), grpc_key: Some(key), grpc_ca: Some(ca) } = self.clone() else {
            return Ok(None);
        };
        let files = TlsFiles { cert, key, ca };
        files.read()?.server_config()?;
        Ok(Some(files))
    }
}

/// Where a certificate, its key and the trusted CA are.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    cert: PathBuf,
    key: PathBuf,
    ca: PathBuf,
}

/// The files' contents. It has no `Debug`, so that the key cannot be logged.
#[derive(Clone, PartialEq)]
pub(super) struct Pems {
    cert: Vec<u8>,
    key: Vec<u8>,
    ca: Vec<u8>,
}

impl TlsFiles {
    pub(super) fn read(&self) -> Result<Pems, SetupError> {
        let read =
            |flag, path: &PathBuf| fs::read(path).map_err(|e| SetupError(format!("{flag} {}: {e}", path.display())));
        Ok(Pems {
            cert: read("--grpc-cert", &self.cert)?,
            key: read("--grpc-key", &self.key)?,
            ca: read("--grpc-ca", &self.ca)?,
        })
    }
}

impl Pems {
    pub(super) fn server_config(&self) -> Result<Arc<ServerConfig>, SetupError> {
        fn at<E: Display>(flag: &str) -> impl Fn(E) -> SetupError {
            move |error| SetupError(format!("{flag}: {error}"))
        }
        // A PEM error quotes the line at fault, which may be a key's.
        let not_pem = |flag: &str| SetupError(format!("{flag}: the file does not hold what it should in PEM"));
        let certificates = |flag, pem| {
            let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(pem).map(Result::ok).collect();
            all.filter(|all| !all.is_empty()).ok_or_else(|| not_pem(flag))
        };
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| not_pem("--grpc-key"))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("--grpc-ca", &self.ca)?);

        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .map_err(at("TLS"))?
            .with_client_cert_verifier(verifier.build().map_err(at("--grpc-ca"))?)
            .with_single_cert(certificates("--grpc-cert", &self.cert)?, key)
            .map_err(at("--grpc-cert and --grpc-key"))?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Arc::new(config))
    }

    pub(super) fn client_config(&self, server_name: &str) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .domain_name(server_name)
            .ca_certificate(Certificate::from_pem(&self.ca))
            .identity(Identity::from_pem(&self.cert, &self.key))
    }
}

/// The DNS and URI names in the caller's verified certificate; `None` over plaintext.
pub fn caller_names(extensions: &http::Extensions) -> Option<Vec<String>> {
    use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
    let chain = extensions.get::<TlsConnectInfo<TcpConnectInfo>>()?.peer_certs().unwrap_or_default();
    let leaf = chain.first().and_then(|leaf| webpki::EndEntityCert::try_from(leaf).ok());
    Some(leaf.iter().flat_map(|leaf| leaf.valid_dns_names().chain(leaf.valid_uri_names())).map(Into::into).collect())
}
