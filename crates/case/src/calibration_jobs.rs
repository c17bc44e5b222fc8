//! The jobs that a calibration asks for. They are budgeted and retried like any other job, and rule on no finding.

use prosecute_protocol::calibration::{CalibrationJob, CalibrationOutput};
use prosecute_protocol::case::Opening;
use prosecute_protocol::ids::JobId;
use prosecute_protocol::job::{Check, Conversation, Role};

use crate::Case;
use crate::jobs::{Jobs, Owner, Task};

/// Issues the calibration jobs, and returns an empty place for the output of each.
pub(crate) fn start(opening: &Opening, jobs: &mut Jobs) -> Vec<Option<CalibrationOutput>> {
    for (index, calibration_job) in opening.request.calibration_jobs.iter().cloned().enumerate() {
        let task = match calibration_job {
            CalibrationJob::Converse { dossier, task } => Task::Converse(Conversation {
                dossier,
                role: Role::Plant(Box::new(task)),
            }),
            CalibrationJob::Check(check) => Task::Check(Check::Plant(Box::new(check))),
            CalibrationJob::Trial(brief) => Task::Check(Check::Trial(brief)),
        };
        jobs.issue(JobId::calibration_job(index), Owner::CalibrationJob(index), task);
    }
    vec![None; opening.request.calibration_jobs.len()]
}

impl Case {
    pub(crate) fn unfinished_calibration_jobs(&self) -> impl Iterator<Item = JobId> {
        self.calibration_outputs
            .iter()
            .enumerate()
            .filter(|(_, output)| output.is_none())
            .map(|(index, _)| JobId::calibration_job(index))
    }

    pub(crate) fn calibration_outputs(&self) -> Vec<CalibrationOutput> {
        let unfinished = |index| CalibrationOutput::Unfinished(self.why_unfinished(&JobId::calibration_job(index)));
        self.calibration_outputs
            .iter()
            .enumerate()
            .map(|(index, output)| output.clone().unwrap_or_else(|| unfinished(index)))
            .collect()
    }
}
