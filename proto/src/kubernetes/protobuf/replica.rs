//! Recognises a replica of a recent pod in a list, so that what they share is decoded once.
//!
//! A list is sorted by name, which puts replicas side by side. Two pods share everything but their
//! names, nodes and times if their bytes are equal without those, and without the fields named here
//! that nothing reads. Any other field counts, so one that is overlooked costs only speed.

use std::{slice, sync::Arc};

use super::wire::{Merge, Outcome, Value, field, read};
use crate::{
    Pod, Time,
    kubernetes::{
        fields::{Stamp, Text},
        interner::Interners,
        pod::{Volume, bears_on_evictions},
    },
};

/// A workload's pods come in a few states, such as with and without restarts.
const MODELS: usize = 4;

/// The pods that were last decoded in full, most recently used first.
#[derive(Debug, Default)]
pub(super) struct Models(Vec<(Pattern, Arc<Pod>)>);

impl Models {
    pub(super) fn replicate(&mut self, item: Value<'_>, interners: &mut Interners) -> Option<Pod> {
        let (at, own) = self.0.iter().enumerate().find_map(|(at, (pattern, _))| Some((at, pattern.read(item)?)))?;
        self.0[..=at].rotate_right(1);
        let model = &self.0[0].1;
        Some(Pod {
            name: (*own.name).into(),
            uid: (*own.uid).into(),
            namespace: model.namespace.clone(),
            node: interners.names.intern(&own.node),
            labels: model.labels.clone(),
            template: model.template.clone(),
            node_rules: model.node_rules.clone(),
            state: model.state.clone(),
            created: own.created.0,
            started: own.started.0,
            transitions: own.transitions.as_slice().into(),
            claims: model.claims.clone(),
        })
    }

    /// `pod` is what `item` was decoded to.
    pub(super) fn add(&mut self, item: Value<'_>, pod: &Arc<Pod>) {
        let mut pattern =
            self.0.drain(self.0.len().min(MODELS - 1)..).next().map(|(spare, _)| spare).unwrap_or_default();
        // If a condition repeats its time, only the last counts.
        if pattern.learn(item).is_ok() && pattern.transitions() == pod.transitions.len() {
            self.0.insert(0, (pattern, pod.clone()));
        }
    }
}

/// A field in which replicas differ.
#[derive(Debug, Clone, Copy)]
enum Part {
    Name,
    Uid,
    Node,
    Created,
    Started,
    Transition,
    Unread,
}

/// What sets one replica apart.
#[derive(Default)]
struct Own<'a> {
    name: Text<'a>,
    uid: Text<'a>,
    node: Text<'a>,
    created: Stamp,
    started: Stamp,
    transitions: Vec<Time>,
}

impl<'a> Own<'a> {
    fn take(&mut self, part: Part, value: Value<'a>) -> Option<()> {
        match part {
            Part::Name => self.name.merge(value).ok(),
            Part::Uid => self.uid.merge(value).ok(),
            Part::Node => self.node.merge(value).ok(),
            Part::Created => self.created.merge(value).ok(),
            Part::Started => self.started.merge(value).ok(),
            Part::Transition => time(value).map(|time| self.transitions.push(time)),
            Part::Unread => value.bytes().ok().map(drop),
        }
    }
}

fn time(value: Value<'_>) -> Option<Time> {
    let mut stamp = Stamp::default();
    stamp.merge(value).ok().and(stamp.0)
}

#[derive(Debug, Clone, Copy)]
enum Step {
    /// Whole fields that are this long, and the same in every replica.
    Shared(usize),
    /// The field with this number, whatever it holds.
    Own(u32, Part),
    /// The field with this number, whose steps follow.
    Message(u32),
    End,
}

/// A pod's bytes, with gaps for what sets replicas apart.
#[derive(Debug, Default)]
struct Pattern {
    steps: Vec<Step>,
    shared: Vec<u8>,
}

/// What a pattern does with one field.
enum Use {
    Share,
    Own(Part),
    /// Looks into it, by this rule.
    Open(Rule),
}

/// For one type of message, by a field's number and value.
type Rule = fn(u32, Value<'_>) -> Use;

const UNREAD: Use = Use::Own(Part::Unread);

fn pod(number: u32, _: Value<'_>) -> Use {
    match number {
        1 => Use::Open(metadata),
        2 => Use::Open(spec),
        3 => Use::Open(status),
        _ => Use::Share,
    }
}

fn metadata(number: u32, value: Value<'_>) -> Use {
    let mut annotation = <(Text<'_>, Text<'_>)>::default();
    match number {
        1 => Use::Own(Part::Name),
        5 => Use::Own(Part::Uid),
        8 => Use::Own(Part::Created),
        12 if annotation.merge(value).is_ok() && !bears_on_evictions(&annotation.0) => Use::Open(without::<2>),
        // resourceVersion, managedFields
        6 | 17 => UNREAD,
        _ => Use::Share,
    }
}

fn spec(number: u32, value: Value<'_>) -> Use {
    match number {
        // A volume of a service account's token has a random name. Only those of emptyDir and
        // ephemeral volumes are read.
        1 if is_known_by_name(value).is_ok_and(|is| !is) => Use::Open(without::<1>),
        // Containers, without volumeMounts
        2 | 20 => Use::Open(without::<9>),
        10 => Use::Own(Part::Node),
        // hostname
        16 => UNREAD,
        _ => Use::Share,
    }
}

fn is_known_by_name(value: Value<'_>) -> Outcome<bool> {
    let mut volume = Volume::default();
    read!(value => volume { 2 _ { 2 empty_dir, 29 ephemeral { 1 volume_claim_template { 2 spec { 5 storage_class_name } } } } })?;
    Ok(volume.empty_dir.is_some() || volume.ephemeral.is_some())
}

fn status(number: u32, _: Value<'_>) -> Use {
    match number {
        2 => Use::Open(condition),
        7 => Use::Own(Part::Started),
        8 | 10 => Use::Open(container_status),
        // hostIP, podIP, podIPs, hostIPs
        5 | 6 | 12 | 16 => UNREAD,
        _ => Use::Share,
    }
}

fn condition(number: u32, value: Value<'_>) -> Use {
    if number == 4 && time(value).is_some() { Use::Own(Part::Transition) } else { Use::Share }
}

fn container_status(number: u32, _: Value<'_>) -> Use {
    match number {
        // Its state, without running
        2 => Use::Open(without::<2>),
        // lastState, imageID, containerID, volumeMounts
        3 | 7 | 8 | 12 => UNREAD,
        _ => Use::Share,
    }
}

fn without<const NUMBER: u32>(number: u32, _: Value<'_>) -> Use {
    if number == NUMBER { UNREAD } else { Use::Share }
}

impl Pattern {
    /// Makes this the pattern of a pod.
    fn learn(&mut self, item: Value<'_>) -> Outcome {
        self.steps.clear();
        self.shared.clear();
        self.add(item, pod)
    }

    fn add(&mut self, message: Value<'_>, rule: Rule) -> Outcome {
        let mut rest = message.bytes()?;
        let mut run = rest;
        while !rest.is_empty() {
            let shared = &run[..run.len() - rest.len()];
            let (number, value) = field(&mut rest).ok_or("the protobuf is malformed")?;
            match rule(number, value) {
                Use::Share => continue,
                Use::Own(part) => self.push(shared, Step::Own(number, part)),
                Use::Open(inner) => {
                    self.push(shared, Step::Message(number));
                    self.add(value, inner)?;
                }
            }
            run = rest;
        }
        self.push(run, Step::End);
        Ok(())
    }

    fn push(&mut self, shared: &[u8], then: Step) {
        if !shared.is_empty() {
            self.shared.extend_from_slice(shared);
            self.steps.push(Step::Shared(shared.len()));
        }
        self.steps.push(then);
    }

    fn transitions(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::Own(_, Part::Transition))).count()
    }

    /// `None` if it is not a replica.
    fn read<'a>(&self, item: Value<'a>) -> Option<Own<'a>> {
        let mut own = Own::default();
        follow(&mut self.steps.iter(), &mut self.shared.as_slice(), item, &mut own).map(|()| own)
    }
}

/// Consumes the steps and the shared bytes of one message.
fn follow<'a>(
    steps: &mut slice::Iter<'_, Step>,
    shared: &mut &[u8],
    message: Value<'a>,
    own: &mut Own<'a>,
) -> Option<()> {
    let mut rest = message.bytes().ok()?;
    let next =
        |rest: &mut &'a [u8], wanted| field(rest).and_then(|(number, value)| (number == wanted).then_some(value));
    loop {
        match *steps.next()? {
            Step::Shared(length) => rest = rest.strip_prefix(shared.split_off(..length)?)?,
            Step::Own(number, part) => own.take(part, next(&mut rest, number)?)?,
            Step::Message(number) => follow(steps, shared, next(&mut rest, number)?, own)?,
            Step::End => return rest.is_empty().then_some(()),
        }
    }
}
