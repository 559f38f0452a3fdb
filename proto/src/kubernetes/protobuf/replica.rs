//! Recognises a replica of the pod before it in a list, so that what they share is decoded once.
//!
//! A list is sorted by name, which puts replicas side by side. Two pods share everything but their
//! names, nodes and times if their bytes are equal without those, and without the fields named here
//! that nothing reads. Any other field counts, so one that is overlooked costs only speed.

use super::wire::{Merge, Outcome, Value, field, read};
use crate::{
    Pod, Time,
    kubernetes::{
        fields::{Stamp, Text},
        interner::Interners,
        pod::{Volume, bears_on_evictions},
    },
};

/// A pod's bytes without what sets replicas apart.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Gist(Vec<u8>);

/// What sets replicas apart.
#[derive(Default)]
pub(super) struct Own<'a> {
    name: Text<'a>,
    uid: Text<'a>,
    node: Text<'a>,
    created: Stamp,
    started: Stamp,
    transitions: Vec<Time>,
}

impl Own<'_> {
    pub(super) fn as_replica_of(&self, pod: &Pod, interners: &mut Interners) -> Pod {
        Pod {
            name: (*self.name).into(),
            uid: (*self.uid).into(),
            namespace: pod.namespace.clone(),
            node: interners.names.intern(&self.node),
            labels: pod.labels.clone(),
            template: pod.template.clone(),
            node_rules: pod.node_rules.clone(),
            state: pod.state.clone(),
            created: self.created.0,
            started: self.started.0,
            transitions: self.transitions.as_slice().into(),
            claims: pod.claims.clone(),
        }
    }
}

impl Gist {
    /// Makes this the gist of `pod`, and returns the rest.
    pub(super) fn extract<'a>(&mut self, pod: Value<'a>) -> Outcome<Own<'a>> {
        let mut own = Own::default();
        self.0.clear();
        self.sift(pod, [1, 2, 3], |gist, number, part| match number {
            1 => gist.metadata(part, &mut own),
            2 => gist.spec(part, &mut own),
            _ => gist.status(part, &mut own),
        })?;
        Ok(own)
    }

    fn metadata<'a>(&mut self, metadata: Value<'a>, own: &mut Own<'a>) -> Outcome {
        self.sift(metadata, [1, 5, 6, 8, 12, 17], |gist, number, value| match number {
            1 => own.name.merge(value),
            5 => own.uid.merge(value),
            8 => own.created.merge(value),
            12 => {
                let mut annotation = <(Text<'a>, Text<'a>)>::default();
                annotation.merge(value)?;
                gist.add(if bears_on_evictions(&annotation.0) { value.bytes()? } else { &[] })
            }
            // resourceVersion, managedFields
            _ => Ok(()),
        })
    }

    fn spec<'a>(&mut self, spec: Value<'a>, own: &mut Own<'a>) -> Outcome {
        self.sift(spec, [1, 2, 10, 16, 20], |gist, number, value| match number {
            // A volume of a service account's token has a random name. Only an emptyDir's is read.
            1 => {
                let mut volume = Volume::default();
                read!(value => volume { 1 name, 2 _ { 2 empty_dir } })?;
                gist.add(if volume.empty_dir.is_some() { volume.name.as_bytes() } else { &[] })?;
                gist.without(value, [1])
            }
            // Containers, without volumeMounts
            2 | 20 => gist.without(value, [9]),
            10 => own.node.merge(value),
            // hostname
            _ => Ok(()),
        })
    }

    fn status<'a>(&mut self, status: Value<'a>, own: &mut Own<'a>) -> Outcome {
        self.sift(status, [2, 5, 6, 7, 8, 10, 12, 16], |gist, number, value| match number {
            2 => {
                let mut transition = Stamp::default();
                gist.sift(value, [4], |_, _, time| transition.merge(time))?;
                own.transitions.extend(transition.0);
                gist.add(&[transition.0.is_some().into()])
            }
            7 => own.started.merge(value),
            // Container statuses, without state.running, lastState, containerID and volumeMounts
            8 | 10 => gist.sift(value, [2, 3, 8, 12], |gist, number, value| match number {
                2 => gist.without(value, [2]),
                _ => Ok(()),
            }),
            // hostIP, podIP, podIPs, hostIPs
            _ => Ok(()),
        })
    }

    fn without<const N: usize>(&mut self, message: Value<'_>, unread: [u32; N]) -> Outcome {
        self.sift(message, unread, |_, _, _| Ok(()))
    }

    /// Adds a message, but for the fields with these `numbers`, which are passed on.
    fn sift<'a, const N: usize>(
        &mut self,
        message: Value<'a>,
        numbers: [u32; N],
        mut apart: impl FnMut(&mut Self, u32, Value<'a>) -> Outcome,
    ) -> Outcome {
        let mut rest = message.bytes()?;
        let mut run = rest;
        while !rest.is_empty() {
            let length = run.len() - rest.len();
            let (number, value) = field(&mut rest).ok_or("the protobuf is malformed")?;
            if numbers.contains(&number) {
                self.add(&run[..length])?;
                self.0.push(number as u8);
                apart(self, number, value)?;
                run = rest;
            }
        }
        self.add(run)?;
        self.0.push(0);
        Ok(())
    }

    /// With their length, so that different pods cannot run together into one gist.
    fn add(&mut self, bytes: &[u8]) -> Outcome {
        self.0.extend_from_slice(&u32::try_from(bytes.len()).map_err(|_| "it is too long")?.to_le_bytes());
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}
