//! Changes of any size with any number of true defects, a model that proves them, and a stopwatch.

use std::process::Command;
use std::time::Instant;

use prosecute_testkit::{Reply, Request};
use serde_json::json;

use crate::support::*;

const FILE_LINES: usize = 80;

pub(crate) fn module(number: usize, lines: usize) -> String {
    let function = |index| {
        format!(
            "def charge_{number}_{index}(items, price, discount=0):\n    \
             \"\"\"What {index} more of these come to, in whole cents.\"\"\"\n    \
             subtotal = sum(price for _ in range(items + {index}))\n    return max(subtotal - discount, {number} * 0)\n"
        )
    };
    (0..lines / 4).map(function).collect()
}

fn guilty(number: usize) -> String {
    format!("return max(subtotal - discount - 1, {number} * 0)")
}

fn sound(number: usize) -> String {
    guilty(number).replace(" - 1", "")
}

/// A branch that adds modules to a tree of other files. Each of the first `defects` has one.
pub(crate) fn change(lines: usize, other_files: usize, defects: usize) -> Project {
    let project = Project::with(&[]);
    project.git(&["switch", "main"]);
    (0..other_files)
        .for_each(|it| project.write(&format!("data/{}/{it}.txt", it / 100), format!("row {it}\n").repeat(100)));
    project.git(&["config", "gc.auto", "0"]);
    project.commit("Data");
    project.git(&["switch", "-C", "topic"]);
    for number in 0..lines / FILE_LINES {
        let text = module(number, FILE_LINES).replacen(&sound(number), &guilty(number), usize::from(number < defects));
        project.write(&format!("shop/m{number}.py"), text);
    }
    project.commit("Charge for more");
    // As a clone is.
    project.git(&["repack", "-a", "-d", "--quiet"]);
    project
}

/// Correctness raises each defect that it is shown in the first pass.
pub(crate) fn proving(request: &Request) -> Reply {
    match role(request) {
        Role::Review if is_review(request, "correctness", 1) => {
            let numbers =
                request.prompt.split("discount - 1, ").skip(1).filter_map(|it| it.split(' ').next()?.parse().ok());
            report(numbers.map(|number| claim(&format!("shop/m{number}.py"), &guilty(number), &number.to_string())))
        }
        Role::Draft => {
            let number = claim_in(request).parse().expect("its own claim");
            let script = format!(
                "python3 -c 'from shop.m{number} import *; n = charge_{number}_0(1, 5); print(\"cents\", n); exit(n != 5)'"
            );
            let fix = edit(&format!("shop/m{number}.py"), &guilty(number), &sound(number));
            Reply::call("submit_reproduction", json!({"script": script, "symptom": "cents 4", "fix": fix}))
        }
        _ => Model::silent().reply(request),
    }
}

pub(crate) struct Timed {
    pub(crate) outcome: Outcome,
    pub(crate) seconds: f64,
    /// The peak of the largest process, children included.
    pub(crate) mebibytes: f64,
}

/// Through GNU time, since a child of ours would start with our own peak.
pub(crate) fn timed(project: &Project, command: &Command) -> Timed {
    let (peak, mut time) = (project.home().join("peak"), project.program("/usr/bin/time"));
    time.args(["--quiet", "--format=%M", "--output"]).arg(&peak).arg(command.get_program()).args(command.get_args());
    time.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let (started, outcome) = (Instant::now(), Outcome::of(&mut time));
    let seconds = started.elapsed().as_secs_f64();
    let kibibytes: f64 = std::fs::read_to_string(peak).ok().and_then(|it| it.trim().parse().ok()).expect("a peak");
    Timed { outcome, seconds, mebibytes: kibibytes / 1024.0 }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
