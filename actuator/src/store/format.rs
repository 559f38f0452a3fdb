//! The stored form of the actuator's state, within a ConfigMap's size.
//!
//! `state.json` stays at version 1, so that an earlier release can take over. The evictions that only count
//! against rate limits go into a compact history beside it, but for the newest few.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use super::{history, json};
use crate::{
    core::ledger::{Cooldown, Entry, Saved, Stage},
    error::StateError,
};

const VERSION: u64 = 1;
/// Under a ConfigMap's 1 MiB.
const MAX_BYTES: usize = 1_000_000;
/// How many ended evictions stay in `state.json`, where an earlier release finds them too.
const ENDED_IN_FULL: usize = 500;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Content {
    pub(crate) json: String,
    pub(crate) history: Vec<u8>,
}

/// What is given up to make room, in this order. To lose the carry can only delay an eviction.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Dropped {
    Nothing,
    Carry,
    Moves,
    Cooldowns,
}

impl Content {
    pub(crate) fn len(&self) -> usize {
        self.json.len() + self.history.len()
    }

    /// What is in flight, or still counts against a limit, is never dropped: without room for that, there is an error.
    pub(crate) fn encode(saved: &Saved) -> Result<Self, StateError> {
        for dropped in [Dropped::Nothing, Dropped::Carry, Dropped::Moves, Dropped::Cooldowns] {
            if let Ok(content) = Self::without(saved, dropped)
                && content.len() <= MAX_BYTES
            {
                return Ok(content);
            }
        }
        Err(StateError::Full)
    }

    fn without(saved: &Saved, dropped: Dropped) -> std::io::Result<Self> {
        let (mut state, mut compact, mut ended) =
            (json::State { version: VERSION, ..json::State::default() }, Vec::<&Entry>::new(), 0);
        for entry in saved.evictions.iter().rev() {
            ended += usize::from(entry.stage == Stage::Ended);
            match entry.stage {
                Stage::Evicted | Stage::Ended if dropped >= Dropped::Moves => {
                    if entry.at > saved.counts_after {
                        compact.push(entry);
                    }
                }
                Stage::Ended if ended > ENDED_IN_FULL || entry.uid.is_empty() => compact.push(entry),
                _ => state.evictions.push(entry.clone().into()),
            }
        }
        state.evictions.reverse();
        compact.sort_by_key(|entry| entry.at);
        if dropped < Dropped::Carry {
            state.carry = BASE64_STANDARD.encode(&saved.carry);
        }
        if dropped < Dropped::Cooldowns {
            let stored = |Cooldown { workload, strategy, until }| json::Cooldown { workload, strategy, until };
            state.cooldowns = saved.cooldowns.iter().cloned().map(stored).collect();
        }
        Ok(Self { json: serde_json::to_string(&state)?, history: history::encode(&compact)? })
    }

    pub(crate) fn decode(&self) -> Result<Saved, StateError> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
        }

        let unreadable = |error: &dyn std::fmt::Display| StateError::Unreadable(error.to_string());
        let Header { version } = serde_json::from_str(&self.json).map_err(|error| unreadable(&error))?;
        if version != VERSION {
            return Err(unreadable(&format_args!("it has format version {version}, and this release reads {VERSION}")));
        }
        let json::State { evictions, cooldowns, carry, .. } =
            serde_json::from_str(&self.json).map_err(|error| unreadable(&error))?;
        let history =
            history::decode(&self.history).map_err(|error| unreadable(&format_args!("its history: {error}")))?;
        Ok(Saved {
            evictions: history.into_iter().chain(evictions.into_iter().map(Entry::from)).collect(),
            cooldowns: cooldowns
                .into_iter()
                .map(|json::Cooldown { workload, strategy, until }| Cooldown { workload, strategy, until })
                .collect(),
            carry: BASE64_STANDARD.decode(carry).map_err(|error| unreadable(&error))?,
            ..Saved::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use reseat_proto::Time;

    use super::*;
    use crate::core::ledger::{unnamed_workload, workload_digest};

    const FIXTURE: &str = include_str!("../../fixtures/state-v1.json");

    fn of_json(json: &str) -> Content {
        Content { json: json.into(), history: Vec::new() }
    }

    #[test]
    fn version_1_opens_whole() {
        let saved = of_json(FIXTURE).decode().unwrap();
        let stages: Vec<_> = saved.evictions.iter().map(|entry| entry.stage).collect();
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
        let again = Content::encode(&saved).unwrap();
        assert_eq!(again.json.parse::<serde_json::Value>().unwrap(), FIXTURE.parse::<serde_json::Value>().unwrap());
    }

    #[test]
    fn version_1_of_the_history_opens_whole() {
        let history = include_bytes!("../../fixtures/history-v1.bin").into();
        let saved = Content { history, ..of_json(r#"{"version": 1}"#) }.decode().unwrap();
        let read: Vec<_> = saved
            .evictions
            .iter()
            .map(|one| (&*one.namespace, &*one.node, one.workload.clone(), one.at.seconds(), one.paced))
            .collect();
        let [web, db] =
            ["shop/Deployment/web", "data/StatefulSet/db/1"].map(|id| unnamed_workload(workload_digest(id)));
        assert_eq!(read, [("shop", "n1", web, 1_772_452_701, true), ("data", "n2", db, 1_772_452_800, false)]);
    }

    #[test]
    fn a_newer_version_is_refused() {
        let error = of_json(r#"{"version": 2, "evictions": {}}"#).decode().unwrap_err();
        assert!(error.to_string().contains("format version 2"));
    }

    #[test]
    fn the_carry_goes_before_any_charge_does() {
        let entry = Entry::for_test("pod", Stage::Assumed, Time::default());
        let saved = Saved { evictions: vec![entry.clone()], carry: vec![7; MAX_BYTES], ..Saved::default() };
        let read = Content::encode(&saved).unwrap().decode().unwrap();
        assert_eq!((read.evictions.len(), read.carry.len()), (1, 0));
        assert!(matches!(Content::encode(&Saved { evictions: vec![entry; 20_000], ..saved }), Err(StateError::Full)));
    }

    #[test]
    fn sixty_thousand_evictions_of_as_many_workloads_fit() {
        let mut rng = fastrand::Rng::with_seed(1);
        let nodes: Vec<_> = (0..5000)
            .map(|_| format!("ip-10-{}-{}-{}.eu-central-1.compute.internal", rng.u8(..), rng.u8(..), rng.u8(..)))
            .collect();
        let entries = (0..60_000).map(|n| Entry {
            namespace: format!("team-{}", rng.u32(..1000)),
            node: nodes[rng.usize(..nodes.len())].clone(),
            workload: format!("team/ReplicaSet/app-{n}/{:036x}", rng.u128(..)),
            paced: rng.bool(),
            ..Entry::for_test(
                &format!("{n:036}"),
                Stage::Ended,
                Time::from_millis(1_772_452_800_000 + n * 1440 + rng.i64(0..1000)),
            )
        });
        let content = Content::encode(&Saved { evictions: entries.collect(), ..Saved::default() }).unwrap();
        assert_eq!(content.decode().unwrap().evictions.len(), 60_000);
    }
}
