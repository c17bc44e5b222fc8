//! Two coordinators, three workers, two verifiers and three NATS servers, while each is killed in turn and the vendor
//! misbehaves. `CHAOS_CASES` and `CHAOS_SEED` set the length and the order of events.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Child;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;
use prosecute_testkit::{FakeReceiver, FakeVendor, NatsServers, Reply, Request};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const ACK_TIME: Duration = Duration::from_secs(4);
const CASES_AT_ONCE: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Clean,
    /// One defect, which two lenses raise in different words.
    Defect,
    FalseAlarm,
    OutOfPasses,
    /// Its replies are long, so that its cap is what ends it.
    OutOfMoney,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Clean, Self::Defect, Self::FalseAlarm, Self::OutOfPasses, Self::OutOfMoney];

    fn of(case: usize) -> Self {
        Self::ALL[case % Self::ALL.len()]
    }

    fn caps(self) -> [&'static str; 4] {
        let passes = if self == Self::OutOfPasses { "2" } else { "8" };
        ["--max-passes", passes, "--max-usd", if self == Self::OutOfMoney { "1" } else { "20" }]
    }
}

fn case_in(request: &Request) -> usize {
    request.prompt.split_once("# case ").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

fn calm_reply(request: &Request) -> Reply {
    let kind = Kind::of(case_in(request));
    match (kind, role(request)) {
        (Kind::Clean, _) => report([]),
        (Kind::OutOfMoney, _) => Reply::Text(format!("{}\n{}", "hm ".repeat(18_000), json!({"findings": []}))),
        (_, Role::Review) if is_review(request, "security", 2) => {
            report([claim("pager.py", DEFECT, "A page goes missing")])
        }
        (_, Role::Draft) if request.turn == 0 => Reply::call("run", json!({"script": "cat pager.py"})),
        (Kind::FalseAlarm, _) => {
            Model::drafting(draft("python3 -c 'import pager; pager.pages(20, 10)'")).reply(request)
        }
        _ => Model::default().reply(request),
    }
}

fn stormy_vendor(seed: u64) -> FakeVendor {
    let random = Mutex::new(Rng::with_seed(seed));
    FakeVendor::start(move |request| {
        let mut random = random.lock().unwrap();
        match random.u8(..100) {
            0..3 => Reply::Throttle(Duration::from_millis(100)),
            3..6 => Reply::Dropped(Box::new(calm_reply(request))),
            6..8 => Reply::BreakMidStream,
            _ => calm_reply(request).after(Duration::from_millis(random.u64(..400))),
        }
    })
}

/// The verdict, the cap, and where the cap on money did not cut it short, the passes and the verified findings.
fn essence(report: &Value) -> Value {
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] != "killed");
    let findings: Vec<_> =
        findings.map(|it| json!([it["status"], it["path"], it["line"], it["pass"], it["lenses"]])).collect();
    json!([report["verdict"], report["cap"], (report["cap"] != "usd").then(|| json!([report["passes"], findings]))])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    KillCoordinator,
    WipeCoordinator,
    KillWorker,
    PauseWorker,
    KillVerifier,
    KillNats,
    FailWebhooks,
}

impl Blow {
    const ALL: [Self; 7] = [
        Self::KillCoordinator,
        Self::WipeCoordinator,
        Self::KillWorker,
        Self::PauseWorker,
        Self::KillVerifier,
        Self::KillNats,
        Self::FailWebhooks,
    ];

    /// Calls `wait` while the victim is down.
    fn strike(self, fleet: &mut Fleet, receiver: &FakeReceiver, random: &mut Rng, mut wait: impl FnMut(Duration)) {
        let (down, index) = (Duration::from_millis(random.u64(200..1500)), random.usize(..6));
        let state_dir = fleet.state_dir(index % 2);
        let victims = match self {
            Self::KillCoordinator | Self::WipeCoordinator => &mut fleet.coordinators,
            Self::KillWorker | Self::PauseWorker => &mut fleet.workers,
            Self::KillVerifier => &mut fleet.verifiers,
            Self::KillNats => &mut fleet.nats.nodes,
            Self::FailWebhooks => {
                receiver.fail_with(Some(503));
                wait(down);
                return receiver.fail_with(None);
            }
        };
        let index = index % victims.len();
        let victim = &mut victims[index];
        if self == Self::PauseWorker {
            victim.signal(Signal::STOP);
            wait(ACK_TIME + down);
            return victim.signal(Signal::CONT);
        }
        victim.kill();
        if self == Self::WipeCoordinator {
            std::fs::remove_dir_all(state_dir).unwrap();
        }
        wait(down);
        victim.restart();
        // Three servers outlive the loss of one. The next must not go before this one has caught up.
        wait(if self == Self::KillNats { Duration::from_secs(10) } else { down });
    }
}

/// Keeps some `submit`s running, until all have ended.
struct Clients<'a> {
    project: &'a Project,
    server: String,
    cases: usize,
    running: Vec<(usize, Child)>,
    reports: BTreeMap<usize, Value>,
}

impl Clients<'_> {
    /// Starts no more than `allowed` in all, so that there are cases for every blow to fall on.
    fn work_for(&mut self, time: Duration, allowed: usize) {
        let started = Instant::now();
        while started.elapsed() < time && self.reports.len() < self.cases {
            for (case, child) in self.running.extract_if(.., |(_, child)| child.try_wait().unwrap().is_some()) {
                let ended = outcome(child);
                assert!(ended.json()["case"].is_string(), "case {case} was refused: {}", ended.stderr);
                self.reports.insert(case, ended.json());
            }
            let next = self.running.len() + self.reports.len();
            if self.running.len() < CASES_AT_ONCE && next < self.cases.min(allowed) {
                let mut submit =
                    self.project.command(&["submit", "--fresh", "--format", "json", "--server", &self.server]);
                submit.args(["--head", &format!("case-{next}")]).args(Kind::of(next).caps());
                self.running.push((next, submit.spawn().unwrap()));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Clients<'_> {
    fn drop(&mut self) {
        self.running.iter_mut().for_each(|(_, child)| drop(child.kill()));
    }
}

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |number| number.parse().unwrap())
}

#[test]
fn every_case_ends_as_it_would_in_calm() {
    let (cases, seed) = (setting("CHAOS_CASES", 25) as usize, setting("CHAOS_SEED", 1));
    let project = Project::with(&[("pager.py", PAGES)]);
    for case in 0..cases {
        project.git(&["switch", "--create", &format!("case-{case}"), "main"]);
        project.write("pager.py", format!("{}# case {case} \n", PAGES.replace(SOUND, DEFECT)));
        project.commit("Change");
    }
    let calm_vendor = FakeVendor::start(calm_reply);
    let calm = |case: usize| {
        essence(
            &project
                .run(&calm_vendor, &[&["--head", &format!("case-{case}")][..], &Kind::of(case).caps()].concat())
                .json(),
        )
    };
    let calm: Vec<_> = (0..Kind::ALL.len()).map(calm).collect();
    assert_eq!(
        calm.iter().map(|it| it[0].as_str().unwrap()).collect::<Vec<_>>(),
        ["pass", "fail", "pass", "escalated", "escalated"]
    );

    let (vendor, receiver, mut fleet) = (stormy_vendor(seed), FakeReceiver::start(), Fleet::on(NatsServers::start(3)));
    let (webhook, ack_time) = (receiver.url("/hook"), format!("{}s", ACK_TIME.as_secs()));
    let settings = ["--ack-time", &ack_time, "--patience", "2m", "--webhook", &webhook];
    fleet.coordinator(&settings).coordinator(&settings).verifier(&[]).verifier(&[]);
    for _ in 0..3 {
        fleet.worker(&vendor, &["--concurrency", "4"]);
    }

    let mut clients =
        Clients { project: &project, server: fleet.url(), cases, running: Vec::new(), reports: BTreeMap::new() };
    let (mut random, mut blows, started) = (Rng::with_seed(seed), BTreeMap::<Blow, usize>::new(), Instant::now());
    let rounds = cases.div_ceil(35);
    for round in 0..rounds {
        let mut order = Blow::ALL;
        random.shuffle(&mut order);
        for (step, blow) in order.into_iter().enumerate() {
            let allowed = (cases * (round * order.len() + step + 1)).div_ceil(rounds * order.len());
            while clients.running.len() + clients.reports.len() < allowed {
                clients.work_for(Duration::from_millis(100), allowed);
                assert!(started.elapsed().as_secs() < 300 + 5 * cases as u64, "seed {seed}: cases hang");
            }
            clients.work_for(Duration::from_millis(random.u64(300..1000)), allowed);
            blow.strike(&mut fleet, &receiver, &mut random, |time| clients.work_for(time, allowed));
            *blows.entry(blow).or_default() += 1;
        }
    }
    clients.work_for(Duration::from_secs(300), cases);
    assert_eq!(clients.reports.len(), cases, "seed {seed}: {:?} hang", fleet.open_cases());

    let (mut escalated, mut reported) = (BTreeSet::new(), 0.0);
    for (case, report) in &clients.reports {
        assert_eq!(essence(report), calm[case % calm.len()], "seed {seed}, case {case}: {report:#}");
        let (bill, spent) =
            (vendor.bill_for(|it| case_in(it) == *case).dollars(), report["spend"]["usd"].as_f64().unwrap());
        let cap: f64 = Kind::of(*case).caps()[3].parse().unwrap();
        assert!(
            bill > 0.0 && bill <= spent && spent <= cap,
            "seed {seed}, case {case}: billed {bill}, reported {spent}"
        );
        escalated.extend((report["verdict"] == "escalated").then(|| report["case"].to_string()));
        reported += spent;
    }
    let ids = |hooks: Vec<prosecute_testkit::Hook>| -> BTreeSet<_> {
        hooks.iter().map(|hook| (hook.json()["data"]["case"].to_string(), hook.headers["webhook-id"].clone())).collect()
    };
    wait_until(|| ids(receiver.taken()).len() >= escalated.len());
    assert!(
        ids(receiver.attempts()).iter().map(|(case, _)| case).eq(&escalated),
        "seed {seed}: {:?}",
        ids(receiver.attempts())
    );
    for coordinator in 0..2 {
        fleet.wait_until_ready(coordinator);
        let total = fleet.http_at(coordinator, "/v1/spend", &[]).is(200)["total"].take();
        assert!(
            total["cases"] == cases && (total["usd"].as_f64().unwrap() - reported).abs() < 1e-6,
            "seed {seed}: {total}"
        );
    }
    assert_eq!(vendor.rejections(), [""; 0]);
    println!(
        "{cases} cases in {:.0?}, through {blows:?}; {} calls billed ${:.2} and counted as ${reported:.2}; {} escalations in {} posts",
        started.elapsed(),
        vendor.requests().len(),
        vendor.bill().dollars(),
        escalated.len(),
        receiver.attempts().len()
    );
}
