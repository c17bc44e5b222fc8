//! The cases in memory. Each is a cache of its journal, to which other coordinators may have added.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prosecute_backend::{BackendError, Journal, QueueDepth, Revision, now};
use prosecute_case::{Case, Effect};
use prosecute_protocol::case::{Entry, Event, Opening};
use prosecute_protocol::fleet::Lane;
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::time::Timestamp;
use tokio::sync::{Notify, OwnedMappedMutexGuard, OwnedMutexGuard, mpsc};

use crate::dispatch::Dispatcher;
use crate::{CoordinatorError, News, case_metrics};

const IDLE_MS_MAX: u64 = 20_000;
/// Each conflict means that someone else got on, so few follow one another.
const CONFLICTS_MAX: usize = 32;

pub(crate) struct Cases {
    journal: Arc<dyn Journal>,
    dispatcher: Dispatcher,
    slots: Mutex<HashMap<CaseId, Arc<Slot>>>,
    news: mpsc::Sender<News>,
}

struct Slot {
    /// None until it is read.
    loaded: Arc<tokio::sync::Mutex<Option<LoadedCase>>>,
    deadline: AtomicU64,
    used_at: AtomicU64,
    /// A reservation was answered, or the case closed.
    answered: Notify,
    closed: Notify,
}

struct LoadedCase {
    case: Case,
    revision: Revision,
    /// We wrote an entry and never heard whether it was stored. If it was, nobody has acted on it.
    is_unsure: bool,
    /// Whether this process has offered its outstanding jobs before.
    was_offered: bool,
}

/// A case that no other task of this process can touch.
pub(crate) struct LockedCase<'a> {
    cases: &'a Cases,
    slot: Arc<Slot>,
    loaded: OwnedMappedMutexGuard<Option<LoadedCase>, LoadedCase>,
    /// Whether the journal has been read since it was taken.
    is_fresh: bool,
}

impl Cases {
    pub(crate) fn new(journal: Arc<dyn Journal>, dispatcher: Dispatcher, news: mpsc::Sender<News>) -> Self {
        Self { journal, dispatcher, slots: Mutex::default(), news }
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<CaseId, Arc<Slot>>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn journal(&self) -> &dyn Journal {
        &*self.journal
    }

    /// Does nothing new if the case was opened already.
    pub(crate) async fn open(&self, opening: Opening) -> Result<(), CoordinatorError> {
        let id = opening.case.clone();
        let is_new =
            match self.journal.append(&id, 0, &Entry { at: now(), event: Event::Opened(Box::new(opening)) }).await {
                Err(BackendError::Conflict(_)) => false,
                appended => appended.map(|_| true)?,
            };
        let mut locked = self.lock(&id).await?;
        if is_new && locked.case().is_closed() {
            case_metrics::record_session(locked.case());
        }
        locked.offer_outstanding();
        Ok(())
    }

    pub(crate) fn backlog_depths(&self) -> Vec<(Lane, QueueDepth)> {
        self.dispatcher.backlog_depths()
    }

    async fn read(&self, id: &CaseId) -> Result<Option<LoadedCase>, BackendError> {
        let entries = self.journal.read(id, 0).await?;
        let revision = entries.last().map_or(0, |(revision, _)| *revision);
        let case = Case::from_journal(entries.into_iter().map(|(_, entry)| entry));
        Ok(case.map(|case| LoadedCase { case, revision, is_unsure: false, was_offered: false }))
    }

    pub(crate) async fn lock(&self, id: &CaseId) -> Result<LockedCase<'_>, CoordinatorError> {
        let blank = || Slot {
            loaded: Arc::default(),
            deadline: Timestamp::MAX.into(),
            used_at: AtomicU64::default(),
            answered: Notify::new(),
            closed: Notify::new(),
        };
        let slot = self.slots().entry(id.clone()).or_insert_with(|| Arc::new(blank())).clone();
        let mut loaded = slot.loaded.clone().lock_owned().await;
        let is_fresh = loaded.is_none();
        if is_fresh {
            *loaded = self.read(id).await?;
        }
        let loaded =
            OwnedMutexGuard::try_map(loaded, Option::as_mut).map_err(|_| CoordinatorError::Unknown(id.clone()))?;
        slot.used_at.store(now(), Ordering::Relaxed);
        let locked = LockedCase { cases: self, slot, loaded, is_fresh };
        locked.publish_state();
        Ok(locked)
    }

    /// The cases whose deadline has come. Forgets those that nobody has asked about for a while.
    pub(crate) fn overdue(&self) -> Vec<CaseId> {
        let (mut slots, now) = (self.slots(), now());
        slots.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.used_at.load(Ordering::Relaxed) + IDLE_MS_MAX > now);
        slots
            .iter()
            .filter(|(_, slot)| slot.deadline.load(Ordering::Relaxed) <= now)
            .map(|(id, _)| id.clone())
            .collect()
    }
}

impl LockedCase<'_> {
    pub(crate) fn case(&self) -> &Case {
        &self.loaded.case
    }

    pub(crate) fn revision(&self) -> Revision {
        self.loaded.revision
    }

    fn id(&self) -> &CaseId {
        &self.case().opening().case
    }

    /// Reads what others have added, once. They have acted on it, or the sweep will.
    pub(crate) async fn catch_up(&mut self) -> Result<(), CoordinatorError> {
        if self.is_fresh {
            return Ok(());
        }
        let entries = match self.cases.journal.read(self.id(), self.revision()).await {
            Err(BackendError::Conflict(_)) => return self.read_afresh().await,
            entries => entries?,
        };
        let has_news = !entries.is_empty();
        for (revision, Entry { at, event }) in entries {
            self.loaded.case.apply(event, at);
            self.loaded.revision = revision;
        }
        self.is_fresh = true;
        if has_news {
            self.slot.answered.notify_waiters();
            self.publish_state();
            if std::mem::take(&mut self.loaded.is_unsure) {
                self.offer_outstanding();
            }
        }
        Ok(())
    }

    /// For a revision that means nothing to the journal, as after a fail-over to a server whose sequences have shifted.
    async fn read_afresh(&mut self) -> Result<(), CoordinatorError> {
        *self.loaded = self.cases.read(self.id()).await?.ok_or_else(|| CoordinatorError::Unknown(self.id().clone()))?;
        self.is_fresh = true;
        self.offer_outstanding();
        Ok(())
    }

    /// Stores the event that `choose` makes of the case. If the case has moved on meanwhile, it chooses again.
    /// Returns whether there was one.
    pub(crate) async fn append_with(
        &mut self,
        choose: impl Fn(&Case) -> Option<Event>,
    ) -> Result<bool, CoordinatorError> {
        for _ in 0..CONFLICTS_MAX {
            let (event, revision) = (choose(self.case()), self.revision());
            let has_tried = event.is_some();
            let is_done = match event {
                Some(event) => self.store(event).await?,
                None => self.is_fresh,
            };
            if is_done {
                return Ok(has_tried);
            }
            self.is_fresh = false;
            self.catch_up().await?;
            if has_tried && self.revision() == revision {
                self.read_afresh().await?;
            }
        }
        Err(BackendError::Conflict(format!("the journal of case {}", self.id())).into())
    }

    /// Returns false if another coordinator wrote first.
    async fn store(&mut self, event: Event) -> Result<bool, CoordinatorError> {
        let entry = Entry { at: now(), event };
        let was_unsure = std::mem::replace(&mut self.loaded.is_unsure, true);
        match self.cases.journal.append(self.id(), self.revision(), &entry).await {
            Ok(revision) => (self.loaded.revision, self.loaded.is_unsure) = (revision, false),
            Err(BackendError::Conflict(_)) => {
                self.loaded.is_unsure = was_unsure;
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
        self.is_fresh = true;
        let effects = self.loaded.case.apply(entry.event, entry.at);
        if effects.contains(&Effect::Close) {
            case_metrics::record_session(self.case());
        }
        self.carry_out(&effects, false);
        Ok(true)
    }

    /// For whatever a crash may have dropped. A job that is waiting or held is not handed out twice.
    pub(crate) fn offer_outstanding(&mut self) {
        let is_repeat = std::mem::replace(&mut self.loaded.was_offered, true);
        self.carry_out(&self.case().outstanding(), is_repeat);
    }

    fn carry_out(&self, effects: &[Effect], is_repeat: bool) {
        self.cases.dispatcher.offer(self.case(), effects, is_repeat);
        if effects.iter().any(|effect| matches!(effect, Effect::Answer(..) | Effect::Close)) {
            self.slot.answered.notify_waiters();
        }
        if effects.contains(&Effect::Close) {
            self.cases.dispatcher.withdraw(self.id());
            let _ = self.cases.news.try_send(News::Closed(self.id().clone()));
        }
        self.publish_state();
    }

    fn publish_state(&self) {
        self.slot.deadline.store(self.case().deadline().unwrap_or(Timestamp::MAX), Ordering::Relaxed);
        if self.case().is_closed() {
            self.slot.closed.notify_waiters();
        }
    }

    pub(crate) async fn release_until_closed(self, wait: Duration) {
        self.release_until(|slot| &slot.closed, wait).await;
    }

    pub(crate) async fn release_until_answered(self, wait: Duration) {
        self.release_until(|slot| &slot.answered, wait).await;
    }

    async fn release_until(self, signal: fn(&Slot) -> &Notify, wait: Duration) {
        let slot = self.slot.clone();
        let signalled = signal(&slot).notified();
        drop(self);
        let _ = tokio::time::timeout(wait, signalled).await;
    }
}
