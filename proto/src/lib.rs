//! The `reseat.v1` API, and the data that travels over it.
//!
//! ```text
//! Kubernetes JSON ──kubernetes::Decoder──▶ Object ──▶ Snapshot ◀──▶ v1::Snapshot
//!                                                     (shared       (tables and
//!                                                      pointers)     indexes)
//! ```
//!
//! The `.proto` files beside this crate are the API reference. In memory, replicas point to
//! one copy of what they have in common, so a [`Snapshot`] is cheap to take and to hold.

mod codec;
mod json;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod plan;
mod pod;
mod resources;
mod snapshot;
mod text;
mod time;
#[cfg(feature = "transport")]
pub mod transport;
mod wire;

pub use pod::{Pod, Workload};
pub use snapshot::{Named, Object, Snapshot};
pub use text::{Printable, chain};
pub use time::Time;
pub use wire::WireError;

/// The messages and stubs of `reseat.v1`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("reseat.v1");

    /// The encoded `FileDescriptorSet` of the package, with its comments.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("reseat.v1");
}
