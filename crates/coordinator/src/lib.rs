//! Drives cases: stores each event, then applies it, then hands out what the rules ask for. [`Coordinator`] does that
//! for one machine or for many; [`Service`] adds what teams need around it.
//!
//! Invariant: nothing is acted on before it is durable, so a crash loses only what can be handed out again.
//! Invariant: knows no vendor and runs no repository code.

mod answers;
mod api;
mod backlog;
mod cases;
mod dispatch;
mod service;
mod tally;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use prosecute_backend::{BackendError, Bus, Journal, Question, Revision, RpcServer, now};
use prosecute_protocol::calibration::Score;
use prosecute_protocol::case::{Caps, Event, Opening};
use prosecute_protocol::ids::CaseId;
use prosecute_protocol::report::{Progress, Report};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::cases::Cases;
use crate::dispatch::Dispatcher;
use crate::service::Provisions;
pub use crate::service::{Service, ServiceError, Settings, Teams, TeamsError};
pub use crate::webhook::{Outbox, Target, WebhookError, Webhooks};

/// How late a deadline may fire.
const CLOCK_INTERVAL: Duration = Duration::from_millis(50);
/// More wait on the bus, and those who asked try again.
const QUESTIONS_AT_ONCE_MAX: usize = 4096;
const NEWS_MAX: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum CoordinatorError {
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error("case {0} is lost, since it has no journal that can be read; run it afresh")]
    Unknown(CaseId),
}

/// What happens in the background. It is dropped if nobody keeps up.
#[derive(Debug)]
pub enum News {
    Closed(CaseId),
    /// One that will not pass by itself.
    Fault(CoordinatorError),
}

/// A case as it stands.
pub struct CaseStatus {
    pub revision: Revision,
    pub progress: Progress,
    pub is_closed: bool,
}

pub struct Coordinator {
    desk: Arc<RpcServer>,
    cases: Cases,
    /// None on one machine.
    provisions: Option<Arc<Provisions>>,
    news: mpsc::Sender<News>,
}

impl Coordinator {
    /// For one machine.
    pub fn new(journal: Arc<dyn Journal>, bus: Arc<dyn Bus>) -> (Self, mpsc::Receiver<News>) {
        Self::with(journal, Arc::new(RpcServer::new(bus)), None)
    }

    fn with(
        journal: Arc<dyn Journal>,
        desk: Arc<RpcServer>,
        provisions: Option<Arc<Provisions>>,
    ) -> (Self, mpsc::Receiver<News>) {
        let (news, receiver) = mpsc::channel(NEWS_MAX);
        let cases = Cases::new(journal, Dispatcher::new(desk.clone(), provisions.clone()), news.clone());
        (Self { desk, cases, provisions, news }, receiver)
    }

    pub async fn open(&self, opening: Opening) -> Result<(), CoordinatorError> {
        self.cases.open(opening).await
    }

    /// Reads a stored case, without going on with it. Returns its opening, with the caps that it last had.
    pub async fn load(&self, id: &CaseId) -> Result<Opening, CoordinatorError> {
        Ok(self.cases.hold(id).await?.case().opening().clone())
    }

    /// Goes on with a case that no process serves any more.
    pub async fn resume(&self, id: &CaseId, caps: Caps, scores: Vec<Score>) -> Result<(), CoordinatorError> {
        self.cases
            .hold(id)
            .await?
            .decide(|_| Some(Event::Resumed { caps, scores: Some(scores.clone()) }))
            .await
            .map(drop)
    }

    /// Puts a person's word on the record: an [`Event::Dismissed`] or an [`Event::Overridden`].
    pub async fn decision(&self, id: &CaseId, word: &Event) -> Result<(), CoordinatorError> {
        self.cases.hold(id).await?.decide(|_| Some(word.clone())).await.map(drop)
    }

    /// Closes an open case as `blocked`.
    pub async fn stop(&self, id: &CaseId, reason: &str) -> Result<(), CoordinatorError> {
        let stop =
            |case: &prosecute_case::Case| (!case.is_closed()).then(|| Event::Stopped { reason: reason.to_owned() });
        self.cases.hold(id).await?.decide(stop).await.map(drop)
    }

    /// For an open case whose only process is about to end, so that its trace has a root.
    pub async fn adjourn(&self, id: &CaseId) -> Result<(), CoordinatorError> {
        let held = self.cases.hold(id).await?;
        if !held.case().is_closed() {
            tally::session(held.case());
        }
        Ok(())
    }

    /// The report as things stand.
    pub async fn report(&self, id: &CaseId) -> Result<Report, CoordinatorError> {
        Ok(self.cases.hold(id).await?.case().report())
    }

    /// Answers when the case closes, or after `wait`.
    pub async fn follow(&self, id: &CaseId, wait: Duration) -> Result<CaseStatus, CoordinatorError> {
        let held = self.cases.hold(id).await?;
        if held.case().is_closed() {
            drop(held);
        } else {
            held.release_until_closed(wait).await;
        }
        let mut held = self.cases.hold(id).await?;
        held.catch_up().await?;
        Ok(CaseStatus {
            revision: held.revision(),
            progress: held.case().progress(),
            is_closed: held.case().is_closed(),
        })
    }

    /// Nobody who asks after this has returned goes unheard.
    pub async fn listen(&self) -> Result<BoxStream<'static, Question>, CoordinatorError> {
        Ok(self.desk.questions().await?)
    }

    /// Answers questions and fires deadlines. After `stop`, it finishes those that it has begun.
    pub async fn serve(self: Arc<Self>, mut questions: BoxStream<'static, Question>, stop: CancellationToken) {
        let (mut answering, mut ticking) = (JoinSet::new(), JoinSet::new());
        let mut clock = tokio::time::interval(CLOCK_INTERVAL);
        clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(_) = answering.join_next() => {}
                Some(_) = ticking.join_next() => {}
                Some(question) = questions.next(), if answering.len() < QUESTIONS_AT_ONCE_MAX => {
                    let coordinator = self.clone();
                    answering.spawn(async move { coordinator.answer(question).await });
                }
                _ = clock.tick(), if ticking.is_empty() => {
                    ticking.extend(self.cases.overdue().into_iter().map(|id| self.clone().fire_deadline(id)));
                }
            }
        }
        drop(questions);
        while answering.join_next().await.is_some() {}
    }

    async fn fire_deadline(self: Arc<Self>, id: CaseId) {
        let tick = |case: &prosecute_case::Case| case.deadline().filter(|due| *due <= now()).map(|_| Event::Tick);
        if let Err(error) = async { self.cases.hold(&id).await?.decide(tick).await }.await {
            self.report_fault(error);
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn report_fault(&self, error: CoordinatorError) {
        if !matches!(&error, CoordinatorError::Backend(error) if error.is_transient()) {
            let _ = self.news.try_send(News::Fault(error));
        }
    }
}
