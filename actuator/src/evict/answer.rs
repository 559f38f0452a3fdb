//! What the Eviction API's answer means. A webhook picks its own status code and Kubernetes
//! gives several causes the same one, so this is the one place that matches on message text.

use std::time::Duration;

use reseat_proto::v1::Refusal;

use crate::api::ApiError;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    Evicted,
    /// A webhook has accepted it, and moves the pod in the background.
    Assumed,
    AlreadyGone,
    /// It certainly had no effect.
    Refused {
        by: Refusal,
        message: String,
        retry_after: Option<Duration>,
    },
    /// It may have had one.
    Unknown(String),
}

impl Answer {
    /// `accepting` holds the texts that mean a background eviction; it is empty for other pods.
    pub(crate) fn of(result: Result<(), ApiError>, accepting: &[String]) -> Self {
        let Err(error) = result else { return Self::Evicted };
        let refused = |by, retry_after| Self::Refused { by, message: error.to_string(), retry_after };
        let answer = match &error {
            ApiError::Refused(answer) => answer,
            ApiError::Unreachable(_) => return refused(Refusal::Unreachable, None),
            ApiError::Config(_) => return refused(Refusal::Permission, None),
            ApiError::Lost(_) => return Self::Unknown(error.to_string()),
        };
        let says = |text: &str| answer.message.contains(text);
        let is_webhook = answer.message.starts_with("admission webhook ") && says(" denied the request");
        let is_budget = || {
            answer.details.causes.iter().any(|cause| cause["reason"] == "DisruptionBudget") || says("disruption budget")
        };
        match answer.code {
            429 if is_webhook && accepting.iter().any(|text| says(text)) => Self::Assumed,
            _ if is_webhook => refused(Refusal::Webhook, None),
            500 if says("failed calling webhook") => refused(Refusal::Webhook, None),
            500 if says("more than one PodDisruptionBudget") => refused(Refusal::Rejected, None),
            404 => Self::AlreadyGone,
            409 if answer.details.kind == "Pod" => Self::AlreadyGone,
            429 if is_budget() => refused(Refusal::Budget, answer.retry_after),
            429 => refused(Refusal::Throttled, answer.retry_after),
            401 => refused(Refusal::Permission, None),
            403 if says("cannot create resource") => refused(Refusal::Permission, None),
            400..=499 => refused(Refusal::Rejected, None),
            _ => Self::Unknown(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn meaning(code: u16, message: &str, details: serde_json::Value, accepting: &[&str]) -> String {
        let body = json!({"message": message, "details": details}).to_string();
        let refusal = crate::api::Refusal::new(code.try_into().unwrap(), &Default::default(), body.as_bytes());
        let accepting: Vec<_> = accepting.iter().map(|&text| text.into()).collect();
        match Answer::of(Err(ApiError::Refused(Box::new(refusal))), &accepting) {
            Answer::Refused { by, .. } => format!("{by:?}"),
            Answer::Unknown(_) => "Unknown".into(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_webhook_is_known_by_its_message_whatever_its_code() {
        let denied = |text| format!(r#"admission webhook "virt" denied the request: {text}"#);
        assert_eq!(
            meaning(429, &denied("Eviction triggered evacuation of VMI"), json!({}), &["triggered evacuation"]),
            "Assumed"
        );
        assert_eq!(meaning(429, &denied("Eviction triggered evacuation of VMI"), json!({}), &[]), "Webhook");
        for code in [400, 401, 403, 404, 409, 429, 500, 503] {
            assert_eq!(
                meaning(code, &denied("not live-migratable"), json!({"kind": "Pod"}), &["triggered evacuation"]),
                "Webhook"
            );
        }
    }

    #[test]
    fn every_other_row_of_the_table() {
        for (code, message, details, expected) in [
            (500, "Internal error occurred: failed calling webhook", json!({}), "Webhook"),
            (500, "This pod has more than one PodDisruptionBudget", json!({}), "Rejected"),
            (404, "not found", json!({}), "AlreadyGone"),
            (409, "the UID in the precondition", json!({"kind": "Pod"}), "AlreadyGone"),
            (409, "conflict", json!({"kind": "poddisruptionbudgets"}), "Rejected"),
            (429, "Cannot evict pod", json!({"causes": [{"reason": "DisruptionBudget"}]}), "Budget"),
            (429, "Too many requests", json!({}), "Throttled"),
            (401, "Unauthorized", json!({}), "Permission"),
            (403, r#"User "x" cannot create resource "pods/eviction""#, json!({}), "Permission"),
            (403, "namespace is being terminated", json!({}), "Rejected"),
            (422, "ValidatingAdmissionPolicy denied request", json!({}), "Rejected"),
            (500, "etcd is down", json!({}), "Unknown"),
            (504, "timeout", json!({}), "Unknown"),
        ] {
            assert_eq!(meaning(code, message, details, &[]), expected, "{code} {message}");
        }
    }
}
