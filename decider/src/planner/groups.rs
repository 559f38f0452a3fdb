//! Evictions that help only if all of them are made, such as those that empty a node.
//!
//! A strategy first rehearses the whole group: every pod must be free to go, and have a place. Limits,
//! budgets and pacing do not count there, since they only delay. It then carries the group out as far as
//! those allow now, and later plans do the rest.

use reseat_proto::v1::{Cause, Obstacle};

use super::{Evicted, Offer, Planner, Want, landing};
use crate::{
    cluster::PodView,
    gates::{Gate, Tally},
};

impl<'a> Planner<'_, 'a> {
    /// Runs `trial`, and takes back what it has rehearsed.
    pub(crate) fn tentatively<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let checkpoint = self.session.simulation.checkpoint();
        let outcome = trial(self);
        self.session.simulation.rollback(checkpoint);
        outcome
    }

    /// Moves all of the pods in the simulation, or none, and evicts nothing. Use it within [`Self::tentatively`].
    ///
    /// # Errors
    ///
    /// The first pod that must stay, by its position, and why.
    pub(crate) fn rehearse(&mut self, offers: &[Offer<'a>], want: Want<'_, 'a>) -> Result<(), (usize, Obstacle)> {
        let (checkpoint, nothing_spent) =
            (self.session.simulation.checkpoint(), Tally::for_policy(self.session.policy));
        for (at, offer) in offers.iter().enumerate() {
            if let Err(obstacle) = self.rehearse_one(offer, want, &nothing_spent) {
                self.session.simulation.rollback(checkpoint);
                return Err((at, obstacle));
            }
        }
        Ok(())
    }

    fn rehearse_one(&mut self, offer: &Offer<'a>, want: Want<'_, 'a>, nothing_spent: &Tally) -> Gate {
        let pod = offer.pod;
        self.ask_gates_with(nothing_spent, pod, |candidate| candidate.check_what_lasts())?;
        offer.reservation.clone()?;
        self.budget_will_allow(pod)?;
        self.fits(pod)?;
        let simulation = &mut self.session.simulation;
        simulation.leave(pod);
        simulation.deplete(pod);
        landing::land(simulation, pod, want, landing::Settings::of(self.profile, true).rehearsing()).map(drop)
    }

    fn budget_will_allow(&self, pod: PodView<'a>) -> Gate {
        let budgets = self.session.simulation.budgets();
        let Err(obstacle) = budgets.admit(pod) else { return Ok(()) };
        let is_only_spent =
            obstacle.cause() == Cause::Budget && budgets.of(pod).is_some_and(|budget| budget.disruptions_allowed > 0);
        if is_only_spent || self.ask_gates(pod, |candidate| candidate.will_pass(&obstacle)) {
            Ok(())
        } else {
            Err(obstacle)
        }
    }

    /// Records why a group stays: one pod for its own `obstacle`, and the others for that pod's sake.
    pub(crate) fn keep_group(&mut self, offers: Vec<Offer<'a>>, (staying, obstacle): (usize, Obstacle), reason: &str) {
        for (at, Offer { pod, motive, .. }) in offers.into_iter().enumerate() {
            let obstacle = if at == staying {
                obstacle.clone()
            } else {
                self.protections(pod).err().unwrap_or_else(|| Obstacle::new(Cause::AllOrNothing, reason))
            };
            let motive = self.signed(motive);
            self.session.keeps.add(pod, Some(motive), obstacle);
        }
    }

    /// Evicts as many of a rehearsed group as may go now. A pod goes ahead of one that must wait only if
    /// all that wait still have a place afterwards.
    pub(crate) fn carry_out(&mut self, offers: Vec<Offer<'a>>, want: Want<'_, 'a>) {
        let (mut waiting, mut first_gap) = (Vec::new(), None);
        for offer in offers {
            if !self.offer(offer.clone(), want).is_evicted() {
                first_gap.get_or_insert((self.session.simulation.checkpoint(), self.session.evictions.len()));
                waiting.push(offer);
            }
        }
        let Some((checkpoint, in_order)) = first_gap else { return };
        if self.session.evictions.len() == in_order
            || self.tentatively(|planner| planner.rehearse(&waiting, want).is_ok())
        {
            return;
        }
        self.session.simulation.rollback(checkpoint);
        for Evicted { pod, eviction, .. } in self.session.evictions.split_off(in_order) {
            let obstacle = Obstacle::new(
                Cause::AwaitsLanding,
                "it could take the place of a pod that must wait, so it goes after that one",
            );
            self.session.keeps.add(pod, eviction.motive, obstacle);
        }
    }
}
