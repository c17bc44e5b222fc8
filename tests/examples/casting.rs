//! Tests which model does which job of a case, and how models are reached through their clouds.

use prosecute_testkit::{Api, FakeVendor, KEY, Reply};
use serde_json::json;

use super::Example;
use super::criteria::{length_claim, length_draft};
use crate::support::*;

/// The models that the example uses besides Anthropic's.
const OTHER_MODELS: [&str; 2] = ["openai/gpt-6.2-sol", "gemini/gemini-4-hydrogen"];

/// Starts a vendor that finds and proves the example's defect.
fn vendor_that_finds_the_defect() -> FakeVendor {
    Model {
        claims: vec![length_claim()],
        ..Model::drafting(length_draft())
    }
    .serve()
}

#[test]
fn models_take_turns_by_pass_and_each_is_on_record_and_on_the_bill() {
    let example = Example::named("casting");
    let check = |vendor: &FakeVendor, outcome: Outcome| {
        let report = outcome.exits(2).json();
        for request in vendor.requests() {
            let expected = match (role(&request), pass_of(&request)) {
                (Role::Review, _) if request.prompt.contains("# Your lens: security") => Api::Gemini,
                (Role::Review, 2) => Api::Gemini,
                (Role::Review, _) => Api::OpenAi,
                _ => Api::Anthropic,
            };
            assert_eq!(request.api, expected);
        }
        let jobs = |index: usize| report["cast"][index]["jobs"].as_array().unwrap().len();
        assert_eq!([0, 1, 2].map(jobs), [2, 7, 8]);
        assert_eq!(report["stack"]["models"].as_array().unwrap().len(), 3);
        assert_eq!(report["spend"]["usd"], vendor.bill().dollars());
    };
    let vendor = vendor_that_finds_the_defect();
    let security = format!("--cast=security={}", OTHER_MODELS[1]);
    let [openai_url, gemini_url] = OTHER_MODELS.map(|model| format!("--cast-base-url={model}={}", vendor.base_url()));
    check(&vendor, example.run(&vendor, &[&openai_url, &gemini_url, &security]));

    let vendor = vendor_that_finds_the_defect();
    let mut fleet = Fleet::serving(&vendor, &[]);
    fleet
        .worker(&vendor, &["--model", OTHER_MODELS[0]])
        .worker(&vendor, &["--model", OTHER_MODELS[1]]);
    check(
        &vendor,
        example.submit(&fleet, &["--model", "anthropic/claude-opus-5-6", &security]),
    );
}

#[test]
fn a_reviewer_is_another_vendors_if_possible_and_a_weaker_one_is_warned_of_or_refused() {
    let project = Project::with_defect();
    let vendor = Model::silent().serve();
    let fallback = ["--fallback", OTHER_MODELS[0], "--fallback-base-url", &vendor.base_url()];
    project
        .run(
            &vendor,
            &[&["--author-model", "claude-opus-5-6"], &fallback[..]].concat(),
        )
        .exits(0)
        .says("of a lower tier (2)");
    assert!(vendor.requests().iter().all(|request| request.api == Api::OpenAi));

    let strict = Example::named("casting").project;
    let vendor = Model::silent().serve();
    strict
        .run(&vendor, &["--author-model", "gpt-6.3-astra"])
        .exits(1)
        .says("policy refuses a weaker reviewer");
    strict
        .run(&vendor, &["--author-model", "unheard-of"])
        .exits(1)
        .says("tier of unheard-of is not known");
    strict
        .run(&vendor, &["--cast", "secruity=openai/x"])
        .exits(1)
        .says("no part of this case");
    assert!(vendor.requests().is_empty());
}

#[test]
fn claude_and_gemini_are_reached_through_their_clouds_with_bearer_tokens() {
    let project = Project::with_defect();
    for (model, token, premium) in [
        (
            "bedrock/global.anthropic.claude-opus-5-6",
            "AWS_BEARER_TOKEN_BEDROCK",
            1.0,
        ),
        ("vertex/claude-opus-5-6", "GOOGLE_OAUTH_ACCESS_TOKEN", 1.1),
        ("vertex/gemini-4-hydrogen", "GOOGLE_OAUTH_ACCESS_TOKEN", 1.1),
    ] {
        let vendor = Model::default().serve_unless(|request| match request.turn {
            0 => Some(Reply::call("list_files", json!({}))),
            _ => None,
        });
        let mut run = project.command(&[
            "run",
            "--fresh",
            "--format",
            "json",
            "--model",
            model,
            "--base-url",
            &vendor.base_url(),
        ]);
        Outcome::of(run.env("GOOGLE_CLOUD_PROJECT", "acme"))
            .exits(1)
            .says(token);
        let usd = Outcome::of(run.env(token, KEY)).exits(2).json()["spend"]["usd"]
            .as_f64()
            .unwrap();
        assert_eq!(vendor.rejections(), [""; 0]);
        assert!((usd / vendor.bill().dollars() - premium).abs() < 1e-3, "{model}: {usd}");
    }
}
