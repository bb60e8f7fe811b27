//! Where profiles go, and with which labels and headers.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::network::Endpoint;

/// All that `--push` and its options say.
#[derive(Clone)]
pub struct PushOptions {
    pub servers: Vec<Server>,
    pub interval: Duration,
    pub host: String,
    pub labels: Vec<Label>,
    pub headers: HeaderMap,
}

/// What a server speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Otlp,
    Pyroscope,
}

/// One `--push`.
#[derive(Clone)]
pub struct Server {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
}

impl FromStr for Server {
    type Err = String;

    fn from_str(text: &str) -> Result<Server, String> {
        let (name, url) = text.split_once('=').unwrap_or_default();
        let protocol = match name.trim().to_lowercase().as_str() {
            "otlp" => Protocol::Otlp,
            "pyroscope" => Protocol::Pyroscope,
            _ => return Err("write it as otlp=http://HOST:4318 or pyroscope=http://HOST:4040".into()),
        };
        Ok(Server { protocol, endpoint: url.parse::<Endpoint>().map_err(|error| error.to_string())? })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(formatter)
    }
}

/// One `--label`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Label {
    pub key: String,
    pub value: String,
}

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Label, &'static str> {
        let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, as in zone=west-7")?;
        let key = key.trim();
        if !key.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Err("its key must start with a letter, as in zone=west-7");
        }
        Ok(Label { key: key.to_owned(), value: value.trim().to_owned() })
    }
}

/// Reads `key=value,key=value` with percent-encoded values. An error is the item's number: its text may be a secret.
pub fn parse_headers(text: &str) -> Result<HeaderMap, usize> {
    let header = |item: &str| {
        let (name, value) = item.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        let mut value = HeaderValue::from_bytes(&value).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse::<HeaderName>().ok()?, value))
    };
    let items = text.split(',').filter(|item| !item.trim().is_empty());
    items.zip(1..).map(|(item, number)| header(item).ok_or(number)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn headers_are_read_as_opentelemetry_writes_them() {
        let headers = parse_headers(" Authorization = Basic%20YTpi== , x-scope-orgid=shop,").unwrap();
        assert_eq!(headers["authorization"], "Basic YTpi==");
        assert_eq!(headers["X-Scope-OrgID"], "shop");
        assert_eq!(parse_headers("a=1,Authorization: Bearer x").err(), Some(2));
        assert_eq!(parse_headers("a=1%0D%0AHost: other").err(), Some(1));
    }

    #[test]
    fn a_server_needs_its_protocol() {
        assert_eq!(" OTLP = http://db:4318".parse::<Server>().unwrap().protocol, Protocol::Otlp);
        assert!("http://db:4318".parse::<Server>().is_err_and(|error| error.contains("otlp=http://")));
        assert!("pyroscope=db:4040".parse::<Server>().is_err_and(|error| error.contains("https://")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_encoded_header_comes_back_whole(value in "[ -~]*") {
            let encoded = percent_encoding::utf8_percent_encode(&value, percent_encoding::NON_ALPHANUMERIC);
            let headers = parse_headers(&format!("a=1,key={encoded}")).unwrap();
            prop_assert_eq!(headers["key"].as_bytes(), value.as_bytes());
        }
    }
}
