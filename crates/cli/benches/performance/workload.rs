//! Makes changes of any size with any number of true defects, scripts a model that proves the defects, and times commands.

use std::process::Command;
use std::time::Instant;

use prosecute_testkit::{Reply, Request};
use serde_json::json;

use crate::support::*;

const FILE_LINES: usize = 80;

/// Returns a Python module of this many lines. Modules with different numbers share no function.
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

fn defective_line(number: usize) -> String {
    format!("return max(subtotal - discount - 1, {number} * 0)")
}

fn correct_line(number: usize) -> String {
    defective_line(number).replace(" - 1", "")
}

/// Makes a branch that adds this many lines of modules to a tree of other files. The first `defects` modules have one
/// defect each.
pub(crate) fn change(lines: usize, other_files: usize, defects: usize) -> Project {
    let project = Project::with(&[]);
    project.git(&["switch", "main"]);
    for number in 0..other_files {
        project.write(
            &format!("data/{}/{number}.txt", number / 100),
            format!("row {number}\n").repeat(100),
        );
    }
    project.git(&["config", "gc.auto", "0"]);
    project.commit("Data");
    project.git(&["switch", "-C", "topic"]);
    for number in 0..lines / FILE_LINES {
        let mut text = module(number, FILE_LINES);
        if number < defects {
            text = text.replacen(&correct_line(number), &defective_line(number), 1);
        }
        project.write(&format!("shop/m{number}.py"), text);
    }
    project.commit("Charge for more");
    // A real clone has its objects packed too.
    project.git(&["repack", "-a", "-d", "--quiet"]);
    project
}

/// Replies as a model whose correctness lens raises, in the first pass, each defect that it is shown. The text of a claim
/// is the number of its module, from which the drafter writes a reproduction.
pub(crate) fn proving(request: &Request) -> Reply {
    match role(request) {
        Role::Review if is_review(request, "correctness", 1) => {
            let numbers = request
                .prompt
                .split("discount - 1, ")
                .skip(1)
                .filter_map(|rest| rest.split(' ').next()?.parse().ok());
            report(numbers.map(|number| {
                claim(
                    &format!("shop/m{number}.py"),
                    &defective_line(number),
                    &number.to_string(),
                )
            }))
        }
        Role::Draft => {
            let number = claim_in(request).parse().expect("a claim is the number of a module");
            let script = format!(
                "python3 -c 'from shop.m{number} import *; n = charge_{number}_0(1, 5); print(\"cents\", n); exit(n != 5)'"
            );
            let fix = edit(
                &format!("shop/m{number}.py"),
                &defective_line(number),
                &correct_line(number),
            );
            Reply::call(
                "submit_reproduction",
                json!({"script": script, "symptom": "cents 4", "fix": fix}),
            )
        }
        _ => Model::silent().reply(request),
    }
}

pub(crate) struct Timed {
    pub(crate) outcome: Outcome,
    pub(crate) seconds: f64,
    /// The peak memory of the largest process, children included.
    pub(crate) mebibytes: f64,
}

/// Runs the command and measures it. GNU time takes the peak memory, since a direct child would inherit this process's peak.
pub(crate) fn timed(project: &Project, command: &Command) -> Timed {
    let peak = project.home().join("peak");
    let mut time = project.program("/usr/bin/time");
    time.args(["--quiet", "--format=%M", "--output"])
        .arg(&peak)
        .arg(command.get_program())
        .args(command.get_args());
    time.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let started = Instant::now();
    let outcome = Outcome::of(&mut time);
    let seconds = started.elapsed().as_secs_f64();
    let kibibytes: f64 = std::fs::read_to_string(peak)
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .expect("a peak");
    Timed {
        outcome,
        seconds,
        mebibytes: kibibytes / 1024.0,
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
