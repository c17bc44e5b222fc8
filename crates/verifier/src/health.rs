//! Tells a bad script from a sandbox that cannot run the project. The second must never kill a finding.

use std::sync::LazyLock;
use std::time::Duration;

use prosecute_protocol::text::{clip, fold, shell_word};
use prosecute_protocol::{Ending, Run, Side, Trial, TrialBrief};
use prosecute_repo::{FileKind, file_name};
use regex::Regex;

use crate::VerifierError;
use crate::bench::Bench;
use crate::edits::Variant;
use crate::files::has_less_free;
use crate::sandbox::{Backend, Limits};
use crate::syntax::Language;

/// A probe exits with this when something is lacking, and says what on its last line.
const LACKING: i32 = 86;
/// And with this when the accused file does not load, with the error on its last line.
const UNLOADABLE: i32 = 87;
/// A file with no guard around its main part may never end, and is then taken to have loaded.
const PROBE_TIME_MAX: Duration = Duration::from_secs(30);
/// With less free, a run may have filled the disk and said nothing of it.
const FAIR_ROOM_BYTES: u64 = 256 << 20;
/// Programs that a script may fairly expect, for a project in their language.
const TOOLS: &str = "bash bundle cargo cc clang cmake dotnet g++ gcc git go gradle java javac jest make mvn node npm \
                     npx perl php psql pytest python python3 ruby rustc sqlite3 tsc tsx vitest";
/// Errors in loading that come from the machine, whatever a script does first.
const MACHINE_ERRORS: [&str; 5] = ["SyntaxError", "KeyError", "FileNotFoundError", "ImportError", "ENOENT"];
const PYTHON_PROBE: &str = include_str!("../probes/imports.py");
const NODE_PROBE: &str = include_str!("../probes/dependencies.sh");

pub(crate) fn lacking(what: &str) -> VerifierError {
    let remedy = "install it here or --lend it, or fetch it in a `setup` with --setup-network; then resume";
    VerifierError::Environment(format!("the sandbox lacks {}; {remedy}", clip(&fold(what), 300)))
}

/// Called when a draft has failed.
pub(crate) fn check(bench: &Bench, brief: &TrialBrief, trial: &Trial) -> Result<(), VerifierError> {
    bench.trust(Side::Head)?;
    let experiment = &brief.experiment;
    if trial.control.is_some() && experiment.fix.is_empty() && experiment.mutant.is_empty() && brief.last_draft {
        bench.trust(Side::Base)?;
    }
    let source = bench.subject.text(Side::Head, &brief.path)?.unwrap_or_default();
    let samples = trial.accused.iter().chain(&trial.control).map(|tally| &tally.sample).chain(&trial.tests);
    let failed: Vec<_> = samples.filter(|run| !run.passed()).collect();
    // A script may ask for just that error.
    failed
        .iter()
        .filter(|_| !experiment.script.contains("/dev/full"))
        .try_for_each(|run| check_had_room(bench, run))?;
    if let Some(probe) = probe(&brief.path, &source) {
        let limits = Limits { time: PROBE_TIME_MAX, ..bench.verifier.options.limits };
        let run = bench.run_within(&Variant::plain(Side::Head), &probe, limits)?.kept();
        let said = run.output.lines().last().unwrap_or_default();
        let has_stopped_the_draft = || match experiment.script.is_empty() {
            true => MACHINE_ERRORS.iter().any(|error| said.contains(error)),
            false => failed.iter().any(|run| run.output.contains(said)),
        };
        if run.ending == Ending::Exit(LACKING) {
            return Err(lacking(said));
        }
        if run.ending == Ending::Exit(UNLOADABLE) && brief.last_draft && has_stopped_the_draft() {
            return Err(lacking(&format!("something that {} needs in order to load ({said})", brief.path)));
        }
    }
    // A first draft can still find its way around these.
    failed.into_iter().filter(|_| brief.last_draft).try_for_each(|run| check_run(bench, run, &source))?;
    let crash =
        trial.accused.as_ref().filter(|tally| brief.last_draft && tally.as_required == 0 && !tally.sample.passed());
    match crash.map(|tally| &tally.sample.output).filter(|output| is_in_stack_trace(output, &brief.path)) {
        // The project's own code gave up before the script could ask its question.
        Some(output) => Err(lacking(&format!("something that {} needs ({})", brief.path, error_line(output)))),
        None => Ok(()),
    }
}

fn is_in_stack_trace(output: &str, path: &str) -> bool {
    [format!("{path}\", line "), format!("/tree/{path}:"), format!("panicked at {path}:")]
        .iter()
        .any(|frame| output.contains(frame))
}

fn error_line(output: &str) -> &str {
    output
        .lines()
        .rfind(|line| line.contains("Error") || line.contains("panic"))
        .or(output.lines().last())
        .unwrap_or_default()
}

/// For a failed run that removed what it wrote, so that the disk no longer shows it.
pub(crate) fn check_had_room(bench: &Bench, run: &Run) -> Result<(), VerifierError> {
    static NO_ROOM: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i).*(no space left on device|disk quota exceeded|file size limit exceeded|\bE(NOSPC|FBIG)\b|(errno|os error) 27\b|write error: file too large).*";
        Regex::new(pattern).expect("a fixed pattern")
    });
    if run.passed() {
        return Ok(());
    }
    if let Some(line) = NO_ROOM.find(&run.output) {
        return Err(VerifierError::NoRoom(clip(line.as_str().trim(), 200)));
    }
    let fair = bench.verifier.options.limits.disk_bytes.min(FAIR_ROOM_BYTES);
    if has_less_free(bench.verifier.scratch.path(), fair) {
        return Err(VerifierError::NoRoom(format!("under {} MiB are free", fair >> 20)));
    }
    Ok(())
}

/// A failure that Landlock itself may have caused proves nothing, for a finding or against it.
pub(crate) fn check_not_denied(bench: &Bench, run: &Run) -> Result<(), VerifierError> {
    const NETWORK: [&str; 2] = ["address family not supported", "eafnosupport"];
    const OTHER: [&str; 6] =
        ["permission denied", "eacces", "operation not permitted", "function not implemented", "enosys", "pty devices"];
    let output = run.output.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| output.contains(word));
    let what = match bench.verifier.sandbox.backend() {
        Backend::Landlock if !run.passed() && says(&NETWORK) => "a loopback network",
        Backend::Landlock if !run.passed() && says(&OTHER) => {
            "more than its tree and $TMPDIR, such as /tmp, /dev/shm or /proc"
        }
        _ => return Ok(()),
    };
    Err(VerifierError::Environment(format!("a run needs {what}, which Landlock cannot give; install bubblewrap")))
}

pub(crate) fn check_run(bench: &Bench, run: &Run, source: &str) -> Result<(), VerifierError> {
    check_not_denied(bench, run)?;
    let flag = match run.ending {
        Ending::TimedOut => Some("--script-time"),
        Ending::TooMuchMemory => Some("--script-memory"),
        Ending::TooMuchDisk => Some("--script-disk"),
        Ending::Exit(_) | Ending::TooMuchOutput | Ending::TooManyProcesses => None,
    };
    let says = |words: &[&str]| words.iter().any(|word| run.output.to_lowercase().contains(word));
    let files = bench.subject.tree(Side::Head).map_or(&[][..], |tree| tree.files());
    let is_named = |path: &str| run.output.contains(file_name(path));
    let why = if let Some(flag) = flag {
        format!("its script was {}; if it needs more, raise {flag}", run.ending)
    } else if says(&["cannot find module '/tree/", "cannot find module './", "cannot find module '../"])
        && says(&["dist/", "lib/", "build/"])
    {
        "its script needs a file that is built; give the project a `build` in prosecute.toml".to_owned()
    } else if says(&["port 5432", ".s.pgsql.5432", ":5432", ":6379", ":3306", ":27017"]) {
        "its script needs a database server; add it to `services` in prosecute.toml".to_owned()
    } else if let Some(file) = files.iter().find(|file| file.kind == FileKind::Submodule && is_named(&file.path)) {
        format!(
            "the submodule {} is not on this machine; run `git submodule update --init`, then run afresh",
            file.path
        )
    } else {
        return missing_in(&run.output, source, bench).map_or(Ok(()), |name| Err(lacking(&format!("`{name}`"))));
    };
    Err(VerifierError::Environment(why))
}

fn probe(path: &str, source: &str) -> Option<String> {
    let needs = |tool: &str| format!("command -v {tool} >/dev/null || {{ echo '`{tool}`'; exit {LACKING}; }}\n");
    let file = shell_word(path);
    Some(match Language::of(path, source.as_bytes()) {
        Some(Language::Python) => format!("{}python3 -c {} {file}", needs("python3"), shell_word(PYTHON_PROBE)),
        Some(Language::JavaScript | Language::TypeScript | Language::Tsx) => {
            format!("{}set -- {file}\n{NODE_PROBE}", needs("node"))
        }
        // Their build has been tried already.
        Some(Language::Rust) => needs("cargo"),
        Some(Language::Go) => needs("go"),
        Some(Language::Shell) => return None,
        None => needs(other_toolchain(path)?),
    })
}

/// For a program in a language that we have no grammar of.
pub(crate) fn other_toolchain(path: &str) -> Option<&str> {
    Some(match path.rsplit_once('.')?.1 {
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
