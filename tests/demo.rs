//! Tests `prosecute demo`, which reviews a sample project with recorded replies.

use crate::support::*;

#[test]
fn the_demo_needs_no_key_and_says_that_its_replies_are_recorded() {
    let project = Project::bare();
    let demo = Outcome::of(
        project
            .program(env!("CARGO_BIN_EXE_prosecute"))
            .args(["demo", "--format", "json"]),
    );
    let demo = demo.exits(0).says("replies are recorded").finds(&[
        "verified executed",
        "verified executed",
        "killed not-reproduced",
    ]);
    project
        .call(&["replay", demo.finding()["id"].as_str().unwrap()])
        .exits(2)
        .says("got 4500");
}

#[test]
fn the_demo_overwrites_nothing() {
    let project = Project::with_defect();
    project.call(&["demo", "--keep", "."]).exits(1).says("it is not empty");
}
