//! The calls that wait for the core's replies.

use foldhash::HashMap;
use reseat_proto::{
    transport::{unavailable, unmet},
    v1::Outcome,
};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;
use tracing::Span;

use crate::core::{CallId, Reply};

pub(crate) type Outcomes = mpsc::Receiver<Result<Outcome, Status>>;

#[derive(Debug)]
pub(crate) enum Caller {
    /// An `Apply` that has not been vetted yet.
    Applying(oneshot::Sender<Result<Outcomes, Status>>),
    Following(mpsc::Sender<Result<Outcome, Status>>),
    /// It is told whether the change is durable.
    Pausing(oneshot::Sender<Result<bool, Status>>),
}

#[derive(Debug, Default)]
pub(crate) struct Callers {
    last_id: u64,
    all: HashMap<CallId, (Caller, Span)>,
}

impl Callers {
    pub(crate) fn add(&mut self, caller: Caller, span: Span) -> CallId {
        self.last_id += 1;
        self.all.insert(CallId(self.last_id), (caller, span));
        CallId(self.last_id)
    }

    pub(super) fn span(&self, call: CallId) -> Span {
        self.all.get(&call).map_or_else(Span::current, |(_, span)| span.clone())
    }

    pub(crate) fn take_hung_up(&mut self) -> Vec<CallId> {
        let has_hung_up = |_: &CallId, (caller, _): &mut (Caller, Span)| match caller {
            Caller::Applying(reply) => reply.is_closed(),
            Caller::Following(stream) => stream.is_closed(),
            Caller::Pausing(_) => false,
        };
        self.all.extract_if(has_hung_up).map(|(call, _)| call).collect()
    }

    /// Sending fails only if the caller has hung up, here and below.
    pub(crate) fn fail(&mut self, call: CallId, status: Status) {
        match self.all.remove(&call) {
            Some((Caller::Applying(reply), _)) => drop(reply.send(Err(status))),
            Some((Caller::Following(stream), _)) => drop(stream.try_send(Err(status))),
            Some((Caller::Pausing(reply), _)) => drop(reply.send(Err(status))),
            None => {}
        }
    }

    pub(super) fn reply(&mut self, call: CallId, reply: Reply) {
        match reply {
            Reply::Accepted(pods) => {
                // A pod has at most three outcomes: assumed, confirmed, and its end.
                let (stream, outcomes) = mpsc::channel(3 * pods + 1);
                if let Some((Caller::Applying(reply), span)) = self.all.remove(&call) {
                    drop(reply.send(Ok(outcomes)));
                    self.all.insert(call, (Caller::Following(stream), span));
                }
            }
            Reply::Outcome(outcome) => {
                if let Some((Caller::Following(stream), _)) = self.all.get(&call) {
                    drop(stream.try_send(Ok(*outcome)));
                }
            }
            Reply::Ended => drop(self.all.remove(&call)),
            Reply::PauseSet { is_durable } => {
                if let Some((Caller::Pausing(reply), _)) = self.all.remove(&call) {
                    drop(reply.send(Ok(is_durable)));
                }
            }
            Reply::Unavailable { why, retry_after } => self.fail(call, unavailable(why, retry_after)),
            Reply::LacksState(why) => self.fail(call, unmet("STATE", "state", why)),
        }
    }
}
