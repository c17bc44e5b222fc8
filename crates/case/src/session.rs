//! When each pass was at work, for a case's trace. No rule depends on it.

use prosecute_protocol::ids::JobId;
use prosecute_protocol::job::TracePosition;
use prosecute_protocol::report::Session;
use prosecute_protocol::time::Timestamp;

use crate::Case;
use crate::finding::Stage;
use crate::jobs::Owner;

impl Case {
    pub fn session(&self) -> Session {
        Session { ended_at: self.last_event_at, ..self.session.clone() }
    }

    /// Of any job that the case has issued.
    pub fn place(&self, job: &JobId) -> TracePosition {
        let (pass, lens) = match self.jobs.slot(job).map(|slot| slot.owner) {
            Some(Owner::Review(index)) => {
                let review = &self.passes.reviews()[index];
                (review.pass, Some(review.lens.clone()))
            }
            Some(Owner::Finding(index)) => {
                let lead = self.docket.lead_of(index);
                (lead.pass, Some(lead.lens.clone()))
            }
            _ => (0, None),
        };
        TracePosition { session: self.session.number, pass, lens }
    }

    /// The job's pass is at work now.
    pub(crate) fn clock(&mut self, job: &JobId) {
        let now = self.last_event_at;
        self.session.passes.entry(self.place(job).pass).or_insert((now, now)).1 = now;
    }

    pub(crate) fn clock_open_jobs(&mut self) {
        self.jobs.open().cloned().collect::<Vec<_>>().iter().for_each(|job| self.clock(job));
    }

    pub(crate) fn sit_again(&mut self, now: Timestamp) {
        let before = self.spend();
        let settled =
            self.docket.findings().filter(|finding| !matches!(finding.stage, Stage::Awaiting(_) | Stage::Undecided(_)));
        let (number, settled_before) = (self.session.number + 1, settled.map(|finding| finding.id.clone()).collect());
        self.session = Session { number, began_at: now, before, settled_before, ..Session::default() };
        self.clock_open_jobs();
    }
}
