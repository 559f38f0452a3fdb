//! One trace across both processes, as an OTLP collector receives it.

use std::io::{BufRead, BufReader};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::any_value::Value::StringValue,
    trace::v1::Span,
};
use tonic::{Request, Response, Status};

use crate::{api::LISTEN, support::*};

/// Each span, with the name of the service that sent it.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let name = batch.resource.unwrap().attributes.into_iter().find(|attribute| attribute.key == "service.name");
            let Some(StringValue(service)) = name.unwrap().value.unwrap().value else { panic!() };
            self.0.lock().unwrap().extend(
                batch.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| (service.clone(), span)),
            );
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// Each span of one trace, as the path to it from the first whose parent was not received.
    fn paths(&self, trace: &str) -> Vec<String> {
        let all = self.0.lock().unwrap();
        let spans: Vec<_> = all
            .iter()
            .filter(|(_, span)| span.trace_id.iter().map(|byte| format!("{byte:02x}")).collect::<String>() == trace)
            .collect();
        let path = |span| {
            let ancestry = std::iter::successors(Some(span), |(_, child): &&(String, Span)| {
                spans.iter().copied().find(|(_, span)| span.span_id == child.parent_span_id)
            });
            ancestry
                .map(|(service, span)| format!("{service}:{}", span.name))
                .reduce(|path, parent| format!("{parent} > {path}"))
                .unwrap()
        };
        sorted(spans.iter().copied().map(path).collect())
    }
}

#[test]
fn one_trace_holds_the_cycle_the_deciders_strategies_and_each_eviction() {
    let plane = retiring_plane();
    singles(&plane, "a b");
    let collector = Collector::default();
    let (endpoint, _server) = serve(tonic::service::Routes::new(TraceServiceServer::new(collector.clone())));
    let mut command = std::process::Command::new(reseat_tests::binary("reseat-decider"));
    let decider = Process::spawn(
        command
            .arg(LISTEN)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{endpoint}"))
            .env("OTEL_SERVICE_NAME", "d"),
    );
    let flags = ["--decider", &decider.address(""), "--otel-collector-endpoint", &endpoint, "--otel-service-name=a"];

    let log = Actuator::start(&plane, &untainting(""), &flags).finish().log;
    let trace = &log.split_once("trace_id=\"").unwrap().1[..32];
    assert_eq!(
        collector.paths(trace).iter().filter(|path| path.starts_with("a:")).count().min(5),
        5,
        "spans are flushed before the exit"
    );
    wait_until("the decider's spans", || collector.paths(trace).len() == 7);
    let plan = "a:cycle > a:plan > d:reseat.v1.Decider/Plan";
    let expected = [
        "a:cycle",
        "a:cycle > a:evict",
        "a:cycle > a:evict",
        "a:cycle > a:plan",
        plan,
        &format!("{plan} > d:RemovePodsViolatingNodeTaints"),
        "a:cycle > a:snapshot",
    ];
    assert_eq!(collector.paths(trace), expected);

    plane.app("mine", &["new"], json!({}));
    let actuator = Actuator::start(&plane, &untainting(""), &[&flags[..], &[HOURLY, LISTEN]].concat());
    actuator.wait_for_log("cycle done");
    let (trace, pod) = ("0af7651916cd43dd8448eb211c80319c", plane.admin.get(&pod_path("mine-0")).unwrap());
    let request =
        json!({"proposed": {"pods": [{"namespace": NAMESPACE, "name": "mine-0", "uid": pod["metadata"]["uid"]}]}})
            .to_string();
    let args = [
        "-plaintext",
        "-H",
        &format!("traceparent: 00-{trace}-b7ad6b7169203331-01"),
        "-d",
        &request,
        &actuator.address("gRPC"),
        "reseat.v1.Actuator/Apply",
    ];
    Process::spawn(std::process::Command::new("grpcurl").args(args)).finish().succeeds();
    let wanted =
        ["a:reseat.v1.Actuator/Apply > a:evict", "a:reseat.v1.Actuator/Apply > a:plan > d:reseat.v1.Decider/Plan"];
    wait_until("the caller's trace", || {
        wanted.iter().all(|&path| collector.paths(trace).iter().any(|found| found == path))
    });
    assert!(!format!("{:?}", collector.0.lock().unwrap()).contains(&plane.admin.token));
}

#[test]
fn a_collector_that_never_answers_stops_nothing() {
    let plane = retiring_plane();
    singles(&plane, "a");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    Actuator::start(&plane, &untainting(""), &["--otel-collector-endpoint", &silent.local_addr().unwrap().to_string()])
        .finish()
        .succeeds();
    assert_eq!(plane.admin.pods_on("old"), NONE);
}

#[test]
fn traces_go_over_http_when_the_variable_says_so_and_a_failed_export_is_logged() {
    let plane = retiring_plane();
    let collector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = ["--kubeconfig", &plane.kubeconfig, "--policy-config-file", &plane.file(&untainting(""))];
    let mut command = std::process::Command::new(reseat_tests::binary("reseat-actuator"));
    command.args(flags).args([HOURLY, "--secure-port=0"]).env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap()));
    let actuator = Process::spawn(command.env("OTEL_BSP_SCHEDULE_DELAY", "100"));

    collector.set_nonblocking(true).unwrap();
    let (connection, _) = wait_for("an export", || collector.accept().ok());
    let request_line = BufReader::new(connection).lines().next().unwrap().unwrap();
    assert_eq!(request_line, "POST /v1/traces HTTP/1.1");
    drop(collector);
    actuator.wait_for_log("cannot export traces");
}
