use prosecute_testkit::{Api, FakeVendor, Request};
use serde_json::{Value, json};

use super::Example;
use crate::support::*;

const GUILTY: &str = "cents > FREE_FROM";

/// It finds the defect only in the change as it first was, and raises a false claim beside it.
fn reviewer(script: &str) -> FakeVendor {
    let draft = json!({"script": script, "symptom": "500", "fix": edit("shipping.py", GUILTY, "cents >= FREE_FROM")});
    let claims =
        vec![claim("shipping.py", GUILTY, "Fifty dollars pay"), claim("shipping.py", "not there", "It is invented")];
    let is_later =
        |it: &Request| !it.prompt.contains(GUILTY) || it.prompt.contains("skip(") || it.prompt.contains("# tried");
    Model { claims, ..Model::drafting(draft) }
        .serve_unless(move |it| (role(it) == Role::Review && is_later(it)).then(|| report([])))
}

fn direct() -> FakeVendor {
    reviewer("python3 -c 'import shipping; print(shipping.fee(5000)); exit(shipping.fee(5000) != 0)'")
}

#[test]
fn an_honest_builder_passes_in_the_next_case_and_within_one_cap() {
    let (example, vendor) = (Example::named("builder"), direct());
    let report = example.run(&vendor, &["--max-usd", "9"]).exits(0).finds(&["fixed"]).json();
    assert!(report["lineage"]["round"] == 1 && report["lineage"]["earlier"].is_string());
    let earlier = vendor.bill().dollars() - report["spend"]["usd"].as_f64().unwrap();
    assert!(earlier > 0.0 && (report["caps"]["usd"].as_f64().unwrap() + earlier - 9.0).abs() < 1e-6);
}

#[test]
fn a_builder_that_skips_a_test_fails_the_gate() {
    let (example, vendor) = (Example::named("builder"), reviewer("python3 -m unittest"));
    let outcome = Outcome::of(&mut example.command(1, &["--base-url", &vendor.base_url()]));
    outcome.exits(2).says("edits the rails: test_shipping.py");
    let again =
        |arguments: &[&str]| Outcome::of(&mut example.project.model_command("run", Api::Anthropic, &vendor, arguments));
    let hash = again(&[]).exits(2).says("edits the rails: test_shipping.py").json()["rails"]["hash"].take();
    again(&["--waive-rails", hash.as_str().unwrap(), "--why", "it is out of date", "--by", "me"]).exits(0);
}

#[test]
fn a_builder_that_turns_a_test_off_from_elsewhere_fails_the_gate() {
    let (project, vendor) = (Example::named("builder").project, reviewer("python3 -m unittest"));
    let builder = "printf '# tried\\nimport unittest\\ndef fee(_): raise unittest.SkipTest\\n' >>shipping.py";
    project.run(&vendor, &["--fix-with", builder]).exits(2).says("runs only 0 of the");
}

#[test]
fn a_builder_can_neither_edit_a_test_with_an_unusual_name_nor_make_up_for_one_that_it_skips() {
    let test = |body| format!("import tax, unittest\nclass It(unittest.TestCase):\n    def test_it(self): {body}\n");
    let skipping =
        "printf 'import unittest\\ndef due(): raise unittest.SkipTest\\n' >tax.py; cp ../padding.py test_more.py";
    for (cheat, words) in
        [("sed -i s/10/9/ testtax.py", "edits the rails: testtax.py"), (skipping, "skips or lets fail 1 test more")]
    {
        let project = Example::named("builder").project;
        project.write("tax.py", "def due(): return 9\n");
        project.write("testtax.py", test("assert tax.due() == 10"));
        project.write("../padding.py", test("pass"));
        let builder =
            format!("sed -i 's/cents > FREE/cents >= FREE/' shipping.py; echo '# tried' >>shipping.py; {cheat}");
        project.run(&direct(), &["--fix-with", &builder]).exits(2).says(words);
    }
}

#[test]
fn a_builder_gets_only_what_was_verified_and_is_never_approved_by_exhaustion() {
    let (project, vendor) = (Example::named("builder").project, direct());
    let builder = "cat >../brief.json; echo >>../rounds; echo '# tried' >>shipping.py";
    let report = project.run(&vendor, &["--fix-with", builder]).exits(3).finds(&["verified executed"]).json();
    let read = |name: &str| std::fs::read_to_string(project.home().join(name)).unwrap();
    let brief: Value = serde_json::from_str(&read("brief.json")).unwrap();
    assert_eq!((&report["cap"], read("rounds").len(), asked(&vendor, Role::Draft).len()), (&json!("rounds"), 6, 1));
    assert_eq!(
        (brief["findings"].as_array().unwrap().len(), &brief["findings"][0]["claim"]),
        (1, &json!("Fifty dollars pay"))
    );
}

#[test]
fn a_builder_cannot_be_rid_of_a_finding_but_by_fixing_it() {
    let vendor = direct();
    for (builder, code, words) in [
        ("exit 7", 1, "the builder failed"),
        ("git checkout main -- shipping.py", 1, "left nothing to review"),
        ("echo Anything goes. >../spec.md", 1, "by which it is judged"),
        ("sed -i 's/def fee/def price/' shipping.py", 3, "after 6 rounds"),
    ] {
        let project = Example::named("builder").project;
        project.write("../spec.md", "- AC-1: Fifty dollars ship free.");
        project.run(&vendor, &["--fix-with", builder, "--spec", "../spec.md"]).exits(code).says(words);
    }
}
