//! The strategies, one a file. Each is its own arguments, and offers the pods that break its rule.
//!
//! To add one, write a file with a `PLUGIN` and a [`Strategy`], declare it here, and list it in
//! [`PLUGINS`]. Loading, the schema, the gates, landing and explaining then cover it.

mod affinity_during_execution;
mod anti_affinity;
mod duplicates;
mod failed_pods;
mod high_utilization;
mod lifetime;
mod low_utilization;
mod memory_limit;
mod node_affinity;
mod node_taints;
mod restarts;
mod shared;
mod stuck_pods;
mod topology_spread;

use std::{fmt::Debug, sync::Arc};

use reseat_proto::{Pod, v1::Diagnostic};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
pub(crate) use shared::utilization::Percent;

use crate::{
    Needs,
    planner::Planner,
    policy::{Place, Providers},
};

pub(crate) static PLUGINS: &[Plugin] = &[
    lifetime::PLUGIN,
    failed_pods::PLUGIN,
    restarts::PLUGIN,
    node_taints::PLUGIN,
    node_affinity::PLUGIN,
    anti_affinity::PLUGIN,
    duplicates::PLUGIN,
    topology_spread::PLUGIN,
    low_utilization::PLUGIN,
    high_utilization::PLUGIN,
    affinity_during_execution::PLUGIN,
    stuck_pods::PLUGIN,
    memory_limit::PLUGIN,
];

/// Stands for a caller's own choice of pods. No policy can name it.
pub(crate) static PROPOSED: Plugin = Plugin {
    name: "Proposed",
    point: Point::Deschedule,
    waits_to_settle: true,
    needs_two_nodes: false,
    load: |place, _| Err(place.error("this is not a plugin")),
    schema: SchemaGenerator::subschema_for::<()>,
};

pub(crate) trait Strategy: Debug + Send + Sync {
    /// Checks what the argument types cannot, and may warn.
    fn check(&mut self, _args: &Place<'_>, _providers: Providers) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Whether its namespaces and labels cover the pod. An actuator asks again before it evicts.
    fn selects(&self, pod: &Pod) -> bool;

    /// Adds what it reads beside nodes, pods and budgets.
    fn needs(&self, _needs: &mut Needs) {}

    fn run(&self, planner: &mut Planner<'_, '_>);
}

/// Upstream's extension points. All deschedule plugins run before any balance plugin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Point {
    Deschedule,
    Balance,
}

impl Point {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Deschedule => "deschedule",
            Self::Balance => "balance",
        }
    }
}

type Loaded = Result<Arc<dyn Strategy>, Diagnostic>;

#[derive(Debug)]
pub(crate) struct Plugin {
    pub(crate) name: &'static str,
    pub(crate) point: Point,
    /// Whether `settle` applies. It does not to plugins that look for old or unhealthy pods.
    pub(crate) waits_to_settle: bool,
    /// Upstream skips a cycle with fewer than two nodes, so its plugins do too.
    pub(crate) needs_two_nodes: bool,
    pub(crate) load: fn(&Place<'_>, Providers) -> Loaded,
    pub(crate) schema: fn(&mut SchemaGenerator) -> Schema,
}

impl Plugin {
    const fn new<S: Strategy + DeserializeOwned + JsonSchema + 'static>(name: &'static str, point: Point) -> Self {
        let load = |args: &Place<'_>, providers| -> Loaded {
            let mut strategy: S = args.read()?;
            strategy.check(args, providers)?;
            Ok(Arc::new(strategy))
        };
        Self {
            name,
            point,
            waits_to_settle: true,
            needs_two_nodes: true,
            load,
            schema: SchemaGenerator::subschema_for::<S>,
        }
    }

    const fn even_if_unsettled(self) -> Self {
        Self { waits_to_settle: false, ..self }
    }

    const fn even_on_one_node(self) -> Self {
        Self { needs_two_nodes: false, ..self }
    }
}
