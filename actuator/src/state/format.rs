//! The stored form of the actuator's state: JSON with a version, and a bounded size.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::StateError;
use crate::ledger::{Cooldown, Entry, Stage};

const VERSION: u64 = 1;
/// Under a ConfigMap's 1 MiB.
const MAX_BYTES: usize = 1_000_000;
/// How many evictions are stored only so that their moves can be verified.
const MAX_MOVES: usize = 500;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(bound(deserialize = "E: Deserialize<'de>"))]
struct Form<E> {
    version: u64,
    #[serde(default = "Vec::new")]
    evictions: Vec<E>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cooldowns: Vec<Cooldown>,
    /// In Base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    carry: String,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stored {
    pub(crate) evictions: Vec<Entry>,
    pub(crate) cooldowns: Vec<Cooldown>,
    pub(crate) carry: Vec<u8>,
}

impl Stored {
    pub(crate) fn decode(text: &str) -> Result<Self, StateError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }
        let unreadable = |error: &dyn std::fmt::Display| StateError::Unreadable(error.to_string());
        match serde_json::from_str::<Header>(text).map_err(|error| unreadable(&error))?.version {
            VERSION => {}
            other => {
                return Err(unreadable(&format_args!(
                    "it has format version {other}, and this release reads {VERSION}"
                )));
            }
        }
        let Form { evictions, cooldowns, carry, .. } =
            serde_json::from_str(text).map_err(|error| unreadable(&error))?;
        Ok(Self { evictions, cooldowns, carry: BASE64_STANDARD.decode(carry).map_err(|error| unreadable(&error))? })
    }
}

/// When room runs out the carry goes first, then moves, then cooldowns. What is in flight, or
/// `still_counts` against a limit, never does: without room for that, there is an error.
pub(crate) fn encode(
    entries: &[&Entry],
    cooldowns: Vec<Cooldown>,
    carry: &[u8],
    still_counts: impl Fn(&Entry) -> bool,
) -> Result<String, StateError> {
    let mut form = Form { version: VERSION, evictions: Vec::new(), cooldowns, carry: BASE64_STANDARD.encode(carry) };
    for sacrifices in 0..4 {
        let mut moves = if sacrifices < 2 { MAX_MOVES } else { 0 };
        let evictions = entries.iter().rev().filter_map(|&entry| match entry.stage {
            Stage::Evicted if moves > 0 => {
                moves -= 1;
                Some(std::borrow::Cow::Borrowed(entry))
            }
            Stage::Evicted | Stage::Ended => {
                still_counts(entry).then(|| std::borrow::Cow::Owned(entry.as_charge_only()))
            }
            _ => Some(std::borrow::Cow::Borrowed(entry)),
        });
        form.evictions = evictions.collect();
        form.evictions.reverse();
        match sacrifices {
            1 => form.carry.clear(),
            3 => form.cooldowns.clear(),
            _ => {}
        }
        if let Some(text) = serde_json::to_string(&form).ok().filter(|text| text.len() <= MAX_BYTES) {
            return Ok(text);
        }
    }
    Err(StateError::Full)
}

#[cfg(test)]
mod tests {
    use reseat_proto::Time;

    use super::*;

    const FIXTURE: &str = include_str!("../../fixtures/state-v1.json");

    #[test]
    fn version_1_opens_whole() {
        let stored = Stored::decode(FIXTURE).unwrap();
        let stages: Vec<_> = stored.evictions.iter().map(|entry| entry.stage).collect();
        assert_eq!(
            stages,
            [
                Stage::Ended,
                Stage::Evicted,
                Stage::Sending,
                Stage::Unknown,
                Stage::Assumed,
                Stage::Confirmed,
                Stage::Overdue
            ]
        );
        let again =
            encode(&stored.evictions.iter().collect::<Vec<_>>(), stored.cooldowns, &stored.carry, |_| true).unwrap();
        assert_eq!(again.parse::<serde_json::Value>().unwrap(), FIXTURE.parse::<serde_json::Value>().unwrap());
    }

    #[test]
    fn a_newer_version_is_refused() {
        let error = Stored::decode(r#"{"version": 2, "evictions": {}}"#).unwrap_err();
        assert!(error.to_string().contains("format version 2"));
    }

    #[test]
    fn the_carry_goes_before_any_charge_does() {
        let entry = Entry::for_test("pod", Stage::Assumed, Time::default());
        let stored = Stored::decode(&encode(&[&entry], Vec::new(), &vec![7; MAX_BYTES], |_| true).unwrap()).unwrap();
        assert_eq!((stored.evictions.len(), stored.carry.len()), (1, 0));
        assert!(matches!(encode(&vec![&entry; 20_000], Vec::new(), &[], |_| true), Err(StateError::Full)));
    }
}
