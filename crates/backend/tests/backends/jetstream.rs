//! The traps of JetStream, one test for each.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use async_nats::jetstream::{self, Context};
use futures_util::StreamExt;
use futures_util::future::{join_all, pending};
use prosecute_backend::{Ack, Ending, JobConsumer, Response, RpcServer};
use prosecute_protocol::fleet::{Lane, Party, RpcCall, RpcReply, ServedModel, Ticket};
use prosecute_protocol::ids::{JobId, Pool};
use prosecute_protocol::job::{Check, Job, Output};
use prosecute_testkit::NatsServers;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::fixture::*;

const LONG: Duration = Duration::from_secs(600);

/// A client that shares nothing with the backend.
async fn inspector(servers: &NatsServers) -> Context {
    jetstream::new(async_nats::connect(servers.url().split(',').collect::<Vec<_>>()).await.unwrap())
}

async fn info(servers: &NatsServers, of: &str) -> Value {
    inspector(servers).await.request(of.to_owned(), &json!({})).await.unwrap()
}

async fn queue_info(servers: &NatsServers) -> Value {
    info(servers, "CONSUMER.INFO.PROSECUTE_CHECKS.checks_default").await
}

async fn until(holds: impl AsyncFn() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed().as_secs() < 90, "it never happened");
        sleep(Duration::from_millis(20)).await;
    }
}

/// A desk that has handed out so many tickets, and a verifier at work on them.
struct Scenario {
    taken: Arc<AtomicUsize>,
    ended: Arc<AtomicUsize>,
}

impl Scenario {
    /// `at_end` is the answer to a result, if there is to be one.
    async fn open(
        backend: &Backend,
        tickets: usize,
        slots: usize,
        job_time: Duration,
        at_end: Option<RpcReply>,
    ) -> Self {
        let (desk, [taken, ended]) =
            (RpcServer::new(backend.coordinator.clone()), [(); 2].map(|()| Arc::<AtomicUsize>::default()));
        let (scenario, mut requests) =
            (Self { taken: taken.clone(), ended: ended.clone() }, desk.requests().await.unwrap());
        for job in (0..tickets).map(JobId::rails) {
            let ack_ms = ACK_TIME.as_millis() as u64;
            let ticket = Ticket { case: case("a"), job, attempt: 1, desk: desk.id().clone(), ack_ms };
            desk.hand_out(&LANE, &ticket).await.unwrap();
        }
        tokio::spawn(async move {
            while let Some(incoming) = requests.next().await {
                let (counter, answer) = match &incoming.request.as_ref().unwrap().call {
                    RpcCall::Take { lease, .. } => (&taken, Some(RpcReply::Check(Box::new(check(&lease.job))))),
                    _ => (&ended, at_end.clone()),
                };
                desk.respond(&incoming, answer.map_or(Response::Busy, Response::Reply)).await;
                counter.fetch_add(1, Ordering::SeqCst);
            }
        });
        let consumer = JobConsumer::remote(backend.verifier.clone(), slots, CancellationToken::new());
        let work = move |_| async move {
            if job_time == LONG {
                pending().await
            } else {
                sleep(job_time).await
            }
            Ending::from(Ok(Output::Compare(None)))
        };
        tokio::spawn(async move { consumer.serve_checks(Pool::default(), work).await });
        scenario
    }

    fn counts(&self) -> [usize; 2] {
        [&self.taken, &self.ended].map(|count| count.load(Ordering::SeqCst))
    }
}

fn check(id: &JobId) -> Job<Check> {
    let (subject, task) = ("blob".parse().unwrap(), Check::Audit { suites: Vec::new(), time_ms: 0 });
    Job {
        case: case("a"),
        id: id.clone(),
        attempt: 1,
        after: None,
        stored_change: subject,
        owner: String::new(),
        pool: Pool::default(),
        place: Default::default(),
        task,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_may_hold_more_than_the_default_of_a_thousand_messages() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    for key in 0..1100 {
        backend.enqueue(&key.to_string()).await;
        assert!(backend.verifier.pull(&LANE).await.unwrap().is_some(), "{key}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_outlasts_the_ack_time_stays_with_its_holder() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, 3 * ACK_TIME).await;
    let scenario = Scenario::open(&backend, 1, 2, 7 * ACK_TIME, Some(RpcReply::Noted)).await;
    until(async || info(&servers, "STREAM.INFO.PROSECUTE_CHECKS").await["state"]["messages"] == 0).await;
    assert_eq!(scenario.counts()[0], 1);
}

/// The server takes any holder's acknowledgement, however late.
#[tokio::test(flavor = "multi_thread")]
async fn a_holder_acknowledges_only_what_the_journal_has_and_nothing_once_superseded() {
    for at_end in [None, Some(RpcReply::Superseded)] {
        let servers = NatsServers::start(1);
        let backend = Backend::on(&servers, ACK_TIME).await;
        let scenario = Scenario::open(&backend, 1, 1, Duration::ZERO, at_end).await;
        until(async || scenario.counts()[1] >= 2).await;
        assert_eq!(info(&servers, "STREAM.INFO.PROSECUTE_CHECKS").await["state"]["messages"], 1);
    }
}

/// A consumer's `backoff` would overwrite its ack time.
#[tokio::test(flavor = "multi_thread")]
async fn a_short_delay_does_not_shorten_the_ack_time() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    backend.enqueue("a").await;
    backend.take().await.receipt.ack(Ack::Later(Duration::from_millis(50))).await;
    let _held = backend.take().await;
    assert!(backend.is_empty().await && backend.is_empty().await);
    let config = queue_info(&servers).await["config"].take();
    assert!(config["ack_wait"] == LONG.as_nanos() as u64 && config["backoff"].is_null(), "{config}");
}

/// Past `max_deliver`, it would lie in the stream unseen.
#[tokio::test(flavor = "multi_thread")]
async fn a_message_comes_until_we_end_it() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    backend.enqueue("a").await;
    for count in 1..=30 {
        let delivery = backend.take().await;
        assert_eq!(delivery.count, count);
        delivery.receipt.ack(Ack::Later(Duration::from_millis(1))).await;
    }
    assert_eq!(queue_info(&servers).await["config"]["max_deliver"], -1);
}

/// In a queue, a `Nats-Msg-Id` would drop the wanted repeat within the window, and let the unwanted one in after it.
#[tokio::test(flavor = "multi_thread")]
async fn the_duplicate_window_neither_drops_a_retry_nor_admits_a_twin() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    backend.enqueue("retried").await;
    backend.take().await.receipt.ack(Ack::Done).await;
    backend.enqueue_once_gone("retried").await;
    assert_eq!(backend.take().await.payload, "retried");

    let (inspector, window) = (inspector(&servers).await, Duration::from_millis(100));
    let mut config = inspector.get_stream("PROSECUTE_CHECKS").await.unwrap().cached_info().config.clone();
    config.duplicate_window = window;
    inspector.update_stream(config).await.unwrap();
    assert!(backend.enqueue("held").await);
    sleep(10 * window).await;
    assert!(!backend.enqueue("held").await);
}

/// It has a `Nats-Msg-Id` that the server has seen, so 2.9 calls it a success.
#[tokio::test(flavor = "multi_thread")]
async fn a_stale_write_of_the_very_same_entry_is_a_conflict() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    let first = backend.journal.append(&case("a"), 0, &entry(1)).await.unwrap();
    backend.journal.append(&case("a"), first, &entry(2)).await.unwrap();
    assert!(is_conflict(backend.journal.append(&case("a"), first, &entry(2)).await));
    assert!(is_conflict(backend.journal.append(&case("a"), 0, &entry(1)).await));
}

/// A work queue refuses consumers that overlap.
#[tokio::test(flavor = "multi_thread")]
async fn lanes_with_like_names_each_have_a_queue() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    let pools = ["a", "a-b", "a_b", "runs", "runs_a"].map(|name| name.parse::<Pool>().unwrap());
    let model = |(name, priced): (&str, bool)| Lane::Conversations(ServedModel { name: name.to_owned(), priced });
    let models = [("x/a", true), ("x/a", false), ("x/a.b", true), ("x/a.>", true), ("x/* ", true)].map(model);
    let lanes = [pools.clone().map(Lane::Checks), pools.map(Lane::Runs), models].concat();
    for lane in &lanes {
        backend.coordinator.create_queue(lane).await.unwrap();
        backend.coordinator.enqueue(lane, "key", format!("{lane:?}").into()).await.unwrap();
    }
    for lane in lanes.iter().rev() {
        assert_eq!(backend.verifier.pull(lane).await.unwrap().unwrap().payload, format!("{lane:?}"));
    }
}

/// An old server ignores a setting that it does not know, and says nothing.
#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_asked_for_that_the_oldest_server_lacks() {
    let servers = NatsServers::start(1);
    let (client, newer) = (
        async_nats::connect(servers.url()).await.unwrap(),
        [
            "filter_subjects",
            "priority_groups",
            "priority_policy",
            "allow_msg_ttl",
            "metadata",
            "compression",
            "Nats-TTL",
        ],
    );
    let sent = client.subscribe(">").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    let backend = Backend::on(&servers, LONG).await;
    backend.enqueue("a").await;
    backend.take().await;
    backend.records.swap("a", &1, 0).await.unwrap();
    let is_ours =
        |message: &async_nats::Message| !message.subject.contains("inbox") && !message.subject.starts_with("_INBOX");
    let sent: Vec<_> = sent.take_until(sleep(Duration::from_secs(1))).collect().await;
    let sent: Vec<_> = sent.into_iter().filter(is_ours).filter(|it| !it.subject.starts_with("$JS.EVENT")).collect();
    assert!(sent.iter().any(|message| message.subject.starts_with("$JS.API.CONSUMER.CREATE")), "{sent:?}");
    for message in sent {
        let text = format!("{:?} {}", message.headers, String::from_utf8_lossy(&message.payload));
        assert!(!newer.iter().any(|setting| text.contains(setting)), "{text}");
    }
}

/// The client's own stream of messages would take 200.
#[tokio::test(flavor = "multi_thread")]
async fn a_process_takes_no_more_than_it_has_slots_for() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    let scenario = Scenario::open(&backend, 10, 3, LONG, None).await;
    until(async || scenario.counts()[0] == 3).await;
    sleep(Duration::from_millis(500)).await;
    assert_eq!(queue_info(&servers).await["num_pending"], 7);
}

/// A follower's copy can be stale.
#[tokio::test(flavor = "multi_thread")]
async fn writers_on_different_servers_lose_no_update() {
    let servers = NatsServers::start(3);
    Backend::on(&servers, LONG).await;
    let count = async |url: &str| {
        let records = connect(url, Party::Worker).await.quota();
        retry(|| records.read::<Vec<String>>("all")).await;
        for number in 0..30 {
            // A write that timed out may have been stored, so a repeat must change nothing.
            let name = format!("{url} {number}");
            let add =
                |all: &mut Option<std::collections::BTreeSet<String>>| all.get_or_insert_default().insert(name.clone());
            retry(|| records.update("all", add)).await;
        }
        records
    };
    let shelves = join_all(servers.url().split(',').map(count)).await;
    assert_eq!(shelves[0].read::<Vec<String>>("all").await.unwrap().unwrap().len(), 90);
}

/// A server syncs its disk only every two minutes, unless it is told otherwise.
#[tokio::test(flavor = "multi_thread")]
async fn an_acknowledged_write_has_three_copies_and_outlives_any_one_disk() {
    let mut servers = NatsServers::start(3);
    let backend = Backend::on(&servers, LONG).await;
    let (case, entry, mut last) = (case("a"), entry(1), 0);
    for _ in 0..20 {
        last = retry(|| backend.journal.append(&case, last, &entry)).await;
    }
    let stream = info(&servers, "STREAM.INFO.PROSECUTE_JOURNAL").await;
    let leader: usize = stream["cluster"]["leader"].as_str().unwrap()[1..].parse().unwrap();
    assert!(stream["config"]["num_replicas"] == 3 && stream["config"]["storage"] == "file", "{stream}");
    servers.nodes[leader].kill();
    std::fs::remove_dir_all(servers.directory().join(leader.to_string())).unwrap();
    until(async || backend.journal.read(&case, 0).await.is_ok_and(|entries| entries.len() == 20)).await;
}

#[test]
fn the_configuration_that_syncs_each_write_suits_every_server_but_the_oldest() {
    let (directory, deploy) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy"));
    let variables = NatsServers::variables_of_deployment(directory.path());
    let check = |file: &str| {
        let output =
            NatsServers::command().envs(variables.clone()).arg("-t").arg("-c").arg(deploy.join(file)).output().unwrap();
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
    };
    assert_eq!(check("nats.conf"), None);
    let version = NatsServers::command().arg("--version").output().unwrap().stdout;
    let refusal = check("nats-synced.conf").map(|text| text.contains("sync_interval"));
    assert_eq!(refusal, String::from_utf8_lossy(&version).contains("v2.9.").then_some(true));
}

/// A cluster before 2.9.21 compares before it has ordered the writes, so each of them would win.
#[tokio::test(flavor = "multi_thread")]
async fn of_writers_that_race_in_a_cluster_one_wins() {
    let servers = NatsServers::start(3);
    crate::conformance::of_racing_writers_one_wins(Backend::on(&servers, LONG).await).await;
}

/// A fail-over of 2.9 can do so. Here a consumer with another filter has passed over it.
#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_its_consumer_has_passed_over_does_not_hold_its_key_for_ever() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    let mut config = queue_info(&servers).await["config"].take();
    let filter = async |config: &Value| {
        let request = json!({"stream_name": "PROSECUTE_CHECKS", "config": config});
        let subject = "CONSUMER.DURABLE.CREATE.PROSECUTE_CHECKS.checks_default";
        let reply: Value = inspector(&servers).await.request(subject, &request).await.unwrap();
        assert!(reply["error"].is_null(), "{reply}");
    };
    config["filter_subject"] = "prosecute.checks.default.later".into();
    filter(&config).await;
    backend.enqueue("passed").await;
    backend.enqueue("later").await;
    backend.take().await.receipt.ack(Ack::Done).await;
    until(async || queue_info(&servers).await["ack_floor"]["stream_seq"] == 2).await;
    backend.enqueue("waiting").await;
    assert!(!backend.enqueue("passed").await);
    backend.coordinator.drop_undeliverable(&LANE).await.unwrap();
    assert!(backend.enqueue("passed").await && !backend.enqueue("waiting").await);
}

/// The sequences of a 2.9 server can shift when it restarts.
#[tokio::test(flavor = "multi_thread")]
async fn a_journal_is_not_read_on_from_a_revision_that_it_never_had() {
    let servers = NatsServers::start(1);
    let backend = Backend::on(&servers, LONG).await;
    let first = backend.journal.append(&case("a"), 0, &entry(1)).await.unwrap();
    let foreign = backend.journal.append(&case("b"), 0, &entry(1)).await.unwrap();
    backend.journal.append(&case("a"), first, &entry(2)).await.unwrap();
    assert!(is_conflict(backend.journal.read(&case("a"), foreign).await));
}
