//! Recognises a replica of a recent pod in a list, so that what they share is decoded once.
//!
//! A list is sorted by name, which puts replicas side by side. Two pods share everything but their names, nodes
//! and times if they are equal in all other fields that are read. The table in [`super::numbers`] says which those are.

use std::sync::{Arc, LazyLock};

use super::wire::{Field, Merge, Value, field};
use crate::{
    Pod, Time,
    kubernetes::{
        fields::{Outline, Stamp, Text},
        interner::Interners,
        pod::{Spec, Status, Volume, bears_on_evictions},
    },
};

/// A workload's pods come in a few states, such as with and without restarts.
const MODELS: usize = 4;

/// A field in which replicas differ.
#[derive(Debug, Clone, Copy)]
enum Part {
    Name,
    Uid,
    Node,
    Created,
    Started,
    Transition,
}

/// How one field of two pods is compared.
#[derive(Debug, Clone)]
enum Rule {
    Unread,
    Equal,
    Own(Part),
    /// By the numbers of its fields. If none of them is a replica's own, equal bytes are enough.
    Message {
        rules: Vec<Rule>,
        has_own: bool,
    },
    /// Most annotations are dropped unread.
    Annotation,
    /// A volume of a service account's token has a random name. With the rule for all but the name.
    Volume(Box<Rule>),
}

static POD: LazyLock<Rule> = LazyLock::new(|| Rule::of_message("", &Outline::<Spec<'_>, Status<'_>>::fields()));

impl Rule {
    fn of_message(path: &str, fields: &[Field]) -> Self {
        let mut rules = vec![Self::Unread; fields.iter().map(|field| field.number as usize + 1).max().unwrap_or(0)];
        for Field { number, name, fields } in fields {
            rules[*number as usize] = match format!("{path}.{name}").as_str() {
                ".metadata.name" => Self::Own(Part::Name),
                ".metadata.uid" => Self::Own(Part::Uid),
                ".metadata.creation_timestamp" => Self::Own(Part::Created),
                ".metadata.annotations" => Self::Annotation,
                ".spec.node_name" => Self::Own(Part::Node),
                ".spec.volumes.name" => Self::Unread,
                path @ ".spec.volumes" => Self::Volume(Box::new(Self::of_message(path, fields))),
                ".status.start_time" => Self::Own(Part::Started),
                ".status.conditions.last_transition_time" => Self::Own(Part::Transition),
                _ if fields.is_empty() => Self::Equal,
                path => Self::of_message(path, fields),
            };
        }
        let has_own = rules.iter().any(|rule| matches!(rule, Self::Own(_) | Self::Message { has_own: true, .. }));
        Self::Message { rules, has_own }
    }

    /// `None` if the two differ. What is the item's own goes into `own`.
    fn compare<'a>(&self, model: Value<'_>, item: Value<'a>, own: &mut Own<'a>) -> Option<()> {
        match self {
            Self::Own(part) => own.take(*part, model, item),
            Self::Message { rules, has_own } if *has_own || model != item => {
                let (mut model, mut item) = (model.bytes().ok()?, item.bytes().ok()?);
                loop {
                    match (next_read(&mut model, rules)?, next_read(&mut item, rules)?) {
                        (None, None) => return Some(()),
                        (Some((number, theirs)), Some((same, ours))) if number == same => {
                            rules[number].compare(theirs, ours, own)?
                        }
                        _ => return None,
                    }
                }
            }
            _ if model == item => Some(()),
            Self::Annotation => (is_dropped(model) && is_dropped(item)).then_some(()),
            Self::Volume(rest) if has_unread_name(item) => rest.compare(model, item, own),
            _ => None,
        }
    }
}

/// Takes the next field that is read off the front, if there is one. The outer `None` is for malformed bytes.
fn next_read<'a>(bytes: &mut &'a [u8], rules: &[Rule]) -> Option<Option<(usize, Value<'a>)>> {
    while !bytes.is_empty() {
        let (number, value) = field(bytes)?;
        if !matches!(rules.get(number as usize), None | Some(Rule::Unread)) {
            return Some(Some((number as usize, value)));
        }
    }
    Some(None)
}

fn is_dropped(annotation: Value<'_>) -> bool {
    let mut entry = <(Text<'_>, Text<'_>)>::default();
    entry.merge(annotation).is_ok() && !bears_on_evictions(&entry.0)
}

fn has_unread_name(value: Value<'_>) -> bool {
    let mut volume = Volume::default();
    volume.merge(value).is_ok() && !volume.is_known_by_name()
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
    fn take(&mut self, part: Part, model: Value<'_>, item: Value<'a>) -> Option<()> {
        match part {
            Part::Name => self.name.merge(item).ok(),
            Part::Uid => self.uid.merge(item).ok(),
            Part::Node => self.node.merge(item).ok(),
            Part::Created => self.created.merge(item).ok(),
            Part::Started => self.started.merge(item).ok(),
            Part::Transition => {
                let (mut theirs, mut ours) = (Stamp::default(), Stamp::default());
                theirs.merge(model).and(ours.merge(item)).ok()?;
                self.transitions.extend(ours.0);
                (theirs.0.is_some() == ours.0.is_some()).then_some(())
            }
        }
    }
}

/// The pods that were last decoded in full, with their bytes, most recently used first.
#[derive(Debug, Default)]
pub(super) struct Models(Vec<(Vec<u8>, Arc<Pod>)>);

impl Models {
    pub(super) fn replicate(&mut self, item: Value<'_>, interners: &mut Interners) -> Option<Pod> {
        let (at, own) = self.0.iter().enumerate().find_map(|(at, (bytes, model))| {
            let mut own = Own::default();
            POD.compare(Value::Bytes(bytes), item, &mut own)?;
            // If a condition repeats its time, only the last counts.
            (own.transitions.len() == model.transitions.len()).then_some((at, own))
        })?;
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
    pub(super) fn add(&mut self, item: &[u8], pod: &Arc<Pod>) {
        self.0.truncate(MODELS - 1);
        self.0.insert(0, (item.into(), pod.clone()));
    }
}
