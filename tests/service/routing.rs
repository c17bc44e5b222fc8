//! Tests which process gets a job, and what happens to the job when that process goes away.

use std::sync::atomic::Ordering;
use std::time::Duration;

use prosecute_backend::nats::{Access, Nats};
use prosecute_backend::{Ack, Bus};
use prosecute_protocol::fleet::{Lane, Party, ServedModel};
use prosecute_testkit::{Api, FakeVendor};
use rustix::process::Signal;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::support::*;

#[test]
fn a_job_goes_to_a_worker_with_its_model() {
    let first = Model::silent().serve();
    let second = Model::silent().serve();
    let project = Project::with_defect();
    let mut fleet = Fleet::with(&[]);
    project.submit(&fleet, &[]).exits(1).says("no worker is connected");
    let other = format!("openai/{}", Api::OpenAi.model());
    fleet.worker(&first, &[]).worker(&second, &["--model", &other]);
    wait_until(|| fleet.http("/v1/fleet", &[]).is(200)["workers"] == 2);
    project.submit(&fleet, &[]).exits(1).says("pick one with --model");
    project
        .submit(&fleet, &["--model", "openai/none"])
        .exits(1)
        .says("no worker serves")
        .says(&other);
    assert_eq!(
        project.submit(&fleet, &["--model", &other]).exits(0).json()["model"],
        other
    );
    assert_eq!([first.requests().len(), second.requests().len()], [0, 10]);
}

#[test]
fn a_case_that_nobody_can_serve_says_so_and_goes_on_when_someone_can() {
    let (vendor, hangs) = hanging_defence();
    let mut fleet = Fleet::serving(&vendor, &["--patience", "6s", "--ack-time", "1s"]);
    let project = Project::with_defect_and(&[("prosecute.toml", "[[project]]\npath = '.'\npool = 'gpu'\n")]);
    project
        .submit(&fleet, &[])
        .exits(1)
        .finds(&["undecided"])
        .says("prosecute verifier --pool gpu");

    fleet.verifier(&["--pool", "gpu"]);
    let resume = || project.command(&["resume", "--format", "json"]).spawn().unwrap();
    let client = resume();
    wait_until(|| !asked(&vendor, Role::Defence).is_empty());
    fleet.workers[0].kill();
    outcome(client).exits(1).says("no worker has served anthropic/");
    hangs.store(false, Ordering::SeqCst);
    fleet.worker(&vendor, &[]);
    outcome(resume()).exits(2).finds(&["verified executed"]);
}

#[test]
fn sigterm_lets_each_role_finish_what_it_has_however_long_that_takes() {
    let model = Model::drafting(draft(&format!("sleep 1; {SCRIPT}")));
    let vendor = FakeVendor::start(move |request| match role(request) {
        Role::Defence => model.reply(request).after(Duration::from_secs(9)),
        _ => model.reply(request),
    });
    let settings = ["--ack-time", "4s"];
    let mut fleet = Fleet::serving(&vendor, &settings);
    let project = Project::with_defect();
    fleet.coordinator(&settings);
    let client = project.start_submitting(&fleet, &[]);
    wait_until(|| !asked(&vendor, Role::Draft).is_empty());
    fleet.verifier(&[]);
    fleet.verifiers[0].signal(Signal::TERM);
    wait_until(|| !asked(&vendor, Role::Defence).is_empty());
    fleet.worker(&vendor, &[]);
    fleet.workers[0].signal(Signal::TERM);
    fleet.coordinators[0].signal(Signal::TERM);

    let report = outcome(client).exits(2).finds(&["verified executed"]).json();
    assert_eq!(
        [&report["spend"]["calls"], &report["spend"]["unknown_calls"]],
        [&json!(17), &json!(0)]
    );
    assert_eq!(vendor.requests().len(), 17);
    for role in [&mut fleet.coordinators, &mut fleet.workers, &mut fleet.verifiers] {
        assert_eq!(role[0].exit_code(), Some(0));
        assert!(!role[0].log().contains("with work in hand"), "{}", role[0].log());
    }
}

#[test]
fn a_job_that_ends_one_worker_after_another_blocks_its_case() {
    let (vendor, _hangs) = hanging_defence();
    let mut fleet = Fleet::serving(&vendor, &["--ack-time", "1s"]);
    let project = Project::with_defect();
    let mut client = project.start_submitting(&fleet, &[]);
    let mut deaths = 0;
    wait_until(|| {
        if asked(&vendor, Role::Defence).len() > deaths {
            deaths += 1;
            fleet.workers[0].restart();
        }
        client.try_wait().unwrap().is_some()
    });
    outcome(client)
        .exits(1)
        .finds(&["undecided"])
        .says("is a dead letter")
        .says("workers' logs");
    assert!((2..=6).contains(&deaths), "{deaths}");
}

#[test]
fn a_message_of_a_newer_version_is_left_for_a_newer_process() {
    let vendor = Model::silent().serve();
    let runtime = Runtime::new().unwrap();
    // The ack time is shorter than the pulls at the end, so they also get a message that NATS thinks a worker still has.
    let mut fleet = Fleet::serving(&vendor, &["--ack-time", "2s"]);
    let access = Access {
        servers: fleet.nats.url().into(),
        ..Access::default()
    };
    let newer: std::sync::Arc<dyn Bus> = runtime
        .block_on(Nats::connect(&access, Party::Worker))
        .unwrap()
        .bus(None);
    let lane = Lane::Conversations(ServedModel {
        name: format!("anthropic/{}", Api::Anthropic.model()),
        priced: true,
    });
    let message = r#"{"v": 2, "data": "of another shape"}"#;
    for (key, payload) in [("newer", message), ("damaged", "{")] {
        runtime.block_on(newer.enqueue(&lane, key, payload.into())).unwrap();
    }
    fleet.workers[0].wait_for("left for a newer process");
    Project::with_defect().submit(&fleet, &[]).exits(0);
    // An old coordinator neither refuses nor drops a newer worker's request. Its reply makes the worker try another coordinator.
    assert_eq!(
        runtime
            .block_on(newer.request("ask.any.worker", message.into()))
            .unwrap(),
        "?"
    );

    fleet.workers[0].signal(Signal::TERM);
    fleet.workers[0].exit_code();
    let mut left = Vec::new();
    for _ in 0..4 {
        let Some(delivery) = runtime.block_on(newer.pull(&lane)).unwrap() else {
            continue;
        };
        runtime.block_on(delivery.receipt.ack(Ack::Done));
        left.push(delivery.payload);
    }
    assert_eq!(left, [message]);
}

#[test]
fn the_last_worker_may_drain_for_longer_than_the_coordinators_patience() {
    let vendor = FakeVendor::start(|_| report([]).after(Duration::from_secs(9)));
    let mut fleet = Fleet::with(&["--patience", "4s"]);
    let project = Project::with_defect();
    fleet.worker(&vendor, &["--model", "compat/local", "--price", "1,3"]);
    let client = project.start_submitting(&fleet, &[]);
    wait_until(|| vendor.requests().len() == 10);
    fleet.workers[0].signal(Signal::TERM);
    assert_eq!(outcome(client).exits(0).json()["spend"]["usd"], vendor.bill().dollars());
}

#[test]
fn a_worker_whose_key_is_refused_leaves_its_jobs_to_the_others_and_says_so() {
    let vendor = FakeVendor::start(|_| report([]).after(Duration::from_millis(200)));
    let mut fleet = Fleet::with(&[]);
    let project = Project::with_defect();
    let mut refused = fleet.worker_command(&vendor, &[]);
    refused.env("ANTHROPIC_API_KEY", "another-key");
    fleet
        .workers
        .push_mut(prosecute_testkit::Process::start(refused))
        .wait_for("serving");
    fleet.worker(&vendor, &["--concurrency", "1"]);
    project.submit(&fleet, &[]).exits(0);
    assert!(fleet.workers[0].log().contains("refused the key"));
}

#[test]
fn doctor_names_the_pool_that_nobody_serves() {
    let fleet = Fleet::serving(&Model::default().serve(), &["--patience", "4s"]);
    let doctor = Project::bare().call(&["doctor", "--server", &fleet.url(), "--pool", "default", "--pool", "gpu"]);
    doctor
        .exits(1)
        .says("ok pool default")
        .says("failed pool gpu: no verifier has served the pool gpu");
}
