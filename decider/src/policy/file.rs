//! A `descheduler/v1alpha2` policy as it is written. The comments here show in editors.

use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};

use super::{additions::Additions, selector::NodeSelector};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PolicyFile {
    /// `descheduler/v1alpha2`.
    api_version: String,
    /// `DeschedulerPolicy`.
    kind: String,
    #[schemars(with = "serde_json::Value")]
    metadata: IgnoredAny,
    pub(super) profiles: Vec<ProfileFile>,
    /// Narrows the nodes that plugins see, such as `pool=general,zone notin (a)`.
    pub(super) node_selector: NodeSelector,
    /// Evictions an interval, across profiles. Unset is unlimited.
    pub(super) max_no_of_pods_to_evict_total: Option<u64>,
    /// Evictions an interval from one node.
    pub(super) max_no_of_pods_to_evict_per_node: Option<u64>,
    /// Evictions an interval from one namespace.
    pub(super) max_no_of_pods_to_evict_per_namespace: Option<u64>,
    /// Replaces each pod's own grace period.
    pub(super) grace_period_seconds: Option<i64>,
    /// Whether a refused eviction gets a Kubernetes event.
    pub(super) eviction_failure_event_notification: bool,
    pub(super) metrics_providers: Vec<MetricsProvider>,
    /// Deprecated: use a `KubernetesMetrics` provider.
    pub(super) metrics_collector: MetricsCollector,
    /// What reseat adds. kubernetes-sigs/descheduler ignores all of it.
    pub(super) reseat: Additions,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ProfileFile {
    pub(super) name: String,
    /// Each enabled plugin needs an entry here.
    pub(super) plugin_config: Vec<PluginConfig>,
    pub(super) plugins: Plugins,
    /// Overrides the top-level `reseat` key for this profile.
    pub(super) reseat: Additions,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct PluginConfig {
    pub(super) name: String,
    #[schemars(with = "serde_json::Value")]
    args: IgnoredAny,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Plugins {
    pub(super) deschedule: PluginSet,
    pub(super) balance: PluginSet,
    pub(super) filter: PluginSet,
    pub(super) preevictionfilter: PluginSet,
    /// Has no effect.
    presort: PluginSet,
    /// Has no effect.
    sort: PluginSet,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct PluginSet {
    /// Plugins to run, in this order.
    pub(super) enabled: Vec<String>,
    /// Has no effect.
    pub(super) disabled: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct MetricsCollector {
    pub(super) enabled: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct MetricsProvider {
    /// `KubernetesMetrics` or `Prometheus`.
    pub(super) source: String,
    pub(super) prometheus: PrometheusFile,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PrometheusFile {
    pub(super) url: String,
    /// Without it, the service account's token is sent.
    pub(super) auth_token: Option<AuthToken>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AuthToken {
    /// A Secret with the key `prometheusAuthToken`.
    pub(super) secret_reference: SecretReference,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct SecretReference {
    pub(super) namespace: String,
    pub(super) name: String,
}
