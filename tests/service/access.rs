//! Who may do what: roles on NATS under deploy/nats.conf, and teams on the API.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use prosecute_backend::nats::{Access, Nats};
use prosecute_protocol::fleet::{JobLease, Lane, Party, RpcCall, RpcReply, RpcRequest};
use prosecute_protocol::ids::Pool;
use prosecute_protocol::job::Output;
use prosecute_protocol::versioned;
use prosecute_testkit::{FakeVendor, NatsServers, Process, Reply};
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::*;

const ON_GPU: &str = "[[project]]\npath = '.'\npool = 'gpu'\n";

/// With a cache, the other calls would wait for the one that hangs.
const UNCACHED: [&str; 4] = ["--model", "compat/local", "--price", "1,3"];

/// A fleet with no verifier yet, on NATS as it is to be deployed.
struct Guarded {
    fleet: Fleet,
    certificates: TempDir,
    runtime: Runtime,
}

impl Guarded {
    fn start(vendor: &FakeVendor) -> Self {
        let certificates = tempfile::tempdir().unwrap();
        let variables = NatsServers::variables_of_deployment(certificates.path());
        let users = include_str!("../../deploy/nats-users.conf");
        let settings = include_str!("../../deploy/nats.conf").replace("include nats-users.conf", users);
        let fleet = Fleet::on(NatsServers::with(1, &settings, &variables));
        let mut guarded = Self { fleet, certificates, runtime: Runtime::new().unwrap() };
        let coordinator = guarded.sign_in(guarded.fleet.role("coordinator", &["--patience", "5m"]), "coordinator");
        guarded.fleet.start_coordinator(coordinator);
        let worker = Process::start(guarded.sign_in(guarded.fleet.worker_command(vendor, &UNCACHED), "worker"));
        guarded.fleet.workers.push_mut(worker).wait_for("serving");
        guarded
    }

    fn authority(&self) -> PathBuf {
        self.certificates.path().join("authority.pem")
    }

    fn sign_in(&self, mut command: Command, user: &str) -> Command {
        command.arg("--nats-ca").arg(self.authority());
        command.env("PROSECUTE_NATS_USER", user).env("PROSECUTE_NATS_PASSWORD", password(user));
        command
    }

    /// A connection of `user` that says it is `party`.
    fn connect(&self, user: &str, party: Party) -> Nats {
        let access = Access {
            servers: self.fleet.nats.url().into(),
            user: Some((user.to_owned(), password(user).into())),
            authority: Some(self.authority()),
            ..Access::default()
        };
        self.runtime.block_on(Nats::connect(&access, party)).unwrap()
    }

    /// The reply with its tag, or None if there was none.
    fn ask(&self, user: &str, party: Party, case: &str, call: RpcCall) -> Option<String> {
        let (topic, ask) = (format!("ask.any.{party}"), RpcRequest { case: case.parse().unwrap(), call, part: 0 });
        let reply =
            self.runtime.block_on(self.connect(user, party).bus(None).request(&topic, versioned::encode(&ask).into()));
        reply.ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}

fn password(user: &str) -> &str {
    user.trim_end_matches("-default")
}

fn default_verifier() -> Party {
    Party::Verifier(Pool::default())
}

fn first_review() -> JobLease {
    JobLease { job: "review_1_correctness_0".parse().unwrap(), attempt: 1, holder: 1 }
}

fn hanging_review() -> FakeVendor {
    Model::silent()
        .serve_unless(|it| (is_review(it, "correctness", 1)).then(|| Reply::Refuse.after(Duration::from_secs(3600))))
}

/// Submits, and returns when the case is open.
fn open(project: &Project, fleet: &Fleet) -> (std::process::Child, String) {
    let before = fleet.open_cases().len();
    let following = project.start_submitting(fleet, &[]);
    wait_until(|| fleet.open_cases().len() > before);
    let case = fleet.open_cases().remove(0);
    wait_until(|| fleet.coordinators[0].log().contains(&case));
    (following, case)
}

#[test]
fn over_tls_each_role_does_its_work_with_only_its_own_subjects() {
    let vendor = Model::default().running(&["echo ran"]);
    let mut guarded = Guarded::start(&vendor);
    let verifier = Process::start(guarded.sign_in(guarded.fleet.role("verifier", &[]), "verifier-default"));
    guarded.fleet.verifiers.push_mut(verifier).wait_for("serving");
    Project::with_defect().submit(&guarded.fleet, &[]).exits(2).finds(&["verified executed"]);
    assert_eq!(ran(&vendor), ["exit 0\nran"]);
    assert!(!guarded.fleet.nats.nodes[0].log().contains("Violation"), "{}", guarded.fleet.nats.nodes[0].log());

    let verifier = || guarded.fleet.role("verifier", &[]);
    let mut wrong = guarded.sign_in(verifier(), "verifier-default");
    let refused =
        Outcome::of(wrong.env("PROSECUTE_NATS_PASSWORD", "hunter2")).exits(1).says("check PROSECUTE_NATS_USER");
    assert!(!refused.stderr.contains("hunter2"));
    Outcome::of(&mut verifier()).exits(1).says("--nats-ca");
}

#[test]
fn a_verifier_cannot_end_a_workers_job_or_touch_a_journal() {
    let vendor = hanging_review();
    let guarded = Guarded::start(&vendor);
    let (following, case) = open(&Project::with_defect(), &guarded.fleet);
    wait_until(|| vendor.requests().iter().any(|it| is_review(it, "correctness", 1)));
    let clean = || RpcCall::End {
        lease: first_review(),
        outcome: Ok(Output::Review(Vec::new())),
        fallback: None,
        profile: None,
    };
    assert_eq!(guarded.ask("verifier-default", Party::Worker, &case, clean()), None);
    assert!(guarded.ask("verifier-default", default_verifier(), &case, clean()).unwrap().contains("no such business"));

    guarded.runtime.block_on(async {
        let options = async_nats::ConnectOptions::with_user_and_password("verifier-default".into(), "verifier".into());
        let client =
            options.add_root_certificates(guarded.authority()).connect(guarded.fleet.nats.url()).await.unwrap();
        for subject in [format!("prosecute.journal.{case}"), "$JS.API.STREAM.DELETE.PROSECUTE_JOURNAL".to_owned()] {
            client.publish(subject, "".into()).await.unwrap();
        }
        // Nobody checks a reply subject, so this has the server itself write there.
        let (pull, journal) =
            ("$JS.API.CONSUMER.MSG.NEXT.PROSECUTE_CHECKS.checks_default", format!("prosecute.journal.{case}"));
        client
            .publish_with_reply("$JS.ACK.PROSECUTE_CHECKS.checks_default.1.1.1.1.0", journal.clone(), "".into())
            .await
            .unwrap();
        client.publish_with_reply(pull, journal, r#"{"no_wait": true}"#.into()).await.unwrap();
        client.flush().await.unwrap();
    });
    guarded.fleet.nats.nodes[0].wait_for("$JS.API.STREAM.DELETE.PROSECUTE_JOURNAL");
    assert_eq!(guarded.fleet.open_cases(), std::slice::from_ref(&case));

    // The same words from a worker are heard.
    assert!(guarded.ask("worker", Party::Worker, &case, clean()).unwrap().contains("noted"));
    outcome(following).exits(0);
}

#[test]
fn a_verifier_reads_the_trees_of_its_own_pool_alone() {
    let vendor = hanging_review();
    let guarded = Guarded::start(&vendor);
    let projects = [Project::with_defect(), Project::with_defect_and(&[("prosecute.toml", ON_GPU)])];
    let [(mut one, ours), (mut other, theirs)] = projects.each_ref().map(|project| open(project, &guarded.fleet));
    let subject = |case: &str| {
        let reply =
            guarded.ask("worker", Party::Worker, case, RpcCall::Take { lease: first_review(), was_delivered: false });
        let RpcReply::Converse(job) = versioned::decode(&reply.unwrap().as_bytes()[1..]).unwrap() else { panic!() };
        RpcCall::Blob(job.stored_change)
    };
    let gpu = Party::Verifier("gpu".parse().unwrap());
    let read =
        |party, case, blob| guarded.ask("verifier-default", party, case, blob).map(|reply| reply.starts_with('.'));
    assert_eq!(read(default_verifier(), &ours, subject(&ours)), Some(true));
    assert_eq!(read(default_verifier(), &theirs, subject(&theirs)), Some(false));
    assert_eq!(read(default_verifier(), &ours, subject(&theirs)), Some(false));
    assert_eq!(read(gpu, &theirs, subject(&theirs)), None);

    let bus = guarded.connect("verifier-default", default_verifier()).bus(None);
    assert!(guarded.runtime.block_on(bus.pull(&Lane::Checks("gpu".parse().unwrap()))).is_err());
    guarded.fleet.nats.nodes[0].wait_for("PROSECUTE_CHECKS.checks_gpu");
    for client in [&mut one, &mut other] {
        client.kill().and_then(|()| client.wait()).unwrap();
    }
}

#[test]
fn a_team_sees_only_its_own_cases_blobs_and_bill() {
    let vendor = Model::silent().serve();
    let teams = "[team.web]\ntokens = ['web-token']\npools = ['default']\n\
                 [team.data]\ntokens = ['sha256:DATA']\n\
                 [team.finance]\ntokens = ['finance-token']\nsees_all_spend = true\n";
    let mut fleet =
        Fleet::with_teams(&teams.replace("DATA", prosecute_protocol::ids::BlobId::of(b"data-token").as_str()), &[]);
    fleet.worker(&vendor, &[]);
    let project = Project::with_defect();
    project.submit(&fleet, &[]).exits(1).says("a bearer token is needed");
    project.call_as("nobody", &fleet, &["submit"]).exits(1).says("no team has this token");
    let case = project.call_as("web", &fleet, &["submit", "--request-id", "1"]).exits(0).json()["case"].take();
    let call = |team: &str, method, path: &str| {
        fleet.http(path, &["--request", method, "--header", &format!("Authorization: Bearer {team}-token")])
    };
    for (method, route) in
        [("GET", ""), ("GET", "/report"), ("GET", "/events"), ("POST", "/cancel"), ("POST", "/resume")]
    {
        let path = format!("/v1/cases/{}{route}", case.as_str().unwrap());
        call("web", method, &path).is(200);
        assert_eq!(
            call("data", method, &path).is(404),
            call("data", method, &format!("/v1/cases/nobodys{route}")).is(404)
        );
    }
    assert_eq!(call("data", "GET", "/v1/cases").is(200)["cases"], json!([]));

    let blob = format!("/v1/blobs/{}", prosecute_protocol::ids::BlobId::of(b"code"));
    fleet.http(&blob, &["--request", "PUT", "--data", "code", "--header", "Authorization: Bearer web-token"]).is(204);
    assert_eq!(call("web", "GET", &blob).is(200), "code");
    call("data", "GET", &blob).is(404);

    // Neither another team's uploads nor its request ids are of any use.
    let second = project.call_as("data", &fleet, &["submit", "--request-id", "1"]).exits(0);
    assert!(second.json()["case"] != case && !second.stderr.contains("uploaded 0"), "{}", second.stderr);
    let cases = |team| call(team, "GET", "/v1/spend").is(200)["total"]["cases"].take();
    assert_eq!(["web", "data", "finance"].map(cases), [1, 1, 2]);

    let on_gpu = Project::with_defect_and(&[("prosecute.toml", ON_GPU)]);
    on_gpu.call_as("web", &fleet, &["submit"]).exits(1).says("team web may not use the pool gpu");
    assert!(!fleet.coordinators[0].log().contains("-token"));
}

#[test]
fn without_tokens_it_serves_only_programs_on_its_own_machine() {
    let fleet = Fleet::with(&[]);
    Outcome::of(&mut fleet.role("coordinator", &["--listen", "0.0.0.0:0"])).exits(1).says("no token is set");
    fleet.http("/v1/cases", &[]).is(200);
    for header in ["Origin: https://page.example", "Host: page.example"] {
        fleet.http("/v1/cases", &["--header", header]).is(401);
    }
}

#[test]
fn a_bad_teams_file_is_named_and_its_tokens_are_not() {
    let machine = Project::bare();
    for (text, words) in [
        ("[team.web]\ntokens = 'hunter2'", "line 2"),
        ("[team.web]\ntokens = [hunter2]", "line 2"),
        ("[team.web]\ntokens = ['hunter2']\nusd_a_week = 1", "unknown field"),
        ("[team.web]\ntokens = ['hunter2']\nusd_a_day = -1", "line 3"),
        ("[team.a]\ntokens = ['hunter2']\n[team.b]\ntokens = ['hunter2']", "also one of team a"),
        ("[team.Web]\ntokens = ['hunter2']", "is not a team name"),
        ("[team.web]\nusd_a_day = 1", "no team has a token"),
        ("version = 2\n[team.web]\ntokens = ['hunter2']", "version 2"),
    ] {
        machine.write("teams.toml", text);
        let refused = machine.call(&["coordinator", "--nats", "nats://127.0.0.1:1", "--teams", "teams.toml"]).exits(1);
        assert!(!refused.says("teams.toml").says(words).stderr.contains("hunter2"), "{text}");
    }
}
