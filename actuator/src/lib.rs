//! Carries out eviction plans. It owns everything with state or effect, and no strategy.
//!
//! ```text
//!             mirror ──snapshot──▶ decider ──plan──▶ queue ──check──▶ Eviction API
//!  watches ─▶   │                     ▲                │                  │
//!               └──pod changes──▶  ledger  ◀──reserve──┘◀─────answer──────┘
//!                                     ↕
//!                              state (a ConfigMap)
//! ```
//!
//! Each cluster has one task, in `cycle`, that owns its mirror and its ledger and never waits for
//! I/O. `fleet` starts those tasks, and `service` lets other schedulers and operators reach them.

mod api;
mod cycle;
mod decider;
mod evict;
mod flags;
mod fleet;
mod lease;
mod ledger;
mod metrics;
mod mirror;
mod policy_file;
mod process;
mod runtime;
mod service;
mod state;
mod survey;
mod usage;

use std::process::ExitCode;

pub use api::{Access, Api, ApiError};
pub use decider::{Decider, LocalDecider, Question, RemoteDecider};
use reseat_proto::Time;
pub use state::{Location, StateError};
pub use survey::Survey;

/// Runs `reseat-actuator` with the process's arguments.
pub fn main() -> ExitCode {
    process::main()
}

/// kube and reqwest take their cryptography from the process. One that has some already keeps it.
fn install_crypto() {
    let _ = rustls::crypto::CryptoProvider::clone(&reseat_proto::transport::crypto()).install_default();
}

fn now() -> Time {
    jiff::Timestamp::now().into()
}
