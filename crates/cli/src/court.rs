//! The three roles in one process, joined by the embedded backend.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use prosecute_backend::embedded::{Channels, FileBlobs, LocalQuota, SledJournal, StateDir};
use prosecute_coordinator::Coordinator;
use prosecute_protocol::{CaseId, Report};
use prosecute_verifier::{Backend, Limits, Options, Verifier};
use prosecute_worker::{Model, Worker};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::args::{RunningArgs, SandboxChoice};
use crate::cases::Launch;
use crate::error::CliError;
use crate::progress::Display;

const SCRIPT_TIME_USUAL: Duration = Duration::from_secs(120);
const SCRIPT_MEMORY_MIB_USUAL: u64 = 4096;
const SCRIPT_DISK_MIB_USUAL: u64 = 2048;
const GLANCE_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough for results that are on their way to reach the journal.
const DRAIN_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Court {
    /// Some until the court is dropped.
    runtime: Option<Runtime>,
    channels: Arc<Channels>,
    state: StateDir,
    pub(crate) coordinator: Arc<Coordinator>,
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

impl Court {
    pub(crate) fn new(state: &StateDir) -> Result<Self, CliError> {
        let channels = Arc::new(Channels::default());
        let coordinator = Arc::new(Coordinator::new(Arc::new(SledJournal::new(state.clone())), channels.clone()));
        Ok(Self {
            runtime: Some(Runtime::new().map_err(CliError::Runtime)?),
            channels,
            state: state.clone(),
            coordinator,
        })
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("only drop takes it").block_on(work)
    }

    pub(crate) fn worker(&self, model: Model, launch: &Launch) -> Result<Worker, CliError> {
        let (blobs, quota) =
            (Arc::new(FileBlobs::new(&self.state)), Arc::new(LocalQuota::new(launch.pace.rpm, launch.pace.tpm)));
        Ok(Worker::new(self.channels.clone(), blobs, quota, model, launch.record.as_ref().map(PathBuf::from))?)
    }

    /// Serves a case until its verdict. After a signal, the report is that of the case as it stands.
    pub(crate) fn sit(
        &self,
        case: &CaseId,
        launch: &Launch,
        worker: Option<Worker>,
        verifier: Option<Verifier>,
    ) -> Result<Report, CliError> {
        let verifier = verifier.map(Arc::new);
        let report = self.wait(async {
            let mut roles = JoinSet::<CliError>::new();
            let coordinator = self.coordinator.clone();
            roles.spawn(async move { coordinator.serve().await.into() });
            let working = worker.zip(launch.model.as_ref()).map(|(worker, model)| {
                let concurrency = launch.pace.concurrency.unwrap_or(model.name.usual_concurrency());
                roles.spawn(async move { worker.serve(concurrency).await.into() })
            });
            if let Some(verifier) = verifier.clone() {
                let (link, cores) = (self.channels.clone(), available_parallelism().map_or(1, NonZeroUsize::get));
                roles.spawn(async move { verifier.serve(link, cores).await.into() });
            }
            let report = tokio::select! {
                report = self.follow(case) => report,
                Some(ended) = roles.join_next() => Err(ended.unwrap_or_else(|bug| CliError::Runtime(bug.into()))),
                signalled = interruption() => {
                    working.inspect(|working| working.abort());
                    tokio::time::sleep(DRAIN_TIME).await;
                    signalled.and(self.coordinator.report(case).await.map_err(CliError::from))
                }
            };
            // First, or the runs that lose their trees below would be taken for results.
            roles.shutdown().await;
            report
        });
        verifier.inspect(|verifier| verifier.clean_up());
        report
    }

    async fn follow(&self, case: &CaseId) -> Result<Report, CliError> {
        let mut display = Display::new();
        loop {
            let (progress, report) = self.coordinator.follow(case, GLANCE_INTERVAL).await?;
            display.update(progress);
            if let Some(report) = report {
                return Ok(report);
            }
        }
    }
}

impl Drop for Court {
    /// A script may have minutes to go. Its sandbox dies with this process.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn interruption() -> Result<(), CliError> {
    let listen = |kind| signal(kind).map_err(CliError::Runtime);
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}
