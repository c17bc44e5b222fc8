//! The rules of a case, as a pure function: `(state, event, now) -> effects`.
//!
//! Invariant: no I/O, no clock and no randomness, so the journal always folds to the same state.
//! Invariant: an event that arrives twice changes nothing the second time.

mod budget;
mod calibration_jobs;
pub mod change;
mod criteria;
mod docket;
mod fate;
mod finding;
mod jobs;
mod passes;
mod rails;
mod routes;
mod session;
mod stack;
mod verdict;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use prosecute_protocol::calibration::{CalibrationOutput, WorkerProfile};
use prosecute_protocol::case::{Caps, Entry, Event, HumanDecision, Opening, Reservation};
use prosecute_protocol::finding::Claim;
use prosecute_protocol::fleet::JobLease;
use prosecute_protocol::ids::{JobId, ReservationId};
use prosecute_protocol::job::{Check, Conversation, Job, Output};
use prosecute_protocol::money::{Cost, Usd};
use prosecute_protocol::report::{Session, Spend};
use prosecute_protocol::time::Timestamp;

use crate::budget::Budget;
pub use crate::budget::ReservationState;
use crate::criteria::Checklist;
use crate::docket::Docket;
pub use crate::jobs::Standing;
use crate::jobs::{Jobs, Owner};
use crate::passes::Passes;
use crate::rails::RailsState;

/// What the caller must do once the event that caused it is stored.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Converse(Job<Conversation>),
    Check(Job<Check>),
    Answer(ReservationId, Reservation),
    /// The case has its verdict.
    Close,
}

#[derive(Debug, Clone)]
pub struct Case {
    opening: Opening,
    jobs: Jobs,
    budget: Budget,
    /// Whether a call has been asked for that costs dollars.
    is_billed: bool,
    passes: Passes,
    docket: Docket,
    rails: RailsState,
    checklist: Checklist,
    /// Time while some process served the case. A pause before `resume` is not counted.
    elapsed_ms: u64,
    last_event_at: Timestamp,
    closed: bool,
    /// Why it was closed from outside.
    stopped: Option<String>,
    overridden: Option<HumanDecision>,
    is_amended: bool,
    /// The jobs that each fallback model finished.
    fallbacks: BTreeMap<String, Vec<JobId>>,
    briefings: BTreeSet<WorkerProfile>,
    calibration_jobs: Vec<Option<CalibrationOutput>>,
    session: Session,
}

impl Case {
    /// A new case. Its first effects are its [`outstanding`](Self::outstanding) ones.
    pub fn open(opening: Opening, now: Timestamp) -> Self {
        let mut jobs = Jobs::default();
        let mut case = Self {
            rails: RailsState::start(&opening, &mut jobs),
            calibration_jobs: calibration_jobs::start(&opening, &mut jobs),
            checklist: Checklist::start(&opening.request.criteria, &mut jobs),
            briefings: BTreeSet::new(),
            opening,
            jobs,
            budget: Budget::default(),
            is_billed: false,
            passes: Passes::default(),
            docket: Docket::default(),
            elapsed_ms: 0,
            last_event_at: now,
            closed: false,
            stopped: None,
            overridden: None,
            is_amended: false,
            fallbacks: BTreeMap::new(),
            session: Session { began_at: now, ..Session::default() },
        };
        case.docket.carry(&case.opening, &mut case.jobs);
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
        match event {
            Event::Resumed { caps, scores } => {
                self.opening.scores = scores.unwrap_or_else(|| std::mem::take(&mut self.opening.scores));
                return self.resume(caps, now);
            }
            Event::Dismissed { finding, decision } => self.docket.dismiss(&finding, decision),
            Event::Overridden(decision) => self.overridden = self.overridden.take().or(Some(decision)),
            event => return self.proceed(event, now),
        }
        self.is_amended = self.closed;
        Vec::new()
    }

    fn proceed(&mut self, event: Event, now: Timestamp) -> Vec<Effect> {
        if self.closed {
            return match event {
                Event::Reserve { id, .. } => vec![Effect::Answer(id, Reservation::Withheld)],
                _ => Vec::new(),
            };
        }
        self.elapsed_ms += now.saturating_sub(self.last_event_at);
        self.last_event_at = self.last_event_at.max(now);
        match event {
            Event::Finished { job, output, fallback, profile } => self.finish(&job, output, fallback, profile),
            Event::Failed { job, attempt, failure } => {
                if self.jobs.fail(&job, attempt, failure) {
                    self.budget.abandon(&job);
                    self.clock(&job);
                }
            }
            Event::Retaken(lease) => {
                if self.jobs.retake(&lease) {
                    self.budget.abandon(&lease.job);
                }
            }
            Event::OutOfBudget { budget } => self.budget.exhaust(budget),
            Event::Stopped { reason } => self.stopped = Some(reason),
            Event::Reserve { id, job, most } => {
                self.count_dollars_of(most);
                self.budget.request(id, job, most);
            }
            Event::Settle { id, cost } => self.budget.settle(&id, cost),
            Event::Opened(_) | Event::Tick | Event::Resumed { .. } | Event::Dismissed { .. } | Event::Overridden(_) => {
            }
        }
        self.advance()
    }

    /// A worker whose own model has no price may fall back on one that has. The usual dollar cap binds from then on.
    fn count_dollars_of(&mut self, call: Cost) {
        if call.usd > Usd::default() && self.opening.needs_evidence_to_pass() {
            self.is_billed = true;
            self.opening.caps.usd = self.opening.caps.usd.or(Caps::usual(true).usd);
        }
    }

    fn spend(&self) -> Spend {
        self.budget.spend(self.counts_dollars())
    }

    fn counts_dollars(&self) -> bool {
        self.is_billed || self.opening.counts_dollars()
    }

    /// The effects that may not have happened yet. Doing one twice is harmless.
    pub fn outstanding(&self) -> Vec<Effect> {
        if self.closed {
            return vec![Effect::Close];
        }
        let jobs = self.jobs.open().filter_map(|id| self.job(id));
        jobs.chain(self.budget.granted().map(|id| Effect::Answer(id.clone(), Reservation::Granted))).collect()
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether a person has spoken since it closed.
    pub fn is_amended(&self) -> bool {
        self.is_amended
    }

    pub fn opening(&self) -> &Opening {
        &self.opening
    }

    pub fn standing(&self, lease: &JobLease) -> Standing {
        if self.closed { Standing::Gone } else { self.jobs.standing(lease) }
    }

    pub fn is_open(&self, job: &JobId) -> bool {
        !self.closed && self.jobs.is_open(job)
    }

    /// Whether a result for this job would count, from whichever attempt.
    pub fn awaits(&self, job: &JobId) -> bool {
        !self.closed && (self.jobs.is_open(job) || self.jobs.failure(job).is_some())
    }

    pub fn reservation(&self, id: &ReservationId) -> ReservationState {
        match self.budget.reservation(id) {
            _ if self.closed => ReservationState::Ended,
            reservation => reservation,
        }
    }

    /// Settled calls, and abandoned ones at their most.
    pub fn spent(&self) -> Usd {
        self.spend().usd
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
        (self.closed, self.stopped, self.is_amended) = (false, None, false);
        self.budget.restart();
        self.sit_again(now);
        self.jobs.revive();
        self.rails.revive(&mut self.jobs);
        self.docket.try_undecided_again(&self.opening, &mut self.jobs);
        self.advance();
        self.outstanding()
    }

    fn finish(&mut self, job: &JobId, output: Output, fallback: Option<String>, profile: Option<WorkerProfile>) {
        let Some(owner) = self.jobs.finish(job, &output) else { return };
        self.budget.abandon(job);
        self.clock(job);
        if let Some(model) = fallback {
            self.fallbacks.entry(model).or_default().push(job.clone());
        }
        self.briefings.extend(profile);
        match (owner, output) {
            (Owner::CalibrationJob(index), Output::CalibrationJob(yielded)) => {
                self.calibration_jobs[index] = Some(yielded)
            }
            (Owner::CalibrationJob(index), Output::Trial(trial)) => {
                self.calibration_jobs[index] = Some(CalibrationOutput::Trial(trial))
            }
            (Owner::Review(review), Output::Review(claims)) => self.hear_review(review, claims),
            (Owner::Review(review), Output::Assessment { claims, met }) => {
                self.checklist.record_met(review, met);
                self.hear_review(review, claims);
            }
            (Owner::Criteria, Output::Criteria(derived)) => self.checklist.record(derived),
            (Owner::Suite(suite), Output::Rails(runs)) => self.rails.record(suite, *runs),
            (Owner::Audit, Output::Audit(audit)) => self.rails.record_audit(audit),
            (Owner::Finding(finding), output) => self.docket.hear(finding, output, &self.opening, &mut self.jobs),
            _ => {}
        }
    }

    fn hear_review(&mut self, review: usize, claims: Vec<Claim>) {
        self.passes.record(review, claims).into_iter().for_each(|raised| self.docket.admit(raised));
    }

    /// Starts whatever has become due, and closes the case when nothing is left.
    fn advance(&mut self) -> Vec<Effect> {
        if self.jobs.take_changed() || self.passes.launched() == 0 {
            self.rails.advance(&self.opening, &mut self.jobs);
            if !self.budget.is_exhausted() && self.obstacle().is_none() {
                self.passes.launch_up_to(self.passes_needed().min(self.opening.caps.passes), &self.opening.request);
            }
            let leads = self.rails.leads(&self.opening, &self.jobs);
            self.passes.issue(
                &self.opening.request,
                leads.as_deref(),
                self.checklist.known(&self.jobs),
                &mut self.jobs,
            );
            self.docket.advance(&self.opening, &self.passes, &mut self.jobs);
        }
        let is_cut_short = self.out_of_time() || self.stopped.is_some();
        let jobs = &self.jobs;
        let answers = self.budget.decide(&self.opening.caps, |job| !is_cut_short && jobs.may_call(job));
        let mut effects: Vec<_> = answers.into_iter().map(|(id, leave)| Effect::Answer(id, leave)).collect();
        let issued = self.jobs.take_issued();
        issued.iter().for_each(|job| self.clock(job));
        if is_cut_short || (self.jobs.is_idle() && self.budget.granted().next().is_none()) {
            self.budget.settle_all_in_full();
            self.clock_open_jobs();
            self.closed = true;
            effects.push(Effect::Close);
        } else {
            effects.extend(issued.iter().filter_map(|id| self.job(id)));
        }
        effects
    }
}
