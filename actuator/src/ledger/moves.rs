//! Verifies moves: each eviction is paired with the next new pod of its workload, and judged by
//! where that lands.

use std::time::Duration;

use reseat_proto::{Pod, Time, v1::Eviction};
use serde::{Deserialize, Serialize};

/// A replacement without a node after this long is pending.
const PENDING_AFTER: Duration = Duration::from_secs(120);
/// How long an evicted pod counts as unavailable without a Ready replacement.
pub(super) const AWAITED_FOR: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Move {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    must_move: bool,
    /// The nodes that it was predicted to land on; none if it was predicted to be pending.
    #[serde(skip_serializing_if = "Option::is_none")]
    predicted: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cooldown_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) replacement: Option<Replacement>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) judged: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) ready: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Replacement {
    pub(super) uid: String,
    node: String,
    since: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Landed {
    Moved,
    Returned,
    Pending,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Judgement {
    pub(crate) landed: Landed,
    pub(crate) node: String,
    /// `None` if there was no prediction.
    pub(crate) as_predicted: Option<bool>,
    pub(crate) helped: bool,
    pub(super) cooldown: Option<Duration>,
}

impl Move {
    /// `None` for a pod that nothing replaces.
    pub(crate) fn of(pod: &Pod, eviction: &Eviction, cooldown: Option<Duration>) -> Option<Self> {
        let listed =
            eviction.landing.as_ref().filter(|landing| landing.candidates.len() == landing.candidate_count as usize);
        (pod.controller().is_some() && !pod.is_terminal()).then(|| Self {
            must_move: eviction.must_move,
            predicted: listed.map(|landing| landing.candidates.clone()),
            cooldown_seconds: cooldown.map(|cooldown| cooldown.as_secs().max(1)),
            ..Self::default()
        })
    }

    /// Takes in the replacement as it is now.
    pub(super) fn follow(&mut self, pod: &Pod, now: Time) {
        let since = pod.created.map_or(now, |created| created.min(now));
        self.replacement = Some(Replacement { uid: (*pod.uid).into(), node: (*pod.node).into(), since });
        self.ready |= pod.is_ready();
    }

    /// Whether time alone has brought a verdict.
    pub(super) fn is_overdue(&self, now: Time) -> bool {
        !self.judged
            && self.replacement.as_ref().is_some_and(|replacement| now.since(replacement.since) >= PENDING_AFTER)
    }

    /// The verdict, once, as soon as there is one.
    pub(super) fn judge(&mut self, from: &str, now: Time) -> Option<Judgement> {
        let Replacement { node, since, .. } = self.replacement.as_ref().filter(|_| !self.judged)?;
        let landed = match node.as_str() {
            "" if now.since(*since) < PENDING_AFTER => return None,
            "" => Landed::Pending,
            node if node == from => Landed::Returned,
            _ => Landed::Moved,
        };
        self.judged = true;
        Some(Judgement {
            landed,
            node: node.clone(),
            as_predicted: self
                .predicted
                .take()
                .map(|nodes| if nodes.is_empty() { node.is_empty() } else { nodes.contains(node) }),
            helped: landed == Landed::Moved || landed == Landed::Returned && !self.must_move,
            cooldown: self.cooldown_seconds.map(Duration::from_secs),
        })
    }
}
