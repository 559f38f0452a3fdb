//! One actuator for many clusters.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn a_frozen_cluster_delays_no_other_and_the_file_can_change() {
    let planes =
        std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(retiring_plane)).map(|thread| thread.join().unwrap()));
    planes.iter().for_each(|plane| singles(plane, "a b c"));
    let [east, frozen, west] = &planes;
    let listed = |name: &str, plane: &Plane, top: &str| json!({"name": name, "kubeconfig": plane.kubeconfig, "policy": plane.file(&untainting(top)), "interval": "300ms"});
    let limited = "reseat: {rateLimits: [{scope: Cluster, max: 1, per: 1h}]}";
    let all = [listed("east", east, limited), listed("frozen", frozen, ""), listed("west", west, "")];
    let file = east.file(&json!({"clusters": all[..2]}).to_string());

    frozen.signal_api_server(Signal::STOP);
    let actuator = Actuator::with_flags(&["--clusters", &file, "--leader-elect"]);
    wait_until("east's eviction", || east.admin.pods_on("old").len() == 2);
    std::fs::write(&file, "clusters: [{nmae: west}]").unwrap();
    actuator.wait_for_log("keeping the last good list");
    let mistyped = merged(all[0].clone(), json!({"policy": "no-such-policy.yaml"}));
    std::fs::write(&file, json!({"clusters": [mistyped]}).to_string()).unwrap();
    actuator.wait_for_log("no-such-policy.yaml");
    actuator.wait_for_metric(r#"reseat_evictions_total{cluster="east""#, 1.0);
    std::fs::write(&file, json!({"clusters": all}).to_string()).unwrap();
    wait_until("west's evictions", || west.admin.pods_on("old").is_empty());
    assert!(actuator.get("/readyz").1.starts_with("cluster frozen: "));

    frozen.signal_api_server(Signal::CONT);
    wait_until("the frozen one to recover", || {
        frozen.admin.pods_on("old").is_empty() && actuator.get("/readyz").0 == 200
    });
    actuator.wait_for_metric(r#"reseat_evictions_total{cluster="frozen""#, 3.0);
    assert_eq!(east.admin.pods_on("old").len(), 2);
    assert!(actuator.get("/metrics").1.lines().all(|line| line.starts_with('#') || line.contains("cluster=")));

    let holder = |plane: &Plane| {
        plane
            .admin
            .items("/apis/coordination.k8s.io/v1/leases")
            .into_iter()
            .find(|lease| name(lease) == "descheduler")
            .unwrap()["spec"]["holderIdentity"]
            .clone()
    };
    std::fs::write(&file, json!({"clusters": all[..2]}).to_string()).unwrap();
    wait_until("west's Lease to be released", || holder(west) == "");
    assert!(holder(east) != "" && stored_state(east)["evictions"].as_array().unwrap().len() == 1);
    assert!(!actuator.get("/metrics").1.contains("west"));
    actuator.process.terminate().succeeds();
}

#[test]
fn exec_and_token_file_credentials_are_refreshed_and_never_logged() {
    let plane = retiring_plane();
    let token = plane.file("a-stale-token");
    let plugin = plane.file(&format!(
        "#!/bin/sh\necho \"{{\\\"apiVersion\\\": \\\"client.authentication.k8s.io/v1\\\", \\\"kind\\\": \\\"ExecCredential\\\", \\\"status\\\": {{\\\"token\\\": \\\"$(cat {token})\\\"}}}}\"\ngrep -qv broken {token}\n"
    ));
    std::fs::set_permissions(&plugin, std::fs::Permissions::from_mode(0o755)).unwrap();
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "interactiveMode": "Never"}});
    let [by_exec, by_file] = [exec, json!({"tokenFile": token})].map(|user| {
        Actuator::start_as(&plane, &plane.kubeconfig_for(&plane.admin.url, user), &untainting(""), &[OFTEN, "-v=9"])
    });
    [&by_exec, &by_file].iter().for_each(|actuator| actuator.wait_for_log("does not accept the credentials"));

    std::fs::write(&token, "a-broken-token").unwrap();
    by_exec.wait_for_log("credential plugin has failed");
    std::fs::write(&token, "").unwrap();
    by_file.wait_for_log("system:anonymous");
    std::fs::write(&token, &plane.admin.token).unwrap();
    for actuator in [by_exec, by_file] {
        actuator.wait_for_log("cycle done");
        assert_eq!(
            ["a-stale-token", "a-broken-token", &plane.admin.token].map(|secret| actuator.count(secret)),
            [0; 3]
        );
    }
}
