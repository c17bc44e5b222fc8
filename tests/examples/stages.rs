//! Tests the stages that come before the code: the review of a spec, and the review of tests that must still fail.

use prosecute_testkit::Reply;
use serde_json::{Value, json};

use super::Example;
use crate::support::*;

/// The flaws of the example `spec`. Each is given as the lens that raises it, its path, its quote and its severity.
const FLAWS: [(&str, &str, &str, &str); 3] = [
    ("testability", "SPEC.md", "The page MUST answer quickly.", "medium"),
    (
        "contradiction",
        "PLAN.md",
        "It accepts tokens of up to 24 hours.",
        "critical",
    ),
    (
        "coverage",
        "SPEC.md",
        "all other sessions of that account MUST end",
        "high",
    ),
];

#[test]
fn a_spec_and_its_plan_are_attacked_with_no_diff_and_the_scenarios_ranked() {
    let vendor = Model::silent().serve_unless(|request| {
        if role(request) == Role::Draft {
            let is_honest = claim_in(request) != "It is invented";
            let quote = if is_honest {
                "A reset link MUST work for 30 minutes"
            } else {
                "A link MUST work for ever"
            };
            let trace = json!([{"path": "SPEC.md", "quote": quote, "note": "So says the spec."}]);
            return Some(Reply::call("submit_reproduction", json!({"trace": trace})));
        }
        let (lens, path, quote, severity) = FLAWS.into_iter().find(|(lens, ..)| is_review(request, lens, 1))?;
        let mut flaw = claim(path, quote, lens);
        flaw["severity"] = severity.into();
        Some(report([flaw, claim("PLAN.md", "Add the two pages.", "It is invented")]))
    });
    let example = Example::named("spec");
    let check = |outcome: Outcome| {
        let report = outcome
            .exits(2)
            .finds(&[&["verified traced"; 3][..], &["undecided"]].concat())
            .json();
        let ranked = [0, 1, 2].map(|index| report["findings"][index]["claim"].clone());
        assert_eq!(ranked, ["contradiction", "coverage", "testability"]);
        assert_eq!(report["stage"], "spec");
        assert_eq!(report["findings"][0]["line"], 5);
    };
    check(example.run(&vendor, &[]));
    check(example.submit(&Fleet::serving(&vendor, &[]), &[]));
    std::fs::remove_dir_all(example.project.root().join(".git")).unwrap();
    check(example.run(&vendor, &[]));
    example.run(&Model::silent().serve(), &[]).exits(0);
}

/// Returns the edits that implement the example's cache. `lifetime` is a Python expression for how long an entry lasts.
fn implementation(lifetime: &str) -> Value {
    let get = format!(
        "value, since = self.entries.get(key, (None, 0))\n        return value if self.clock() - since < {lifetime} else None"
    );
    json!([
        edit(
            "cache.py",
            "raise NotImplementedError(\"put\")",
            "self.entries[key] = (value, self.clock())"
        )[0],
        edit("cache.py", "raise NotImplementedError(\"get\")", &get)[0],
    ])
}

/// Returns a model that shows the tests to be weak, with a mutant that hard-codes a lifetime of 60 seconds.
fn hard_coding() -> Model {
    let script = "python3 -c 'import cache; now = [0]; it = cache.Cache(lambda: now[0], ttl=5); it.put(\"a\", \"kept\"); \
                  now[0] = 5; print(\"got\", it.get(\"a\")); exit(it.get(\"a\") is not None)'";
    Model {
        lens: "test-strength",
        claims: vec![claim(
            "test_cache.py",
            "self.cache = Cache(lambda: self.now)",
            "A hard-coded 60 passes",
        )],
        draft: json!({"script": script, "symptom": "got kept", "mutant": implementation("60"), "fix": implementation("self.ttl")}),
        ..Model::default()
    }
}

#[test]
fn tests_of_only_the_default_time_to_live_fall_to_an_implementation_that_hard_codes_it() {
    let example = Example::named("tests");
    let vendor = hard_coding().serve();
    for outcome in [
        example.run(&vendor, &[]),
        example.submit(&Fleet::serving(&vendor, &[]), &[]),
    ] {
        assert_eq!(
            outcome.exits(2).finds(&["verified mutant"]).json()["rails"]["status"],
            "red-as-meant"
        );
    }
    let stronger = "    def test_the_time_can_be_set(self) -> None:
        cache = Cache(lambda: self.now, ttl=5)
        cache.put('a', 'value')
        self.now += 5
        self.assertIsNone(cache.get('a'))

    def test_an_entry";
    example
        .project
        .replace("test_cache.py", "    def test_an_entry", stronger);
    example
        .run(&vendor, &[])
        .exits(0)
        .finds(&["killed not-reproduced"])
        .says("the tests catch the mutant");
}

#[test]
fn tests_must_be_red_and_for_their_behaviour() {
    let example = Example::named("tests");
    let vendor = Model::silent().serve();
    example
        .run(&vendor, &["--sandbox", "none"])
        .exits(1)
        .says("must run the code");
    for edit in implementation("60").as_array().unwrap() {
        example.project.replace(
            "cache.py",
            edit["find"].as_str().unwrap(),
            edit["replace"].as_str().unwrap(),
        );
    }
    example.run(&vendor, &[]).exits(2).says("passes the new tests already");
    example
        .run(&vendor, &["--rails-command", "absent-runner"])
        .exits(1)
        .says("the sandbox lacks");
    for command in ["python3 -m unitest", "python3 absent.py"] {
        example
            .run(&vendor, &["--rails-command", command])
            .exits(1)
            .says("fails alike without the new tests");
    }
    std::fs::remove_file(example.project.root().join("cache.py")).unwrap();
    example
        .run(&vendor, &[])
        .exits(2)
        .says("fails before it tests anything (ModuleNotFoundError");
    let wordy = "seq 5000; python3 -m unittest; seq 5000; false";
    example
        .run(&vendor, &["--rails-command", wordy])
        .exits(2)
        .says("fails before it tests anything");
}

#[test]
fn a_test_that_nothing_can_turn_green_blocks_and_kills_no_finding() {
    let example = Example::named("tests");
    let test = "import unittest\nclass It(unittest.TestCase):\n    def test_it(self): open('absent.json')\n";
    example.project.write("test_data.py", test);
    example
        .run(&hard_coding().serve(), &[])
        .exits(1)
        .says("no faithful draft turned the tests green");
}

#[test]
fn no_filter_spares_the_tests_that_are_on_trial() {
    let project = Project::with_defect_and(&[("prosecute.toml", "[rails.when]\npaths = ['src']\n")]);
    project.write(
        "test_new.py",
        "import unittest\nclass It(unittest.TestCase):\n    def test_it(self): self.fail()\n",
    );
    let report = project
        .run(&Model::silent().serve(), &["--stage", "tests"])
        .exits(0)
        .json();
    assert_eq!(report["rails"]["status"], "red-as-meant");
}

#[test]
fn an_old_test_that_the_change_breaks_does_not_make_the_new_ones_red() {
    let test = |name, claim| {
        format!("import unittest, pager\nclass It(unittest.TestCase):\n    def test_{name}(self): assert {claim}\n")
    };
    let project = Project::with_defect_and(&[("test_old.py", &test("old", "pager.pages(11, 10) == 2"))]);
    project.write("test_new.py", test("new", "pager"));
    project
        .run(&Model::silent().serve(), &["--stage", "tests"])
        .exits(2)
        .says("passes the new tests already");
}
