//! Records when each pass was at work, for the case's trace. No rule depends on these times.

use prosecute_protocol::ids::JobId;
use prosecute_protocol::job::TracePosition;
use prosecute_protocol::report::Session;
use prosecute_protocol::time::Timestamp;

use crate::Case;
use crate::jobs::Owner;

impl Case {
    /// Returns the current session, which began when the case was opened or last resumed.
    pub fn session(&self) -> Session {
        Session {
            ended_at: self.last_event_at,
            ..self.session.clone()
        }
    }

    /// Returns where an issued job belongs in the case's trace.
    pub fn trace_position(&self, job: &JobId) -> TracePosition {
        let (pass, lens) = match self.jobs.slot(job).map(|slot| slot.owner) {
            Some(Owner::Review(index)) => {
                let review = &self.passes.reviews()[index];
                (review.pass, Some(review.lens.clone()))
            }
            Some(Owner::Finding(index)) => {
                let lead = self.findings.lead_of(index);
                (lead.pass, Some(lead.lens.clone()))
            }
            _ => (0, None),
        };
        TracePosition {
            session: self.session.number,
            pass,
            lens,
        }
    }

    /// Records that the job's pass is at work now.
    pub(crate) fn note_activity(&mut self, job: &JobId) {
        let now = self.last_event_at;
        let (_, last_active) = self
            .session
            .passes
            .entry(self.trace_position(job).pass)
            .or_insert((now, now));
        *last_active = now;
    }

    pub(crate) fn note_activity_of_open_jobs(&mut self) {
        let open: Vec<_> = self.jobs.open().cloned().collect();
        for job in &open {
            self.note_activity(job);
        }
    }

    pub(crate) fn start_next_session(&mut self, now: Timestamp) {
        let before = self.spend();
        let settled = self.findings.iter().filter(|finding| !finding.lacks_ruling());
        let settled_before = settled.map(|finding| finding.id.clone()).collect();
        let number = self.session.number + 1;
        self.session = Session {
            number,
            began_at: now,
            before,
            settled_before,
            ..Session::default()
        };
        self.note_activity_of_open_jobs();
    }
}
