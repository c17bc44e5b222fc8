//! The service under load: many cases at once, many over time, and more workers.

use std::path::Path;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::{StreamExt, stream};
use prosecute_testkit::{Process, wait_until};
use rustix::process::Signal;

use crate::Target;
use crate::load::{Clients, JOBS_A_CASE};
use crate::peer::QuickModel;
use crate::support::*;

const CASES: usize = 1000;
const SLOTS: usize = 64;
const TICKET_BYTES: usize = 128;

/// The waits are long, since its workers are paused while the cases come in.
fn service(model: &QuickModel, workers: usize, slots: usize, arguments: &[&str]) -> Fleet {
    let mut fleet = Fleet::with(&[&["--patience", "10m"], arguments].concat());
    for _ in 0..workers {
        let mut worker = fleet.role("worker", &["--model", "compat/quick", "--price", "1,3", "--base-url", &model.url]);
        worker.args(["--concurrency", &slots.to_string()]);
        fleet.workers.push(Process::start(worker));
    }
    wait_until(|| fleet.http("/v1/fleet", &[]).is(200)["workers"] == workers);
    fleet
}

fn mebibytes(process: &Process, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).expect("it lives");
    let figure = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
    figure.expect("a figure") / 1024.0
}

fn on_disk(fleet: &Fleet, directory: &Path) -> f64 {
    let listing = Outcome::of(fleet.machine.program("du").arg("-sk").arg(directory)).stdout;
    listing.split_whitespace().next().and_then(|it| it.parse::<f64>().ok()).expect("a size") / 1024.0
}

/// Each message is published and stored, pulled by one free slot, and acknowledged, as a ticket is.
async fn bare_jobs_a_second(url: &str, jobs: usize) -> f64 {
    let jetstream = &async_nats::jetstream::new(async_nats::connect(url).await.unwrap());
    let config = Config {
        name: "BARE".into(),
        subjects: vec!["bare".into()],
        retention: RetentionPolicy::WorkQueue,
        ..Default::default()
    };
    let consumer = pull::Config { durable_name: Some("bare".into()), ..Default::default() };
    let consumer = &jetstream.create_stream(config).await.unwrap().create_consumer(consumer).await.unwrap();
    let started = Instant::now();
    let one = async |_| {
        jetstream.publish("bare", vec![0; TICKET_BYTES].into()).await.unwrap().await.unwrap();
        let mut batch = consumer.batch().max_messages(1).expires(Duration::from_secs(10)).messages().await.unwrap();
        batch.next().await.expect("a message").unwrap().ack().await.unwrap();
    };
    stream::iter(0..jobs).for_each_concurrent(SLOTS, one).await;
    jobs as f64 / started.elapsed().as_secs_f64()
}

pub(crate) fn at_once() {
    let (model, mut clients, jobs) = (QuickModel::start(Duration::ZERO), Clients::new(), CASES * JOBS_A_CASE);
    let fleet = service(&model, 1, SLOTS, &[]);
    let bare = tokio::runtime::Runtime::new().unwrap().block_on(bare_jobs_a_second(&fleet.nats.url(), jobs));
    let submissions = clients.prepare(CASES);
    fleet.workers[0].signal(Signal::STOP);
    let [opening, working] = clients.submit(&fleet, &submissions, || fleet.workers[0].signal(Signal::CONT));
    println!(
        "all {CASES} cases passed, with {} calls; {opening:.1} s to open them, {working:.1} s of work",
        model.calls()
    );
    Target::AtLeast(0.25).judge("jobs a second", jobs as f64 / working, bare);
    Target::AtMost(1.0).judge("the coordinator's peak, MiB", mebibytes(&fleet.coordinators[0], "VmHWM:"), 300.0);
}

pub(crate) fn over_time() {
    let (model, mut clients) = (QuickModel::start(Duration::ZERO), Clients::new());
    let fleet = service(&model, 1, SLOTS, &["--retention", "20s"]);
    let round = |round: usize| {
        let submissions = clients.prepare(CASES);
        let seconds = submissions.chunks(200).flat_map(|some| clients.submit(&fleet, some, || ())).sum::<f64>();
        let [memory, nats] = [&fleet.coordinators[0], &fleet.nats.nodes[0]].map(|it| mebibytes(it, "VmRSS:"));
        let [index, streams] = [&fleet.state_dir(0), fleet.nats.directory()].map(|it| on_disk(&fleet, it));
        println!(
            "{} cases, {seconds:.0} s: coordinator {memory:.0} MiB, NATS {nats:.0} MiB; index {index:.0} MiB, streams {streams:.0} MiB",
            round * CASES
        );
        [memory, index + streams]
    };
    let rounds: Vec<_> = (1..=10).map(round).collect();
    // The first rounds fill the caches and the time of retention.
    for (figure, what) in ["the coordinator's memory", "disk"].into_iter().enumerate() {
        let [earlier, later] = [4..7, 7..10].map(|some| rounds[some].iter().map(|it| it[figure]).fold(0.0, f64::max));
        Target::AtMost(1.1).judge(
            &format!("{what}, the most of the last 3,000 cases against the 3,000 before, MiB"),
            later,
            earlier,
        );
    }
}

pub(crate) fn scaling() {
    let [one, eight] = [1, 8].map(|workers| {
        let (model, mut clients) = (QuickModel::start(Duration::from_secs(2)), Clients::new());
        let (fleet, submissions) = (service(&model, workers, 10, &[]), clients.prepare(10 * workers));
        let seconds: f64 = clients.submit(&fleet, &submissions, || ()).iter().sum();
        model.calls() as f64 / seconds
    });
    Target::AtLeast(7.0).judge("jobs a second, eight workers against one", eight, one);
}
