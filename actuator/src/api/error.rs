//! Why a request failed, in words that hold no secret.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use reseat_proto::chain;
use serde::Deserialize;

use super::connections::Unsent;

/// Why a request failed, by what the caller can do about it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ApiError {
    /// There is no client to send it with.
    #[error("{0}")]
    Config(String),
    /// It was certainly not sent.
    #[error("cannot reach the API server at {0}")]
    Unreachable(String),
    /// It may have been carried out.
    #[error("no usable answer from the API server at {0}")]
    Lost(String),
    /// The API server refused it.
    #[error("{0}")]
    Refused(Box<Refusal>),
}

/// An answer of 400 or more.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub(crate) code: u16,
    pub(crate) message: String,
    pub(crate) details: Details,
    #[serde(skip)]
    pub(crate) retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Details {
    pub(crate) kind: String,
    pub(crate) causes: Vec<serde_json::Value>,
}

impl Refusal {
    pub(crate) fn new(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let plain =
            || Self { message: String::from_utf8_lossy(&body[..body.len().min(300)]).trim().into(), ..Self::default() };
        let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        let retry_after = seconds.map(|seconds| Duration::from_secs(seconds.into()));
        Self { code: code.as_u16(), retry_after, ..serde_json::from_slice(body).unwrap_or_else(|_| plain()) }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.code {
            401 => write!(f, "the API server does not accept the credentials (401 {})", self.message),
            403 if self.message.contains(" cannot ") => write!(f, "a permission is missing: {}", self.message),
            code => write!(f, "the API server answered {code}: {}", self.message),
        }
    }
}

impl ApiError {
    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(refusal) => Some(refusal.code),
            _ => None,
        }
    }

    /// Whether trying again is useless until someone changes the credentials or the RBAC.
    pub fn is_denial(&self) -> bool {
        matches!(self.code(), Some(401 | 403))
    }
}

pub(super) fn lost(address: &str, problem: impl std::fmt::Display) -> ApiError {
    ApiError::Lost(format!("{address}: {problem}"))
}

type AnyError = dyn std::error::Error + 'static;

fn causes(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn root_cause(error: &AnyError) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

pub(super) fn is_connect(error: &AnyError) -> bool {
    use hyper_util::client::legacy::Error;
    causes(error).any(|cause| cause.is::<Unsent>() || cause.downcast_ref().is_some_and(Error::is_connect))
}

pub(super) fn is_credentials(error: &AnyError) -> bool {
    causes(error).any(|cause| cause.is::<kube::client::AuthError>())
}

/// kube's messages for credential plugins hold their environment and output, and so their secrets.
pub(super) fn describe(error: &AnyError) -> String {
    use kube::client::AuthError::{AuthExecRun, AuthExecStart, ReadTokenFile};
    match causes(error).find_map(|cause| cause.downcast_ref::<kube::client::AuthError>()) {
        Some(AuthExecRun { .. }) => "no credentials: the kubeconfig's credential plugin has failed".into(),
        Some(harmless @ (AuthExecStart(_) | ReadTokenFile(..))) => format!("no credentials: {harmless}"),
        Some(_) => "no credentials: the kubeconfig's user or its credential plugin gave none that can be used".into(),
        None => format!("no client for the cluster: {}", chain(error)),
    }
}
