//! Requests to the Hub, or to a mirror of it.

use std::io::ErrorKind::ConnectionRefused;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

const NETWORK_TIMEOUT: Option<Duration> = Some(Duration::from_secs(300));
const MAX_REDIRECTS: usize = 10;

/// Marks a failure that is worth a retry, with the wait that the server asks for.
#[derive(Debug)]
pub(super) struct Transient(pub Option<Duration>);

impl std::fmt::Display for Transient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it failed again and again")
    }
}

pub(super) struct Reply {
    pub response: Response<Body>,
    /// Only the Hub and its proper mirrors send this and `hash`.
    pub commit: Option<String>,
    /// The file's SHA-256, or for a small one git's SHA-1.
    pub hash: Option<String>,
}

pub(super) struct Client {
    agent: Agent,
    pub endpoint: String,
    token: Option<String>,
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn hexadecimal(text: Option<&str>) -> Option<String> {
    let text = text?.trim_start_matches("W/").trim_matches('"');
    (matches!(text.len(), 40 | 64) && text.chars().all(|c| c.is_ascii_hexdigit()))
        .then(|| text.to_lowercase())
}

fn origin(address: &str) -> Result<String> {
    let uri: Uri = address.parse().with_context(|| format!("{address} is no address"))?;
    let (scheme, host) =
        uri.scheme().zip(uri.authority()).with_context(|| format!("{address} lacks https://"))?;
    Ok(format!("{scheme}://{host}"))
}

impl Client {
    pub fn new(endpoint: &str, token: Option<String>) -> Self {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        // The commit and the hash are in a redirect's headers, so those are followed here.
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0);
        let config = config
            .timeout_per_read(NETWORK_TIMEOUT)
            .timeout_connect(NETWORK_TIMEOUT)
            .timeout_recv_response(NETWORK_TIMEOUT);
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').into(),
            token,
        }
    }

    /// Asks for a file's bytes from an offset on.
    pub fn get(&self, address: &str, from: u64) -> Result<Reply> {
        self.send(|address| self.agent.get(address), address, from)
    }

    pub fn head(&self, address: &str) -> Result<Reply> {
        self.send(|address| self.agent.head(address), address, 0)
    }

    /// The token goes to no other server than the endpoint.
    fn send(
        &self,
        method: impl Fn(&str) -> RequestBuilder<WithoutBody>,
        address: &str,
        from: u64,
    ) -> Result<Reply> {
        let (mut address, mut commit, mut hash) = (address.to_owned(), None, None);
        for _ in 0..MAX_REDIRECTS {
            let (mut request, server) = (method(&address), origin(&address)?);
            if let Some(token) = &self.token
                && server == origin(&self.endpoint)?
            {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            if from > 0 {
                request = request.header("Range", format!("bytes={from}-"));
            }
            let response = request.call().map_err(|error| match &error {
                ureq::Error::Io(cause) if cause.kind() == ConnectionRefused => anyhow!(error),
                ureq::Error::Io(_) | ureq::Error::Timeout(_) => {
                    anyhow!(error).context(Transient(None))
                }
                _ => anyhow!(error),
            })?;
            if commit.is_none()
                && let Some(reported) = hexadecimal(header(&response, "x-repo-commit"))
            {
                (commit, hash) = (
                    Some(reported),
                    hexadecimal(header(&response, "x-linked-etag").or(header(&response, "etag"))),
                );
            }
            let status = response.status();
            if status.is_server_error()
                || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
            {
                let seconds =
                    header(&response, "retry-after").and_then(|it| it.trim().parse().ok());
                return Err(anyhow!("the server says {status}")
                    .context(Transient(seconds.map(Duration::from_secs))));
            }
            match header(&response, "location").filter(|_| status.is_redirection()) {
                Some(path) if path.starts_with('/') => address = server + path,
                Some(other) => address = other.into(),
                None => return Ok(Reply { response, commit, hash }),
            }
        }
        bail!("the server redirects more than {MAX_REDIRECTS} times")
    }
}
