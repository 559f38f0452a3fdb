//! Bounds the memory that all calls of a server take together.
//!
//! A call reserves what it is about to allocate, and is refused if that is not free. It keeps its reservation
//! until its work has ended.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tonic::Status;

use super::unavailable;

const RETRY_AFTER: Duration = Duration::from_millis(500);

tokio::task_local! {
    /// That of the call which this task serves. tonic gives a codec no other way to learn of it.
    static CURRENT: Arc<Reservation>;
}

/// The memory that calls may take. Clones share it.
#[derive(Debug, Clone)]
pub struct MemoryBudget {
    total: usize,
    taken: Arc<AtomicUsize>,
}

/// One call's share, which is given back when this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: MemoryBudget,
    own: AtomicUsize,
}

impl MemoryBudget {
    /// One of so many bytes.
    pub fn new(total: usize) -> Self {
        Self { total, taken: Arc::default() }
    }

    /// One that has reserved nothing yet.
    pub fn reservation(&self) -> Arc<Reservation> {
        Arc::new(Reservation { budget: self.clone(), own: AtomicUsize::new(0) })
    }
}

impl Reservation {
    /// Reserves more. The error is `RESOURCE_EXHAUSTED` if the call could never fit, and otherwise `UNAVAILABLE`.
    pub fn grow(&self, bytes: usize) -> Result<(), Status> {
        let MemoryBudget { total, taken } = &self.budget;
        if self.own.load(Ordering::Relaxed).saturating_add(bytes) > *total {
            return Err(Status::resource_exhausted(format!(
                "the request would take over {} MiB of memory, which is the server's --max-memory",
                total >> 20
            )));
        }
        let with_more = |taken: usize| Some(taken + bytes).filter(|sum| sum <= total);
        taken
            .try_update(Ordering::Relaxed, Ordering::Relaxed, with_more)
            .map_err(|_| unavailable("other calls hold this server's memory", RETRY_AFTER))?;
        self.own.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Charges the messages that `call` decodes to this reservation.
    pub async fn covering<F: Future>(self: Arc<Self>, call: F) -> F::Output {
        CURRENT.scope(self, call).await
    }

    /// That of the call which is being served, if it has one.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.taken.fetch_sub(*self.own.get_mut(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;

    #[test]
    fn a_call_waits_for_memory_that_others_hold_and_is_refused_what_there_is_not() {
        let budget = MemoryBudget::new(100);
        let (first, second) = (budget.reservation(), budget.reservation());
        first.grow(60).unwrap();
        assert_eq!(
            [50, 101].map(|bytes| second.grow(bytes).unwrap_err().code()),
            [Code::Unavailable, Code::ResourceExhausted]
        );
        drop(first);
        second.grow(100).unwrap();
    }
}
