//! `reseat-actuator`: runs in place of kubernetes-sigs/descheduler.

/// Decoding a cluster is millions of small allocations, and a plan's are freed on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    reseat_actuator::main()
}
