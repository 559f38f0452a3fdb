//! reseat's binaries on a real control plane. Each test starts its own.

mod background;
mod basics;
mod faults;
mod leader;
mod state;
mod strategies;
mod support;
mod triggers;
mod usage;
