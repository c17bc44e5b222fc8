//! The checks that the small shops in Ruby and in PHP share. A shop's source says that a total `>= 50` ships free.

use serde_json::{Value, json};

use crate::support::*;

/// Makes a repository with these files. The audit is switched off, since it would run the tests many more times.
pub(super) fn shop(files: &[(&str, &str)]) -> Project {
    Project::with(&[files, &[("prosecute.toml", "[rails]\naudit_time = '0s'\n")]].concat())
}

/// Breaks the shop in `source`, and asserts which test is blamed on the change and which tests are excused.
#[track_caller]
pub(super) fn assert_only_new_failure_is_red(project: &Project, flags: &[&str], source: &str, red: &str, old: &[&str]) {
    project.replace(source, ">= 50", "> 50");
    let report: Value = project
        .call(&[&["rails", "--format", "json"], flags].concat())
        .exits(2)
        .json();
    let suite = &report["rails"]["suites"][0];
    assert_eq!(suite["tests"]["red"], json!([red]), "{suite}");
    assert_eq!(suite["tests"]["red_on_base"], json!(old), "{suite}");
    assert_eq!(suite["tests"]["passed"], 1, "{suite}");
}

/// Breaks the shop in `source`, and asserts that a script which then prints `pays` and fails proves the defect.
#[track_caller]
pub(super) fn assert_defect_is_verified(project: &Project, source: &str, script: &str) {
    project.replace(source, ">= 50", "> 50");
    let draft = json!({"script": script, "symptom": "pays", "fix": edit(source, "> 50", ">= 50")});
    let model = Model {
        claims: vec![claim(source, "total > 50", "A total of 50 pays for shipping")],
        ..Model::drafting(draft)
    };
    project.run(&model.serve(), &[]).exits(2).finds(&["verified executed"]);
}

/// Runs a load probe on a file with this content, and returns the probe's exit code and its last line.
pub(super) fn probe(project: &Project, script: &str, path: &str, content: &str) -> String {
    project.write(path, content);
    let output = project
        .program("sh")
        .args(["-c", script, "probe", path])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    format!(
        "{} {}",
        output.status.code().unwrap(),
        text.lines().last().unwrap_or_default()
    )
}
