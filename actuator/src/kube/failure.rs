//! Turns what has gone wrong with a request into words that hold no secret.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use reseat_proto::chain;

use crate::error::{ApiError, Refusal};

pub(super) fn refusal(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Refusal {
    let plain = || Refusal {
        message: String::from_utf8_lossy(&body[..body.len().min(300)]).trim().into(),
        ..Refusal::default()
    };
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let retry_after = seconds.map(|seconds| Duration::from_secs(seconds.into()));
    Refusal { code: code.as_u16(), retry_after, ..serde_json::from_slice(body).unwrap_or_else(|_| plain()) }
}

/// Whether a connection was given up because it did not answer a ping.
pub(super) fn is_timeout(error: &AnyError) -> bool {
    causes(error).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_timeout))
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
    causes(error).any(|cause| cause.downcast_ref().is_some_and(Error::is_connect))
}

pub(super) fn is_credentials(error: &AnyError) -> bool {
    causes(error).any(|cause| cause.is::<::kube::client::AuthError>())
}

/// kube's messages for credential plugins hold their environment and output, and so their secrets.
pub(super) fn describe(error: &AnyError) -> String {
    use ::kube::client::AuthError::{AuthExecRun, AuthExecStart, ReadTokenFile};
    match causes(error).find_map(|cause| cause.downcast_ref::<::kube::client::AuthError>()) {
        Some(AuthExecRun { .. }) => "no credentials: the kubeconfig's credential plugin has failed".into(),
        Some(harmless @ (AuthExecStart(_) | ReadTokenFile(..))) => format!("no credentials: {harmless}"),
        Some(_) => "no credentials: the kubeconfig's user or its credential plugin gave none that can be used".into(),
        None => format!("no client for the cluster: {}", chain(error)),
    }
}
