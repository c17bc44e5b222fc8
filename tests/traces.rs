//! One trace for each case, from one process or from many.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::Command;

use prosecute_testkit::{Api, FakeCollector, KEY, NatsServers, Process, Reply, Span, free_port};
use serde_json::{Value, json};

use crate::support::*;

fn traced<'a>(command: &'a mut Command, collector: &FakeCollector) -> &'a mut Command {
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()).env("OTEL_BSP_SCHEDULE_DELAY", "100")
}

/// Each span as the names from its root down. It fails for a span whose parent never came.
#[track_caller]
fn paths(spans: &[Span]) -> BTreeSet<String> {
    let parent = |span: &&Span| {
        let is_parent = |it: &&Span| it.id == span.parent && it.trace == span.trace;
        (!span.parent.is_empty()).then(|| spans.iter().find(is_parent).unwrap_or_else(|| panic!("an orphan: {span:?}")))
    };
    let path = |span| {
        let names: Vec<_> = std::iter::successors(Some(span), parent).map(|span| span.name.as_str()).collect();
        names.into_iter().rev().collect::<Vec<_>>().join(" > ")
    };
    assert_eq!(spans.iter().map(|span| &span.id).collect::<BTreeSet<_>>().len(), spans.len());
    assert_eq!(spans.iter().filter(|span| span.parent.is_empty()).count(), 1);
    spans.iter().map(path).collect()
}

fn sum(spans: &[Span], attribute: &str, unit: f64) -> u64 {
    spans.iter().filter_map(|span| span.attributes[attribute].as_f64()).map(|it| (it * unit).round() as u64).sum()
}

#[test]
fn separate_processes_make_one_trace_whose_dollars_are_the_bill() {
    let vendor = Model::default().serve_unless(|request| {
        let calls = vec![("run", json!({"script": SCRIPT})), ("items // size", json!({}))];
        (role(request) == Role::Draft && request.turn == 0).then_some(Reply::Calls(calls))
    });
    let (collector, mut fleet) = (FakeCollector::start(), Fleet::on(NatsServers::start(1)));
    let [coordinator, worker, verifier] =
        [fleet.role("coordinator", &[]), fleet.worker_command(&vendor, &[]), fleet.role("verifier", &[])].map(
            |mut it| {
                traced(&mut it, &collector)
                    .env("PROSECUTE_LOG_FORMAT", "json")
                    .env("OTEL_EXPORTER_OTLP_HEADERS", "tenant=shop");
                it
            },
        );
    fleet.start_coordinator(coordinator);
    let mut consumer = [worker, verifier].map(Process::start);
    let report = Project::with_defect().submit(&fleet, &[]).exits(2).json();
    for process in consumer.iter_mut().chain(&mut fleet.coordinators) {
        process.signal(rustix::process::Signal::TERM);
        assert_eq!(process.exit_code(), Some(0));
    }

    let (spans, bill) = (collector.spans(), vendor.bill());
    let leaves = [
        "review > chat",
        "draft > chat",
        "draft > execute_tool run > script",
        "draft > execute_tool unknown",
        "trial",
        "defence > chat",
    ];
    let found = paths(&spans);
    for leaf in leaves.map(|leaf| format!("case > pass > {}", leaf.replace("chat", "chat claude-opus-5-6"))) {
        assert!(found.contains(&leaf), "{leaf} in {found:#?}");
    }
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    let services = ["case", "review", "trial"].map(|name| named(name).service.as_str());
    assert_eq!(services, ["prosecute-coordinator", "prosecute-worker", "prosecute-verifier"]);
    assert_eq!([sum(&spans, "prosecute.usd", 1e9), sum(&spans, "prosecute.case.usd", 1e9)], [bill.nanodollars; 2]);
    let tokens =
        ["input", "cache_read.input", "output"].map(|it| sum(&spans, &format!("gen_ai.usage.{it}_tokens"), 1.0));
    assert_eq!(tokens, [bill.input(), bill.read, bill.output]);
    assert_eq!(named("case").attributes["prosecute.case"], report["case"]);
    assert_eq!(named("trial").attributes["prosecute.trial"], "reproduced");

    let logs = consumer.iter().chain(&fleet.coordinators).map(Process::log).collect::<Vec<_>>();
    for log in &logs {
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        assert!(lines.iter().any(|line| line["trace_id"] == spans[0].trace && line["case"] == report["case"]), "{log}");
    }
    let all = collector.raw() + &logs.concat();
    assert!(all.contains(r#""tenant": "shop""#));
    for secret in [KEY, "items // size", "pager", "last page", "Your lens"] {
        assert!(!all.contains(secret), "{secret}");
    }
}

#[test]
fn a_run_that_is_resumed_stays_one_trace_and_is_sampled_whole_or_not_at_all() {
    let (project, vendor, collector) = (Project::with_defect(), Model::default().serve(), FakeCollector::start());
    let run = |arguments: &[&str]| project.run_command(Api::Anthropic, &vendor, arguments);
    Outcome::of(traced(&mut run(&["--max-passes", "2"]), &collector)).exits(3);
    Outcome::of(traced(&mut project.command(&["resume", "--max-passes", "3"]), &collector)).exits(2);
    let spans = collector.spans();
    assert!(paths(&spans).contains("case > case > pass > review"));
    assert_eq!(sum(&spans, "prosecute.usd", 1e9), vendor.bill().nanodollars);

    let never = [("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0")];
    for variables in [&never[..], &[("OTEL_SDK_DISABLED", "true")]] {
        Outcome::of(traced(&mut run(&[]), &collector).envs(variables.iter().copied())).exits(2);
    }
    Outcome::of(traced(&mut run(&[]), &collector).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"))
        .exits(2)
        .says("set it to http/protobuf");
    assert_eq!(collector.spans().len(), spans.len());
}

#[test]
fn a_collector_that_is_gone_or_never_answers_holds_up_no_verdict() {
    let (project, vendor, mute) =
        (Project::with_defect(), Model::default().serve(), TcpListener::bind("127.0.0.1:0").unwrap());
    for port in [free_port(), mute.local_addr().unwrap().port()] {
        let mut run = project.run_command(Api::Anthropic, &vendor, &[]);
        // One that waited for it would wait for an hour.
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"))
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
        run.env("OTEL_BSP_MAX_QUEUE_SIZE", "2").env("OTEL_BSP_SCHEDULE_DELAY", "1");
        assert_eq!(Process::start(run).exit_code(), Some(2));
    }
}
