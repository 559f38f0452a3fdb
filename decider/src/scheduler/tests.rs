use reseat_proto::v1::{History, Kind};
use serde_json::Value;

use crate::{Context, testing::*};

const ARCH: &str = "kubernetes.io/arch";

fn aging() -> PolicyText {
    policy("PodLifeTime", "{maxPodLifeTimeSeconds: 90000}").landing()
}

fn candidates(cluster: &Cluster) -> Vec<String> {
    cluster.plan(aging()).evictions[0].landing.as_ref().unwrap().candidates.clone()
}

fn kept(cluster: Cluster) -> Option<Cause> {
    cluster.plan(untainting().landing()).kept("web")
}

/// The claim `data`, and the volume that it is bound to.
fn with_disk(cluster: Cluster, mode: &str) -> Cluster {
    let claim = json!({"kind": "PersistentVolumeClaim", "metadata": {"namespace": "apps", "name": "data"}, "spec": {"volumeName": "disk", "accessModes": [mode]}});
    cluster.with(claim).with(json!({"kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": {"csi": {"driver": "ebs.csi.aws.com"}}}))
}

fn limit(node: &str, count: i32) -> Value {
    json!({"kind": "CSINode", "metadata": {"name": node}, "spec": {"drivers": [{"name": "ebs.csi.aws.com", "allocatable": {"count": count}}]}})
}

#[test]
fn a_large_image_draws_the_replacement_back() {
    let with_image = |name, mebibytes| {
        cluster([
            node("a")
                .image(name, mebibytes)
                .pods([pod("web").age(99_000).cpu(500).set("/spec/containers/0/image", json!("registry:5000/app"))]),
            node("b"),
        ])
    };
    assert_eq!(candidates(&with_image("registry:5000/app:latest", 900)), ["a"]);
    assert_eq!(candidates(&with_image("registry:5000/app:latest", 40)), ["a", "b"]);
    assert_eq!(candidates(&with_image("another:latest", 900)), ["a", "b"]);
}

#[test]
fn the_servers_version_chooses_the_balance_formula_and_without_it_both_count() {
    let sized = |name, cpu: &str, memory: &str| {
        pod(name).set("/spec/containers/0/resources/requests", json!({"cpu": cpu, "memory": memory}))
    };
    let nodes = [
        node("even").pods([sized("x", "2", "8G")]),
        node("lopsided").pods([sized("y", "0", "18G")]),
        node("own").cordoned().pods([sized("web", "1", "0").age(99_000)]),
    ];
    let at = |minor| {
        let mut snapshot = cluster(nodes.clone()).snapshot();
        snapshot.kubernetes_minor = minor;
        crate::plan(&snapshot, &aging().parse(), NOON, &Context::default(), &())
            .unwrap()
            .evictions
            .remove(0)
            .landing
            .unwrap()
            .candidates
    };
    assert_eq!([at(35), at(36)], [["even"], ["lopsided"]]);
    assert_eq!(candidates(&cluster(nodes)), ["even", "lopsided"]);
}

#[test]
fn a_resized_pod_comes_back_at_its_templates_size_and_with_its_sidecar() {
    let sidecar = json!({"name": "proxy", "resources": {"requests": {"cpu": "1"}}});
    let template =
        json!({"template": {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}}});
    let beside =
        |cores| retiring([pod("web").cpu(500).add("/spec/containers", sidecar.clone())], [node("new").cpu(cores)]);
    assert_eq!(kept(beside(2)), None);
    assert_eq!(
        [2, 3].map(|cores| kept(beside(cores).owner("ReplicaSet", "web", template.clone()))),
        [Some(Cause::WouldBePending), None]
    );
}

#[test]
fn a_pod_that_tolerates_everything_could_be_bound_to_a_dead_node() {
    let beside_dead = |pod: Pod| {
        cluster([node("a").pods([pod.age(99_000).cpu(1000)]), node("b"), node("dead").unready()])
            .plan(aging())
            .kept("web")
    };
    assert_eq!([pod("web"), pod("web").tolerating("")].map(beside_dead), [None, Some(Cause::WouldNotRun)]);
}

#[test]
fn another_platform_is_a_landing_only_if_the_pod_names_it_or_a_replica_runs_there() {
    let moving = |web: Pod, there: Vec<Pod>| {
        let old = node("old").label(ARCH, "amd64").taint("retiring", "NoSchedule").pods([web]);
        kept(cluster([old, node("new").label(ARCH, "arm64").pods(there)]))
    };
    assert_eq!(moving(pod("web"), vec![pod("other")]), Some(Cause::WouldNotRun));
    assert_eq!(moving(pod("web"), vec![pod("twin").app("web").unready()]), Some(Cause::WouldNotRun));
    assert_eq!(moving(pod("web"), vec![pod("twin").app("web")]), None);
    assert_eq!(moving(pod("web").requiring(ARCH, "arm64"), vec![]), None);
}

#[test]
fn a_disk_for_one_node_stays_with_the_other_pod_that_mounts_it() {
    let shared = |mode, other: Pod| {
        kept(with_disk(retiring([pod("web").claim("data"), other.claim("data")], [node("new")]), mode))
    };
    assert_eq!(shared("ReadWriteOnce", pod("backup")), Some(Cause::WouldNotRun));
    assert_eq!(shared("ReadWriteMany", pod("backup")), None);
    assert_eq!(shared("ReadWriteOnce", pod("backup").phase("Succeeded")), None);
}

#[test]
fn an_ephemeral_volume_obeys_its_classs_topology_and_counts_against_the_limit() {
    let web =
        pod("web").add("/spec/volumes", json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}));
    let class = json!({
    "kind": "StorageClass", "metadata": {"name": "fast", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": "kubernetes.io/aws-ebs", "volumeBindingMode": "WaitForFirstConsumer",
    "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}],
    });
    let towards = |zone, count| {
        kept(retiring([web.clone()], [node("new").zone(zone)]).with(class.clone()).with(limit("new", count)))
    };
    assert_eq!(
        [towards("a", 1), towards("b", 1), towards("a", 0)],
        [None, Some(Cause::WouldBePending), Some(Cause::WouldBePending)]
    );
}

#[test]
fn in_tree_disks_count_against_the_limit_and_a_withheld_limit_keeps_the_pod() {
    let inline =
        pod("legacy").add("/spec/volumes", json!({"name": "old", "awsElasticBlockStore": {"volumeID": "vol-1"}}));
    let cluster =
        with_disk(retiring([pod("web").claim("data"), pod("plain")], [node("new").pods([inline])]), "ReadWriteOnce");
    assert_eq!(
        [1, 2].map(|count| kept(cluster.clone().with(limit("new", count)))),
        [Some(Cause::WouldBePending), None]
    );

    let mut snapshot = cluster.snapshot();
    snapshot.withheld_kinds.insert(Kind::CsiNode);
    let plan = Plan(crate::plan(&snapshot, &untainting().landing().parse(), NOON, &Context::default(), &()).unwrap());
    assert_eq!((plan.evicted(), plan.kept("web")), (vec!["plain".into()], Some(Cause::Unpredictable)));
}

#[test]
fn any_strategys_pod_may_wait_for_its_own_place_unless_its_term_selects_namespaces() {
    let in_zone = |web: Pod| {
        kept(cluster([node("old").zone("z").taint("retiring", "NoSchedule").pods([web]), node("spare").zone("z")]))
    };
    let web = pod("web").avoiding("web", ZONE);
    let path = "/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/0/namespaceSelector";
    assert_eq!([web.clone(), web.set(path, json!({}))].map(in_zone), [None, Some(Cause::WouldBePending)]);
}

#[test]
fn another_scheduler_is_predicted_once_its_scoring_is_known() {
    let landing = |scheduler: &str, schedulers: &str| {
        let web = pod("web").cpu(500).set("/spec/schedulerName", json!(scheduler));
        let cluster = retiring([web], [node("empty"), node("full").pods([pod("base").cpu(6000)])]);
        let plan = cluster
            .plan(untainting().with(&format!("reseat: {{landing: {{require: true, schedulers: {schedulers}}}}}")));
        plan.landings().first().map(|(_, node)| node.to_string())
    };
    assert_eq!(landing("custom", "{}"), None);
    assert_eq!(landing("custom", "{custom: LeastAllocated}").unwrap(), "empty");
    assert_eq!(landing("gke.io/optimize-utilization-scheduler", "{}").unwrap(), "full");
}

#[test]
fn a_migration_never_lands_on_its_own_node() {
    let vm = pod("vm").age(99_000).cpu(100).annotation("descheduler.alpha.kubernetes.io/request-evict-only", "");
    let cluster = cluster([node("own").pods([vm]), node("busy").pods([pod("base").cpu(6000)])]);
    assert_eq!(cluster.plan(aging()).landings(), [("vm", "busy")]);
    let as_any_pod =
        Context { history: History { ignore_background: true, ..History::default() }, ..Context::default() };
    assert_eq!(cluster.plan_with(aging(), NOON, &as_any_pod).landings(), [("vm", "own")]);
}
