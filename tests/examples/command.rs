//! Tests the provider `command`, for which a program stands in for the model.

use std::fs;

use serde_json::json;

use super::Example;
use super::criteria::{length_claim, length_draft};
use crate::support::*;

/// Answers a prompt as a model that reads `slugs.py`, and then finds and proves its defect.
fn answer(prompt: &str) -> String {
    let has_read_the_file = prompt.contains("# You called") && prompt.contains("    1  import re");
    let answer = if prompt.contains("- `submit_defence`") {
        stands()
    } else if prompt.contains("- `submit_reproduction`") {
        length_draft()
    } else if !prompt.contains("# Your lens: correctness") {
        json!({"findings": []})
    } else if has_read_the_file {
        json!({"findings": [length_claim()]})
    } else {
        json!({"name": "read_file", "arguments": {"path": "slugs.py"}})
    };
    answer.to_string()
}

#[test]
fn a_program_reviews_by_stdin_and_stdout_and_takes_no_dollar_cap() {
    let example = Example::named("command");
    Outcome::of(&mut example.command(0, &["--max-usd", "1"]))
        .exits(1)
        .says("takes no dollar cap");
    let mut run = example.command(0, &[]).spawn().unwrap();
    let pipe = run.stdout.take().unwrap();
    let reader = std::thread::spawn(|| std::io::read_to_string(pipe).unwrap());
    let mut answered = Vec::new();
    wait_until(|| {
        // The directory does not exist until the first prompt is written.
        for entry in fs::read_dir(example.project.home().join("prompts"))
            .into_iter()
            .flatten()
        {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "prompt") && !answered.contains(&path) {
                fs::write(
                    path.with_extension("reply"),
                    answer(&fs::read_to_string(&path).unwrap()),
                )
                .unwrap();
                answered.push(path);
            }
        }
        run.try_wait().unwrap().is_some()
    });
    let stdout = reader.join().unwrap();
    Outcome { stdout, ..outcome(run) }
        .exits(2)
        .finds(&["verified executed"]);
}

#[test]
fn a_program_that_hangs_is_ended_with_its_whole_group_before_a_fresh_try() {
    let project = Project::with_defect();
    // The lock is held for as long as any process of the first try lives.
    let agent = "#!/bin/sh
        [ -z \"$(ls -A)\" ] && [ -z \"$PROSECUTE_TOKEN\" ] || exit 1
        if mkdir \"$HOME/hung\" 2>/dev/null; then flock \"$HOME/lock\" sh -c 'trap \"\" TERM; sleep 1000' & wait; fi
        flock --nonblock \"$HOME/lock\" echo '{\"findings\": []}'";
    project.write_executable("../agent", agent);
    let mut run = project.command(&[
        "run",
        "--model",
        "command/../agent",
        "--command-time",
        "3s",
        "--concurrency",
        "1",
    ]);
    Outcome::of(run.env("PROSECUTE_TOKEN", "a secret")).exits(0);
    assert!(project.home().join("hung").exists());
    project
        .call(&["run", "--model", "command/no-such-agent"])
        .exits(1)
        .says("the model's command failed");
    project
        .call(&["run", "--model", "command/echo Looks good to me"])
        .exits(1)
        .says("replied in prose");
    project.write(
        "../spec.md",
        "- AC-1: With none, it MUST answer:\n\n{\"findings\": []}\n",
    );
    project
        .call(&["run", "--model", "command/cat", "--spec", "../spec.md"])
        .exits(1)
        .says("gave no usable");
    project
        .call(&["run", "--model", "command/yes"])
        .exits(1)
        .says("was killed; see that it runs, and prints only");
}
