//! The policies that the project ships, and the commands that work on a policy alone.

use super::*;

fn files(folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().path());
    entries.filter_map(|path| std::fs::read_to_string(path).ok()).collect()
}

#[test]
fn every_policy_in_the_manual_and_the_examples_loads_without_a_warning() {
    let pages = [files("docs"), vec![read("README.md")]].concat();
    let blocks = pages.iter().flat_map(|page| page.split("```yaml\n").skip(1));
    let blocks = blocks.map(|block| block.split("```").next().unwrap().to_owned());
    let mut policies = [blocks.collect(), files("deploy/examples"), vec![read("deploy/manifests.yaml")]].concat();
    policies.retain(|text| text.contains("kind: DeschedulerPolicy") || text.contains("deschedulerPolicy:"));
    assert!(policies.len() >= 7);
    for policy in policies {
        let finished = reseat(&["validate", "--strict", "--policy", File::new(&policy).path()]);
        assert_eq!(finished.code, Some(0), "{}\n{policy}", finished.log);
    }
}

#[test]
fn a_v1alpha1_policy_is_refused_and_converts_to_one_that_means_the_same() {
    let old = File::new(
        "apiVersion: descheduler/v1alpha1
kind: DeschedulerPolicy
maxNoOfPodsToEvictPerNode: 1
strategies:
  RemoveDuplicates: {enabled: false}
  RemovePodsViolatingNodeTaints: {enabled: true, params: {namespaces: {exclude: [shop]}}}
  LowNodeUtilization:
    enabled: true
    params: {nodeResourceUtilizationThresholds: {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}}}
",
    );
    reseat(&["validate", "--policy", old.path()]).fails(2, &["reseat convert"]);
    let new = reseat(&["convert", "--policy", old.path()]).succeeds();
    assert_eq!(evicted(&new, &[&read(CLUSTER)]), ["api-0", "api-2"]);
}

#[test]
fn the_schema_covers_plugin_arguments_and_additions() {
    let schema = reseat(&["schema"]).succeeds();
    assert!(schema.parse::<Value>().unwrap()["properties"]["reseat"].is_object());
    for key in ["stuckForSeconds", "targetThresholds", "podProtections", "keepLastReadyReplica"] {
        assert!(schema.contains(key), "{key}");
    }
}
