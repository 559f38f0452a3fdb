//! The threads that tasks run on, and when they wait for more work to gather.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use tokio::runtime::{Builder, Runtime};

/// Waking for each packet costs more than handling it does, so packets are left to gather this long.
const NAP: Duration = Duration::from_millis(1);

static HASTES: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn build(has_many_clusters: bool) -> std::io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    if !has_many_clusters {
        // One cluster's work is one task and its requests. Handing those between threads costs more than it saves.
        builder = Builder::new_current_thread();
        builder.on_thread_park(|| {
            if HASTES.load(Ordering::Relaxed) == 0 {
                std::thread::sleep(NAP);
            }
        });
    }
    // The allocator reuses the memory that a plan took only once the plan's thread has ended.
    builder.thread_keep_alive(Duration::ZERO).enable_all().build()
}

/// No nap is taken while one lives. It is for a request whose answer all other work waits for: nothing
/// would gather meanwhile, so a nap would only add its length and one more waking to each.
pub(crate) struct Haste(());

impl Haste {
    pub(crate) fn new() -> Self {
        HASTES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Haste {
    fn drop(&mut self) {
        HASTES.fetch_sub(1, Ordering::Relaxed);
    }
}
