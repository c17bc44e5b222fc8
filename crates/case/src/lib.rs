//! The rules of a case, as a pure function: `(state, event, now) -> effects`.
//!
//! Invariant: no I/O, no clock and no randomness, so the journal always folds to the same state.
//! Invariant: an event that arrives twice changes nothing the second time.

mod budget;
mod docket;
mod finding;
mod jobs;
mod passes;
mod rails;
mod verdict;
mod view;

use prosecute_protocol::{
    Caps, Check, Conversation, Entry, Event, Failure, FailureKind, Job, JobId, Leave, Opening, Output, ReservationId,
    Timestamp,
};

use crate::budget::Budget;
use crate::docket::Docket;
use crate::jobs::{Jobs, Owner};
use crate::passes::Passes;
use crate::rails::RailsState;

/// What the caller must do once the event that caused it is stored.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Converse(Job<Conversation>),
    Check(Job<Check>),
    Answer(ReservationId, Leave),
    /// The case has its verdict.
    Close,
}

#[derive(Debug, Clone)]
pub struct Case {
    opening: Opening,
    jobs: Jobs,
    budget: Budget,
    passes: Passes,
    docket: Docket,
    rails: RailsState,
    /// Time while some process served the case. A pause before `resume` is not counted.
    elapsed_ms: u64,
    last_event_at: Timestamp,
    closed: bool,
}

impl Case {
    /// A new case. Its first effects are its [`outstanding`](Self::outstanding) ones.
    pub fn open(opening: Opening, now: Timestamp) -> Self {
        let mut jobs = Jobs::default();
        let mut case = Self {
            rails: RailsState::start(&opening, &mut jobs),
            opening,
            jobs,
            budget: Budget::default(),
            passes: Passes::default(),
            docket: Docket::default(),
            elapsed_ms: 0,
            last_event_at: now,
            closed: false,
        };
        case.advance();
        case
    }

    /// Folds a journal. None if it does not start with an opening.
    pub fn from_journal(entries: impl IntoIterator<Item = Entry>) -> Option<Self> {
        let mut entries = entries.into_iter();
        let Entry { at, event: Event::Opened(opening) } = entries.next()? else { return None };
        let mut case = Self::open(*opening, at);
        for Entry { at, event } in entries {
            case.apply(event, at);
        }
        Some(case)
    }

    pub fn apply(&mut self, event: Event, now: Timestamp) -> Vec<Effect> {
        if let Event::Resumed { caps } = event {
            return self.resume(caps, now);
        }
        if self.closed {
            return match event {
                Event::Reserve { id, .. } => vec![Effect::Answer(id, Leave::Withheld)],
                _ => Vec::new(),
            };
        }
        self.elapsed_ms += now.saturating_sub(self.last_event_at);
        self.last_event_at = self.last_event_at.max(now);
        match event {
            Event::Finished { job, output } => self.finish(&job, output),
            Event::Failed { job, attempt, failure } => self.fail(&job, attempt, failure),
            Event::Reserve { id, job, most } => self.budget.request(id, job, most),
            Event::Settle { id, cost } => self.budget.settle(&id, cost),
            Event::Opened(_) | Event::Tick | Event::Resumed { .. } => {}
        }
        self.advance()
    }

    /// The effects that may not have happened yet. Doing one twice is harmless.
    pub fn outstanding(&self) -> Vec<Effect> {
        if self.closed {
            return vec![Effect::Close];
        }
        let jobs = self.jobs.open().filter_map(|id| self.jobs.effect(id, &self.opening));
        jobs.chain(self.budget.granted().map(|id| Effect::Answer(id.clone(), Leave::Granted))).collect()
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn opening(&self) -> &Opening {
        &self.opening
    }

    /// When the caller owes the case an [`Event::Tick`].
    pub fn deadline(&self) -> Option<Timestamp> {
        let left = self.opening.caps.time_ms.saturating_sub(self.elapsed_ms);
        (!self.closed).then(|| self.last_event_at.saturating_add(left))
    }

    fn out_of_time(&self) -> bool {
        self.elapsed_ms >= self.opening.caps.time_ms
    }

    fn resume(&mut self, caps: Caps, now: Timestamp) -> Vec<Effect> {
        self.opening.caps = caps;
        self.last_event_at = now;
        self.closed = false;
        self.budget.restart();
        self.jobs.revive();
        self.rails.revive(&mut self.jobs);
        self.advance();
        self.outstanding()
    }

    fn finish(&mut self, job: &JobId, output: Output) {
        let Some(owner) = self.jobs.finish(job, &output) else { return };
        match (owner, output) {
            (Owner::Review(review), Output::Review(claims)) => {
                for raised in self.passes.record(review, claims) {
                    self.docket.admit(raised);
                }
            }
            (Owner::Suite(suite), Output::Rails(runs)) => self.rails.record(suite, runs),
            (Owner::Audit, Output::Audit(audit)) => self.rails.record_audit(audit),
            (Owner::Finding(finding), output) => self.docket.hear(finding, output, &self.opening, &mut self.jobs),
            _ => {}
        }
    }

    fn fail(&mut self, job: &JobId, attempt: u32, failure: Failure) {
        let crashed = failure.kind == FailureKind::Internal;
        if self.jobs.fail(job, attempt, failure) && crashed {
            self.budget.abandon(job);
        }
    }

    /// Starts whatever has become due, and closes the case when nothing is left.
    fn advance(&mut self) -> Vec<Effect> {
        if self.jobs.take_changed() || self.passes.launched() == 0 {
            self.rails.advance(&self.opening, &mut self.jobs);
            if self.budget.cap_reached().is_none() && self.obstacle().is_none() {
                self.passes.launch_up_to(self.passes_needed().min(self.opening.caps.passes), &self.opening.charge);
            }
            let leads = self.rails.leads(&self.opening, &self.jobs);
            self.passes.issue(&self.opening.charge, leads.as_deref(), &mut self.jobs);
            self.docket.advance(&self.opening, &self.passes, &mut self.jobs);
        }
        let out_of_time = self.out_of_time();
        let jobs = &self.jobs;
        let answers = self.budget.decide(&self.opening.caps, |job| !out_of_time && jobs.may_call(job));
        let mut effects: Vec<_> = answers.into_iter().map(|(id, leave)| Effect::Answer(id, leave)).collect();
        let issued = self.jobs.take_issued();
        if out_of_time || (self.jobs.is_idle() && self.budget.granted().next().is_none()) {
            self.budget.settle_all_in_full();
            self.closed = true;
            effects.push(Effect::Close);
        } else {
            effects.extend(issued.iter().filter_map(|id| self.jobs.effect(id, &self.opening)));
        }
        effects
    }
}
