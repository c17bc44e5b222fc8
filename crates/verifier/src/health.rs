//! Tells a bad script from a sandbox that cannot run the project. The second must never kill a finding.

use std::sync::LazyLock;

use prosecute_protocol::text::{clip, fold};
use prosecute_protocol::{Ending, Side, Trial, TrialBrief};
use regex::Regex;

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;
use crate::syntax::Language;

/// A probe exits with this when something is lacking, and says what on its last line.
const LACKING: i32 = 86;
/// Programs that a script may fairly expect, for a project in their language.
const TOOLS: &str = "bash bundle cargo cc clang cmake dotnet g++ gcc git go gradle java javac jest make mvn node npm \
                     npx perl php psql pytest python python3 ruby rustc sqlite3 tsc tsx vitest";
const PYTHON_PROBE: &str = include_str!("../probes/imports.py");
const NODE_PROBE: &str = include_str!("../probes/dependencies.sh");

/// Called when a draft has failed.
pub(crate) fn check(bench: &Bench, brief: &TrialBrief, trial: &Trial) -> Result<(), VerifierError> {
    let source = bench.subject.text(Side::Head, &brief.path)?.unwrap_or_default();
    let lacking = |what: &str| {
        let what = clip(&fold(what), 300);
        VerifierError::Environment(format!("the sandbox lacks {what}; install it for the whole system, then resume"))
    };
    if let Some(probe) = probe(&brief.path, &source) {
        let run = bench.run(&Variant::plain(Side::Head), &probe)?.kept();
        if run.ending == Ending::Exit(LACKING) {
            return Err(lacking(run.output.lines().last().unwrap_or_default()));
        }
    }
    // A first draft can still find its way around these.
    let runs = trial.accused.iter().chain(&trial.control).map(|tally| &tally.sample).chain(&trial.tests);
    for run in runs.filter(|_| brief.last_draft) {
        if let Some(why) = bench.stopped(run) {
            return Err(VerifierError::Environment(why));
        }
        if let Some(name) = missing_in(&run.output, &source, bench) {
            return Err(lacking(&format!("`{name}`")));
        }
    }
    Ok(())
}

fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn probe(path: &str, source: &str) -> Option<String> {
    let needs = |tool: &str| format!("command -v {tool} >/dev/null || {{ echo '`{tool}`'; exit {LACKING}; }}\n");
    let builds = |command: &str| {
        let directory = path.rsplit_once('/').map_or(".", |(directory, _)| directory);
        format!(
            "cd {} && ! {command} >/dev/null && echo 'the dependencies of this project' && exit {LACKING}",
            shell_word(directory)
        )
    };
    let file = shell_word(path);
    Some(match Language::of(path, source.as_bytes()) {
        Some(Language::Python) => format!("{}python3 -c {} {file}", needs("python3"), shell_word(PYTHON_PROBE)),
        Some(Language::JavaScript | Language::TypeScript | Language::Tsx) => {
            format!("{}set -- {file}\n{NODE_PROBE}", needs("node"))
        }
        Some(Language::Rust) => needs("cargo") + &builds("cargo metadata --offline --format-version 1"),
        Some(Language::Go) => needs("go") + &builds("go list -deps ."),
        Some(Language::Shell) => return None,
        None => needs(match path.rsplit_once('.')?.1 {
            "c" | "h" => "cc",
            "cc" | "cpp" | "hpp" => "c++",
            "cs" => "dotnet",
            "ex" | "exs" => "elixir",
            "java" => "javac",
            "kt" => "kotlinc",
            "pl" | "pm" => "perl",
            "rb" => "ruby",
            tool @ ("dart" | "lua" | "php" | "scala" | "swift" | "zig") => tool,
            _ => return None,
        }),
    })
}

/// A program or module that the output misses, if it is a usual tool or the accused file uses it.
fn missing_in(output: &str, source: &str, bench: &Bench) -> Option<String> {
    static MISSING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?m)([\w+.-]+): (?:command )?not found$|No module named '?(\w+)'?$|Cannot find (?:module|package) '([@\w][^']*)'";
        Regex::new(pattern).expect("a fixed pattern")
    });
    let files = bench.subject.tree(Side::Head)?.files();
    let is_in_tree = |name: &str| files.iter().any(|file| file.path.split(['/', '.']).any(|part| part == name));
    let is_used =
        |name: &str| source.split(|it: char| !it.is_alphanumeric() && !"_@/-".contains(it)).any(|word| word == name);
    let names =
        MISSING.captures_iter(output).filter_map(|found| found.iter().skip(1).flatten().next()).map(|it| it.as_str());
    let mut names =
        names.filter(|name| TOOLS.split_whitespace().any(|tool| tool == *name) || (is_used(name) && !is_in_tree(name)));
    names.next().map(str::to_owned)
}
