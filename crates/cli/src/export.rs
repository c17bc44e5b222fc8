//! `show --fix` and `show --export`: a case's evidence, as a patch and as files.

use std::fs;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use prosecute_protocol::finding::Status;
use prosecute_protocol::report::FindingReport;
use prosecute_protocol::text::count;
use prosecute_report::{inert, patch};

use crate::error::CliError;
use crate::output;

pub(crate) fn print_fixes(findings: &[FindingReport]) -> Result<(), CliError> {
    let patch = patch(findings);
    for finding in &patch.left_out {
        output::tell(format_args!(
            "warning: finding {finding} is left out: it has no proven fix, or that lies by a secret or on another's lines"
        ));
    }
    if patch.text.is_empty() {
        return Err(CliError::NoFixes);
    }
    // A patch must keep every byte, and a terminal must not obey one.
    match std::io::stdout() {
        stdout if stdout.is_terminal() => output::print(&inert(&patch.text)),
        mut stdout => stdout.write_all(patch.text.as_bytes()).map_err(CliError::Output),
    }
}

pub(crate) fn write_reproductions(findings: &[FindingReport], directory: &Path) -> Result<(), CliError> {
    let proven = findings.iter().filter(|finding| matches!(finding.status, Status::Verified | Status::PreExisting));
    // A mutant's script passes on head, so alone it shows nothing.
    let scripts = proven
        .filter_map(|it| Some((it, &it.reproduction.as_ref()?.draft.experiment)))
        .filter(|(_, it)| !it.script.is_empty() && it.mutant.is_empty());
    let failure = |cause| CliError::File { path: directory.to_owned(), cause };
    fs::create_dir_all(directory).map_err(failure)?;
    let mut written = 0;
    for (finding, experiment) in scripts {
        let (script, fix) = (directory.join(format!("{}.sh", finding.id)), patch(std::slice::from_ref(finding)).text);
        let about =
            inert(&prosecute_protocol::text::fold(&format!("{}:{}: {}", finding.path, finding.line, finding.claim)));
        let header = format!(
            "#!/bin/sh\n# {about}\n# A model wrote this. Read it, then run it from the top of the repository.\n"
        );
        output::write_file(&script, &format!("{header}{}\n", experiment.script))?;
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).map_err(failure)?;
        if !fix.is_empty() {
            output::write_file(&script.with_extension("patch"), &fix)?;
        }
        written += 1;
    }
    output::tell(format_args!(
        "wrote {} to {}",
        count(written, "reproduction"),
        inert(&directory.display().to_string())
    ));
    Ok(())
}
