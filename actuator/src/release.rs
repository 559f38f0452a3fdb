//! Takes back what an actuator has left on a cluster, without one running: its taints and its detached pods.

use std::{sync::Arc, time::Duration};

use reseat_proto::{
    Pod, Snapshot,
    marks::AVOIDED,
    v1::{Controller, Kind, Motive},
};

use crate::{
    core::{Answer, Attempt, Origin, Request, ledger::EntryId},
    detached::{Family, Progress, replica_set_name},
    driver,
    error::ApiError,
    kube::{Api, evictions, patching},
    one_off_read::Survey,
    store::Location,
};

/// What was done for one node or pod, or why it could not be.
pub type Released = Result<String, String>;

/// Lifts the taints of the installation whose state is at `installation`, or of all, and ends every move of a
/// detached pod. With `dry_run` it only says what it would do.
pub async fn release(
    api: &Api,
    installation: Option<&Location>,
    dry_run: bool,
) -> Result<Vec<Released>, (Kind, ApiError)> {
    let (required, owners) = ([Kind::Node, Kind::Pod].into(), [Kind::ReplicaSet, Kind::Deployment].into());
    let snapshot = Survey::take(api, &required, &owners, &|_| {}).await?.snapshot;
    let (installation, mut results) = (installation.map(ToString::to_string).unwrap_or_default(), Vec::new());
    for node in snapshot.nodes.iter().filter(|node| node.avoided_for().is_some() || node.annotation(AVOIDED).is_some())
    {
        let name = &node.name;
        results.push(match node.avoided_mark().filter(|mark| !installation.is_empty() && mark.by != installation) {
            Some(mark) => Ok(format!("node/{name} is left as it is: its taint is that of {}", mark.by)),
            None if dry_run => Ok(format!("node/{name} would lose its taint")),
            None => match patching::taint(api, name, None, &installation, driver::now().wall).await {
                Ok(_) => Ok(format!("node/{name} has lost its taint")),
                Err(error) => Err(format!("node/{name} keeps its taint: {error}")),
            },
        });
    }
    for pod in snapshot.pods.iter().filter(|pod| pod.is_detached() && !pod.state.terminating) {
        results.push(match end_move(api, &snapshot, pod, dry_run).await {
            Ok(done) => Ok(format!("{} {done}", pod.to_ref())),
            Err(why) => Err(format!("{} stays detached: {why}", pod.to_ref())),
        });
    }
    Ok(results)
}

/// To restore the label beside a Ready replacement would let the ReplicaSet delete a pod of its own choice,
/// past every budget. So such a move is finished, and not undone.
async fn end_move(api: &Api, snapshot: &Snapshot, pod: &Pod, dry_run: bool) -> Result<&'static str, String> {
    fn find<'s>(controllers: &'s [Arc<Controller>], pod: &Pod, name: &str) -> Option<&'s Controller> {
        controllers.iter().find(|one| one.namespace == *pod.namespace && one.name == name).map(|one| &**one)
    }
    // Its replacement may have become Ready since the snapshot was taken.
    let listed = api.list_whole(Kind::Pod, Some(&pod.namespace), "", |_| {}).await;
    let pods = listed.map_err(|error| error.to_string())?.0.pods;
    let current = pods.iter().find(|other| other.uid == pod.uid && !other.state.terminating);
    let Some((pod, mark)) = current.and_then(|pod| Some((pod, pod.detached_mark()?))) else {
        return Ok("is no longer detached");
    };
    let family = Family {
        siblings: pods.iter().filter(|other| other.uid != pod.uid && other.workload() == pod.workload()).collect(),
        deployment: find(&snapshot.deployments, pod, pod.workload().name()),
        replica_set: find(&snapshot.replica_sets, pod, &replica_set_name(pod, &mark)),
        are_owners_known: snapshot.withheld_kinds.is_empty(),
    };
    let now = driver::now();
    match family.progress(pod, &mark, now.wall) {
        Progress::Starting | Progress::Blocked(_) if dry_run => Ok("would be given back to its ReplicaSet"),
        Progress::Starting | Progress::Blocked(_) => {
            patching::restore(api, pod).await.map(|_| "is back in its ReplicaSet").map_err(|error| error.to_string())
        }
        Progress::Replaced(_) if dry_run => Ok("would be evicted, since it has been replaced"),
        Progress::Replaced(_) => {
            let motive =
                Motive { profile: mark.profile, strategy: mark.strategy, message: mark.reason, ..Motive::default() };
            let attempt = Attempt {
                request: Arc::new(Request {
                    id: EntryId::default(),
                    pod: pod.clone(),
                    motive,
                    origin: Origin::Cycle,
                    deployment: None,
                    landing: None,
                }),
                grace_period: None,
                accepting: Vec::new(),
                is_dry_run: false,
                detachment: None,
                deadline: now.steady + Duration::from_secs(30),
            };
            match evictions::send(api, &attempt, Default::default()).await {
                Answer::Refused { message, .. } | Answer::Unknown(message) => Err(message),
                _ => Ok("is evicted, since it has been replaced"),
            }
        }
        Progress::Committed => {
            Err("its Deployment's other pods are not available yet: run this again once they are".into())
        }
        Progress::Abandoned => Ok("goes with its Deployment, which has been deleted"),
    }
}
