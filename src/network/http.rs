//! The HTTP client's settings, and a server's address.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

/// How long a server may be silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

/// A client that trusts the host's certificates, and takes its proxy from the environment.
pub fn client() -> ConfigBuilder<AgentScope> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is small, and cross-builds with gcc alone"
    )]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(cryptography))
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("ucollect/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .timeout_resolve(Some(SILENCE_TIMEOUT))
        .timeout_connect(Some(SILENCE_TIMEOUT))
        .timeout_per_read(Some(SILENCE_TIMEOUT))
        .timeout_per_write(Some(SILENCE_TIMEOUT))
}

/// The URL of a server, to which paths are added. It is shown without its user and password.
#[derive(Clone, PartialEq, Eq)]
pub struct Endpoint(Uri);

/// Why a text is no [`Endpoint`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EndpointError {
    #[error("it must be a URL that starts with http:// or https://")]
    NotHttp,
    #[error("it must be the server's base URL, with nothing after a `?`")]
    HasQuery,
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Endpoint, EndpointError> {
        let uri: Uri = text.trim().parse().map_err(|_| EndpointError::NotHttp)?;
        if !matches!(uri.scheme_str(), Some("http" | "https")) || uri.host().is_none_or(str::is_empty) {
            return Err(EndpointError::NotHttp);
        }
        if uri.query().is_some() {
            return Err(EndpointError::HasQuery);
        }
        Ok(Endpoint(uri))
    }
}

impl Endpoint {
    /// The URL of `path`, which starts with a slash. A URL that already ends in it is kept.
    pub fn join(&self, path: &str) -> String {
        let base = self.0.to_string();
        let base = base.trim_end_matches('/');
        format!("{}{path}", base.strip_suffix(path).unwrap_or(base))
    }

    pub fn has_credentials(&self) -> bool {
        self.authority().contains('@')
    }

    fn authority(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.0.scheme_str().unwrap_or_default();
        let host_and_port = self.authority().rsplit('@').next().unwrap_or_default();
        write!(formatter, "{scheme}://{host_and_port}{}", self.0.path().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_added_once_however_the_url_is_typed() {
        for text in ["http://db:4040", " HTTP://db:4040/ ", "http://db:4040/ingest", "http://db:4040/ingest/"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().join("/ingest"), "http://db:4040/ingest", "{text}");
        }
    }

    #[test]
    fn a_password_is_never_shown() {
        let endpoint: Endpoint = "https://ci:hunter2@symbols.example:8443/store/".parse().unwrap();
        assert!(endpoint.has_credentials());
        assert_eq!(endpoint.to_string(), "https://symbols.example:8443/store");
    }

    #[test]
    fn what_is_no_base_url_is_refused() {
        for text in ["", "db:4040", "ftp://db", "/var/symbols", "http://", "http://two words"] {
            assert_eq!(text.parse::<Endpoint>().err(), Some(EndpointError::NotHttp), "{text}");
        }
        assert_eq!("http://db/?key=1".parse::<Endpoint>().err(), Some(EndpointError::HasQuery));
    }
}
