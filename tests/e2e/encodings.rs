//! Pods are listed in protobuf and watched in JSON, so the two must read alike.

use reqwest::Method;
use reseat_proto::{
    Snapshot,
    kubernetes::{Decoder, Dump, PodListReader},
};

use crate::support::*;

/// Between them they set every field that is read, each to something that is not its default.
fn elaborate_pods(plane: &Plane) {
    let admin = &plane.admin;
    admin.create(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "meek"},
        "value": -5, "preemptionPolicy": "Never"}));
    admin.create(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"},
        "handler": "vm", "overhead": {"podFixed": {"cpu": "7m"}}}));
    let (required, preferred) =
        ("requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution");
    let test = |key| json!([{"key": key, "operator": "In", "values": ["a"]}]);
    let selector = json!({"matchLabels": {"app": "web", "empty": ""}, "matchExpressions": test("tier")});
    let nodes = json!({"matchExpressions": test("pool"), "matchFields": test("metadata.name")});
    let pods = |key| {
        let term = json!({"labelSelector": selector, "namespaces": ["x"], "namespaceSelector": {}, "topologyKey": key});
        json!({required: [term], preferred: [{"weight": 9, "podAffinityTerm": term}]})
    };
    let resources =
        json!({"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "2Gi", "a.example/gpu": 1}});
    let port = json!({"containerPort": 80, "hostPort": 81, "protocol": "UDP", "hostIP": "127.0.0.1"});
    let spec = json!({
        "nodeName": "a", "schedulerName": "batch", "priorityClassName": "meek", "runtimeClassName": "heavy",
        "nodeSelector": {"pool": "a"}, "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}],
        "containers": [{"name": "main", "image": "app:1", "resources": resources, "ports": [port]}],
        "initContainers": [{"name": "mesh", "image": "mesh:1", "restartPolicy": "Always"}],
        "tolerations": [{"key": "k", "operator": "Equal", "value": "v", "effect": "NoSchedule"}],
        "affinity": {
            "nodeAffinity": {required: {"nodeSelectorTerms": [nodes]}, preferred: [{"weight": 3, "preference": nodes}]},
            "podAffinity": pods(ZONE), "podAntiAffinity": pods(HOSTNAME),
        },
        "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector, "minDomains": 3, "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor",
            "matchLabelKeys": ["hash"]}],
        "volumes": [
            {"name": "a", "emptyDir": {}},
            {"name": "b", "hostPath": {"path": "/b"}},
            {"name": "c", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "d", "gcePersistentDisk": {"pdName": "d", "readOnly": true}},
            {"name": "e", "awsElasticBlockStore": {"volumeID": "e"}},
            {"name": "f", "iscsi": {"targetPortal": "f:1", "iqn": "iqn.2001-04.com.example:f", "lun": 0, "readOnly": true}},
            {"name": "g", "rbd": {"monitors": ["m"], "image": "g", "pool": "p", "readOnly": true}},
        ],
    });
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    let metadata = json!({"annotations": {"reseat.io/note": "é\"\n", "unread": "x"}, "ownerReferences": [owner]});
    admin.create(merged(pod("bound", "web", spec), json!({"metadata": metadata})));
    let state = |name, state| json!([{"name": name, "image": "i", "imageID": "", "ready": false, "restartCount": 2, "state": state}]);
    let mut status = json!({
        "phase": "Running", "reason": "Odd", "startTime": "2026-01-02T03:04:05Z",
        "conditions": [{"type": "Ready", "status": "False", "reason": "Slow", "lastTransitionTime": now()}, {"type": "Untimed", "status": "True"}],
        "containerStatuses": state("main", json!({"waiting": {"reason": "CrashLoopBackOff"}})),
        "initContainerStatuses": state("mesh", json!({"terminated": {"reason": "Error", "exitCode": -1}})),
        "ephemeralContainerStatuses": state("debug", json!({"running": {}})),
    });
    status["containerStatuses"][0]["resources"] = json!({"requests": {"cpu": "300m"}});
    status["containerStatuses"][0]["allocatedResources"] = json!({"memory": "1500Mi"});
    admin.patch(&format!("{}/status", pod_path("bound")), json!({"status": status}));
    admin.call(Method::DELETE, &pod_path("bound"), &json!({"gracePeriodSeconds": 600})).unwrap();

    let containers = json!([{"name": "main", "image": "app:1", "ports": [{"containerPort": 53}]}]);
    let spec = json!({"containers": containers, "hostNetwork": true, "schedulingGates": [{"name": "wait"}],
        "resources": {"requests": {"cpu": "2"}}});
    admin.create(pod("gated", "web", spec));
    admin.create(pod("nominated", "web", json!({})));
    admin.patch(&format!("{}/status", pod_path("nominated")), json!({"status": {"nominatedNodeName": "a"}}));
}

fn listed(plane: &Plane, accept: &str) -> Vec<u8> {
    plane.admin.request(Method::GET, "/api/v1/pods").header("accept", accept).send().unwrap().bytes().unwrap().into()
}

/// The pods, and the defects.
fn read(list: &[u8], chunk: usize) -> Result<(Snapshot, Vec<String>), String> {
    let (mut reader, mut decoder) = (PodListReader::default(), Decoder::default());
    let (mut snapshot, mut defects) = (Snapshot::default(), Vec::new());
    for bytes in list.chunks(chunk) {
        let fed = reader.feed(bytes, &mut decoder, |decoded| {
            snapshot.push(decoded.object.unwrap());
            defects.extend(decoded.defect.map(|defect| defect.to_string()));
        });
        fed.map_err(|error| error.to_string())?;
    }
    assert!(reader.finish().map_err(|error| error.to_string())?.parse::<u64>().is_ok());
    Ok((snapshot, defects))
}

#[test]
fn protobuf_gives_the_pods_that_json_does_and_a_damaged_list_gives_none() {
    let plane = Plane::without_kubelet();
    elaborate_pods(&plane);
    let (mut dump, list) = (Dump::default(), listed(&plane, PodListReader::MEDIA_TYPE));
    dump.read_json(listed(&plane, "application/json").as_slice()).unwrap();
    let expected = dump.finish().pods;
    assert!(expected.len() == 3 && expected[0].template.held.is_some() && expected[0].state.terminating);
    for chunk in [1, 7, 1000, list.len()] {
        assert_eq!(read(&list, chunk).unwrap().0.pods, expected);
    }

    // The envelope's last two fields follow the list, and are empty.
    for length in 0..list.len() - 4 {
        assert!(read(&list[..length], 4096).is_err(), "{length}");
    }

    plane.admin.create(pod("vast", "web", json!({"nodeName": "b", "containers": [{"name": "main", "image": "i", "resources": {"requests": {"cpu": "1e30"}}}]})));
    let (snapshot, defects) = read(&listed(&plane, PodListReader::MEDIA_TYPE), 4096).unwrap();
    let vast = &snapshot.pods[3];
    assert_eq!((&*vast.node, vast.labels.get("app"), vast.state.defect.is_empty()), ("b", Some("web"), false));
    assert!(
        defects.len() == 1 && defects[0].starts_with("Pod shop/vast: spec.containers[0].resources.requests: cpu "),
        "{defects:?}"
    );
}

#[test]
fn pods_are_read_from_a_server_that_answers_only_in_json() {
    let plane = retiring_plane();
    singles(&plane, "a");
    let (proxy, pods) = (Proxy::start(&plane), plane.admin.get("/api/v1/pods").unwrap());
    proxy.rule(move |seen| match seen.reads("pods") && !seen.path.contains("watch=") {
        true => Fault::Answer(200, pods.clone(), 0),
        false => Fault::None,
    });
    Actuator::start_as(&plane, &proxy.kubeconfig, &untainting(""), &[]).finish().succeeds();
    assert_eq!(proxy.asked(), ["a-0"]);
}
