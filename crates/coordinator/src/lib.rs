//! Drives cases: stores each event, then applies it, then publishes what the rules ask for.
//!
//! Invariant: nothing is acted on before it is durable, so a crash loses only what can be published again.
//! Invariant: knows no vendor and runs no repository code.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prosecute_backend::{BackendError, CoordinatorLink, Journal};
use prosecute_case::{Case, Effect};
use prosecute_protocol::{Caps, CaseId, Entry, Event, Leave, Opening, Progress, Report, Timestamp};
use tokio::sync::{Mutex, Notify};

/// Also bounds how late a deadline can fire for a case that was opened during a wait.
const SWEEP_INTERVAL_MAX: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum CoordinatorError {
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("case {0} has no journal that can be read; run it afresh")]
    Unknown(CaseId),
}

struct Driven {
    case: Case,
    entries: u64,
}

pub struct Coordinator {
    journal: Arc<dyn Journal>,
    link: Arc<dyn CoordinatorLink>,
    cases: Mutex<HashMap<CaseId, Driven>>,
    closing: Notify,
}

fn now() -> Timestamp {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Timestamp)
}

impl Coordinator {
    pub fn new(journal: Arc<dyn Journal>, link: Arc<dyn CoordinatorLink>) -> Self {
        Self { journal, link, cases: Mutex::default(), closing: Notify::new() }
    }

    pub async fn open(&self, opening: Opening) -> Result<(), CoordinatorError> {
        let (id, at) = (opening.case.clone(), now());
        self.journal.append(&id, 0, &Entry { at, event: Event::Opened(Box::new(opening.clone())) }).await?;
        let mut cases = self.cases.lock().await;
        let driven = cases.entry(id).or_insert(Driven { case: Case::open(opening, at), entries: 1 });
        self.carry_out(&driven.case, driven.case.outstanding()).await
    }

    /// Reads a stored case, without going on with it. Returns its opening, with the caps that it last had.
    pub async fn load(&self, id: &CaseId) -> Result<Opening, CoordinatorError> {
        let journal = self.journal.read(id).await?;
        let entries = journal.len() as u64;
        let case = Case::from_journal(journal).ok_or(CoordinatorError::Unknown(id.clone()))?;
        let opening = case.opening().clone();
        self.cases.lock().await.insert(id.clone(), Driven { case, entries });
        Ok(opening)
    }

    /// Goes on with a loaded case that no process serves any more.
    pub async fn resume(&self, id: &CaseId, caps: Caps) -> Result<(), CoordinatorError> {
        self.journal.file_report(id, None).await?;
        self.take(id, Event::Resumed { caps }).await
    }

    /// The report as things stand.
    pub async fn report(&self, id: &CaseId) -> Result<Report, CoordinatorError> {
        self.inspect(id, Case::report).await
    }

    /// Answers when the case closes, or after `wait`.
    pub async fn follow(&self, id: &CaseId, wait: Duration) -> Result<(Progress, Option<Report>), CoordinatorError> {
        let closing = self.closing.notified();
        if !self.inspect(id, Case::is_closed).await? {
            let _ = tokio::time::timeout(wait, closing).await;
        }
        self.inspect(id, |case| (case.progress(), case.is_closed().then(|| case.report()))).await
    }

    async fn inspect<T>(&self, id: &CaseId, view: impl FnOnce(&Case) -> T) -> Result<T, CoordinatorError> {
        self.cases.lock().await.get(id).map(|driven| view(&driven.case)).ok_or(CoordinatorError::Unknown(id.clone()))
    }

    /// Takes events and fires deadlines, until the backend fails.
    pub async fn serve(&self) -> CoordinatorError {
        loop {
            if let Err(error) = self.step().await {
                return error;
            }
        }
    }

    async fn step(&self) -> Result<(), CoordinatorError> {
        let deadline_of = |(id, driven): (&CaseId, &Driven)| Some((driven.case.deadline()?, id.clone()));
        let next = self.cases.lock().await.iter().filter_map(deadline_of).min();
        let wait = match next {
            Some((deadline, id)) if deadline <= now() => return self.take(&id, Event::Tick).await,
            Some((deadline, _)) => Duration::from_millis(deadline.saturating_sub(now())).min(SWEEP_INTERVAL_MAX),
            None => SWEEP_INTERVAL_MAX,
        };
        match tokio::time::timeout(wait, self.link.next_event()).await {
            Ok(received) => {
                let (id, event) = received?;
                self.take(&id, event).await
            }
            Err(_) => Ok(()),
        }
    }

    async fn take(&self, id: &CaseId, event: Event) -> Result<(), CoordinatorError> {
        let mut cases = self.cases.lock().await;
        let Some(driven) = cases.get_mut(id) else {
            if let Event::Reserve { id, .. } = event {
                self.link.answer(id, Leave::Withheld).await?;
            }
            return Ok(());
        };
        let entry = Entry { at: now(), event };
        self.journal.append(id, driven.entries, &entry).await?;
        driven.entries += 1;
        let effects = driven.case.apply(entry.event, entry.at);
        self.carry_out(&driven.case, effects).await
    }

    async fn carry_out(&self, case: &Case, effects: Vec<Effect>) -> Result<(), CoordinatorError> {
        for effect in effects {
            match effect {
                Effect::Converse(job) => self.link.publish_conversation(job).await?,
                Effect::Check(job) => self.link.publish_check(job).await?,
                Effect::Answer(reservation, leave) => self.link.answer(reservation, leave).await?,
                Effect::Close => {
                    self.journal.file_report(&case.opening().case, Some(&case.report())).await?;
                    self.closing.notify_waiters();
                }
            }
        }
        Ok(())
    }
}
