//! Random interleavings of answers, watch events, timeouts and restarts, on a clock that moves
//! only when told to. A model of the cluster keeps its own count of what really happened.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use proptest::{prelude::*, test_runner::RngSeed};

use super::{tests::*, *};
use crate::state::{Stored, encode};

const PODS: usize = 10;
const PER_INTERVAL: usize = 4;
const PER_HOUR: usize = 6;
const IN_BACKGROUND: usize = 2;

#[derive(Debug, Clone, Copy)]
enum Step {
    /// Reserves a pod, writes that down, and sends it unless the process is killed first.
    Ask {
        pod: usize,
        is_killed: bool,
    },
    /// The API server takes up the oldest request.
    Serve {
        accepts: bool,
        is_answer_lost: bool,
    },
    /// The newest or the oldest answer arrives.
    Hear {
        newest: bool,
    },
    /// The oldest watch event arrives.
    Watch,
    /// A migration is annotated, completes, or is called off.
    Migrate {
        pod: usize,
        completes: bool,
    },
    Wait(u64),
    Interval,
    Store,
    Restart,
}

fn steps() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..PODS, prop::bool::weighted(0.1)).prop_map(|(pod, is_killed)| Step::Ask { pod, is_killed }),
        5 => (prop::bool::weighted(0.7), prop::bool::weighted(0.3)).prop_map(|(accepts, is_answer_lost)| Step::Serve { accepts, is_answer_lost }),
        4 => any::<bool>().prop_map(|newest| Step::Hear { newest }),
        4 => Just(Step::Watch),
        3 => (0..PODS, any::<bool>()).prop_map(|(pod, completes)| Step::Migrate { pod, completes }),
        2 => prop::sample::select(&[1, 30, 61, 700, 2000][..]).prop_map(Step::Wait),
        1 => Just(Step::Interval),
        1 => Just(Step::Store),
        1 => Just(Step::Restart),
    ]
}

fn ledger_for(policy: &Policy) -> Ledger {
    let mut ledger = Ledger::new(true);
    ledger.count_for(policy);
    ledger
}

struct World<'p> {
    policy: &'p Policy,
    now: Time,
    ledger: Ledger,
    stored: String,
    /// Pods as they are, and as the watch has shown them so far. Odd ones are `request-evict-only`.
    real: Vec<Option<Pod>>,
    mirror: Vec<Option<Pod>>,
    events: VecDeque<(usize, Option<Pod>)>,
    /// The id is `None` once its sender has been killed.
    requests: VecDeque<(usize, Option<EntryId>)>,
    /// `None` is a refusal.
    answers: VecDeque<(EntryId, Option<Stage>)>,
    /// Migrations that are accepted and have not ended.
    migrating: HashSet<usize>,
    /// When each pod was disrupted. A migration that is called off disrupts none, and may go unseen.
    effects: Vec<(usize, Time)>,
    effects_this_interval: usize,
}

impl<'p> World<'p> {
    fn new(policy: &'p Policy) -> Self {
        let pods: Vec<_> = (0..PODS)
            .map(|n| Some(if n % 2 == 1 { vm(&n.to_string(), false) } else { pod(&n.to_string(), "old", &[]) }))
            .collect();
        let (events, requests, answers, migrating, effects) = Default::default();
        let stored = r#"{"version": 1}"#.into();
        Self {
            policy,
            now: START,
            ledger: ledger_for(policy),
            stored,
            real: pods.clone(),
            mirror: pods,
            events,
            requests,
            answers,
            migrating,
            effects,
            effects_this_interval: 0,
        }
    }

    fn change(&mut self, pod: usize, to: Option<Pod>) {
        self.real[pod].clone_from(&to);
        self.events.push_back((pod, to));
    }

    fn ask(&mut self, number: usize, is_killed: bool) {
        let Some(pod) = self.mirror[number]
            .clone()
            .filter(|pod| self.ledger.of_pod(&pod.uid).is_none() && !self.ledger.holds.contains(&pod.uid, self.now))
        else {
            return;
        };
        let Ok(permit) = vet(self.policy, &self.ledger, &pod, self.now) else { return };
        let id = self.ledger.reserve(Entry { strategy: "Proposed".into(), ..Entry::new(&pod, permit.charge) });
        self.ledger.advance(id, Stage::Sending, self.now);
        self.take(Step::Store);
        if is_killed {
            return self.take(Step::Restart);
        }
        assert!(
            self.real[number].is_some() && !self.migrating.contains(&number) || !self.events.is_empty(),
            "pod {number} is asked twice"
        );
        assert!(self.requests.iter().all(|(other, _)| *other != number), "pod {number} has two requests out");
        self.requests.push_back((number, Some(id)));
    }

    fn serve(&mut self, accepts: bool, is_answer_lost: bool) {
        let Some((pod, id)) = self.requests.pop_front() else { return };
        let has_effect = accepts && self.real[pod].is_some();
        let stage = has_effect.then_some(if pod % 2 == 1 { Stage::Assumed } else { Stage::Evicted });
        match stage {
            Some(Stage::Assumed) => assert!(self.migrating.insert(pod), "pod {pod} is migrating already"),
            Some(_) => self.change(pod, None),
            None => {}
        }
        self.effects.extend(has_effect.then_some((pod, self.now)));
        self.effects_this_interval += usize::from(has_effect && id.is_some());
        self.answers.extend(id.map(|id| (id, if is_answer_lost { Some(Stage::Unknown) } else { stage })));

        assert!(self.effects_this_interval <= PER_INTERVAL && self.migrating.len() <= IN_BACKGROUND);
        assert!(
            self.effects.iter().filter(|&&(_, time)| self.now.since(time) < Duration::from_secs(3600)).count()
                <= PER_HOUR
        );
    }

    /// Requests and answers have deadlines, watches catch up, and KubeVirt annotates or gives up in time.
    fn wait(&mut self, seconds: u64) {
        while !self.requests.is_empty() || !self.answers.is_empty() {
            self.take(Step::Serve { accepts: true, is_answer_lost: true });
            self.take(Step::Hear { newest: false });
        }
        for pod in self
            .migrating
            .clone()
            .into_iter()
            .filter(|&pod| seconds > 1 && self.real[pod].as_ref().is_some_and(|pod| !pod.is_evacuating()))
            .collect::<BTreeSet<_>>()
        {
            self.take(Step::Migrate { pod, completes: false });
        }
        while seconds > 1 && !self.events.is_empty() {
            self.take(Step::Watch);
        }
        self.now = self.now + Duration::from_secs(seconds);
        let conduct = self.policy.conduct();
        let due = self.ledger.entries().filter(|(_, entry)| entry.is_due_for_reading(&conduct, self.now));
        for (id, pod) in due.map(|(id, entry)| (id, entry.uid.parse::<usize>().unwrap())).collect::<Vec<_>>() {
            self.ledger.verify(id, self.real[pod].as_ref(), self.now);
        }
        self.ledger.tick(&conduct, self.now);
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Ask { pod, is_killed } => self.ask(pod, is_killed),
            Step::Serve { accepts, is_answer_lost } => self.serve(accepts, is_answer_lost),
            Step::Hear { newest } => match if newest { self.answers.pop_back() } else { self.answers.pop_front() } {
                Some((id, Some(stage))) => self.ledger.advance(id, stage, self.now),
                Some((id, None)) => self.ledger.refund(id),
                None => {}
            },
            Step::Watch => {
                if let Some((pod, after)) = self.events.pop_front() {
                    let before = std::mem::replace(&mut self.mirror[pod], after);
                    self.ledger.observe(before.as_ref(), self.mirror[pod].as_ref(), self.now);
                }
            }
            Step::Migrate { pod, completes } if self.migrating.contains(&pod) => {
                let is_annotated = self.real[pod].as_ref().is_some_and(Pod::is_evacuating);
                self.change(pod, (!completes).then(|| vm(&pod.to_string(), !is_annotated)));
                self.migrating.retain(|&other| other != pod || !completes && !is_annotated);
                self.effects.retain(|&(other, _)| other != pod || completes || !is_annotated);
            }
            Step::Migrate { .. } => {}
            Step::Wait(seconds) => self.wait(seconds),
            Step::Interval => {
                self.ledger.start_interval();
                self.effects_this_interval = 0;
            }
            Step::Store => {
                let conduct = self.policy.conduct();
                let (entries, cooldowns) = self.ledger.export(&conduct, self.now);
                self.stored =
                    encode(&entries, cooldowns, &[], |entry| self.now.since(entry.at) < conduct.memory).unwrap();
            }
            Step::Restart => {
                let Stored { evictions, cooldowns, .. } = Stored::decode(&self.stored).unwrap();
                (self.ledger, self.mirror, self.effects_this_interval) =
                    (ledger_for(self.policy), self.real.clone(), 0);
                (self.events, self.answers) = Default::default();
                self.requests.iter_mut().for_each(|(_, id)| *id = None);
                self.mirror.iter().for_each(|pod| self.ledger.observe(None, pod.as_ref(), self.now));
                self.ledger.import(evictions, cooldowns, self.now);
                self.ledger.reconcile(self.mirror.iter().flatten(), self.now);
            }
        }
    }
}

#[test]
fn limits_hold_and_every_slot_is_freed_in_the_end() {
    let limits = format!(
        "rateLimits: [{{scope: Cluster, max: {PER_HOUR}, per: 1h}}], background: {{maxInFlight: {IN_BACKGROUND}}}"
    );
    let policy =
        Policy::parse(&format!("maxNoOfPodsToEvictTotal: {PER_INTERVAL}\nreseat: {{{limits}}}\nprofiles: [{{}}]"))
            .unwrap();
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        cases: 3000,
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(steps in prop::collection::vec(steps(), 1..80))| {
        let mut world = World::new(&policy);
        steps.into_iter().for_each(|step| world.take(step));

        world.take(Step::Wait(30));
        (0..PODS).for_each(|pod| world.take(Step::Migrate { pod, completes: true }));
        [Step::Wait(700), Step::Interval, Step::Wait(4000), Step::Wait(1)].into_iter().for_each(|step| world.take(step));
        prop_assert_eq!(world.ledger.entries().map(|(_, entry)| entry).collect::<Vec<_>>(), Vec::<&Entry>::new());
        prop_assert!(*world.ledger.tally() == Tally::for_policy(&policy) && world.ledger.open.by_pod.is_empty() && world.ledger.open.by_workload.is_empty());
    });
}
