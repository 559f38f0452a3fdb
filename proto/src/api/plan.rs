//! What plans and outcomes are made of.

use crate::v1::{Cause, Fate, Obstacle, Refusal};

impl Obstacle {
    /// One that has only a cause and a message.
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause: cause.into(), message: message.into(), ..Self::default() }
    }
}

macro_rules! labelled {
    ($($name:ident)*) => {$(
        impl $name {
            /// The name that metrics and JSON output use: its own in lower case, without the prefix.
            pub fn label(self) -> String {
                self.as_str_name().split_once('_').unwrap_or_default().1.to_ascii_lowercase()
            }
        }
    )*};
}

labelled!(Cause Fate Refusal);
