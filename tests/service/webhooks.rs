//! Tests that escalations reach a person by webhook, both from a service and from `run`.

use std::process::Command;

use prosecute_testkit::{Api, FakeReceiver, FakeVendor, Hook, Reply};
use serde_json::{Value, json};

use crate::support::*;

/// Checks a webhook's signature with openssl, using the key that [`WEBHOOK_SECRET`] encodes.
fn assert_signed(hook: &Hook) {
    let signed = format!(
        "{}.{}.{}",
        hook.headers["webhook-id"], hook.headers["webhook-timestamp"], hook.body
    );
    let key: String = (0..24).map(|byte| format!("{byte:02x}")).collect();
    let script = r#"printf %s "$1" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$2" -binary | base64"#;
    let expected = Outcome::of(Command::new("sh").args(["-c", script, "sh", &signed, &key]))
        .exits(0)
        .stdout;
    assert_eq!(hook.headers["webhook-signature"], format!("v1,{}", expected.trim()));
}

/// Runs a fresh case on this machine, with the secret that signs webhooks.
fn run(project: &Project, vendor: &FakeVendor, arguments: &[&str]) -> Outcome {
    let mut command = project.run_command(Api::Anthropic, vendor, arguments);
    Outcome::of(command.env("PROSECUTE_WEBHOOK_SECRET", WEBHOOK_SECRET))
}

#[test]
fn an_escalation_outlives_its_coordinator_and_its_command_resumes_the_case() {
    let hostile = claim("pager.py", DEFECT, "<!channel> The last page is lost");
    let vendor = Model {
        claims: vec![hostile],
        ..Model::default()
    }
    .serve();
    let receiver = FakeReceiver::start();
    let targets = [
        receiver.url("/hook"),
        format!("slack:{}", receiver.url("/slack")),
        format!("pagerduty:{}", receiver.url("/pagerduty")),
    ];
    let mut fleet = Fleet::serving(
        &vendor,
        &targets.each_ref().map(|target| ["--webhook", target]).concat(),
    );
    receiver.fail_with(Some(503));
    let report = Project::with_defect()
        .submit(&fleet, &["--max-passes", "2", "--repository", "shop"])
        .exits(3)
        .json();
    wait_until(|| fleet.coordinators[0].log().matches("will be tried again").count() >= 3);
    fleet.coordinators[0].kill();
    std::fs::remove_dir_all(fleet.state_dir(0)).unwrap();
    receiver.fail_with(None);
    fleet.coordinators[0].restart();
    wait_until(|| receiver.taken().len() == 3);

    let attempts = receiver.attempts();
    let id = &attempts[0].headers["webhook-id"];
    for hook in &attempts {
        assert_signed(hook);
        assert_eq!(hook.headers["webhook-id"], *id);
    }
    let body = |path| receiver.taken().iter().find(|hook| hook.path == path).unwrap().json();
    let packet = body("/hook")["data"].take();
    let slack = body("/slack").to_string();
    let pagerduty = body("/pagerduty");
    assert!(
        slack.contains("&lt;!channel&gt; The last page") && !slack.contains('<'),
        "{slack}"
    );
    assert_eq!(
        [
            &pagerduty["dedup_key"],
            &pagerduty["routing_key"],
            &pagerduty["payload"]["custom_details"]
        ],
        [&json!(id), &json!(ROUTING_KEY), &packet]
    );
    for field in ["case", "cap", "passes", "spend"] {
        assert_eq!(packet[field], report[field], "{field}");
    }
    assert_eq!(
        [&packet["repository"], &packet["clusters"]],
        [
            &json!("shop"),
            &json!([{"path": "pager.py", "findings": 1, "passes": [1]}])
        ]
    );

    let command: Vec<_> = packet["choices"][0]["command"]
        .as_str()
        .unwrap()
        .split(' ')
        .skip(1)
        .collect();
    Project::bare().call(&command).exits(2);
    assert_eq!(asked(&vendor, Role::Review).len(), 15);
}

#[test]
fn run_keeps_a_webhook_that_was_not_taken_for_the_next_run() {
    let vendor = Model::silent().serve();
    let receiver = FakeReceiver::start();
    let project = Project::with_defect();
    let url = receiver.url("/secret-path");
    receiver.fail_with(Some(410));
    let first = run(&project, &vendor, &["--webhook", &url, "--max-passes", "1"])
        .exits(3)
        .says("it is kept");
    assert!(!first.stderr.contains("secret-path"), "{}", first.stderr);
    receiver.fail_with(None);
    for _ in 0..2 {
        run(&project, &vendor, &["--webhook", &url]).exits(0);
    }
    let [hook] = &receiver.taken()[..] else {
        panic!("{:?}", receiver.taken())
    };
    assert_signed(hook);
    assert_eq!(hook.json()["data"]["case"], first.json()["case"]);
}

#[test]
fn the_packet_says_what_kept_the_case_from_ending() {
    // Escalates a change of `lines` lines, in which `lens` raises a new finding in each of `passes` passes.
    let diagnosis = |lens: &'static str, passes: u32, lines: usize| -> Value {
        let project = Project::with(&[("a.py", "")]);
        let receiver = FakeReceiver::start();
        project.write(
            "a.py",
            (1..=lines)
                .map(|line| format!("value_{line}_ = 0\n"))
                .collect::<String>(),
        );
        let vendor = FakeVendor::start(move |request| match role(request) {
            Role::Review => {
                let raised = (1..=passes).filter(|pass| is_review(request, lens, *pass));
                report(raised.map(|pass| claim("a.py", &format!("value_{pass}_ = 0"), &format!("value_{pass}_"))))
            }
            Role::Draft => {
                let trace = json!([{"path": "a.py", "quote": claim_in(request), "note": "It is wrong."}]);
                Reply::call(
                    "submit_reproduction",
                    json!({"script": "", "trace": trace, "expectation": "spec"}),
                )
            }
            _ => Reply::call("submit_defence", stands()),
        });
        let passes = passes.max(1).to_string();
        run(
            &project,
            &vendor,
            &[
                "--webhook",
                &receiver.url("/hook"),
                "--sandbox",
                "none",
                "--max-passes",
                &passes,
            ],
        )
        .exits(3);
        receiver.taken()[0].json()["data"]["diagnosis"]["kind"].take()
    };
    assert_eq!(diagnosis("correctness", 3, 5), "many-defects");
    assert_eq!(diagnosis("spec-diff", 3, 5), "contradictory-spec");
    assert_eq!(diagnosis("correctness", 0, 1500), "too-large");
    assert_eq!(diagnosis("correctness", 1, 5), "cap-too-low");
}

#[test]
fn a_coordinator_with_no_webhook_posts_to_those_of_the_others() {
    let vendor = Model::silent().serve();
    let receiver = FakeReceiver::start();
    let mut fleet = Fleet::serving(&vendor, &["--webhook", &receiver.url("/hook")]);
    fleet.coordinator(&[]);
    Project::with_defect()
        .call(&["submit", "--server", &fleet.url_of(1), "--max-passes", "1"])
        .exits(3);
    wait_until(|| receiver.taken().len() == 1);
}
