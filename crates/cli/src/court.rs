//! The three roles in one process, joined by the embedded backend.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use prosecute_backend::embedded::{Channels, FileBlobs, SledJournal, StateDir};
use prosecute_backend::{JobConsumer, now};
use prosecute_coordinator::{Coordinator, News, Outbox, Webhooks};
use prosecute_protocol::fleet::Party;
use prosecute_protocol::ids::{CaseId, Pool};
use prosecute_protocol::report::Report;
use prosecute_report::manifest::Signer;
use prosecute_verifier::{Backend, Limits, Options, Verifier};
use prosecute_worker::{Model, Worker};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::args::{RunningArgs, SandboxChoice};
use crate::cases::Launch;
use crate::error::CliError;
use crate::process::{Interruptions, Runner};
use crate::progress::Display;
use crate::{history, manifest, models, webhooks};

const SCRIPT_TIME_USUAL: Duration = Duration::from_secs(120);
const SCRIPT_MEMORY_MIB_USUAL: u64 = 4096;
const SCRIPT_DISK_MIB_USUAL: u64 = 2048;
const GLANCE_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough for results that are on their way to reach the journal.
const DRAIN_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Court {
    runner: Runner,
    channels: Channels,
    news: mpsc::Receiver<News>,
    state: StateDir,
    pub(crate) coordinator: Arc<Coordinator>,
}

/// Where a verdict goes besides the report.
#[derive(Default)]
pub(crate) struct Outlets {
    pub(crate) webhooks: Webhooks,
    pub(crate) signer: Option<Signer>,
}

pub(crate) fn start_verifier(
    state: &StateDir,
    running: &RunningArgs,
    root: Option<&str>,
) -> Result<Verifier, CliError> {
    let backend = match running.sandbox.unwrap_or(SandboxChoice::Auto) {
        SandboxChoice::Auto => None,
        SandboxChoice::Bubblewrap => Some(Backend::Bubblewrap),
        SandboxChoice::Landlock => Some(Backend::Landlock),
        SandboxChoice::None => return Err(CliError::NeedsSandbox),
    };
    let limits = Limits {
        time: running.script_time.unwrap_or(SCRIPT_TIME_USUAL),
        memory_bytes: running.script_memory.unwrap_or(SCRIPT_MEMORY_MIB_USUAL) << 20,
        disk_bytes: running.script_disk.unwrap_or(SCRIPT_DISK_MIB_USUAL) << 20,
    };
    let options = Options {
        backend,
        limits,
        working_tree: root.map(PathBuf::from),
        lend: running.lend.clone(),
        setup_network: running.setup_network,
        setup_variables: running.setup_env.clone(),
    };
    state.create()?;
    Ok(Verifier::start(Arc::new(FileBlobs::new(state)), &state.cache(), options)?)
}

pub(crate) fn cores() -> usize {
    available_parallelism().map_or(1, NonZeroUsize::get)
}

impl Court {
    pub(crate) fn new(state: &StateDir) -> Result<Self, CliError> {
        let channels = Channels::default();
        let (coordinator, news) =
            Coordinator::new(Arc::new(SledJournal::new(state.clone())), channels.join(Party::Coordinator));
        Ok(Self { runner: Runner::new()?, channels, news, state: state.clone(), coordinator: Arc::new(coordinator) })
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runner.wait(work)
    }

    pub(crate) fn workers(&self, models: Vec<(Model, Vec<Model>)>, launch: &Launch) -> Result<Vec<Worker>, CliError> {
        let worker = |(model, fallbacks)| {
            let record = launch.record.as_ref().map(PathBuf::from);
            Ok(Worker::new(model, fallbacks, &self.state.quota(), models::limits(launch.pace), record)?)
        };
        models.into_iter().map(worker).collect()
    }

    /// Serves a case until its verdict. After a signal, the report is that of the case as it stands.
    pub(crate) fn sit(
        mut self,
        case: &CaseId,
        launch: &Launch,
        (workers, verifier): (Vec<Worker>, Option<Verifier>),
        Outlets { webhooks, signer }: Outlets,
    ) -> Result<Report, CliError> {
        let (verifier, coordinator, state) = (verifier.map(Arc::new), &self.coordinator, &self.state);
        let consumer =
            |party, slots| JobConsumer::local(self.channels.join(party), Arc::new(FileBlobs::new(state)), slots);
        let mut interruptions = self.runner.wait(async { Interruptions::listen() })?;
        let closing = self.runner.wait(async {
            let mut roles = JoinSet::new();
            roles.spawn(coordinator.clone().serve(coordinator.listen().await?, CancellationToken::new()));
            let working = workers.into_iter().map(|worker| {
                let slots = launch.pace.concurrency.unwrap_or(worker.model().usual_concurrency());
                roles.spawn(worker.serve(consumer(Party::Worker, slots)))
            });
            let working: Vec<_> = working.collect();
            roles
                .extend(verifier.clone().map(|it| it.serve(consumer(Party::Verifier(Pool::default()), cores()), None)));
            let closing = tokio::select! {
                revision = follow(coordinator, state, case) => revision.map(Some),
                fault = fault(&mut self.news) => Err(fault),
                Some(Err(bug)) = roles.join_next() => Err(CliError::Runtime(bug.into())),
                () = interruptions.next() => {
                    working.iter().for_each(|working| working.abort());
                    tokio::time::sleep(DRAIN_TIME).await;
                    Ok(None)
                }
            };
            // First, or the runs that lose their trees below would be taken for results.
            roles.shutdown().await;
            closing
        });
        verifier.inspect(|verifier| verifier.clean_up());
        self.runner.wait(async {
            coordinator.adjourn(case).await?;
            let (closing, report) = (closing?, coordinator.report(case).await?);
            let opening = coordinator.load(case).await?;
            manifest::keep(state, &opening, &report, signer.as_ref())?;
            let Some(revision) = closing else { return Ok(report) };
            state.set_report(case, Some(&report))?;
            let notice = prosecute_report::escalation(&report, &opening, &launch.origin(&report), None, now());
            if !webhooks.is_empty() {
                let outbox = Outbox::new(state.outbox(), webhooks);
                tokio::select! {
                    () = webhooks::send(&outbox, notice.map(|notice| (format!("{case} {revision}"), notice))) => {}
                    () = interruptions.next() => {}
                }
            }
            Ok(report)
        })
    }
}

/// Returns the revision at which the case closed.
async fn follow(coordinator: &Coordinator, state: &StateDir, case: &CaseId) -> Result<u64, CliError> {
    let mut display = Display::new();
    loop {
        if history::is_superseded(state, case) {
            coordinator.stop(case, "the case was cancelled for a newer one of its change").await?;
        }
        let glance = coordinator.follow(case, GLANCE_INTERVAL).await?;
        display.update(glance.progress);
        if glance.is_closed {
            return Ok(glance.revision);
        }
    }
}

async fn fault(news: &mut mpsc::Receiver<News>) -> CliError {
    while let Some(news) = news.recv().await {
        if let News::Fault(error) = news {
            return error.into();
        }
    }
    std::future::pending().await
}
