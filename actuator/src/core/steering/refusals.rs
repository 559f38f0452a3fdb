//! What follows from the answer to the patch of a node: another try, or a plan that does without its taint.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use reseat_proto::v1::TaintPurpose;

use super::Patch;
use crate::{
    core::{Core, Report, SteeringNews},
    error::ApiError,
};

/// How long a patch is given to show in the watch, before it is made again.
const WATCH_LAG: Duration = Duration::from_secs(5);
const RETRY_REFUSED: Duration = Duration::from_secs(15);
const RETRY_FAILED: Duration = Duration::from_secs(2);
/// A change that has not held after this many patches counts as refused.
const MAX_TRIES: u32 = 4;

/// Which taints cannot be changed, as far as this interval has shown.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    pub(super) nodes: BTreeSet<String>,
    /// Set if the permission is missing, or if the nodes of a second plan were refused too.
    pub(super) is_general: bool,
    pub(super) has_been_planned_around: bool,
    /// By node: the change that was last asked for, and how often.
    tries: BTreeMap<String, (Option<TaintPurpose>, u32)>,
}

impl Refusals {
    /// Counts a patch. Returns how many in a row have asked for the same.
    fn count_try(&mut self, node: &str, wanted: Option<TaintPurpose>) -> u32 {
        let tries = match self.tries.get(node) {
            Some(&(earlier, tries)) if earlier == wanted => tries + 1,
            _ => 1,
        };
        self.tries.insert(node.into(), (wanted, tries));
        tries
    }
}

impl Core {
    /// Books the answer to the patch of a node.
    pub(in crate::core) fn tainted(&mut self, node: String, result: Result<(), ApiError>) {
        let tries = self.steering.refusals.count_try(&node, self.steering.wants(&node));
        match result {
            Ok(()) if tries <= MAX_TRIES => self.taint_changed(node),
            Ok(()) => self.taint_refused(node, "something else keeps changing it back".into(), false),
            Err(error) if error.may_pass() && tries < MAX_TRIES => {
                self.steering.patches.insert(node, Patch::Rests(self.now.steady + RETRY_FAILED * tries));
            }
            Err(error) => {
                self.steering.refusals.is_general |= error.is_missing_permission();
                self.taint_refused(node, error.to_string(), error.is_denial());
            }
        }
    }

    fn taint_changed(&mut self, node: String) {
        let steering = &mut self.steering;
        steering.patches.remove(&node);
        if steering.differing.contains_key(&node) {
            steering.patches.insert(node.clone(), Patch::Rests(self.now.steady + WATCH_LAG));
        }
        steering.has_warned = false;
        let news = match steering.wanted.as_ref().and_then(|wanted| wanted.get(&node)) {
            Some(avoided) => SteeringNews::Tainted(avoided.clone()),
            None => SteeringNews::Lifted(node, steering.lifted_for.unwrap_or("the plan no longer lists it").into()),
        };
        self.report(Report::Steering(news));
    }

    fn taint_refused(&mut self, node: String, error: String, is_denial: bool) {
        let steering = &mut self.steering;
        steering.patches.insert(node.clone(), Patch::Rests(self.now.steady + RETRY_REFUSED));
        let is_another_node = steering.refusals.nodes.insert(node.clone());
        steering.refusals.is_general |= is_another_node && steering.refusals.has_been_planned_around;
        // The evictions of the last plan may rest on this taint, so they are planned again without it.
        steering.is_awaited |= self.conduct.steers;
        if self.conduct.steers {
            self.fail_cycle(format!("cannot change the taint of the node {node}: {error}"), is_denial);
        }
        if !std::mem::replace(&mut self.steering.has_warned, true) || self.conduct.steers {
            self.report(Report::Steering(SteeringNews::Refused { node, error, is_needed: self.conduct.steers }));
        }
    }
}
