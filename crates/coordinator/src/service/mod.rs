//! A coordinator for teams: any number may run, each can take any request or event, and none keeps what it could lose.

mod account;
mod admission;
mod blobs;
mod decisions;
mod filing;
mod gauges;
mod history;
mod index;
mod retention;
mod roster;
mod scores;
mod sweep;
mod teams;
mod treasury;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use prosecute_backend::nats::{Nats, Store};
use prosecute_backend::{BackendError, RpcServer, TypedRecords};
use prosecute_report::manifest::Signer;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(crate) use self::admission::Rejection;
use self::blobs::Blobs;
pub(crate) use self::filing::{FiledReport, Filing};
pub(crate) use self::index::Index;
use self::roster::Roster;
pub(crate) use self::teams::TeamSettings;
pub use self::teams::{Teams, TeamsError};
pub(crate) use self::treasury::Clearance;
use self::treasury::Treasury;
use crate::{Coordinator, CoordinatorError, News, Outbox, Webhooks, api};

const OUTBOX_INTERVAL: Duration = Duration::from_millis(250);
const CLOSINGS_AT_ONCE_MAX: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(
        "{0} can be reached from other machines, and no token is set; set PROSECUTE_TOKEN or pass --teams, or listen \
         on 127.0.0.1"
    )]
    Exposed(SocketAddr),
    #[error("cannot listen on {address}: {cause}; choose another --listen")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
}

pub struct Settings {
    pub listen: SocketAddr,
    /// Whether the API has `/metrics`, which takes no token.
    pub serves_metrics: bool,
    /// Holds only the index, and uploads on their way.
    pub state_dir: PathBuf,
    pub replicas: Option<usize>,
    /// A job whose holder is silent for this long goes to another.
    pub ack_time: Duration,
    /// A case that nobody could serve for this long is blocked.
    pub patience: Duration,
    pub retention: Duration,
    /// For a submission that names none.
    pub model: Option<String>,
    /// Where people reach the service.
    pub public_url: Option<String>,
    /// Of manifests.
    pub signer: Option<Signer>,
    /// These two are for each team.
    pub open_cases: usize,
    pub requests_a_second: NonZeroU32,
}

/// What driving a case needs in a service, and not on one machine.
pub(crate) struct Provisions {
    pub(crate) settings: Settings,
    pub(crate) teams: Arc<Teams>,
    pub(crate) roster: Roster,
    pub(crate) blobs: Blobs,
    pub(crate) treasury: Treasury,
}

pub struct Service {
    pub(crate) coordinator: Arc<Coordinator>,
    pub(crate) provisions: Arc<Provisions>,
    pub(crate) index: Arc<Index>,
    pub(crate) address: SocketAddr,
    filings: TypedRecords,
    papers: TypedRecords,
    outbox: Arc<Outbox>,
    /// Held from counting a team's open cases until the new one is among them.
    admitting: tokio::sync::Mutex<()>,
}

impl Service {
    /// Serves until `stop`, and then finishes the requests that it has begun.
    pub async fn run(
        nats: impl Future<Output = Result<Nats, BackendError>>,
        settings: Settings,
        teams: Teams,
        webhooks: Webhooks,
        stop: CancellationToken,
    ) -> Result<(), ServiceError> {
        if teams.is_open() && !settings.listen.ip().is_loopback() {
            return Err(ServiceError::Exposed(settings.listen));
        }
        let refused = |cause| ServiceError::Listen { address: settings.listen, cause };
        let listener = TcpListener::bind(settings.listen).await.map_err(refused)?;
        let address = listener.local_addr().map_err(refused)?;
        let starting = async { Self::start(nats.await?, address, settings, teams, webhooks).await };
        let Some((service, news)) = stop.run_until_cancelled(starting).await.transpose()? else { return Ok(()) };
        let (coordinator, provisions) = (service.coordinator.clone(), service.provisions.clone());
        let presences = prosecute_backend::presences(&**coordinator.desk.bus()).await?;
        let questions = coordinator.listen().await?;

        let mut chores = JoinSet::new();
        chores.spawn(async move { provisions.roster.keep(presences).await });
        chores.spawn(service.clone().hear(news));
        chores.spawn(service.clone().sweep());
        chores.spawn(service.clone().tidy_queues());
        chores.spawn(service.clone().retain());
        chores.spawn(service.clone().gauge());
        chores.spawn(service.clone().deliver_webhooks());
        tracing::info!("listening on http://{address}");
        tokio::join!(
            coordinator.clone().serve(questions, stop.clone()),
            api::serve(service.clone(), listener, stop.clone()),
            service.provisions.roster.be_present(service.outbox.addressees(), stop),
        );
        coordinator.desk.bus().flush().await;
        Ok(())
    }

    async fn start(
        nats: Nats,
        address: SocketAddr,
        settings: Settings,
        teams: Teams,
        webhooks: Webhooks,
    ) -> Result<(Arc<Self>, mpsc::Receiver<News>), BackendError> {
        let stores = nats.provide(settings.replicas).await?;
        let (filings, papers) = (stores.shelf(Store::Filings), stores.shelf(Store::Papers));
        let index = Arc::new(Index::open(&settings.state_dir, &stores.identity(), filings.clone())?);
        let outbox = Arc::new(Outbox::of_service(stores.shelf(Store::Outbox), webhooks));
        let (desk, teams) = (Arc::new(RpcServer::new(nats.bus(Some(settings.ack_time)))), Arc::new(teams));
        let provisions = Arc::new(Provisions {
            roster: Roster::new(desk.clone(), settings.patience),
            blobs: Blobs::new(
                stores.shelf(Store::Marks),
                stores.shelf(Store::Parts),
                papers.clone(),
                settings.retention,
            ),
            treasury: Treasury::new(teams.clone(), papers.clone(), index.clone(), outbox.clone()),
            teams,
            settings,
        });
        let (coordinator, news) = Coordinator::with(stores.journal(), desk, Some(provisions.clone()));
        let coordinator = Arc::new(coordinator);
        Ok((
            Arc::new(Self {
                coordinator,
                provisions,
                index,
                address,
                filings,
                papers,
                outbox,
                admitting: Default::default(),
            }),
            news,
        ))
    }

    /// Files each case as it closes. The sweep finds any that this misses.
    async fn hear(self: Arc<Self>, mut news: mpsc::Receiver<News>) {
        let mut filing = JoinSet::new();
        while let Some(news) = news.recv().await {
            while filing.try_join_next().is_some() {}
            if filing.len() >= CLOSINGS_AT_ONCE_MAX {
                filing.join_next().await;
            }
            match news {
                News::Fault(error) => tracing::error!("{error}"),
                News::Closed(case) => {
                    let service = self.clone();
                    filing.spawn(async move { service.refile(&case).await.map(drop).unwrap_or_else(log) });
                }
            }
        }
    }

    async fn deliver_webhooks(self: Arc<Self>) {
        loop {
            self.outbox.hear_of(self.provisions.roster.webhooks().into_iter().collect());
            match self.outbox.deliver().await {
                Ok(refusals) => refusals.iter().for_each(|refusal| tracing::warn!("{refusal}; it will be tried again")),
                Err(error) => log(error),
            }
            tokio::time::sleep(OUTBOX_INTERVAL).await;
        }
    }
}

/// For a chore that will be tried again. A fail-over would fill the log with the passing ones.
fn log(error: impl Into<CoordinatorError>) {
    match error.into() {
        CoordinatorError::Backend(error) if error.is_transient() => tracing::debug!("{error}"),
        error => tracing::warn!("{error}"),
    }
}
