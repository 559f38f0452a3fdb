//! A model of a cluster: nodes, pods, controllers that replace pods, and a scheduler that picks at random.

use std::collections::BTreeMap;

use reseat_proto::{Object, Time, kubernetes::Decoder, marks::TEMPLATE_HASH, v1::Kind};
use serde_json::{Value, json};

pub(super) const REQUEST_ONLY: &str = "descheduler.alpha.kubernetes.io/request-evict-only";
pub(super) const IN_PROGRESS: &str = "descheduler.alpha.kubernetes.io/eviction-in-progress";

pub(super) struct Cluster {
    /// By kind and name. All pods are in one namespace, and a pod's UID is its name.
    pub(super) objects: BTreeMap<(Kind, String), Value>,
    /// Every change so far, and whether it was a deletion.
    pub(super) changes: Vec<(Kind, Object, bool)>,
    /// Whether an evicted pod gets a replacement.
    pub(super) replaces: bool,
    pub(super) rng: fastrand::Rng,
    /// How often a Deployment has lost its last ready pod.
    pub(super) outages: usize,
    /// How many ready pods a ReplicaSet has deleted, which goes round the Eviction API.
    pub(super) bypasses: usize,

    decoder: Decoder,
}

pub(super) fn ready_since(time: Time) -> Value {
    json!({"phase": "Running", "startTime": time.to_string(), "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time.to_string()}]})
}

/// Applies a JSON merge patch.
pub(super) fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *target = patch };
    for (key, change) in changes {
        merge(&mut target[&key], change);
        if target[&key].is_null() {
            target.as_object_mut().unwrap().remove(&key);
        }
    }
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running"
}

impl Cluster {
    /// It has the tainted node `old`, and these others, of 100 cores each.
    pub(super) fn retiring(others: &[&str]) -> Self {
        let mut cluster = Self {
            objects: BTreeMap::new(),
            changes: Vec::new(),
            replaces: true,
            rng: fastrand::Rng::with_seed(1),
            outages: 0,
            bypasses: 0,
            decoder: Decoder::default(),
        };
        for name in others.iter().chain(&["old"]) {
            cluster.node(name, 100);
        }
        cluster.edit(Kind::Node, "old", |node| {
            node["spec"]["taints"] = json!([{"key": "retiring", "effect": "NoSchedule"}])
        });
        cluster
    }

    pub(super) fn node(&mut self, name: &str, cores: u32) {
        let status = json!({"allocatable": {"cpu": cores, "memory": "1Ti", "pods": 10_000}});
        self.put(
            Kind::Node,
            json!({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}, "status": status}),
        );
    }

    /// A ready pod on `old`, of the ReplicaSet `app`.
    pub(super) fn pod(&mut self, name: &str, app: &str, change: impl FnOnce(&mut Value)) {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
        let mut pod = json!({
            "metadata": {"namespace": "shop", "name": name, "uid": name, "labels": {"app": app}, "ownerReferences": [owner]},
            "spec": {"nodeName": "old", "containers": [{"name": "main", "resources": {"requests": {"cpu": "10m"}}}]},
            "status": ready_since(Time::default()),
        });
        change(&mut pod);
        self.put(Kind::Pod, pod);
    }

    /// A Deployment with its ReplicaSet, and one ready pod on each of `nodes`.
    pub(super) fn deployment(&mut self, name: &str, nodes: &[&str]) {
        let (set, spec) = (format!("{name}-abc"), json!({"replicas": nodes.len()}));
        let controller = |name: &str, owners: Value| {
            let metadata = json!({"namespace": "shop", "name": name, "uid": name, "ownerReferences": owners});
            json!({"metadata": metadata, "spec": spec, "status": {"observedGeneration": 1}})
        };
        self.put(Kind::Deployment, controller(name, json!([])));
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": name, "controller": true});
        self.put(Kind::ReplicaSet, controller(&set, json!([owner])));
        for node in nodes {
            let pod = self.replica(&set, Time::default());
            self.edit(Kind::Pod, &pod, |pod| {
                (pod["spec"]["nodeName"], pod["status"]) = (json!(node), ready_since(Time::default()))
            });
        }
    }

    /// Creates a pod of a Deployment's ReplicaSet, which has no node yet.
    fn replica(&mut self, set: &str, now: Time) -> String {
        let name = format!("{set}-{}", self.changes.len());
        self.pod(&name, set, |pod| {
            (pod["metadata"]["labels"][TEMPLATE_HASH], pod["metadata"]["creationTimestamp"]) =
                (json!("abc"), json!(now.to_string()));
            (pod["spec"]["nodeName"], pod["status"]) = (Value::Null, json!({"phase": "Pending"}));
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(10);
        });
        name
    }

    pub(super) fn pods_of(&self, set: &str) -> impl Iterator<Item = &Value> {
        self.all(Kind::Pod).filter(move |pod| pod["metadata"]["labels"]["app"] == set)
    }

    /// Each ReplicaSet adopts and releases pods by their label, and then creates or deletes some. Returns the new ones.
    pub(super) fn run_replica_sets(&mut self, now: Time) -> Vec<String> {
        let mut created = Vec::new();
        for set in Vec::from_iter(self.all(Kind::ReplicaSet).cloned()) {
            let (name, wanted) =
                (set["metadata"]["name"].as_str().unwrap(), set["spec"]["replicas"].as_u64().unwrap() as usize);
            let mut own = Vec::new();
            for pod in Vec::from_iter(self.pods_of(name).cloned()) {
                let (pod_name, is_own) =
                    (pod["metadata"]["name"].as_str().unwrap(), !pod["metadata"]["labels"][TEMPLATE_HASH].is_null());
                let mut owners = pod["metadata"]["ownerReferences"].as_array().unwrap().clone();
                owners.retain(|owner| owner["kind"] != "ReplicaSet");
                if is_own {
                    owners.push(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true}));
                    own.push((!is_ready(&pod), pod_name.to_owned()));
                }
                self.edit(Kind::Pod, pod_name, |pod| pod["metadata"]["ownerReferences"] = json!(owners));
            }
            own.sort();
            for (is_unready, surplus) in own.iter().skip(wanted) {
                self.bypasses += usize::from(!is_unready);
                self.delete(surplus, now);
            }
            created.extend((own.len()..wanted).map(|_| self.replica(name, now)));
        }
        created
    }

    /// Workloads of one pod each, named `p0000` and so on.
    pub(super) fn with_singles(mut self, count: usize) -> Self {
        for name in (0..count).map(|n| format!("p{n:04}")) {
            self.pod(&name, &name, |_| {});
        }
        self
    }

    pub(super) fn decode(&mut self, kind: Kind, json: &Value) -> Object {
        self.decoder.decode(kind, json.to_string().as_bytes()).unwrap().0.object.unwrap()
    }

    pub(super) fn put(&mut self, kind: Kind, json: Value) {
        let object = self.decode(kind, &json);
        self.changes.push((kind, object, false));
        self.objects.insert((kind, json["metadata"]["name"].as_str().unwrap().into()), json);
    }

    pub(super) fn get(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.objects.get(&(kind, name.into()))
    }

    pub(super) fn edit(&mut self, kind: Kind, name: &str, change: impl FnOnce(&mut Value)) {
        if let Some(mut json) = self.get(kind, name).cloned() {
            change(&mut json);
            self.put(kind, json);
        }
    }

    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((of, _), _)| *of == kind).map(|(_, json)| json)
    }

    pub(super) fn pods_on(&self, node: &str) -> usize {
        self.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"] == node).count()
    }

    /// Deletes a pod. Returns the name of its replacement, which has no node yet.
    pub(super) fn delete(&mut self, name: &str, now: Time) -> Option<String> {
        let mut pod = self.objects.remove(&(Kind::Pod, name.into()))?;
        let object = self.decode(Kind::Pod, &pod);
        self.changes.push((Kind::Pod, object, true));
        if let Some(set) =
            pod["metadata"]["labels"]["app"].as_str().filter(|set| self.get(Kind::ReplicaSet, set).is_some())
        {
            self.outages += usize::from(is_ready(&pod) && !self.pods_of(set).any(is_ready));
            return None;
        } else if !self.replaces {
            return None;
        }
        let name = format!("{name}+");
        (pod["metadata"]["name"], pod["metadata"]["uid"]) = (json!(name), json!(name));
        (pod["metadata"]["creationTimestamp"], pod["metadata"]["annotations"]) = (json!(now.to_string()), Value::Null);
        (pod["spec"]["nodeName"], pod["status"]) = (Value::Null, json!({"phase": "Pending"}));
        self.put(Kind::Pod, pod);
        Some(name)
    }

    /// Binds a pod to any untainted node that its selector allows, and starts it. It takes no heed of room.
    pub(super) fn schedule(&mut self, name: &str, now: Time) {
        let Some(selector) = self.get(Kind::Pod, name).map(|pod| pod["spec"]["nodeSelector"].clone()) else { return };
        let is_selected = |node: &Value| {
            selector.as_object().into_iter().flatten().all(|(key, value)| node["metadata"]["labels"][key] == *value)
        };
        let is_open = |node: &&Value| is_selected(node) && node["spec"]["taints"].as_array().is_none_or(Vec::is_empty);
        let open: Vec<_> = self.all(Kind::Node).filter(is_open).map(|node| node["metadata"]["name"].clone()).collect();
        if let Some(node) = self.rng.choice(open) {
            self.edit(Kind::Pod, name, |pod| (pod["spec"]["nodeName"], pod["status"]) = (node, ready_since(now)));
        }
    }
}
