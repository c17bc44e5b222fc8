use prosecute_testkit::{Api, FakeVendor, KEY, Reply};
use serde_json::json;

use super::Example;
use super::criteria::{length_claim, too_long};
use crate::support::*;

const OTHERS: [&str; 2] = ["openai/gpt-6.2-sol", "gemini/gemini-4-hydrogen"];

fn finding_one() -> FakeVendor {
    Model { claims: vec![length_claim()], ..Model::drafting(too_long()) }.serve()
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
        assert_eq!(([0, 1, 2].map(jobs), report["stack"]["models"].as_array().unwrap().len()), ([2, 7, 8], 3));
        assert_eq!(report["spend"]["usd"], vendor.bill().dollars());
    };
    let (vendor, security) = (finding_one(), format!("--cast=security={}", OTHERS[1]));
    let [one, other] = OTHERS.map(|model| format!("--cast-base-url={model}={}", vendor.base_url()));
    check(&vendor, example.run(&vendor, &[&one, &other, &security]));

    let vendor = finding_one();
    let mut fleet = Fleet::serving(&vendor, &[]);
    fleet.worker(&vendor, &["--model", OTHERS[0]]).worker(&vendor, &["--model", OTHERS[1]]);
    check(&vendor, example.submit(&fleet, &["--model", "anthropic/claude-opus-5-6", &security]));
}

#[test]
fn a_reviewer_is_another_vendors_if_possible_and_a_weaker_one_is_warned_of_or_refused() {
    let (project, vendor) = (Project::with_defect(), Model::silent().serve());
    let fallback = ["--fallback", OTHERS[0], "--fallback-base-url", &vendor.base_url()];
    project
        .run(&vendor, &[&["--author-model", "claude-opus-5-6"], &fallback[..]].concat())
        .exits(0)
        .says("of a lower tier (2)");
    assert!(vendor.requests().iter().all(|request| request.api == Api::OpenAi));

    let (strict, vendor) = (Example::named("casting").project, Model::silent().serve());
    strict.run(&vendor, &["--author-model", "gpt-6.3-astra"]).exits(1).says("policy refuses a weaker reviewer");
    strict.run(&vendor, &["--author-model", "unheard-of"]).exits(1).says("tier of unheard-of is not known");
    strict.run(&vendor, &["--cast", "secruity=openai/x"]).exits(1).says("no part of this case");
    assert!(vendor.requests().is_empty());
}

#[test]
fn claude_and_gemini_are_reached_through_their_clouds_with_bearer_tokens() {
    let project = Project::with_defect();
    for (model, token, premium) in [
        ("bedrock/global.anthropic.claude-opus-5-6", "AWS_BEARER_TOKEN_BEDROCK", 1.0),
        ("vertex/claude-opus-5-6", "GOOGLE_OAUTH_ACCESS_TOKEN", 1.1),
        ("vertex/gemini-4-hydrogen", "GOOGLE_OAUTH_ACCESS_TOKEN", 1.1),
    ] {
        let vendor = Model::default().serve_unless(|it| (it.turn == 0).then(|| Reply::call("list_files", json!({}))));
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
        Outcome::of(run.env("GOOGLE_CLOUD_PROJECT", "acme")).exits(1).says(token);
        let usd = Outcome::of(run.env(token, KEY)).exits(2).json()["spend"]["usd"].as_f64().unwrap();
        assert_eq!(vendor.rejections(), [""; 0]);
        assert!((usd / vendor.bill().dollars() - premium).abs() < 1e-3, "{model}: {usd}");
    }
}
