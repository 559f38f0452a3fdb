//! `reseat explain`.

use std::io::Write;

use reseat_decider::{PlanError, Subject};
use reseat_proto::Printable;

use crate::{
    Failure, Outcome,
    args::ExplainArgs,
    inputs::{self, Loaded},
};

pub(crate) async fn run(ExplainArgs { subject, scene }: ExplainArgs, out: &mut dyn Write) -> Outcome {
    let subject = match subject.split('/').collect::<Vec<_>>()[..] {
        ["node" | "nodes", name] => Subject::Node(name.into()),
        [namespace, name] | ["pod" | "pods", namespace, name] => Subject::Pod(namespace.into(), name.into()),
        _ => return Err(Failure::Input(format!("cannot tell what {subject:?} is: write NAMESPACE/POD or node/NAME"))),
    };
    scene.check_stdin(None)?;
    let policy = inputs::policy(&scene.policy)?;
    let Loaded { now, survey, .. } = scene.load(&[&policy], Some(&subject)).await?;
    let explained = reseat_decider::explain(&survey.snapshot, &policy, now, &survey.context, &subject, &());
    let answer = explained.map_err(|error| match error {
        PlanError::UnknownSubject(_) if matches!(subject, Subject::Pod(..)) => Failure::Input(format!(
            "{error}; events last about an hour, and after that the actuator's log has each eviction"
        )),
        error => Failure::Input(error.to_string()),
    })?;
    Ok(answer.lines.iter().try_for_each(|line| writeln!(out, "{}", Printable(line)))?)
}
