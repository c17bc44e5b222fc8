//! Results go to stdout, and all else to stderr.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;

use prosecute_protocol::finding::Status;
use prosecute_protocol::report::{Report, Verdict};
use prosecute_report::inert;

use crate::error::CliError;

const WIDTH_USUAL: usize = 110;
const WIDTH_MIN: usize = 60;

pub(crate) fn width() -> usize {
    let terminal = terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| usize::from(width.0));
    terminal.map_or(WIDTH_USUAL, |width| width.clamp(WIDTH_MIN, WIDTH_USUAL))
}

pub(crate) fn print(text: &str) -> Result<(), CliError> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader that has seen enough, such as `head`, does not change the verdict.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(CliError::Output(error)),
        _ => Ok(()),
    }
}

pub(crate) fn write_file(path: &Path, text: &str) -> Result<(), CliError> {
    std::fs::write(path, text).map_err(|cause| CliError::File { path: path.to_owned(), cause })
}

/// A closed stderr is no reason to stop a case.
pub(crate) fn tell(line: impl Display) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub(crate) fn complain(error: &CliError) {
    tell(format_args!("error: {}", inert(&error.to_string())));
}

/// The command that the reader most likely wants next. `is_stored` says whether this machine has the case's trees.
pub(crate) fn suggest(report: &Report, server: Option<&str>, is_stored: bool) {
    let Some(case) = &report.case else { return };
    let has_script = |script: &str| !script.is_empty();
    let replayable = report.findings.iter().find(|finding| {
        finding.status == Status::Verified
            && finding.reproduction.as_ref().is_some_and(|it| has_script(&it.draft.experiment.script))
    });
    match (report.verdict, replayable) {
        _ if report.overridden.is_some() => {}
        _ if report.cap == Some(prosecute_protocol::case::Cap::Rounds) => tell("For the choices: prosecute decisions"),
        (Verdict::Blocked | Verdict::Escalated, _) => {
            let place = server.map(|server| format!(" --server {}", inert(server))).unwrap_or_default();
            tell(format_args!("To go on, keeping all that is finished: prosecute resume {case}{place}"))
        }
        (_, Some(finding)) if is_stored => {
            tell(format_args!("To run a reproduction again: prosecute replay {}", finding.id))
        }
        _ => {}
    }
}
