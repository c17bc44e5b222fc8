//! Tests the promise that no dollar is spent past the cap, and the caps on tokens and time.

use std::time::Duration;

use prosecute_testkit::{Api, FakeVendor, Reply};
use serde_json::json;

use crate::support::*;

/// Starts a vendor whose model nearly fills its output limit in every reply, and never hands in an answer. Each reply
/// goes through `wrap`, which may add a fault.
fn wasteful_vendor(wrap: fn(Box<Reply>) -> Reply) -> FakeVendor {
    FakeVendor::start(move |request| {
        let pattern = "x".repeat(request.output_limit as usize * 4 - 200);
        wrap(Box::new(Reply::call("search", json!({"pattern": pattern}))))
    })
}

#[test]
fn the_vendors_bill_never_passes_the_cap() {
    let project = Project::with_defect();
    for api in Api::ALL {
        // Where replies are cut off, calls run one at a time. Otherwise a job could use up its attempts
        // before the cap is reached.
        let wraps = [
            |reply: Box<Reply>| *reply,
            Reply::Uncounted,
            Reply::Dropped,
            Reply::CutOff,
        ];
        for (wrap, concurrency) in wraps.into_iter().zip(["10", "10", "10", "1"]) {
            let vendor = wasteful_vendor(wrap);
            let report = project
                .run_on(
                    api,
                    &vendor,
                    &[
                        "--max-usd",
                        "0.2",
                        "--max-output-tokens",
                        "2000",
                        "--concurrency",
                        concurrency,
                    ],
                )
                .exits(3)
                .json();
            let billed = vendor.bill().dollars();
            let counted = report["spend"]["usd"].as_f64().unwrap();
            assert!(0.03 < billed, "{api:?}: billed {billed}, counted {counted}");
            assert!(billed <= counted, "{api:?}: billed {billed}, counted {counted}");
            assert!(counted <= 0.2, "{api:?}: billed {billed}, counted {counted}");
            assert_eq!(report["cap"], "usd");
        }
    }
}

#[test]
fn a_server_that_miscounts_cannot_run_up_the_bill() {
    let run = |usage: serde_json::Value| {
        let body = json!({"choices": [{"message": {"content": "{\"findings\": []}"}, "finish_reason": "stop"}], "usage": usage});
        let vendor = FakeVendor::start(move |_| Reply::Raw(200, body.to_string()));
        let outcome = Project::with_defect()
            .run_on(Api::Chat, &vendor, &["--max-usd", "0.4", "--concurrency", "1"])
            .exits(3);
        (outcome, vendor.requests().len())
    };
    let (_, calls) = run(json!({"prompt_tokens": 0, "completion_tokens": 0}));
    assert!(calls < 8, "a call with no token count must still be charged");
    let (outcome, calls) = run(json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 100_100}));
    assert_eq!(
        outcome.says("billed more for a call").json()["spend"]["usd"].as_f64(),
        Some(0.3001)
    );
    assert_eq!(calls, 1);
}

#[test]
fn a_cap_that_fits_one_call_at_a_time_still_reaches_a_verdict() {
    let vendor = Model::default().serve();
    Project::with_defect().run(&vendor, &["--max-usd", "0.55"]).exits(2);
    assert!(vendor.bill().dollars() <= 0.55);
}

#[test]
fn a_cap_below_one_call_spends_nothing_and_can_be_raised() {
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    project
        .run(&vendor, &["--max-usd", "0.01"])
        .exits(3)
        .says("the next call could cost");
    project.call(&["resume"]).exits(3);
    assert_eq!(vendor.requests().len(), 0);
    project.call(&["resume", "--max-usd", "5"]).exits(0);
}

#[test]
fn the_cap_on_tokens_holds() {
    let vendor = wasteful_vendor(|reply| *reply);
    let report = Project::with_defect()
        .run(&vendor, &["--max-tokens", "50000", "--max-output-tokens", "2000"])
        .exits(3)
        .json();
    assert!(
        (20_000..=50_000).contains(&(vendor.bill().input() + vendor.bill().output)),
        "{:?}",
        vendor.bill()
    );
    assert_eq!(report["cap"], "tokens");
}

#[test]
fn the_cap_on_time_ends_a_call_that_hangs() {
    let hanging = || FakeVendor::start(|_| report([]).after(Duration::from_secs(3600)));
    let (outcome, vendor) = Project::with_defect().run_out_of_time(Api::Anthropic, hanging, &[]);
    let report = outcome.exits(3).json();
    assert_eq!(report["cap"], "time");
    assert!(vendor.bill().dollars() > 0.0);
    assert!(report["spend"]["usd"].as_f64().unwrap() >= vendor.bill().dollars());
}

#[test]
fn a_dollar_cap_needs_a_price_which_the_user_can_give() {
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    let url = vendor.base_url();
    let run = |more: &[&str]| {
        project.call(
            &[
                &["run", "--model", "compat/local", "--base-url", &url, "--format", "json"],
                more,
            ]
            .concat(),
        )
    };
    run(&["--max-usd", "5"])
        .exits(1)
        .says("compat/local has no price; give --price");
    assert_eq!(vendor.requests().len(), 0);
    project.write(
        "../prices.toml",
        "[models]\n'compat/local' = { input = 1, output = 3 }\n",
    );
    assert_eq!(
        run(&["--max-usd", "5", "--prices", "../prices.toml"]).exits(0).json()["spend"]["usd"],
        vendor.bill().dollars()
    );
    assert_eq!(run(&[]).exits(0).says("has no price").json()["spend"]["priced"], false);
    project.write(
        "../prices.toml",
        "[models]\n'compat/local' = { input = 1, ouput = 3 }\n",
    );
    run(&["--prices", "../prices.toml"])
        .exits(1)
        .says("unknown field `ouput`");
}

#[test]
fn a_flag_overrides_the_cap_in_policy() {
    let project = Project::with_defect_and(&[("prosecute.toml", "[caps]\nusd = 0.01\n")]);
    let vendor = Model::silent().serve();
    project.run(&vendor, &[]).exits(3);
    project.run(&vendor, &["--max-usd", "5"]).exits(0);
}

#[test]
fn a_dry_run_estimates_and_neither_calls_nor_stores() {
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    let estimate =
        |extra: &[&str]| project.run(&vendor, &[&["--dry-run"], extra].concat()).exits(0).json()["estimate"].take();
    let at_list_price = estimate(&[]);
    let at_double_price = estimate(&["--price", "8,40,0.4,10"]);
    assert_eq!(at_list_price["reviews"], 10);
    assert_eq!(
        at_list_price["usd"].as_f64().map(|usd| usd * 2.0),
        at_double_price["usd"].as_f64()
    );
    assert!(at_list_price["usd"].as_f64() > Some(0.0));
    assert!(vendor.requests().is_empty());
    assert!(!project.home().join(".local").exists());
    project
        .call(&["run", "--dry-run"])
        .exits(0)
        .says("modified pager.py +1 -1")
        .says("10 reviews");
}

#[test]
fn the_usual_cap_binds_a_priced_fallback_of_a_model_with_no_price() {
    let overloaded = FakeVendor::start(|_| Reply::Overloaded);
    let expensive = Model::silent().serve();
    let model = format!("compat/{}", Api::Chat.model());
    let project = Project::with_defect();
    let primary = [
        "run",
        "--sandbox",
        "none",
        "--format",
        "json",
        "--model",
        "compat/local",
        "--base-url",
        &overloaded.base_url(),
    ];
    let fallback = [
        "--fallback",
        &model,
        "--fallback-base-url",
        &expensive.base_url(),
        "--fallback-price",
        "9000,10",
    ];
    let report = project.call(&[&primary[..], &fallback].concat()).exits(3).json();
    assert_eq!(report["cap"].as_str(), Some("usd"));
    assert_eq!(report["caps"]["usd"].as_f64(), Some(20.0));
    assert_eq!(expensive.requests().len(), 0);
    project.call(&["resume", "--max-usd", "9000"]).exits(0);
}
