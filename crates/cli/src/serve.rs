//! `coordinator`, `worker` and `verifier`: each one role, joined to the others by NATS.

use std::env;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use prosecute_backend::embedded::StateDir;
use prosecute_backend::nats::{Access, Nats};
use prosecute_backend::{BackendError, Bus, JobConsumer, Limits};
use prosecute_coordinator::{Service, Settings, Teams};
use prosecute_protocol::calibration::WorkerProfile;
use prosecute_protocol::fleet::{Party, ServedModel};
use prosecute_telemetry::metrics;
use prosecute_worker::Worker;
use tokio_util::sync::CancellationToken;

use crate::args::{CoordinatorArgs, NatsArgs, StaffArgs, VerifierArgs, WorkerArgs};
use crate::court::{cores, start_verifier};
use crate::error::CliError;
use crate::process::{Interruptions, Runner};
use crate::{models, probes, webhooks};

async fn connect(given: &NatsArgs, party: Party) -> Result<Nats, BackendError> {
    let password = env::var("PROSECUTE_NATS_PASSWORD").unwrap_or_default();
    let access = Access {
        servers: given.nats.as_str().into(),
        user: env::var("PROSECUTE_NATS_USER").ok().map(|user| (user, password.into())),
        credentials: given.nats_creds.clone(),
        authority: given.nats_ca.clone(),
        identity: given.nats_cert.clone().zip(given.nats_key.clone()),
    };
    Nats::connect(&access, party).await
}

/// The first signal cancels `stop`. A second one, or the end of `drain_time`, ends the work.
fn until_drained(
    drain_time: Duration,
    work: impl AsyncFnOnce(CancellationToken) -> Result<(), CliError>,
) -> Result<u8, CliError> {
    Runner::new()?.wait(async {
        let (stop, mut interruptions) = (CancellationToken::new(), Interruptions::listen()?);
        let overdue = async {
            interruptions.next().await;
            tracing::info!("draining");
            stop.cancel();
            let _ = tokio::time::timeout(drain_time, interruptions.next()).await;
            tracing::warn!("stopped with work in hand, which goes to another process");
        };
        tokio::select! {
            ended = work(stop.clone()) => ended.map(|()| 0),
            () = overdue => Ok(0),
        }
    })
}

pub(crate) fn coordinator(arguments: CoordinatorArgs, state: &StateDir) -> Result<u8, CliError> {
    let teams = Teams::load(arguments.teams.as_deref(), env::var("PROSECUTE_TOKEN").ok().as_deref())?;
    let webhooks = webhooks::prepare(&arguments.webhooks, |warning| tracing::warn!("{warning}"))?;
    let settings = Settings {
        listen: arguments.listen,
        serves_metrics: arguments.telemetry.metrics_listen.is_none(),
        state_dir: state.path().to_owned(),
        replicas: arguments.replicas,
        ack_time: arguments.ack_time,
        patience: arguments.patience,
        retention: arguments.retention,
        model: arguments.model.map(|name| name.to_string()),
        public_url: arguments.public_url,
        signer: arguments.signing.signer()?,
        open_cases: arguments.open_cases,
        requests_a_second: arguments.requests_a_second,
    };
    until_drained(Duration::from_secs(30), async |stop| {
        probes::serve(arguments.telemetry.metrics_listen, None).await?;
        Ok(Service::run(connect(&arguments.nats, Party::Coordinator), settings, teams, webhooks, stop).await?)
    })
}

/// Connects, is present while it works, and leaves nothing unsent.
fn on_staff<F: Future<Output = ()>>(
    given: &StaffArgs,
    (party, model, slots): (Party, Option<(ServedModel, WorkerProfile)>, usize),
    work: impl FnOnce(&Nats, JobConsumer) -> Result<F, CliError>,
) -> Result<u8, CliError> {
    until_drained(given.drain_time, async |stop| {
        let probed = Arc::new(OnceLock::new());
        metrics::SLOTS.set_all([(slots as f64, [if party == Party::Worker { "worker" } else { "verifier" }])]);
        probes::serve(given.telemetry.metrics_listen, Some(probed.clone())).await?;
        let Some(nats) = stop.run_until_cancelled(connect(&given.nats, party)).await.transpose()? else {
            return Ok(());
        };
        let bus: Arc<dyn Bus> = nats.bus(None);
        let consumer = probed.get_or_init(|| JobConsumer::remote(bus.clone(), slots, stop));
        consumer.be_present(model, work(&nats, consumer.clone())?).await;
        bus.flush().await;
        Ok(())
    })
}

pub(crate) fn worker(arguments: WorkerArgs) -> Result<u8, CliError> {
    let (settings, fallbacks) = models::settings(&arguments.model, arguments.pace)?;
    let (model, fallbacks) = models::prepare(&settings, &fallbacks)?;
    let slots = arguments.pace.concurrency.unwrap_or(settings.name.usual_concurrency());
    let limits = Limits { concurrency: arguments.fleet_concurrency, ..models::limits(arguments.pace) };
    on_staff(&arguments.consumer, (Party::Worker, Some((model.served(), model.profile())), slots), |nats, consumer| {
        let worker = Worker::new(model, fallbacks, &nats.quota(), limits, arguments.model.record.clone())?;
        tracing::info!("serving {}, {slots} at a time", settings.name);
        Ok(worker.serve(consumer))
    })
}

pub(crate) fn verifier(arguments: VerifierArgs) -> Result<u8, CliError> {
    // Its cache of set-ups and builds goes with the process.
    let cache = tempfile::Builder::new().prefix("prosecute-verifier-").tempdir().map_err(CliError::Runtime)?;
    let verifier = Arc::new(start_verifier(&StateDir::at(cache.path().into()), &arguments.running, None)?);
    let (pool, slots) = (arguments.pool, arguments.concurrency.unwrap_or_else(cores));
    let ended = on_staff(&arguments.consumer, (Party::Verifier(pool.clone()), None, slots), |_, consumer| {
        tracing::info!("serving the pool {pool} under {:?}, {slots} at a time", verifier.backend());
        Ok(verifier.clone().serve(consumer, Some(pool)))
    });
    verifier.clean_up();
    ended
}
