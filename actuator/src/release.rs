//! Takes back what an actuator has left on a cluster, without one running: its taints and its detached pods.

use std::{sync::Arc, time::Duration};

use reseat_proto::{
    Pod, Snapshot,
    marks::{AVOIDED, DetachedMark},
    v1::{Controller, Kind},
};

use crate::{
    core::{Answer, Attempt, Origin, Request, ledger::EntryId},
    detached::{FOR_GOOD, Family, Progress, is_a_no, motive_of, replica_set_name},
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
/// past every budget. So such a move is finished or, if that is refused, undone by evicting the replacement.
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
    match family.progress(pod, &mark, driver::now().wall) {
        Progress::Starting | Progress::Blocked(_) if dry_run => Ok("would be given back to its ReplicaSet"),
        Progress::Starting | Progress::Blocked(_) => restore(api, pod).await,
        Progress::Replaced(_) if dry_run => Ok("would be evicted, since it has been replaced"),
        Progress::Replaced(replacement) => {
            let Err(refusal) = evict(api, pod, &mark).await else {
                return Ok("is evicted, since it has been replaced");
            };
            match replacement {
                _ if !refusal.is_for_good || !family.can_take_back() => return Err(refusal.message),
                // The Deployment has been scaled down, so the ReplicaSet will delete a pod as it would have anyway.
                None => {}
                Some(replacement) if pod.is_available() => {
                    let neither = |_| format!("neither it nor its replacement can be evicted: {}", refusal.message);
                    evict(api, &replacement, &mark).await.map_err(neither)?;
                }
                Some(_) => return Err(refusal.message),
            }
            restore(api, pod).await
        }
        Progress::Committed => {
            Err("its Deployment's other pods are not available yet: run this again once they are".into())
        }
        Progress::Abandoned => Ok("goes with its Deployment, which has been deleted"),
    }
}

async fn restore(api: &Api, pod: &Pod) -> Result<&'static str, String> {
    patching::restore(api, pod).await.map_err(|error| error.to_string())?;
    Ok("is back in its ReplicaSet")
}

struct NotEvicted {
    message: String,
    /// Whether each try was refused. After a lost answer the pod may be on its way out.
    is_for_good: bool,
}

/// It tries several times, since a budget's status takes a moment to count a replacement.
async fn evict(api: &Api, pod: &Arc<Pod>, mark: &DetachedMark) -> Result<(), NotEvicted> {
    let request = Arc::new(Request {
        id: EntryId::default(),
        pod: pod.clone(),
        motive: motive_of(mark),
        origin: Origin::Cycle,
        deployment: None,
        landing: None,
    });
    let mut tries = 0;
    loop {
        let attempt = Attempt {
            request: request.clone(),
            grace_period: None,
            accepting: Vec::new(),
            is_dry_run: false,
            detachment: None,
            deadline: driver::now().steady + Duration::from_secs(30),
        };
        tries += 1;
        match evictions::send(api, &attempt, Default::default()).await {
            Answer::Refused { .. } if tries < FOR_GOOD => tokio::time::sleep(Duration::from_secs(1)).await,
            Answer::Refused { by, message, .. } => return Err(NotEvicted { message, is_for_good: is_a_no(by) }),
            Answer::Unknown(message) => return Err(NotEvicted { message, is_for_good: false }),
            _ => return Ok(()),
        }
    }
}
