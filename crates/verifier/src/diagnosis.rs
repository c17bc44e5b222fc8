//! Guesses what the sandbox lacks, so that a run which proved nothing comes with a remedy.
//!
//! Invariant: the text of a run's output never kills a claim and never excuses a test. That text only chooses a remedy.
//! If it shows that the sandbox itself failed, through a full disk or a denial by Landlock, the case makes no ruling.

use std::sync::LazyLock;
use std::time::Duration;

use prosecute_ecosystem::output::{Missing, missing, names_an_error};
use prosecute_ecosystem::{FileType, Kind, PROBE_LACKS_SOMETHING, PROBE_UNLOADABLE};
use prosecute_protocol::case::Stage;
use prosecute_protocol::finding::{Cause, Ending, Run, Side, Trial};
use prosecute_protocol::job::TrialBrief;
use prosecute_protocol::text::{clip, fold};
use prosecute_repo::{FileKind, file_name};
use regex::Regex;

use crate::edits::Variant;
use crate::files::has_less_free;
use crate::runner::ChangeRunner;
use crate::sandbox::{RunLimits, SandboxKind};
use crate::suite::REPORTED_TREE;
use crate::{EnvironmentProblem, VerifierError};

/// The time limit for loading the accused file. A file that starts its main program when it is imported may never end,
/// so a file that is still running after this time counts as loaded.
const PROBE_TIME_MAX: Duration = Duration::from_secs(30);
/// If less space than this is free, a run may have filled the disk without saying so.
const FREE_BYTES_MIN: u64 = 256 << 20;
const LINE_BYTES_MAX: usize = 300;
/// Each database server, with the words by which a client says that it could not reach that server.
const SERVERS: [(&str, &[&str]); 4] = [
    ("postgres", &["port 5432", ".s.pgsql.5432", ":5432"]),
    ("redis", &[":6379"]),
    ("mysql", &[":3306"]),
    ("MongoDB", &[":27017"]),
];

/// Describes a program or a module that the sandbox does not have.
pub(crate) fn missing_from_sandbox(what: &str) -> EnvironmentProblem {
    let remedy = "install it here and --lend its directory if it is outside /usr, then resume; or fetch it in a `setup` \
                  in base's prosecute.toml, and run again with --setup-network";
    EnvironmentProblem::new(
        format!("the sandbox lacks {}", clip(&fold(what), LINE_BYTES_MAX)),
        remedy,
    )
}

fn runs(trial: &Trial) -> impl DoubleEndedIterator<Item = &Run> {
    let samples = trial
        .accused
        .iter()
        .chain(&trial.control)
        .map(|side_runs| &side_runs.sample);
    samples.chain(&trial.tests)
}

fn failed_runs(trial: &Trial) -> impl DoubleEndedIterator<Item = &Run> {
    runs(trial).filter(|run| !run.passed())
}

/// Returns what the sandbox may have lacked for a draft that proved nothing. A full disk is an error.
pub(crate) fn explain(
    runner: &ChangeRunner,
    brief: &TrialBrief,
    trial: &Trial,
    cause: Cause,
) -> Result<Option<EnvironmentProblem>, VerifierError> {
    if matches!(cause, Cause::InvalidDraft | Cause::ReadsSource) {
        return Ok(None);
    }
    for run in failed_runs(trial) {
        check_had_room(runner, run)?;
    }
    if runner.stored_change.stage() == Stage::Tests
        && let Some(tests) = trial.tests.as_ref().filter(|tests| !tests.passed())
    {
        let what = format!("no faithful draft turned the tests green ({})", error_line(tests));
        let remedy = "if one is red for another reason, mend it, or leave it out with --rails-command";
        return Ok(Some(EnvironmentProblem::new(what, remedy)));
    }
    let in_output = failed_runs(trial).rev().find_map(|run| guess_from_run(runner, run));
    let is_control_base =
        trial.control.is_some() && brief.experiment.fix.is_empty() && brief.experiment.mutant.is_empty();
    let problem_of_base = if is_control_base {
        runner.environment_problem(Side::Base)?
    } else {
        None
    };
    let problem = in_output
        .or(runner.environment_problem(Side::Head)?)
        .or(problem_of_base);
    let may_lack_toolchain = matches!(
        cause,
        Cause::NoEvidence | Cause::NotReached | Cause::ScriptFailed | Cause::FailsOnBothSides
    );
    if problem.is_some() || !may_lack_toolchain {
        return Ok(problem);
    }
    probe(runner, &brief.path, trial)
}

/// If the cause is that the draft's script failed, returns the line of its last failed run that best says why.
pub(crate) fn last_error(trial: &Trial, cause: Cause) -> Option<String> {
    if !matches!(cause, Cause::ScriptFailed | Cause::FailsOnBothSides) {
        return None;
    }
    failed_runs(trial).next_back().map(error_line)
}

/// Returns the line of a failed run that best says why it failed.
pub(crate) fn error_line(run: &Run) -> String {
    clip(
        &fold(most_telling_line(&run.output).unwrap_or("no output")),
        LINE_BYTES_MAX,
    )
}

/// Picks the last line that names an error, since a traceback ends with a line such as `KeyError: 'a'`. Otherwise it
/// picks the first line that speaks of failure, since a tool says first what failed, and then gives advice.
fn most_telling_line(output: &str) -> Option<&str> {
    static FAILURE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)\b(?:error|failed)\b").expect("a fixed pattern"));
    let named_error = output.lines().rfind(|line| names_an_error(line));
    named_error
        .or_else(|| output.lines().find(|line| FAILURE.is_match(line)))
        .or(output.lines().last())
}

/// Fails if the disk is so full that a run may have failed for that reason.
pub(crate) fn check_has_room(runner: &ChangeRunner) -> Result<(), VerifierError> {
    let needed_bytes = runner.verifier.options.limits.disk_bytes.min(FREE_BYTES_MIN);
    if has_less_free(runner.verifier.scratch.path(), needed_bytes) {
        return Err(VerifierError::NoRoom(format!(
            "under {} MiB are free",
            needed_bytes >> 20
        )));
    }
    Ok(())
}

/// As [`check_has_room`], but also fails if the run's output speaks of a full disk. The run may have removed what it
/// wrote, so that the disk has room again.
pub(crate) fn check_had_room(runner: &ChangeRunner, run: &Run) -> Result<(), VerifierError> {
    static NO_ROOM: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i).*(no space left on device|disk quota exceeded|file size limit exceeded|\bE(NOSPC|FBIG)\b|(errno|os error) 27\b|write error: file too large).*";
        Regex::new(pattern).expect("a fixed pattern")
    });
    match NO_ROOM.find(&run.output) {
        Some(line) => Err(VerifierError::NoRoom(clip(line.as_str().trim(), LINE_BYTES_MAX))),
        None => check_has_room(runner),
    }
}

/// Returns what Landlock itself may have denied to a failed run.
pub(crate) fn denial(runner: &ChangeRunner, run: &Run) -> Option<EnvironmentProblem> {
    const SOCKETS: [&str; 4] = [
        "address family not supported",
        "eafnosupport",
        "uv_interface_addresses",
        "no network interfaces",
    ];
    // A signal can interrupt a call that waits for the supervisor, although the kernel alone would have completed it.
    const INTERRUPTED: [&str; 1] = ["interrupted system call"];
    const OTHER: [&str; 6] = [
        "permission denied",
        "eacces",
        "operation not permitted",
        "function not implemented",
        "enosys",
        "pty devices",
    ];
    let what = match runner.verifier.sandbox.backend() {
        SandboxKind::Landlock if output_mentions(run, &SOCKETS) => "UDP, netlink or Unix datagram sockets",
        SandboxKind::Landlock if output_mentions(run, &INTERRUPTED) => "system calls that no signal interrupts",
        SandboxKind::Landlock if output_mentions(run, &OTHER) => {
            "more than its tree and $TMPDIR, such as /tmp, /dev/shm or /proc"
        }
        _ => return None,
    };
    Some(EnvironmentProblem::new(
        format!("a run needs {what}, which Landlock cannot give"),
        "install bubblewrap",
    ))
}

/// Whether the run's output holds any of these lower-case phrases, in any case.
fn output_mentions(run: &Run, words: &[&str]) -> bool {
    let output = run.output.to_lowercase();
    words.iter().any(|word| output.contains(word))
}

/// Guesses what the sandbox lacked from the ending and the output of a failed run.
pub(crate) fn guess_from_run(runner: &ChangeRunner, run: &Run) -> Option<EnvironmentProblem> {
    if let Some(problem) = guess_from_environment(runner, run) {
        return Some(problem);
    }
    let name = missing_program_or_module(run, runner)?;
    Some(missing_from_sandbox(&format!("`{name}`")))
}

/// As [`guess_from_run`], without guessing at missing programs and modules.
pub(crate) fn guess_from_environment(runner: &ChangeRunner, run: &Run) -> Option<EnvironmentProblem> {
    let limit = match run.ending {
        Ending::TimedOut => Some(("time", "--script-time")),
        Ending::TooMuchMemory => Some(("memory", "--script-memory")),
        Ending::TooMuchDisk => Some(("disk", "--script-disk")),
        Ending::Exit(_) | Ending::TooMuchOutput | Ending::TooManyProcesses => None,
    };
    if let Some((what, flag)) = limit {
        return Some(EnvironmentProblem::new(
            format!("it may need more {what}"),
            format!("raise {flag}, then resume"),
        ));
    }
    if let Some(denial) = denial(runner, run) {
        return Some(denial);
    }
    let output = run.output.to_lowercase();
    if Kind::all().any(|kind| kind.misses_built_file(&output, REPORTED_TREE)) {
        let remedy = "give the project a `build` in base's prosecute.toml, and run again";
        return Some(EnvironmentProblem::new("it needs a file that is built", remedy));
    }
    if let Some((server, _)) = SERVERS.iter().find(|(_, signs)| output_mentions(run, signs)) {
        let remedy = "add it to `services` in base's prosecute.toml, and run again";
        return Some(EnvironmentProblem::new(
            format!("it needs a database server, {server}"),
            remedy,
        ));
    }
    if output_mentions(
        run,
        &[
            "failure in name",
            "failed to lookup address",
            "could not resolve host",
            "getaddrinfo",
        ],
    ) {
        let remedy = "fetch what it needs in a `setup` in base's prosecute.toml, and run again with --setup-network";
        return Some(EnvironmentProblem::new(
            "it needs the network, which no script has",
            remedy,
        ));
    }
    let mut submodules = runner
        .stored_change
        .tree(Side::Head)?
        .files()
        .iter()
        .filter(|file| file.kind == FileKind::Submodule);
    let submodule = submodules.find(|submodule| run.output.contains(file_name(&submodule.path)))?;
    let what = format!("the submodule {} is not on this machine", submodule.path);
    Some(EnvironmentProblem::new(
        what,
        "run `git submodule update --init`, then run afresh",
    ))
}

/// Returns a program or a module that the output reports as missing. A module of the tree itself does not count.
fn missing_program_or_module(run: &Run, runner: &ChangeRunner) -> Option<String> {
    let files = runner.stored_change.tree(Side::Head)?.files();
    let is_in_tree = |name: &str| {
        files
            .iter()
            .any(|file| file.path.split(['/', '.']).any(|part| part == name))
    };
    missing(&run.output).find_map(|missing| match missing {
        Missing::Module(name) if is_in_tree(name) => None,
        Missing::Module(name) | Missing::Program(name) => Some(name.to_owned()),
    })
}

/// Asks the sandbox whether it has the accused file's toolchain, and whether that file loads.
fn probe(runner: &ChangeRunner, path: &str, trial: &Trial) -> Result<Option<EnvironmentProblem>, VerifierError> {
    let source = runner.stored_change.text(Side::Head, path)?.unwrap_or_default();
    let Some(script) = probe_script(path, &source) else {
        return Ok(None);
    };
    let limits = RunLimits {
        time: PROBE_TIME_MAX,
        ..runner.verifier.options.limits
    };
    let run = runner
        .run_within(&Variant::plain(Side::Head), &script, limits)?
        .for_report();
    let last_line = run.output.lines().last().unwrap_or_default();
    let has_stopped_the_draft = trial.accused.is_none() || runs(trial).any(|run| run.output.contains(last_line));
    Ok(match run.ending {
        Ending::Exit(PROBE_LACKS_SOMETHING) => Some(missing_from_sandbox(last_line)),
        Ending::Exit(PROBE_UNLOADABLE) if has_stopped_the_draft => Some(missing_from_sandbox(&format!(
            "something that {path} needs in order to load ({last_line})"
        ))),
        _ => None,
    })
}

/// Returns the script for [`probe`], or None for a file that needs no toolchain, or whose toolchain is unknown.
fn probe_script(path: &str, source: &str) -> Option<String> {
    let needs =
        |tool: &str| format!("command -v {tool} >/dev/null || {{ echo '`{tool}`'; exit {PROBE_LACKS_SOMETHING}; }}\n");
    match FileType::of_parsable(path, source.as_bytes()) {
        Some(file_type) => {
            let kind = file_type.kind()?;
            Some(needs(kind.program()) + &kind.load_probe(path).unwrap_or_default())
        }
        None => FileType::of(path)?.tool().map(needs),
    }
}

#[cfg(test)]
mod tests {
    use super::most_telling_line;

    #[test]
    fn the_line_that_says_why_is_preferred_to_advice() {
        for (output, line) in [
            (
                "Traceback:\n  raise KeyError('a')\nKeyError: 'a'\n1 failed",
                "KeyError: 'a'",
            ),
            (
                "error[E0425]: no `a` here\nFor more, try --explain",
                "error[E0425]: no `a` here",
            ),
            (
                "npm error code EDUPLICATEWORKSPACE\nnpm error A log is in: /a.log",
                "npm error code EDUPLICATEWORKSPACE",
            ),
            (
                "Building\nFailed to download `a`\nhelp: `b` depends\n on `a`",
                "Failed to download `a`",
            ),
            ("starting\ngiving up", "giving up"),
        ] {
            assert_eq!(most_telling_line(output), Some(line));
        }
    }
}
