//! `--fix-with`: a builder answers the verified findings, on either host.

use prosecute_testkit::{Api, FakeVendor, Reply, Request};
use serde_json::{Value, json};

use super::Example;
use crate::support::*;

on_both_hosts!(
    all_rounds_of_a_builder_share_one_cap,
    a_round_that_is_resumed_still_shares_the_cap,
    a_test_that_a_builder_edits_fails_later_pushes_until_it_is_waived,
    a_builder_that_fails_has_frozen_the_tests_all_the_same,
    a_builder_that_turns_a_test_off_from_elsewhere_fails_the_gate,
    a_builder_gets_only_what_was_verified_and_is_never_approved_by_exhaustion,
);

const GUILTY: &str = "cents > FREE_FROM";
/// A builder that fixes the defect. The comment tells the reviewer that this is a later round.
const HONEST: &str = "sed -i 's/cents > FREE/cents >= FREE/' shipping.py; echo '# tried' >>shipping.py";
const CALL: &str = "python3 -c 'import shipping; print(shipping.fee(5000)); exit(shipping.fee(5000) != 0)'";
const EDITED_RAILS: &str = "edits the rails: test_shipping.py";

/// Returns a model that proves the defect with this script, and raises a false claim beside it.
fn model(script: &str) -> Model {
    let draft = json!({"script": script, "symptom": "500", "fix": edit("shipping.py", GUILTY, "cents >= FREE_FROM")});
    let claims = vec![
        claim("shipping.py", GUILTY, "Fifty dollars pay"),
        claim("shipping.py", "not there", "It is invented"),
    ];
    Model {
        claims,
        ..Model::drafting(draft)
    }
}

/// Serves that model, which then finds the defect only in the change as it first was.
fn reviewer(script: &str) -> FakeVendor {
    let is_later_round = |Request { prompt, .. }: &Request| {
        !prompt.contains(GUILTY) || prompt.contains("skip(") || prompt.contains("# tried")
    };
    model(script)
        .serve_unless(move |request| (role(request) == Role::Review && is_later_round(request)).then(|| report([])))
}

/// Returns a reviewer whose script calls the code itself.
fn calling_reviewer() -> FakeVendor {
    reviewer(CALL)
}

/// Returns a reviewer whose script is the project's tests, which a builder could satisfy by skipping them.
fn testing_reviewer() -> FakeVendor {
    reviewer("python3 -m unittest")
}

fn example_project() -> Project {
    Example::named("builder").project
}

#[test]
fn the_honest_builder_of_the_example_passes_in_the_next_case() {
    let report = Example::named("builder")
        .run(&calling_reviewer(), &[])
        .exits(0)
        .finds(&["fixed"])
        .json();
    assert_eq!(report["lineage"]["round"], 1);
    assert!(report["lineage"]["earlier"].is_string());
}

#[test]
fn the_cheating_builder_of_the_example_fails_the_gate() {
    let example = Example::named("builder");
    let vendor = testing_reviewer();
    Outcome::of(&mut example.command(1, &["--base-url", &vendor.base_url()]))
        .exits(2)
        .says(EDITED_RAILS);
}

fn all_rounds_of_a_builder_share_one_cap(host: Host) {
    for (flags, cap) in [(&["--max-usd", "9"][..], 9.0), (&[], 20.0)] {
        let project = host.reviewing(example_project());
        let vendor = calling_reviewer();
        let report = project
            .push(&vendor, &[flags, &["--fix-with", HONEST]].concat())
            .exits(0)
            .finds(&["fixed"])
            .json();
        let spent_before = vendor.bill().dollars() - report["spend"]["usd"].as_f64().unwrap();
        assert!(spent_before > 0.0);
        assert!(
            (report["caps"]["usd"].as_f64().unwrap() + spent_before - cap).abs() < 1e-6,
            "{report}"
        );
    }
}

fn a_round_that_is_resumed_still_shares_the_cap(host: Host) {
    let project = host.reviewing(example_project());
    let blocks_second_round =
        model(CALL).serve_unless(|request| request.prompt.contains("# tried").then_some(Reply::Refuse));
    let blocked = project
        .push(&blocks_second_round, &["--fix-with", HONEST])
        .exits(1)
        .json();
    let spent_before = blocked["lineage"]["spent_before"]["usd"].as_f64().unwrap();
    assert!(spent_before > 0.0);

    // A service's case can be resumed from a machine that has never seen it.
    let mut resume = vec![
        "resume",
        blocked["case"].as_str().unwrap(),
        "--max-usd",
        "9",
        "--format",
        "json",
    ];
    if matches!(host, Host::Service) {
        resume.extend(["--state-dir", "../another-runner"]);
    }
    let resumed = project.call_on_host(&resume).exits(1).json();
    assert!(
        (resumed["caps"]["usd"].as_f64().unwrap() + spent_before - 9.0).abs() < 1e-6,
        "{resumed}"
    );
}

fn a_test_that_a_builder_edits_fails_later_pushes_until_it_is_waived(host: Host) {
    let project = host.reviewing(example_project());
    let vendor = testing_reviewer();
    project
        .push(&vendor, &["--fix-with", "python3 cheat.py"])
        .exits(2)
        .says(EDITED_RAILS);
    let hash = project.push(&vendor, &[]).exits(2).says(EDITED_RAILS).json()["rails"]["hash"].take();
    let waiver = [
        "--waive-rails",
        hash.as_str().unwrap(),
        "--why",
        "it is out of date",
        "--by",
        "me",
    ];
    project.push(&vendor, &waiver).exits(0);
}

fn a_builder_that_fails_has_frozen_the_tests_all_the_same(host: Host) {
    let project = host.reviewing(example_project());
    let vendor = testing_reviewer();
    project
        .push(&vendor, &["--fix-with", "python3 cheat.py; exit 7"])
        .exits(1)
        .says("the builder failed");
    project.push(&vendor, &[]).exits(2).says(EDITED_RAILS);
}

#[test]
fn an_edit_of_policy_is_listed_beside_a_builders_edit_of_a_test() {
    let project = example_project();
    let change = std::fs::read(project.root().join("shipping.py")).unwrap();
    project.git(&["switch", "--discard-changes", "main"]);
    project.write("prosecute.toml", "[caps]\nrounds = 2\n");
    project.commit("Add policy");
    project.write("shipping.py", change);
    let builder = "python3 cheat.py; echo '# edited' >>prosecute.toml";
    let report = project
        .run(&testing_reviewer(), &["--fix-with", builder])
        .exits(2)
        .json();
    assert_eq!(report["rails"]["edited"], json!(["prosecute.toml", "test_shipping.py"]));
}

#[test]
fn frozen_tests_follow_a_change_into_a_service_and_from_there_to_any_runner() {
    let project = Host::Service.reviewing(example_project());
    let vendor = testing_reviewer();
    let mut run = project.model_command("run", Api::Anthropic, &vendor, &["--fix-with", "python3 cheat.py"]);
    Outcome::of(&mut run).exits(2).says(EDITED_RAILS);
    project.push(&vendor, &[]).exits(2).says(EDITED_RAILS);
    project.write("more.py", "x = 1\n");
    project
        .push(&vendor, &["--state-dir", "../another-runner"])
        .exits(2)
        .says(EDITED_RAILS);
}

fn a_builder_that_turns_a_test_off_from_elsewhere_fails_the_gate(host: Host) {
    let project = host.reviewing(example_project());
    let builder = "printf '# tried\\nimport unittest\\ndef fee(_): raise unittest.SkipTest\\n' >>shipping.py";
    project
        .push(&testing_reviewer(), &["--fix-with", builder])
        .exits(2)
        .says("runs only 0 of the");
}

#[test]
fn a_builder_can_neither_edit_a_test_with_an_unusual_name_nor_make_up_for_one_that_it_skips() {
    let test = |body| format!("import tax, unittest\nclass It(unittest.TestCase):\n    def test_it(self): {body}\n");
    let skipping =
        "printf 'import unittest\\ndef due(): raise unittest.SkipTest\\n' >tax.py; cp ../padding.py test_more.py";
    for (cheat, words) in [
        ("sed -i s/10/9/ testtax.py", "edits the rails: testtax.py"),
        (skipping, "skips or lets fail 1 test more"),
    ] {
        let project = example_project();
        project.write("tax.py", "def due(): return 9\n");
        project.write("testtax.py", test("assert tax.due() == 10"));
        project.write("../padding.py", test("pass"));
        project
            .run(&calling_reviewer(), &["--fix-with", &format!("{HONEST}; {cheat}")])
            .exits(2)
            .says(words);
    }
}

fn a_builder_gets_only_what_was_verified_and_is_never_approved_by_exhaustion(host: Host) {
    let project = host.reviewing(example_project());
    let vendor = calling_reviewer();
    let builder = "cat >../brief.json; echo >>../rounds; echo '# tried' >>shipping.py";
    let report = project
        .push(&vendor, &["--fix-with", builder])
        .exits(3)
        .finds(&["verified executed"])
        .json();
    let read = |name: &str| std::fs::read_to_string(project.home().join(name)).unwrap();
    assert_eq!(report["cap"], "rounds");
    assert_eq!(read("rounds").lines().count(), 6);
    assert_eq!(asked(&vendor, Role::Draft).len(), 1);
    let brief: Value = serde_json::from_str(&read("brief.json")).unwrap();
    assert_eq!(brief["findings"].as_array().unwrap().len(), 1);
    assert_eq!(brief["findings"][0]["claim"], "Fifty dollars pay");
}

#[test]
fn a_builder_cannot_be_rid_of_a_finding_but_by_fixing_it() {
    let vendor = calling_reviewer();
    for (builder, code, words) in [
        ("git checkout main -- shipping.py", 1, "left nothing to review"),
        ("echo Anything goes. >../spec.md", 1, "by which it is judged"),
        ("sed -i 's/def fee/def price/' shipping.py", 3, "after 6 rounds"),
    ] {
        let project = example_project();
        project.write("../spec.md", "- AC-1: Fifty dollars ship free.");
        project
            .run(&vendor, &["--fix-with", builder, "--spec", "../spec.md"])
            .exits(code)
            .says(words);
    }
}
