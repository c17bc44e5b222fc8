//! Tests the HTTP API as another program would use it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use prosecute_protocol::ids::BlobId;
use prosecute_testkit::FakeReceiver;
use serde_json::{Value, json};

use crate::support::*;

/// One server-sent event.
#[derive(Debug)]
struct Event {
    name: String,
    id: u64,
    data: Value,
}

/// Parses a stream of server-sent events. A block that lacks a name, an id or JSON data is skipped.
fn events(stream: &str) -> Vec<Event> {
    let event = |block: &str| {
        let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
        Some(Event {
            name: field("event: ")?.to_owned(),
            id: field("id: ")?.parse().ok()?,
            data: serde_json::from_str(field("data: ")?).ok()?,
        })
    };
    stream.split("\n\n").filter_map(event).collect()
}

/// Returns the target of every `$ref` in the value, at any depth.
fn references(value: &Value) -> Vec<&str> {
    let mut found = Vec::from_iter(value["$ref"].as_str());
    match value {
        Value::Array(items) => found.extend(items.iter().flat_map(references)),
        Value::Object(fields) => found.extend(fields.values().flat_map(references)),
        _ => {}
    }
    found
}

#[test]
fn the_document_describes_every_route_and_the_report() {
    let vendor = Model::default().serve();
    let fleet = Fleet::serving(&vendor, &[]);
    let document = fleet.http("/openapi.json", &[]).is(200);
    let found = references(&document);
    assert!(found.len() > 50);
    for reference in found {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference}");
    }
    let report = Project::with_defect().submit(&fleet, &[]).exits(2).json();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path
            .replace("{case}", report["case"].as_str().unwrap())
            .replace("{blob}", "none")
            .replace("{finding}", "none");
        for method in methods.as_object().unwrap().keys() {
            let answer = fleet.http(&path, &["--request", &method.to_uppercase()]);
            assert!(
                answer.status < 500 && !answer.body.contains("no-route"),
                "{method} {path}: {}",
                answer.body
            );
        }
    }
    for (name, value) in [
        ("Report", &report),
        ("FindingReport", &report["findings"][0]),
        ("Spend", &report["spend"]),
    ] {
        let keys = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
        assert!(
            keys(&document["components"]["schemas"][name]["properties"]).is_superset(&keys(value)),
            "{name}"
        );
    }
    assert_eq!(
        document["components"]["schemas"]["Verdict"]["enum"],
        json!(["pass", "blocked", "fail", "escalated"])
    );
    assert_eq!(fleet.http("/v2/cases", &[]).is(404)["code"], "no-route");
}

#[test]
fn cases_are_listed_in_pages_and_followed_from_any_event_on_any_coordinator() {
    let (vendor, hangs) = hanging_defence();
    let mut fleet = Fleet::serving(&vendor, &["--ack-time", "1s"]);
    fleet.coordinator(&["--ack-time", "1s"]);
    let project = Project::with_defect();
    for change in ["one", "two"] {
        project
            .submit(&fleet, &["--change", change, "--max-usd", "0.001"])
            .exits(3);
    }
    let client = project.start_submitting(&fleet, &["--change", "three"]);
    wait_until(|| !asked(&vendor, Role::Defence).is_empty());
    let list = |query: &str| {
        let page = fleet.http_at(1, &format!("/v1/cases?{query}"), &[]).is(200);
        let changes: Value = page["cases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|case| case["change"].clone())
            .collect();
        (changes, page["next"].clone())
    };
    let (first, next) = list("limit=2");
    assert_eq!(first, json!(["three", "two"]));
    assert_eq!(
        list(&format!("limit=2&before={}", next.as_str().unwrap())),
        (json!(["one"]), Value::Null)
    );
    assert_eq!(
        [list("state=open").0, list("change=one").0, list("repository=other").0],
        [json!(["three"]), json!(["one"]), json!([])]
    );
    fleet.http("/v1/cases?state=ajar", &[]).is(400);

    let path = format!("/v1/cases/{}", fleet.open_cases()[0]);
    assert_eq!(fleet.http(&format!("{path}/report"), &[]).is(409)["code"], "still-open");
    let seen = events(&fleet.http(&format!("{path}/events"), &["--max-time", "2"]).body);
    let last = seen.last().unwrap();
    assert_eq!(last.name, "progress");
    assert_eq!(last.data["findings"][0]["path"], "pager.py");

    assert_eq!(
        fleet
            .http_at(1, &format!("{path}/cancel"), &["--request", "POST"])
            .is(200)["verdict"],
        "blocked"
    );
    outcome(client).exits(1).says("was cancelled");
    hangs.store(false, Ordering::SeqCst);
    fleet.workers[0].restart();
    fleet
        .http(&format!("{path}/resume"), &["--data", r#"{"usd": 5}"#])
        .is(200);
    let header = format!("Last-Event-ID: {}", last.id);
    let rest = events(&fleet.http_at(1, &format!("{path}/events"), &["--header", &header]).body);
    assert!(rest.iter().all(|event| event.id > last.id), "{rest:?}");
    assert!(rest.is_sorted_by_key(|event| event.id), "{rest:?}");
    let summary = rest.last().unwrap();
    assert_eq!(summary.name, "verdict");
    assert_eq!(summary.data["verdict"], "fail");
}

#[test]
fn what_is_too_large_or_malformed_is_refused_unread() {
    let fleet = Fleet::with(&[]);
    // These requests announce a body and send none, so an answer shows that the coordinator did not wait for the body.
    for (method, path, bytes) in [
        ("POST", "/v1/cases", 17 << 20),
        ("PUT", "/v1/blobs/a", 257 << 20),
        ("POST", "/v1/blobs/missing", 2 << 20),
    ] {
        let announced = [
            "--request",
            method,
            "--header",
            &format!("Content-Length: {bytes}"),
            "--max-time",
            "20",
        ];
        assert_eq!(fleet.http(path, &announced).is(413)["code"], "too-large");
    }
    fleet.machine.write("body", " ".repeat(2 << 20));
    fleet
        .http(
            "/v1/blobs/missing",
            &["--data-binary", "@body", "--header", "Transfer-Encoding: chunked"],
        )
        .is(413);
    fleet
        .http(
            "/v1/blobs/missing",
            &["--data", &json!({"blobs": vec!["a"; 1001]}).to_string()],
        )
        .is(413);
    for body in ["{", "{}", "[]", &"[".repeat(10_000)] {
        assert_eq!(fleet.http("/v1/cases", &["--data", body]).is(400)["code"], "malformed");
    }
    let blob = format!("/v1/blobs/{}", BlobId::of(b"one"));
    assert_eq!(
        fleet.http(&blob, &["--request", "PUT", "--data", "other"]).is(422)["code"],
        "wrong-hash"
    );
    fleet.http(&blob, &[]).is(404);
    fleet.http("/v1/cases/a.%3E", &[]).is(404);
}

#[test]
fn a_team_that_asks_too_much_is_told_to_wait() {
    let fleet = Fleet::with(&["--requests-a-second", "1"]);
    let url = format!("{}/v1/fleet", fleet.url());
    let answers = Outcome::of(
        fleet
            .machine
            .program("curl")
            .args(["--silent", "--include"])
            .args([&url; 20]),
    );
    answers.says("HTTP/1.1 200").says("HTTP/1.1 429").says("retry-after: 1");
    fleet.http("/healthz", &[]).is(200);

    let (vendor, _hangs) = hanging_defence();
    let fleet = Fleet::serving(&vendor, &["--open-cases", "1"]);
    let project = Project::with_defect();
    let mut clients: Vec<_> = (0..4)
        .map(|_| project.start_submitting(&fleet, &["--patience", "2s"]))
        .collect();
    wait_until(|| {
        let refused = clients.extract_if(.., |client| client.try_wait().unwrap().is_some());
        for client in refused {
            outcome(client).exits(1).says("which is its limit");
        }
        clients.len() == 1
    });
    let first = clients.remove(0);
    Outcome::of(&mut project.on_service(&fleet, &["cancel", &fleet.open_cases()[0]])).exits(0);
    outcome(first).exits(1);
    project.submit(&fleet, &["--max-usd", "0.001"]).exits(3);
}

#[test]
fn retention_spares_an_open_case_an_owed_webhook_and_the_ledger() {
    let (vendor, hangs) = hanging_defence();
    let receiver = FakeReceiver::start();
    receiver.fail_with(Some(500));
    let mut fleet = Fleet::serving(
        &vendor,
        &[
            "--retention",
            "3s",
            "--ack-time",
            "1s",
            "--webhook",
            &receiver.url("/hook"),
        ],
    );
    let project = Project::with_defect();
    let blob = format!("/v1/blobs/{}", BlobId::of(b"stray"));
    let client = project.start_submitting(&fleet, &[]);
    wait_until(|| !asked(&vendor, Role::Defence).is_empty());
    let path = |report: &Value| format!("/v1/cases/{}/report", report["case"].as_str().unwrap());
    let escalated = project.submit(&fleet, &["--max-usd", "0.001"]).exits(3).json();
    let other = Project::with(&[("a.py", "1\n")]);
    other.write("a.py", "2\n");
    let passed = other.submit(&fleet, &[]).exits(0).json();
    fleet.http(&blob, &["--request", "PUT", "--data", "stray"]).is(204);

    // The passed case and the stray blob expire. The open case and the escalated case are older, and must stay.
    wait_until(|| fleet.http(&path(&passed), &[]).status == 410 && fleet.http(&blob, &[]).status == 404);
    assert_eq!(fleet.http(&path(&escalated), &[]).is(200), escalated);
    hangs.store(false, Ordering::SeqCst);
    fleet.workers[0].restart();
    let failed = outcome(client).exits(2).finds(&["verified executed"]).json();

    receiver.fail_with(None);
    wait_until(|| {
        [&escalated, &failed]
            .iter()
            .all(|report| fleet.http(&path(report), &[]).status == 410)
    });
    assert_eq!(receiver.taken().len(), 1);
    let total = fleet.http("/v1/spend", &[]).is(200)["total"].take();
    let spent: f64 = [passed, failed]
        .iter()
        .map(|report| report["spend"]["usd"].as_f64().unwrap())
        .sum();
    assert!(
        total["cases"] == 3 && (total["usd"].as_f64().unwrap() - spent).abs() < 1e-9,
        "{total}"
    );
    assert!(!other.submit(&fleet, &[]).exits(0).stderr.contains("uploaded 0"));
}
