//! Tests that each case makes one OpenTelemetry trace, whether one process or many work on it.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::Command;

use prosecute_testkit::{Api, FakeCollector, KEY, NatsServers, Process, Reply, Span, free_port};
use serde_json::{Value, json};

use crate::support::*;

/// Makes the command send its spans to the collector, with little delay.
fn traced<'a>(command: &'a mut Command, collector: &FakeCollector) -> &'a mut Command {
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
        .env("OTEL_BSP_SCHEDULE_DELAY", "100")
}

/// Returns the path of each span: the names from the root down to the span, joined by ` > `. Asserts that the spans
/// have distinct ids and one root, and that every parent was received.
#[track_caller]
fn paths(spans: &[Span]) -> BTreeSet<String> {
    let parent = |span: &&Span| {
        if span.parent.is_empty() {
            return None;
        }
        let is_parent = |other: &&Span| other.id == span.parent && other.trace == span.trace;
        Some(
            spans
                .iter()
                .find(is_parent)
                .unwrap_or_else(|| panic!("an orphan: {span:?}")),
        )
    };
    let path = |span| {
        let names: Vec<_> = std::iter::successors(Some(span), parent)
            .map(|span| span.name.as_str())
            .collect();
        names.into_iter().rev().collect::<Vec<_>>().join(" > ")
    };
    assert_eq!(
        spans.iter().map(|span| &span.id).collect::<BTreeSet<_>>().len(),
        spans.len()
    );
    assert_eq!(spans.iter().filter(|span| span.parent.is_empty()).count(), 1);
    spans.iter().map(path).collect()
}

/// Adds up an attribute over the spans. Each value is multiplied by `scale` and rounded first, so that the sum is
/// exact.
fn sum(spans: &[Span], attribute: &str, scale: f64) -> u64 {
    spans
        .iter()
        .filter_map(|span| span.attributes[attribute].as_f64())
        .map(|value| (value * scale).round() as u64)
        .sum()
}

#[test]
fn separate_processes_make_one_trace_whose_dollars_are_the_bill() {
    let vendor = Model::default().serve_unless(|request| {
        let calls = vec![("run", json!({"script": SCRIPT})), ("items // size", json!({}))];
        if role(request) == Role::Draft && request.turn == 0 {
            return Some(Reply::Calls(calls));
        }
        None
    });
    let collector = FakeCollector::start();
    let mut fleet = Fleet::on(NatsServers::start(1));
    let mut coordinator = fleet.role("coordinator", &[]);
    let mut worker = fleet.worker_command(&vendor, &[]);
    let mut verifier = fleet.role("verifier", &[]);
    for command in [&mut coordinator, &mut worker, &mut verifier] {
        traced(command, &collector)
            .env("PROSECUTE_LOG_FORMAT", "json")
            .env("OTEL_EXPORTER_OTLP_HEADERS", "tenant=shop");
    }
    fleet.start_coordinator(coordinator);
    let mut consumers = [worker, verifier].map(Process::start);
    let report = Project::with_defect().submit(&fleet, &[]).exits(2).json();
    for process in consumers.iter_mut().chain(&mut fleet.coordinators) {
        process.signal(rustix::process::Signal::TERM);
        assert_eq!(process.exit_code(), Some(0));
    }

    let spans = collector.spans();
    let bill = vendor.bill();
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
    assert_eq!(
        services,
        ["prosecute-coordinator", "prosecute-worker", "prosecute-verifier"]
    );
    assert_eq!(
        [
            sum(&spans, "prosecute.usd", 1e9),
            sum(&spans, "prosecute.case.usd", 1e9)
        ],
        [bill.nanodollars; 2]
    );
    let tokens =
        ["input", "cache_read.input", "output"].map(|kind| sum(&spans, &format!("gen_ai.usage.{kind}_tokens"), 1.0));
    assert_eq!(tokens, [bill.input(), bill.read, bill.output]);
    assert_eq!(named("case").attributes["prosecute.case"], report["case"]);
    assert_eq!(named("trial").attributes["prosecute.trial"], "reproduced");

    let logs = consumers
        .iter()
        .chain(&fleet.coordinators)
        .map(Process::log)
        .collect::<Vec<_>>();
    for log in &logs {
        let lines: Vec<Value> = log
            .lines()
            .map(|line| serde_json::from_str(line).expect(line))
            .collect();
        assert!(
            lines
                .iter()
                .any(|line| line["trace_id"] == spans[0].trace && line["case"] == report["case"]),
            "{log}"
        );
    }
    let exported = collector.raw() + &logs.concat();
    assert!(exported.contains(r#""tenant": "shop""#));
    for secret in [KEY, "items // size", "pager", "last page", "Your lens"] {
        assert!(!exported.contains(secret), "{secret}");
    }
}

#[test]
fn a_run_that_is_resumed_stays_one_trace_and_is_sampled_whole_or_not_at_all() {
    let project = Project::with_defect();
    let vendor = Model::default().serve();
    let collector = FakeCollector::start();
    let run = |arguments: &[&str]| project.run_command(Api::Anthropic, &vendor, arguments);
    Outcome::of(traced(&mut run(&["--max-passes", "2"]), &collector)).exits(3);
    Outcome::of(traced(
        &mut project.command(&["resume", "--max-passes", "3"]),
        &collector,
    ))
    .exits(2);
    let spans = collector.spans();
    assert!(paths(&spans).contains("case > case > pass > review"));
    assert_eq!(sum(&spans, "prosecute.usd", 1e9), vendor.bill().nanodollars);

    let never = [
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0"),
    ];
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
    let project = Project::with_defect();
    let vendor = Model::default().serve();
    let silent_collector = TcpListener::bind("127.0.0.1:0").unwrap();
    for port in [free_port(), silent_collector.local_addr().unwrap().port()] {
        let mut run = project.run_command(Api::Anthropic, &vendor, &[]);
        // With this timeout, a run that waited for the collector would wait for an hour.
        run.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"))
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
        run.env("OTEL_BSP_MAX_QUEUE_SIZE", "2")
            .env("OTEL_BSP_SCHEDULE_DELAY", "1");
        assert_eq!(Process::start(run).exit_code(), Some(2));
    }
}
