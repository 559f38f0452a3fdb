//! What no watch reports, and so is read again from time to time: the policy, and node usage.

use std::time::Duration;

use reseat_proto::v1::Kind;
use tokio::time::Instant;

use super::{Done, Engine};
use crate::usage::SAMPLE_PERIOD;

const REREAD_PERIOD: Duration = Duration::from_secs(5);

impl Engine {
    pub(super) fn adopt_policy(&mut self) {
        (self.conduct, self.needs) = (self.file.policy.conduct(), self.file.policy.needs(false));
        self.mirror.watch(&self.needs);
        self.ledger.count_for(&self.file.policy);
        self.metrics.policy.reset();
        self.metrics.policy.with_label_values(&[self.file.policy.hash()]).set(1);
    }

    pub(super) fn reread_policy(&mut self) {
        self.schedule.next_reread = Instant::now() + REREAD_PERIOD;
        // A one-shot run may have been given a pipe, which can be read only once.
        match (!self.schedule.is_one_shot()).then(|| self.file.reread()) {
            Some(Ok(true)) => {
                self.drop_plans("the policy has changed");
                self.adopt_policy();
            }
            Some(Err(())) => self.metrics.failed_reloads.inc(),
            _ => {}
        }
    }

    /// Between cycles too: a policy that needs a kind which cannot be watched lets no cycle start.
    pub(super) fn reread_policy_now_and_then(&mut self) {
        if Instant::now() >= self.schedule.next_reread {
            self.reread_policy();
        }
    }

    pub(super) fn sample_usage(&mut self) {
        let schedule = &mut self.schedule;
        if self.needs.kinds.contains(&Kind::NodeMetrics)
            && !schedule.is_one_shot()
            && !schedule.is_sampling
            && Instant::now() >= schedule.next_sample
        {
            (schedule.is_sampling, schedule.next_sample) = (true, Instant::now() + SAMPLE_PERIOD);
            let api = self.api.clone();
            // A cycle reads them too, and reports what goes wrong.
            self.spawn(async move {
                let sample = api.list_whole(Kind::NodeMetrics, None, "", |_| {}).await;
                Done::Sampled(sample.ok().map(|(sample, _)| Box::new(sample)))
            });
        }
    }
}
