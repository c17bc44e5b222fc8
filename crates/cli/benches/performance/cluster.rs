//! Measures the service under load: many cases at once, many over time, and more workers.

use std::path::Path;
use std::time::{Duration, Instant};

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::{Config, RetentionPolicy};
use futures_util::{StreamExt, stream};
use prosecute_testkit::{Process, wait_until};
use rustix::process::Signal;

use crate::Target;
use crate::load::{Clients, JOBS_A_CASE, Seconds};
use crate::peer::QuickModel;
use crate::support::*;

const CASES: usize = 1000;
const SLOTS: usize = 64;
const TICKET_BYTES: usize = 128;

/// Starts a coordinator and workers. The coordinator is patient, since a worker may be paused while the cases come in.
fn service(model: &QuickModel, workers: usize, slots: usize, arguments: &[&str]) -> Fleet {
    let mut fleet = Fleet::with(&[&["--patience", "10m"], arguments].concat());
    for _ in 0..workers {
        let mut worker = fleet.role(
            "worker",
            &["--model", "compat/quick", "--price", "1,3", "--base-url", &model.url],
        );
        worker.args(["--concurrency", &slots.to_string()]);
        fleet.workers.push(Process::start(worker));
    }
    wait_until(|| fleet.http("/v1/fleet", &[]).is(200)["workers"] == workers);
    fleet
}

/// Reads a figure of memory, such as `VmRSS:`, from the process's status in /proc.
fn mebibytes(process: &Process, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).expect("the process is running");
    let figure = status
        .split_once(field)
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
    figure.expect("a figure") / 1024.0
}

/// Returns the size of a directory in MiB.
fn on_disk(fleet: &Fleet, directory: &Path) -> f64 {
    let listing = Outcome::of(fleet.machine.program("du").arg("-sk").arg(directory)).stdout;
    listing
        .split_whitespace()
        .next()
        .and_then(|size| size.parse::<f64>().ok())
        .expect("a size")
        / 1024.0
}

/// Measures what NATS alone can do. Like a ticket, each message is published and stored, pulled by one free slot, and
/// acknowledged.
async fn bare_jobs_a_second(url: &str, jobs: usize) -> f64 {
    let jetstream = &async_nats::jetstream::new(async_nats::connect(url).await.unwrap());
    let config = Config {
        name: "BARE".into(),
        subjects: vec!["bare".into()],
        retention: RetentionPolicy::WorkQueue,
        ..Default::default()
    };
    let consumer = pull::Config {
        durable_name: Some("bare".into()),
        ..Default::default()
    };
    let consumer = &jetstream
        .create_stream(config)
        .await
        .unwrap()
        .create_consumer(consumer)
        .await
        .unwrap();
    let started = Instant::now();
    let pass_one_message = async |_| {
        jetstream
            .publish("bare", vec![0; TICKET_BYTES].into())
            .await
            .unwrap()
            .await
            .unwrap();
        let mut batch = consumer
            .batch()
            .max_messages(1)
            .expires(Duration::from_secs(10))
            .messages()
            .await
            .unwrap();
        batch.next().await.expect("a message").unwrap().ack().await.unwrap();
    };
    stream::iter(0..jobs).for_each_concurrent(SLOTS, pass_one_message).await;
    jobs as f64 / started.elapsed().as_secs_f64()
}

/// Measures throughput and memory with many cases open at once.
pub(crate) fn at_once() {
    let model = QuickModel::start(Duration::ZERO);
    let mut clients = Clients::new();
    let jobs = CASES * JOBS_A_CASE;
    let fleet = service(&model, 1, SLOTS, &[]);
    let bare = tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(bare_jobs_a_second(&fleet.nats.url(), jobs));
    let submissions = clients.prepare(CASES);
    fleet.workers[0].signal(Signal::STOP);
    let Seconds { opening, working } = clients.submit(&fleet, &submissions, || fleet.workers[0].signal(Signal::CONT));
    println!(
        "all {CASES} cases passed, with {} calls; {opening:.1} s to open them, {working:.1} s of work",
        model.take_calls()
    );
    Target::AtLeast(0.25).judge("jobs a second", jobs as f64 / working, bare);
    Target::AtMost(1.0).judge(
        "the coordinator's peak, MiB",
        mebibytes(&fleet.coordinators[0], "VmHWM:"),
        300.0,
    );
}

/// What the service occupies after a round of cases, in MiB.
struct Footprint {
    memory: f64,
    disk: f64,
}

/// Checks that retention keeps memory and disk from growing over many cases.
pub(crate) fn over_time() {
    let model = QuickModel::start(Duration::ZERO);
    let mut clients = Clients::new();
    let fleet = service(&model, 1, SLOTS, &["--retention", "20s"]);
    let mut rounds = Vec::new();
    for round in 1..=10 {
        let submissions = clients.prepare(CASES);
        let seconds: f64 = submissions
            .chunks(200)
            .map(|batch| clients.submit(&fleet, batch, || ()).total())
            .sum();
        let memory = mebibytes(&fleet.coordinators[0], "VmRSS:");
        let nats = mebibytes(&fleet.nats.nodes[0], "VmRSS:");
        let index = on_disk(&fleet, &fleet.state_dir(0));
        let streams = on_disk(&fleet, fleet.nats.directory());
        println!(
            "{} cases, {seconds:.0} s: coordinator {memory:.0} MiB, NATS {nats:.0} MiB; index {index:.0} MiB, streams {streams:.0} MiB",
            round * CASES
        );
        rounds.push(Footprint {
            memory,
            disk: index + streams,
        });
    }
    let judge = |what: &str, figure: fn(&Footprint) -> f64| {
        let peak = |rounds: &[Footprint]| rounds.iter().map(figure).fold(0.0, f64::max);
        let what = format!("{what}, the most of the last 3,000 cases against the 3,000 before, MiB");
        // The first four rounds are left out, since they fill the caches and the time of retention.
        Target::AtMost(1.1).judge(&what, peak(&rounds[7..10]), peak(&rounds[4..7]));
    };
    judge("the coordinator's memory", |footprint| footprint.memory);
    judge("disk", |footprint| footprint.disk);
}

/// Compares the throughput of eight workers with that of one.
pub(crate) fn scaling() {
    let jobs_a_second = |workers| {
        let model = QuickModel::start(Duration::from_secs(2));
        let mut clients = Clients::new();
        let fleet = service(&model, workers, 10, &[]);
        let submissions = clients.prepare(10 * workers);
        let seconds = clients.submit(&fleet, &submissions, || ()).total();
        model.take_calls() as f64 / seconds
    };
    let one = jobs_a_second(1);
    let eight = jobs_a_second(8);
    Target::AtLeast(7.0).judge("jobs a second, eight workers against one", eight, one);
}
