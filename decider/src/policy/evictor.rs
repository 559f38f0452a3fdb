//! The DefaultEvictor's arguments, and the protections that they come to.

use std::time::Duration;

use reseat_proto::v1::Diagnostic;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use super::{
    Place,
    selector::{LabelSelector, NodeSelector},
    values::Span,
};

pub(crate) const SYSTEM_CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct EvictorArgs {
    pod_protections: PodProtections,
    /// Only pods that match are evicted.
    label_selector: LabelSelector,
    /// Only pods in namespaces that match are evicted.
    namespace_label_selector: LabelSelector,
    /// Only pods below this priority are evicted.
    priority_threshold: PriorityThreshold,
    /// Only pods whose owner has at least this many are evicted.
    min_replicas: usize,
    /// Only pods that started at least this long ago are evicted.
    #[serde(deserialize_with = "zero_if_negative")]
    min_pod_age: Option<Span>,
    /// Only pods that fit another node are evicted.
    node_fit: bool,
    /// The nodes that `nodeFit` looks at.
    node_selector: String,
    /// Whether the `prefer-no-eviction` annotation protects a pod, or only puts it last.
    no_eviction_policy: NoEvictionPolicy,
    /// Deprecated: `podProtections.defaultDisabled: [PodsWithLocalStorage]`.
    evict_local_storage_pods: bool,
    /// Deprecated: `podProtections.defaultDisabled: [DaemonSetPods]`.
    evict_daemon_set_pods: bool,
    /// Deprecated: `podProtections.defaultDisabled: [SystemCriticalPods]`.
    evict_system_critical_pods: bool,
    /// Deprecated: `podProtections.defaultDisabled: [FailedBarePods]`.
    evict_failed_bare_pods: bool,
    /// Deprecated: `podProtections.extraEnabled: [PodsWithPVC]`.
    ignore_pvc_pods: bool,
    /// Deprecated: `podProtections.extraEnabled: [PodsWithoutPDB]`.
    #[serde(rename = "ignorePodsWithoutPDB")]
    ignore_pods_without_pdb: bool,
}

/// Upstream accepts a negative age.
fn zero_if_negative<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Span>, D::Error> {
    let value = serde_json::Value::deserialize(input)?;
    let span = match value.as_str().and_then(|text| text.strip_prefix('-')) {
        Some(positive) => Span::from_value(&positive.into()).map(|_| Span::default()),
        None => Span::from_value(&value),
    };
    span.map(Some).map_err(D::Error::custom)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct PodProtections {
    /// Protections to switch off.
    default_disabled: Vec<DefaultProtection>,
    /// Protections to switch on.
    extra_enabled: Vec<ExtraProtection>,
    config: ProtectionConfig,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
enum DefaultProtection {
    PodsWithLocalStorage,
    DaemonSetPods,
    SystemCriticalPods,
    FailedBarePods,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
enum ExtraProtection {
    #[serde(rename = "PodsWithPVC")]
    Claims,
    #[serde(rename = "PodsWithoutPDB")]
    Unbudgeted,
    #[serde(rename = "PodsWithResourceClaims")]
    ResourceClaims,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ProtectionConfig {
    #[serde(rename = "PodsWithPVC")]
    claims: ClaimConfig,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ClaimConfig {
    /// Narrows `PodsWithPVC` to claims of these classes.
    protected_storage_classes: Vec<StorageClass>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct StorageClass {
    name: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct PriorityThreshold {
    value: Option<i32>,
    /// A PriorityClass, in place of `value`.
    name: String,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
enum NoEvictionPolicy {
    #[default]
    #[serde(alias = "")]
    Preferred,
    Mandatory,
}

/// The priority from which pods are protected.
#[derive(Debug)]
pub(crate) enum Threshold {
    Value(i32),
    Class(String),
}

/// What one profile protects.
#[derive(Debug)]
pub(crate) struct Evictor {
    pub(crate) local_storage: bool,
    pub(crate) daemon_sets: bool,
    pub(crate) failed_bare_pods: bool,
    pub(crate) priority: Option<Threshold>,
    /// The storage classes whose claims protect a pod; empty for all.
    pub(crate) claims: Option<Vec<String>>,
    pub(crate) unbudgeted: bool,
    pub(crate) resource_claims: bool,
    pub(crate) opt_out_is_mandatory: bool,
    pub(crate) labels: LabelSelector,
    pub(crate) namespace_labels: LabelSelector,
    pub(crate) min_replicas: usize,
    pub(crate) min_age: Option<Duration>,
    pub(crate) node_fit: bool,
    /// `None` if it is malformed. Upstream loads such a policy, and finds no node.
    pub(crate) fit_nodes: Option<NodeSelector>,
}

impl Evictor {
    pub(super) fn read(place: &Place<'_>) -> Result<Self, Diagnostic> {
        let args: EvictorArgs = place.read()?;
        let PodProtections { default_disabled: off, extra_enabled: on, config } = args.pod_protections;
        let legacy = [
            ("evictLocalStoragePods", args.evict_local_storage_pods),
            ("evictDaemonSetPods", args.evict_daemon_set_pods),
            ("evictSystemCriticalPods", args.evict_system_critical_pods),
            ("evictFailedBarePods", args.evict_failed_bare_pods),
            ("ignorePvcPods", args.ignore_pvc_pods),
            ("ignorePodsWithoutPDB", args.ignore_pods_without_pdb),
        ];
        for (key, _) in legacy.into_iter().filter(|(_, set)| *set) {
            let message = "this deprecated argument cannot be mixed with `podProtections`: move it there";
            place.get(key).require(off.is_empty() && on.is_empty(), message)?;
        }
        no_repeats(&off, &place.get("podProtections.defaultDisabled"))?;
        no_repeats(&on, &place.get("podProtections.extraEnabled"))?;

        let classes: Vec<_> = config.claims.protected_storage_classes.into_iter().map(|class| class.name).collect();
        let by_class = on.contains(&ExtraProtection::Claims);
        let classes_place = place.get("podProtections.config.PodsWithPVC.protectedStorageClasses");
        classes_place.require(!by_class || classes.iter().all(|name| !name.is_empty()), "each class needs a `name`")?;
        if !by_class && !classes.is_empty() {
            classes_place.warn("ignored, unless `podProtections.extraEnabled` has PodsWithPVC");
        }

        let PriorityThreshold { value, name } = args.priority_threshold;
        let threshold = place.get("priorityThreshold");
        threshold.require(value.is_none() || name.is_empty(), "`value` and `name` are both set: keep one")?;
        let value = value.unwrap_or(SYSTEM_CRITICAL_PRIORITY);
        threshold
            .require(value <= SYSTEM_CRITICAL_PRIORITY, format_args!("{value} is above the limit of 2000000000"))?;
        let protects = |protection, legacy: bool| !legacy && !off.contains(&protection);
        let critical = protects(DefaultProtection::SystemCriticalPods, args.evict_system_critical_pods);
        if !critical && (value != SYSTEM_CRITICAL_PRIORITY || !name.is_empty()) {
            threshold.warn("ignored, because the protection of SystemCriticalPods is off");
        }

        let fit_nodes = NodeSelector::try_from(args.node_selector);
        if let Err(problem) = &fit_nodes {
            place.get("nodeSelector").warn(format_args!("{problem}. Until then nodeFit keeps every pod"));
        }
        Ok(Self {
            local_storage: protects(DefaultProtection::PodsWithLocalStorage, args.evict_local_storage_pods),
            daemon_sets: protects(DefaultProtection::DaemonSetPods, args.evict_daemon_set_pods),
            failed_bare_pods: protects(DefaultProtection::FailedBarePods, args.evict_failed_bare_pods),
            priority: critical.then_some(if name.is_empty() {
                Threshold::Value(value)
            } else {
                Threshold::Class(name)
            }),
            claims: by_class.then_some(classes).or(args.ignore_pvc_pods.then(Vec::new)),
            unbudgeted: args.ignore_pods_without_pdb || on.contains(&ExtraProtection::Unbudgeted),
            resource_claims: on.contains(&ExtraProtection::ResourceClaims),
            opt_out_is_mandatory: args.no_eviction_policy == NoEvictionPolicy::Mandatory,
            labels: args.label_selector,
            namespace_labels: args.namespace_label_selector,
            min_replicas: args.min_replicas,
            min_age: args.min_pod_age.map(|span| span.0),
            node_fit: args.node_fit,
            fit_nodes: fit_nodes.ok(),
        })
    }
}

fn no_repeats<T: PartialEq>(list: &[T], place: &Place<'_>) -> Result<(), Diagnostic> {
    (0..list.len())
        .try_for_each(|at| place.item(at).require(!list[..at].contains(&list[at]), "listed twice: remove one"))
}
