//! The table of jobs: which are open, how often each was tried, and when to stop calling the model.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use prosecute_protocol::{Check, Conversation, Failure, FailureKind, Job, JobId, Opening, Output, Role};

use crate::Effect;

const ATTEMPTS_MAX: u32 = 3;
/// When this many conversations in a row fail for good, the rest would only waste money and time.
const FAILURES_IN_A_ROW_MAX: u32 = 10;

#[derive(Debug, Clone)]
pub(crate) enum Task {
    Converse(Conversation),
    Check(Check),
}

impl Task {
    fn is_answered_by(&self, output: &Output) -> bool {
        match self {
            Self::Converse(conversation) => matches!(
                (&conversation.role, output),
                (Role::Review(_), Output::Review(_))
                    | (Role::Draft(_), Output::Draft(_))
                    | (Role::Defence(_), Output::Defence(_))
            ),
            Self::Check(check) => matches!(
                (check, output),
                (Check::Trial(_), Output::Trial(_))
                    | (Check::Compare { .. }, Output::Compare(_))
                    | (Check::Rails(_), Output::Rails(_))
                    | (Check::Audit { .. }, Output::Audit(_))
            ),
        }
    }
}

/// Who gets a job's output, by index.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Owner {
    Review(usize),
    Finding(usize),
    Suite(usize),
    Audit,
}

#[derive(Debug, Clone)]
struct Slot {
    task: Task,
    owner: Owner,
    attempt: u32,
    last_attempt: u32,
    last_failure: Option<FailureKind>,
}

/// A job that is neither open nor failed is finished.
#[derive(Debug, Clone, Default)]
pub(crate) struct Jobs {
    slots: BTreeMap<JobId, Slot>,
    /// In the order of issue, which keeps the jobs of one chunk together after a restart.
    order: Vec<JobId>,
    open: BTreeSet<JobId>,
    failed: BTreeMap<JobId, Failure>,
    issued: Vec<JobId>,
    changed: bool,
    failures_in_a_row: u32,
    halt: Option<Failure>,
}

impl Jobs {
    pub(crate) fn issue(&mut self, id: JobId, owner: Owner, task: Task) {
        self.slots.insert(id.clone(), Slot { task, owner, attempt: 0, last_attempt: 0, last_failure: None });
        self.order.push(id.clone());
        self.repeat(&id);
    }

    /// Opens a job with a full set of attempts.
    pub(crate) fn repeat(&mut self, id: &JobId) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        slot.last_attempt = slot.attempt + ATTEMPTS_MAX;
        slot.attempt += 1;
        self.open.insert(id.clone());
        self.issued.push(id.clone());
    }

    /// The first result wins, from whichever attempt. Returns the owner if this was it.
    pub(crate) fn finish(&mut self, id: &JobId, output: &Output) -> Option<Owner> {
        let slot = self.slots.get(id).filter(|slot| slot.task.is_answered_by(output))?;
        if !self.open.remove(id) && self.failed.remove(id).is_none() {
            return None;
        }
        if matches!(slot.task, Task::Converse(_)) {
            self.failures_in_a_row = 0;
        }
        self.changed = true;
        Some(slot.owner)
    }

    /// Returns whether this was news.
    pub(crate) fn fail(&mut self, id: &JobId, attempt: u32, failure: Failure) -> bool {
        let Some(slot) = self.slots.get_mut(id).filter(|slot| slot.attempt == attempt && self.open.contains(id)) else {
            return false;
        };
        slot.last_failure = Some(failure.kind);
        if is_worth_retrying(failure.kind) && slot.attempt < slot.last_attempt {
            slot.attempt += 1;
            self.issued.push(id.clone());
            return true;
        }
        if matches!(slot.task, Task::Converse(_)) && failure.kind != FailureKind::Withheld {
            self.failures_in_a_row += 1;
            if dooms_every_call(failure.kind) || self.failures_in_a_row >= FAILURES_IN_A_ROW_MAX {
                self.halt.get_or_insert_with(|| failure.clone());
            }
        }
        self.open.remove(id);
        self.failed.insert(id.clone(), failure);
        self.changed = true;
        true
    }

    pub(crate) fn revive(&mut self) {
        for id in mem::take(&mut self.failed).keys() {
            self.repeat(id);
        }
        self.halt = None;
        self.failures_in_a_row = 0;
        self.changed = true;
    }

    pub(crate) fn open(&self) -> impl Iterator<Item = &JobId> {
        self.order.iter().filter(|id| self.open.contains(*id))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn is_open(&self, id: &JobId) -> bool {
        self.open.contains(id)
    }

    pub(crate) fn may_call(&self, id: &JobId) -> bool {
        self.halt.is_none() && self.is_open(id)
    }

    pub(crate) fn failure(&self, id: &JobId) -> Option<&Failure> {
        self.failed.get(id)
    }

    /// The failure after which no more calls are granted.
    pub(crate) fn halt(&self) -> Option<&Failure> {
        self.halt.as_ref()
    }

    pub(crate) fn take_issued(&mut self) -> Vec<JobId> {
        mem::take(&mut self.issued)
    }

    /// Whether any job has ended since the last call.
    pub(crate) fn take_changed(&mut self) -> bool {
        mem::take(&mut self.changed)
    }

    pub(crate) fn effect(&self, id: &JobId, opening: &Opening) -> Option<Effect> {
        let slot = self.slots.get(id)?;
        let (case, id, subject) = (opening.case.clone(), id.clone(), opening.charge.subject.clone());
        let (attempt, after) = (slot.attempt, slot.last_failure);
        Some(match slot.task.clone() {
            Task::Converse(task) => Effect::Converse(Job { case, id, attempt, after, subject, task }),
            Task::Check(task) => Effect::Check(Job { case, id, attempt, after, subject, task }),
        })
    }
}

fn dooms_every_call(kind: FailureKind) -> bool {
    matches!(kind, FailureKind::OutOfCredit | FailureKind::BadKey | FailureKind::NotFound)
}

fn is_worth_retrying(kind: FailureKind) -> bool {
    use FailureKind::{Environment, NotRecorded, Rejected, Withheld};
    !dooms_every_call(kind) && !matches!(kind, Withheld | Environment | NotRecorded | Rejected)
}
