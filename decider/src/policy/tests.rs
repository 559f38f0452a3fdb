use super::Policy;

/// A policy whose one plugin's `args` start on line 6.
fn with_args(plugin: &str, args: &str) -> String {
    format!("profiles:\n- name: main\n  pluginConfig:\n  - name: {plugin}\n    args:\n      {args}\n")
}

#[track_caller]
fn assert_refused(text: &str, saying: &[&str]) {
    let error = Policy::parse(text).expect_err(text).to_string();
    saying.iter().for_each(|part| assert!(error.contains(part), "no {part:?} in: {error}"));
}

fn warnings(text: &str) -> String {
    Policy::parse(text).unwrap().warnings().iter().map(|warning| format!("{warning}\n")).collect()
}

#[test]
fn an_error_gives_the_line_the_key_and_the_fix() {
    let typo = with_args("PodLifeTime", "maxPodLifetimeSeconds: 60");
    assert_refused(
        &typo,
        &["line 6: profiles[0].pluginConfig[0].args.maxPodLifetimeSeconds", "did you mean `maxPodLifeTimeSeconds`?"],
    );
    for (plugin, args, fix) in [
        ("PodLifeTime", r#"maxPodLifeTimeSeconds: "60""#, "without quotes"),
        ("PodLifeTime", "maxPodLifeTimeSeconds: -1", "0 or more"),
        ("PodLifeTime", "states: [running]", "did you mean `Running`?"),
        ("PodLifeTime", "conditions: [{status: False}]", "put it in quotes"),
        ("RemoveDuplicates", "excludeOwnerKinds: Job", "write it as [item]"),
        ("RemoveDuplicates", "nodeFit: true", "in the `args` of the DefaultEvictor"),
        ("RemoveDuplicates", "namespaces: {include: [a], exclude: [b]}", "keep one"),
        ("DefaultEvictor", "minPodAge: 1d", "a day as 24h"),
        ("DefaultEvictor", "labelSelector: {matchLabels: {app: not ok}}", "not a label value"),
        ("HighNodeUtilization", "thresholds: {cpu: 20%}", "without quotes or a unit"),
    ] {
        assert_refused(&with_args(plugin, args), &["line 6", fix]);
    }
    assert_refused("profiles:\n\t- name: x", &["line 2", "tab"]);
    assert_refused("apiVersion: descheduler/v1alpha1", &["reseat convert"]);
    assert_refused(&with_args("RemoveDuplicate", "{}"), &["line 4", "did you mean `RemoveDuplicates`?"]);
}

#[test]
fn nothing_under_or_near_the_reseat_key_is_ignored() {
    assert_refused("reseat: {coolDown: 1h}", &["did you mean `cooldown`?"]);
    assert_refused("Reseat: {}", &["did you mean `reseat`?"]);
    assert_refused("profiles: [{plugins: {reseat: {dryRun: true}}}]", &["top level or in a profile"]);
    assert_refused("reseat: {dryRun: true}", &["a profile's"]);
    assert_refused("profiles: [{reseat: {rateLimits: []}}]", &["top-level"]);
    assert_refused("reseat: {windows: [{schedule: '0 22 * * *', duration: 1h, timeZone: Berlin}]}", &["Europe/Berlin"]);
    assert_refused("reseat: {windows: [{schedule: '0 0 22 * * *', duration: 1h}]}", &["five fields"]);
    assert_refused("reseat: {windows: [{schedule: '0 0 30 2 *', duration: 1h}]}", &["five fields"]);
    assert_refused("reseat: {rateLimits: [{scope: Node, max: 1}]}", &["`per` is missing"]);
}

#[test]
fn what_upstream_ignores_in_silence_is_warned_of() {
    let said = warnings(&format!(
        "minReplicas: 2\nnodeSelector: a=b\nnodeSelector: c=d\n{}",
        with_args("RemoveDuplicates", "{}")
    ));
    for part in [
        "line 1: minReplicas: unknown key",
        "DefaultEvictor",
        "line 2: nodeSelector: ignored, because line 3",
        "configured but does not run",
    ] {
        assert!(said.contains(part), "no {part:?} in: {said}");
    }
    assert!(warnings("").contains("no profile"));
}

#[test]
fn a_config_map_among_manifests_is_unwrapped_and_keeps_the_files_lines() {
    let wrapped = |policy: &str| {
        format!(
            "kind: ServiceAccount\napiVersion: v1\n---\napiVersion: v1\nkind: ConfigMap\ndata:\n  policy.yaml: |\n    kind: DeschedulerPolicy\n    {policy}\n"
        )
    };
    assert_eq!(Policy::parse(&wrapped("maxNoOfPodsToEvictTotal: 3")).unwrap().max_total, Some(3));
    assert_refused(&wrapped("maxNoOfPodsToEvictTotal: many"), &["line 9"]);
    assert_refused(&format!("{}---\n{}", wrapped(""), wrapped("")), &["a second policy"]);
}

#[test]
fn size_depth_and_aliases_are_bounded_under_any_key() {
    let doubling: String = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
    let nested_by_alias: String = (1..70).map(|n| format!("k{n}: &k{n} [*k{}]\n", n - 1)).collect();
    let repeated_text = format!("k0: &k0 {}\nmany: [{}]", "x".repeat(100_000), "*k0,".repeat(20));
    let deep = format!("metadata: {}{}", "[".repeat(65), "]".repeat(65));
    for text in [
        format!("k0: &k0 x\n{doubling}"),
        format!("k0: &k0 x\n{nested_by_alias}"),
        repeated_text,
        deep,
        "#".repeat((1 << 20) + 1),
    ] {
        let error = Policy::parse(&text).map(drop).expect_err(&text[..60]);
        assert!(error.message.contains("at most 1 MiB and 64 levels"), "{error}");
    }
    assert!(Policy::parse(&format!("metadata: {}{}", "[".repeat(63), "]".repeat(63))).is_ok());
}

#[test]
fn credentials_in_a_url_are_neither_shared_nor_quoted() {
    let with_url = |url: &str| format!("metricsProviders: [{{source: Prometheus, prometheus: {{url: '{url}'}}}}]");
    let policy = Policy::parse(&with_url("https://me:hunter2@thanos/a?tenant=b@c&access_token=hunter2")).unwrap();
    assert!(policy.shareable_text().contains("\"https://thanos/a?tenant=b@c\""), "{}", policy.shareable_text());
    let error = Policy::parse(&with_url("https://me:hunter2@than os")).unwrap_err().to_string();
    assert!(error.contains("not a URL") && !error.contains("hunter2"), "{error}");
}

#[test]
fn a_no_break_space_is_named_on_its_own_line() {
    assert_refused("profiles:\n- name:\u{a0}main\n  plugins: {}\n", &["line 2", "no-break space"]);
}
