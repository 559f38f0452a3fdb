//! The objects of one kind, sorted by namespace and name. Dumps that overlap repeat objects, so
//! each is kept once.

use std::sync::Arc;

use reseat_proto::{Named, v1::Kind};

use crate::error::PlanError;

pub(crate) struct Sorted<'a, T>(pub(super) Vec<&'a T>);

fn key<'a, T: Named>(object: &&'a T) -> (&'a str, &'a str) {
    (object.namespace(), object.name())
}

impl<'a, T: Named + PartialEq> Sorted<'a, T> {
    /// Two objects of one name that differ leave no way to tell which is true.
    pub(super) fn new(kind: Kind, objects: &'a [Arc<T>]) -> Result<Self, PlanError> {
        match Self::sort(objects) {
            (sorted, None) => Ok(sorted),
            (_, Some(object)) => {
                let name = [object.namespace(), object.name()].join("/");
                Err(PlanError::Contradiction { kind, name: name.trim_start_matches('/').into() })
            }
        }
    }

    /// For a kind that a plan can do without: objects that contradict each other are left out.
    pub(super) fn without_contradictions(objects: &'a [Arc<T>]) -> Self {
        Self::sort(objects).0
    }

    /// The objects that nothing contradicts, and the first of the others.
    fn sort(objects: &'a [Arc<T>]) -> (Self, Option<&'a T>) {
        let mut all: Vec<&T> = objects.iter().map(|object| &**object).collect();
        if all.is_sorted_by(|a, b| key(a) < key(b)) {
            return (Self(all), None);
        }
        all.sort_unstable_by_key(key);
        let (mut agreed, mut contradicted) = (Vec::new(), None);
        for copies in all.chunk_by(|a, b| key(a) == key(b)) {
            if copies[1..].iter().all(|copy| *copy == copies[0]) {
                agreed.push(copies[0]);
            } else {
                contradicted.get_or_insert(copies[0]);
            }
        }
        (Self(agreed), contradicted)
    }

    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&'a T> {
        let found = self.0.binary_search_by(|object| key(object).cmp(&(namespace, name)));
        found.ok().map(|at| self.0[at])
    }

    pub(crate) fn starting_with(&self, namespace: &str, prefix: &str) -> Vec<&'a T> {
        let from = self.0[self.0.partition_point(|object| key(object) < (namespace, prefix))..].iter().copied();
        from.take_while(|object| object.namespace() == namespace && object.name().starts_with(prefix)).collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'a T> {
        self.0.iter().copied()
    }
}
