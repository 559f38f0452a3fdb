//! What each caller may do. Over TLS a caller is the names in its certificate, and by default may do nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    sync::Arc,
};

use reseat_proto::transport::caller_names;
use serde::{Deserialize, de::IntoDeserializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verb {
    Read,
    Apply,
    Pause,
}

/// One `--grpc-allow`.
#[derive(Debug, Clone)]
pub(crate) struct Grant(String, Vec<Verb>);

impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, verbs) =
            text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VERB[,VERB]")?;
        let verb = |verb: &str| {
            Verb::deserialize(verb.trim().into_deserializer())
                .map_err(|error: serde::de::value::Error| error.to_string())
        };
        Ok(Self(name.into(), verbs.split(',').map(verb).collect::<Result<_, _>>()?))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Grants(BTreeMap<String, BTreeSet<Verb>>);

impl FromIterator<Grant> for Grants {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        let mut all = Self::default();
        for Grant(name, verbs) in grants {
            all.0.entry(name).or_default().extend(verbs);
        }
        all
    }
}

/// Who is calling. A layer puts it on every request.
#[derive(Debug, Clone)]
pub(crate) enum Caller {
    /// Over plaintext, which is served on loopback alone.
    Local,
    Certified(Vec<String>),
}

impl Caller {
    /// `is_tls` is the server's own setting, so a call that somehow lacks a certificate has no name.
    pub(crate) fn of(extensions: &http::Extensions, is_tls: bool) -> Self {
        if is_tls { Self::Certified(caller_names(extensions).unwrap_or_default()) } else { Self::Local }
    }

    /// The name under which it may do this, if any.
    pub(crate) fn entitled(&self, verb: Verb, grants: &[&Grants]) -> Option<Arc<str>> {
        let Self::Certified(names) = self else { return Some("loopback".into()) };
        let is_granted =
            |name: &&String| grants.iter().any(|grants| grants.0.get(*name).is_some_and(|verbs| verbs.contains(&verb)));
        names.iter().find(is_granted).map(|name| name.as_str().into())
    }
}
