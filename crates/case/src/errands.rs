//! Jobs that a client asks for by name. They are budgeted and retried like any other, and rule on nothing.

use prosecute_protocol::{Check, Conversation, Errand, JobId, Opening, Role, Yield};

use crate::Case;
use crate::jobs::{Jobs, Owner, Task};

/// Returns a place for the yield of each.
pub(crate) fn start(opening: &Opening, jobs: &mut Jobs) -> Vec<Option<Yield>> {
    for (index, errand) in opening.charge.errands.iter().cloned().enumerate() {
        let task = match errand {
            Errand::Converse { dossier, task } => {
                Task::Converse(Conversation { dossier, role: Role::Plant(Box::new(task)) })
            }
            Errand::Check(check) => Task::Check(Check::Plant(Box::new(check))),
            Errand::Trial(brief) => Task::Check(Check::Trial(brief)),
        };
        jobs.issue(JobId::errand(index), Owner::Errand(index), task);
    }
    vec![None; opening.charge.errands.len()]
}

impl Case {
    pub(crate) fn unfinished_errands(&self) -> impl Iterator<Item = JobId> {
        self.errands.iter().enumerate().filter(|(_, yielded)| yielded.is_none()).map(|(index, _)| JobId::errand(index))
    }

    pub(crate) fn yields(&self) -> Vec<Yield> {
        let unfinished = |index| Yield::Unfinished(self.cause(&JobId::errand(index)));
        self.errands
            .iter()
            .enumerate()
            .map(|(index, yielded)| yielded.clone().unwrap_or_else(|| unfinished(index)))
            .collect()
    }
}
