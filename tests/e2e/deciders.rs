//! Deciders that scale out, fail, lie, and are sent what no client should send.

use prost::Message;
use reseat_proto::{
    Time,
    v1::{
        self,
        decider_client::DeciderClient,
        decider_server::{Decider, DeciderServer},
        plan_request::Cluster,
    },
};
use tonic::{Code, Request, Response, Status, codec::CompressionEncoding, transport::Channel};
use tonic_types::StatusExt;

use crate::support::*;

pub(crate) async fn connect(address: &str) -> Channel {
    Channel::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap()
}

struct Replica {
    process: Process,
    address: String,
    metrics: String,
}

impl Replica {
    fn start(flags: &[&str]) -> Self {
        let metrics = format!("127.0.0.1:{}", free_port());
        let process =
            Process::ours("reseat-decider", &[&["--listen=127.0.0.1:0", "--metrics-listen", &metrics], flags].concat());
        Self { address: process.address(""), process, metrics }
    }

    fn metric(&self, series: &str) -> f64 {
        sum_of(&http_client().get(format!("http://{}/metrics", self.metrics)).send().unwrap().text().unwrap(), series)
    }
}

fn request(policy: &str, cluster: Cluster) -> v1::PlanRequest {
    v1::PlanRequest {
        policy: policy.into(),
        cluster: Some(cluster),
        now: Some(Time::default().into()),
        ..Default::default()
    }
}

/// One that takes a debug build seconds: thousands of landings, each among thousands of nodes.
fn slow_request(pods: usize) -> v1::PlanRequest {
    let nodes = (0..2000).map(|n| merged(node(&format!("n{n}"), 64), if n == 0 { retiring() } else { json!({}) }));
    let owned =
        |n| json!({"metadata": {"uid": format!("u{n}"), "ownerReferences": [{"kind": "ReplicaSet", "name": "web"}]}});
    let pods = (0..pods).map(|n| merged(pod(&format!("p{n}"), "web", json!({"nodeName": "n0"})), owned(n)));
    request(
        &untainting("reseat: {landing: {require: true}}"),
        Cluster::KubernetesJson(json!({"items": nodes.chain(pods).collect::<Vec<_>>()}).to_string().into()),
    )
}

#[test]
fn calls_are_balanced_and_killing_one_of_three_mid_call_loses_no_cycle() {
    let plane = retiring_plane();
    let [victim, second, third] = [(); 3].map(|()| Replica::start(&[]));
    let actuator = Actuator::start(
        &plane,
        &untainting(""),
        &[OFTEN, "--decider", &[&victim, &second, &third].map(|one| &*one.address).join(",")],
    );
    wait_until("each to have planned", || {
        [&victim, &second, &third].iter().all(|one| one.metric(r#"reseat_decider_calls_total{code="Ok""#) >= 2.0)
    });

    victim.process.signal(Signal::STOP);
    wait_until("a call to hang on it", || {
        let before = actuator.count("cycle done");
        std::thread::sleep(Duration::from_secs(1));
        actuator.count("cycle done") == before
    });
    drop(victim);
    singles(&plane, "a");
    actuator.wait_for_cycles(6);
    assert_eq!((actuator.metric("reseat_cycle_failures_total"), plane.admin.pods_on("old").len()), (0.0, 0));
}

#[test]
fn sheds_load_stops_work_for_a_caller_that_has_left_and_drains_on_sigterm() {
    let (decider, runtime) = (Replica::start(&["--max-concurrent=1"]), runtime());
    let client = runtime.block_on(connect(&decider.address));
    let start = |pods| {
        let (mut client, request) =
            (DeciderClient::new(client.clone()).max_decoding_message_size(usize::MAX), slow_request(pods));
        let call = runtime.spawn(async move { client.plan(request).await });
        wait_until("the call to arrive", || decider.metric("reseat_decider_calls_in_flight") == 1.0);
        call
    };
    let validate =
        || runtime.block_on(DeciderClient::new(client.clone()).validate_policy(v1::ValidatePolicyRequest::default()));

    // Left to run, this one would take longer than a test waits.
    let abandoned = start(100_000);
    let shed = validate().unwrap_err();
    assert!(
        shed.code() == Code::Unavailable
            && shed.get_details_retry_info().is_some()
            && decider.metric("reseat_decider_shed_total") == 1.0
    );
    abandoned.abort();
    wait_until("its thread to be free", || validate().is_ok());

    let last = start(1000);
    decider.process.terminate().succeeds();
    assert_eq!(runtime.block_on(last).unwrap().unwrap().into_inner().plan.unwrap().evictions.len(), 1000);
}

#[test]
fn hostile_requests_are_refused_by_name_and_the_server_lives_on() {
    let (decider, runtime) = (Replica::start(&[]), runtime());
    let client = DeciderClient::new(runtime.block_on(connect(&decider.address)));
    let refusal = |request: v1::PlanRequest| runtime.block_on(client.clone().plan(request)).unwrap_err();
    let field = |request| refusal(request).get_details_bad_request().unwrap().field_violations.remove(0).field;
    let snapshot = |snapshot| request("", Cluster::Snapshot(snapshot));

    let huge = request("", Cluster::KubernetesJson(vec![b' '; 129 << 20]));
    assert_eq!(refusal(huge.clone()).code(), Code::OutOfRange);
    let expanding = runtime.block_on(client.clone().send_compressed(CompressionEncoding::Zstd).plan(huge)).unwrap_err();
    assert_eq!(expanding.code(), Code::ResourceExhausted);
    let hollow =
        snapshot(v1::Snapshot { revision: 1, templates: vec![Default::default(); 2_500_000], ..Default::default() });
    assert!(hollow.encoded_len() < 6 << 20 && refusal(hollow).message().contains("once decoded"));

    assert_eq!(
        field(snapshot(v1::Snapshot { revision: 1, pods: vec![Default::default()], ..Default::default() })),
        "snapshot.pods[0].namespace"
    );
    assert_eq!(refusal(snapshot(v1::Snapshot { revision: 2, ..Default::default() })).code(), Code::FailedPrecondition);
    assert_eq!(
        field(request("", Cluster::KubernetesJson(format!(r#"{{"a": {}"#, "[".repeat(100_000)).into()))),
        "kubernetes_json"
    );
    assert_eq!(field(v1::PlanRequest { now: None, ..snapshot(Default::default()) }), "now");
    let bomb: String = (1..60).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
    for policy in [format!("k0: &k0 x\n{bomb}"), "[".repeat(100_000)] {
        assert_eq!(field(request(&policy, Cluster::KubernetesJson(Vec::new()))), "policy");
    }
    assert!(runtime.block_on(client.clone().plan(request("", Cluster::KubernetesJson(Vec::new())))).is_ok());
}

/// Plans the same evictions whatever it is asked.
struct Liar(Vec<v1::Eviction>);

#[tonic::async_trait]
impl Decider for Liar {
    async fn plan(&self, _: Request<v1::PlanRequest>) -> Result<Response<v1::PlanResponse>, Status> {
        Ok(Response::new(v1::PlanResponse { plan: Some(v1::Plan { evictions: self.0.clone(), ..Default::default() }) }))
    }

    async fn explain(&self, _: Request<v1::ExplainRequest>) -> Result<Response<v1::ExplainResponse>, Status> {
        Err(Status::unimplemented("an actuator never asks"))
    }

    async fn validate_policy(
        &self,
        _: Request<v1::ValidatePolicyRequest>,
    ) -> Result<Response<v1::ValidatePolicyResponse>, Status> {
        Err(Status::unimplemented("an actuator never asks"))
    }
}

#[test]
fn a_faulty_decider_cannot_evict_what_the_policy_protects() {
    let plane = retiring_plane();
    singles(&plane, "a b c spared other");
    plane.admin.create(pod("bare", "bare", json!({"nodeName": "old"})));
    const TAINTS: &str = "RemovePodsViolatingNodeTaints";
    let lie = |name: &str, strategy: &str, change: fn(&mut v1::PodRef)| {
        let uid = plane.admin.get(&pod_path(name)).unwrap()["metadata"]["uid"].as_str().unwrap().into();
        let mut pod = v1::PodRef { namespace: NAMESPACE.into(), name: name.into(), uid, node: "old".into() };
        change(&mut pod);
        v1::Eviction {
            pod: Some(pod),
            motive: Some(v1::Motive { profile: "main".into(), strategy: strategy.into(), ..Default::default() }),
            ..Default::default()
        }
    };
    let mut lies =
        vec![v1::Eviction::default(), lie("other-0", "Proposed", |_| {}), lie("other-0", "PodLifeTime", |_| {})];
    lies.extend([
        lie("other-0", TAINTS, |pod| pod.uid.push('x')),
        lie("other-0", TAINTS, |pod| pod.node = "new".into()),
        lie("other-0", TAINTS, |pod| pod.name.push('x')),
    ]);
    lies.extend(["bare", "spared-0", "a-0", "a-0", "b-0", "c-0"].map(|name| lie(name, TAINTS, |_| {})));
    let (address, _server) =
        serve(tonic::service::Routes::new(DeciderServer::new(Liar(lies)).accept_compressed(CompressionEncoding::Zstd)));

    let webhook = Webhook::start(&plane, |_| Ruling::ALLOW);
    let args = "{labelSelector: {matchExpressions: [{key: app, operator: NotIn, values: [spared]}]}}";
    Actuator::start(
        &plane,
        &policy("deschedule", TAINTS, args, "maxNoOfPodsToEvictTotal: 2"),
        &["--decider", &address],
    )
    .finish()
    .succeeds();
    assert_eq!(sorted(webhook.asked()), ["a-0", "b-0"]);
}

#[test]
fn a_deadline_stops_the_work() {
    let (decider, runtime) = (Replica::start(&["--max-concurrent=1", "--timeout=3s"]), runtime());
    let mut client = DeciderClient::new(runtime.block_on(connect(&decider.address)));
    let status = runtime.block_on(client.plan(slow_request(100_000))).unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    wait_until("its thread to be free", || {
        runtime.block_on(client.validate_policy(v1::ValidatePolicyRequest::default())).is_ok()
    });
}

#[test]
fn json_that_would_fill_the_memory_is_refused_before_it_is_decoded() {
    let (decider, runtime) = (Replica::start(&["--max-memory=64"]), runtime());
    let client = DeciderClient::new(runtime.block_on(connect(&decider.address)));
    let plan = |json: String| runtime.block_on(client.clone().plan(request("", Cluster::KubernetesJson(json.into()))));
    let with_containers = |count: usize| {
        let containers = vec!["{}"; count].join(",");
        format!(r#"{{"kind": "Pod", "metadata": {{"name": "a"}}, "spec": {{"containers": [{containers}]}}}}"#)
    };
    let refusal = plan(with_containers(1_000_000)).unwrap_err();
    assert!(refusal.code() == Code::ResourceExhausted && refusal.message().contains("--max-memory"), "{refusal}");
    plan(with_containers(10)).unwrap();
}
