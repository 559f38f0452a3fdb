//! Mutual TLS, and the grants.

use reseat_tests::certs::{Authority, Identity};

use crate::{api::LISTEN, support::*};

/// The three flags, for files that hold this identity and trust this authority.
fn tls_flags(plane: &Plane, identity: Identity, trusted: &Authority) -> Vec<String> {
    let files = [("cert", identity.cert), ("key", identity.key), ("ca", trusted.pem())];
    files.map(|(name, pem)| format!("--grpc-{name}={}", plane.file(&pem))).into()
}

fn with<'a>(args: &[&'a str], more: &'a [String]) -> Vec<&'a str> {
    args.iter().copied().chain(more.iter().map(String::as_str)).collect()
}

#[test]
fn only_a_valid_certificate_with_a_grant_for_the_cluster_evicts() {
    let (plane, authority) = (untainted_plane(), Authority::default());
    singles(&plane, "a");
    let policy = plane.file(&untainting(""));
    let cluster = |name, caller: &str| json!({"name": name, "kubeconfig": plane.kubeconfig, "policy": policy, "interval": "1h", "allow": {caller: ["read", "apply"]}});
    let clusters = plane.file(
        &json!({"clusters": [cluster("east", "spiffe://example/batch"), cluster("west", "west.example")]}).to_string(),
    );
    let server = tls_flags(&plane, authority.issue("127.0.0.1"), &authority);
    let actuator = Actuator::with_flags(&with(
        &["--clusters", &clusters, LISTEN, "--grpc-allow=oncall.example=read,pause", "-v=9"],
        &server,
    ));
    wait_until("both clusters", || actuator.count("cycle done") == 2);
    let (address, plan) = (actuator.address("gRPC"), plan_of(&plane, &["a-0"]));
    let apply = ["apply", "-f", &plan, "--actuator", &address, "--cluster=east"];
    let call = |args: &[&str], identity| reseat(&with(args, &tls_flags(&plane, identity, &authority)));

    reseat(&apply).fails(1, &[]);
    let uid = plane.admin.pods()[0]["metadata"]["uid"].clone();
    let request =
        json!({"cluster": "east", "proposed": {"pods": [{"namespace": NAMESPACE, "name": "a-0", "uid": uid}]}})
            .to_string();
    let without_certificate = [
        "-cacert",
        &plane.file(&authority.pem()),
        "-connect-timeout=3",
        "-d",
        &request,
        &address,
        "reseat.v1.Actuator/Apply",
    ];
    assert_ne!(Process::spawn(std::process::Command::new("grpcurl").args(without_certificate)).finish().code, Some(0));
    call(&apply, Authority::default().issue("spiffe://example/batch")).fails(1, &[]);
    call(&apply, authority.issue_until("spiffe://example/batch", 2001)).fails(1, &[]);
    for name in ["stranger.example", "west.example", "oncall.example"] {
        call(&apply, authority.issue(name)).fails(1, &["granted `apply`"]);
    }
    call(&["pause", "--actuator", &address, "--cluster=east"], authority.issue("spiffe://example/batch"))
        .fails(1, &["granted `pause`"]);
    let status = |name| call(&["status", "--actuator", &address], authority.issue(name)).succeeds();
    assert!(!status("west.example").contains("east") && status("oncall.example").contains("east"));
    assert_eq!(plane.admin.pods_on("old"), ["a-0"]);

    call(&apply, authority.issue("spiffe://example/batch")).succeeds();
    assert_eq!((plane.admin.pods_on("old").len(), actuator.count(r#"requested_by="spiffe://example/batch""#)), (0, 1));
    assert_eq!(actuator.count(&plane.admin.token) + actuator.count("PRIVATE KEY"), 0);
}

#[test]
fn both_sides_take_up_rotated_certificates_and_a_new_authority() {
    let (plane, first, second) = (retiring_plane(), Authority::default(), Authority::default());
    let [server, client] = ["127.0.0.1", "actuator"].map(|name| tls_flags(&plane, first.issue(name), &first));
    let decider = Process::ours("reseat-decider", &with(&[LISTEN], &server));
    let address = decider.address("");
    let actuator = Actuator::start(&plane, &untainting(""), &with(&[OFTEN, "--decider", &address], &client));
    actuator.wait_for_log("cycle done");

    for (flags, name) in [(&server, "127.0.0.1"), (&client, "actuator")] {
        let Identity { cert, key } = second.issue(name);
        flags
            .iter()
            .zip([cert, key, second.pem()])
            .for_each(|(flag, pem)| std::fs::write(flag.split_once('=').unwrap().1, pem).unwrap());
    }
    singles(&plane, "a");
    wait_until("the eviction", || plane.admin.pods_on("old").is_empty());
    let plan = |authority: &Authority| {
        let args = ["plan", "--policy", &actuator.policy, "--kubeconfig", &plane.kubeconfig, "--decider", &address];
        reseat(&with(&args, &tls_flags(&plane, authority.issue("operator"), authority))).code
    };
    assert_eq!((plan(&first), plan(&second)), (Some(1), Some(0)));
}

#[test]
fn the_api_is_never_served_in_plaintext_beyond_loopback() {
    let run =
        Process::ours("reseat-actuator", &["--policy-config-file=unread", "--secure-port=0", "--listen=0.0.0.0:0"])
            .finish();
    run.fails(2, &["not loopback", "--grpc-cert"]);
}
