//! What a decider is asked.

use std::sync::Arc;

use reseat_decider::{Context, Policy};
use reseat_proto::{Snapshot, Time};

/// Everything that a plan depends on.
#[derive(Debug, Clone)]
#[allow(missing_docs)]
pub struct Question {
    pub snapshot: Arc<Snapshot>,
    pub policy: Arc<Policy>,
    pub now: Time,
    pub context: Context,
}
