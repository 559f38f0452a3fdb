//! Seeded fuzzing of the YAML reader. The other parsers are fuzzed in `tests/fuzz.rs`.

use super::*;

const GOOD: &str = "kind: List
items:
- kind: Node
  metadata: {name: a, labels: &labels {zone: east}}
  status: {allocatable: {cpu: 4, memory: 8Gi}}
- &pod
  kind: Pod
  metadata: {name: web, namespace: shop, labels: *labels}
  spec: {nodeName: a, containers: [{name: main, resources: {requests: {cpu: 100m}}}]}
- <<: *pod
  metadata: {name: api, namespace: shop}
---
{kind: Namespace, metadata: {name: shop}}
";
const WORDS: [&str; 14] =
    ["*pod", "&pod ", "<<: ", "? ", "items: ", "\n---\n", "[", "}", "\"", "\t", "!!binary ", "~", ".inf", "\u{0}"];

#[test]
fn damaged_yaml_is_read_or_refused_with_a_message_and_harms_no_later_file() {
    let pods_of = |bytes: &[u8]| {
        let mut dump = Dump::default();
        read(bytes, &mut dump).map(|()| dump.finish().pods.len())
    };
    for seed in 0..500 {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), GOOD.as_bytes().to_vec());
        for _ in 0..rng.u8(1..4) {
            let start = rng.usize(..bytes.len());
            bytes.splice(start..bytes.len().min(start + rng.usize(..8)), rng.choice(WORDS).unwrap().bytes());
        }
        assert_ne!(pods_of(&bytes), Err(String::new()), "seed {seed}");
        assert_eq!(pods_of(GOOD.as_bytes()), Ok(2), "after seed {seed}");
    }
}
