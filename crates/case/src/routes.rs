//! Who can do each job: a worker with the model that is cast for it, or a verifier of a project's pool.

use std::collections::BTreeSet;

use prosecute_protocol::case::{Opening, Route};
use prosecute_protocol::fleet::{Lane, ServedModel};
use prosecute_protocol::ids::{JobId, Pool};
use prosecute_protocol::job::{Check, Job};
use prosecute_protocol::text::digest;

use crate::jobs::{Owner, Slot, Task};
use crate::{Case, Effect};

/// That of the nearest project. A path that is in none goes with the first.
pub(crate) fn pool_of(opening: &Opening, path: &str) -> Pool {
    let routes = &opening.request.routes;
    let holds = |Route { project, .. }: &&Route| {
        project.is_empty() || path.strip_prefix(project).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let nearest = routes.iter().filter(holds).max_by_key(|route| (route.project.len(), route.pool.is_some()));
    // One machine has one verifier, whatever policy names.
    let route = nearest.or(routes.first()).filter(|_| opening.origin.is_some());
    route.and_then(|route| route.pool.as_ref()?.parse().ok()).unwrap_or_default()
}

impl Case {
    /// The effect that hands out an open job.
    pub fn job(&self, id: &JobId) -> Option<Effect> {
        let slot = self.jobs.open_slot(id)?;
        Some(match &slot.task {
            Task::Converse(task) => Effect::Converse(self.job_with(id, slot, task.clone())),
            Task::Check(task) => Effect::Check(self.job_with(id, slot, task.clone())),
        })
    }

    fn job_with<T>(&self, id: &JobId, slot: &Slot, task: T) -> Job<T> {
        let origin = self.opening.origin.as_ref();
        Job {
            case: self.opening.case.clone(),
            id: id.clone(),
            attempt: slot.attempt,
            after: slot.last_failure,
            stored_change: self.opening.request.stored_change.clone(),
            owner: origin.map(|origin| digest([origin.team.as_str(), &origin.repository])).unwrap_or_default(),
            pool: self.pool_for(slot),
            place: self.place(id),
            task,
        }
    }

    fn pool_for(&self, slot: &Slot) -> Pool {
        let path = match (&slot.task, slot.owner) {
            (_, Owner::Finding(finding)) => &self.docket.lead_of(finding).claim.path,
            (_, Owner::CalibrationJob(index)) => self.opening.request.calibration_jobs[index].path(),
            (Task::Check(Check::Rails(suite)), _) => &suite.project,
            (Task::Check(Check::Audit { suites, .. }), _) => suites.first().map_or("", |suite| &suite.project),
            _ => "",
        };
        pool_of(&self.opening, path)
    }

    /// Of any job that the case has issued, open or not.
    pub fn lane(&self, job: &JobId) -> Option<Lane> {
        let slot = self.jobs.slot(job)?;
        Some(match slot.task {
            Task::Converse(_) => {
                let (place, Opening { model, priced, cast, .. }) = (self.place(job), &self.opening);
                let own = ServedModel { name: model.clone()?, priced: *priced };
                Lane::Conversations(cast.playing(job.kind(), place.lens.as_ref(), place.pass).cloned().unwrap_or(own))
            }
            Task::Check(_) => Lane::Checks(self.pool_for(slot)),
        })
    }

    /// The pools that may read the case's trees.
    pub fn pools(&self) -> BTreeSet<Pool> {
        let projects = self.opening.request.routes.iter().map(|route| route.project.as_str()).chain([""]);
        projects.filter(|_| self.opening.executable).map(|project| pool_of(&self.opening, project)).collect()
    }

    /// The lanes without which its open jobs cannot end.
    pub fn lanes_needed(&self) -> BTreeSet<Lane> {
        let mut lanes = BTreeSet::new();
        for (id, slot) in self.jobs.open().filter(|_| !self.closed).filter_map(|id| Some((id, self.jobs.slot(id)?))) {
            lanes.extend(self.lane(id));
            if let Task::Converse(conversation) = &slot.task
                && conversation.role.may_run()
            {
                lanes.insert(Lane::Checks(self.pool_for(slot)));
            }
        }
        lanes
    }
}
