//! Decides which pods to evict: one pure function of a snapshot, a policy and a time.
//!
//! ```text
//! Snapshot ─▶ cluster ─▶ strategies ──offer──▶ planner ─▶ gates ─▶ landing ─▶ Plan
//!             (index)    (one a file)             ▲                    │
//!                                                 └── working copy ◀───┘
//! ```
//!
//! It has no credentials, no clock and no memory. Equal input gives an equal plan, whatever the
//! order of the objects. [`Server`] puts it behind gRPC, and [`Policy::vet`] lets an actuator
//! check a single eviction with the same gates.
//!
//! ```
//! use reseat_decider::{Context, Policy, plan};
//! use reseat_proto::{Snapshot, Time};
//!
//! let policy = Policy::parse("profiles: [{name: quiet}]").unwrap();
//! let plan = plan(&Snapshot::default(), &policy, Time::from_seconds(0), &Context::default(), &()).unwrap();
//! assert!(plan.evictions.is_empty());
//! ```

mod carry;
mod cluster;
mod explain;
mod gates;
mod landing;
mod matching;
mod observer;
mod planner;
mod policy;
mod service;
mod strategies;
#[cfg(test)]
mod testing;

pub use explain::{Subject, explain};
pub use gates::{Facts, Permit, Replicas, Tally};
pub use matching::covers;
pub use observer::{Observer, Stopwatch};
pub use policy::{Conduct, Needs, Policy, Prometheus, schema, values::parse_duration};
use reseat_proto::{
    Snapshot, Time,
    v1::{History, Kind, Plan, Proposal},
};
pub use service::{Server, TIMINGS_HEADER};

/// What a plan depends on besides the cluster, the policy and the time. The fields are those of
/// [`reseat_proto::v1::PlanRequest`].
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct Context {
    pub history: History,
    pub carry: Vec<u8>,
    pub proposed: Option<Proposal>,
    pub detailed: bool,
    pub brief: bool,
}

/// Why there is no plan.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The snapshot holds two versions of one object.
    #[error("{} {name} is given twice, with different contents: keep the newer one", kind.name())]
    Contradiction {
        /// The object's kind.
        kind: Kind,
        /// Its name, after its namespace if it has one.
        name: String,
    },
    /// Without the class, there is no telling which pods the policy protects.
    #[error(
        "priorityThreshold names the PriorityClass {0:?}, which the cluster does not have: correct it, or give a `value`"
    )]
    UnknownPriorityClass(String),
    /// A proposal names a profile that the policy lacks.
    #[error("the policy has no profile {0:?}")]
    UnknownProfile(String),
    /// There is nothing to explain.
    #[error("{0} is not in the cluster, and no event records its eviction")]
    UnknownSubject(String),
    /// The observer has left.
    #[error("planning was cancelled")]
    Cancelled,
}

/// Plans the evictions that `policy` calls for at `now`.
pub fn plan(
    snapshot: &Snapshot,
    policy: &Policy,
    now: Time,
    context: &Context,
    observer: &dyn Observer,
) -> Result<Plan, PlanError> {
    let cluster = cluster::Cluster::new(snapshot)?;
    let mut session = planner::Session::new(&cluster, policy, now, context, observer)?;
    session.run()?;
    Ok(session.into_plan())
}
