//! `doctor` tries each thing that a run needs, and `init` writes a first policy.

mod service;

use std::fs::{self, File};
use std::io::Write;

use clap::Parser;
use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::ids::BlobId;
use prosecute_protocol::money::Usd;
use prosecute_protocol::report::{REPORT_SCHEMA, Verdict};
use prosecute_protocol::text::clip_middle;
use prosecute_repo::{Change, Input, Project, starter_policy};
use prosecute_report::inert;
use prosecute_verifier::Verifier;
use serde::Serialize;

use crate::args::{DoctorArgs, Format, InitArgs, RunArgs};
use crate::court::start_verifier;
use crate::error::CliError;
use crate::{output, run};

/// A change with nothing in it to find, so that the trial of a model costs one short review for each lens.
const TRIAL_DIFF: &str = "--- a/NOTES\n+++ b/NOTES\n@@ -1 +1 @@\n-Helo.\n+Hello.\n";
const TRIAL_USD_MAX: Usd = Usd::dollars(2);

#[derive(Serialize)]
struct Check {
    name: String,
    /// `ok`, `skipped` or `failed`.
    status: &'static str,
    detail: String,
}

#[derive(Serialize)]
struct Diagnosis {
    schema: u32,
    checks: Vec<Check>,
    #[serde(skip)]
    format: Format,
}

impl Diagnosis {
    fn add(&mut self, name: &str, status: &'static str, detail: impl ToString) {
        let check = Check { name: name.to_owned(), status, detail: detail.to_string() };
        if self.format == Format::Text {
            // Each is shown as it ends, since the tests may take minutes. If stdout fails, the last line says so.
            let _ =
                output::print(&inert(&format!("{status:<8}{name}: {}\n", check.detail.replace('\n', "\n        "))));
        }
        self.checks.push(check);
    }

    fn record<T>(&mut self, name: &str, outcome: Result<(T, String), CliError>) -> Option<T> {
        match outcome {
            Ok((value, detail)) => {
                self.add(name, "ok", detail);
                Some(value)
            }
            Err(error) => {
                self.add(name, "failed", error);
                None
            }
        }
    }

    fn examine(&mut self, verifier: &Verifier, stored_change: &BlobId, project: &Project) {
        let version =
            verifier.examine(stored_change, project.kind).map(|version| ((), version)).map_err(CliError::from);
        let is_ready = self.record(&format!("toolchain of ./{}", project.path), version).is_some();
        let name = format!("rails of ./{}", project.path);
        match project
            .suite
            .as_ref()
            .filter(|_| is_ready)
            .map(|suite| (&suite.command, verifier.try_suite(stored_change, suite)))
        {
            Some((command, Ok(run))) if run.passed() => self.add(&name, "ok", format!("`{command}` passes")),
            Some((command, Ok(run))) => {
                self.add(
                    &name,
                    "failed",
                    format!("`{command}` fails ({}):\n{}", run.ending, clip_middle(&run.output, 1200)),
                );
            }
            Some((_, Err(error))) => self.add(&name, "failed", error),
            None if is_ready => self.add(&name, "skipped", "no command is configured or detected"),
            None => self.add(&name, "skipped", "its toolchain is not ready"),
        }
    }
}

pub(crate) fn doctor(arguments: DoctorArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let mut diagnosis = Diagnosis { schema: REPORT_SCHEMA, checks: Vec::new(), format };
    match &arguments.server {
        Some(server) => service::examine(&mut diagnosis, server, &arguments.pool)?,
        None => examine_machine(&mut diagnosis, arguments, state)?,
    }
    let [ok, failed, skipped] =
        ["ok", "failed", "skipped"].map(|status| diagnosis.checks.iter().filter(|it| it.status == status).count());
    output::print(&match format {
        Format::Json => prosecute_report::json(&diagnosis),
        _ => format!("\n{ok} ok, {failed} failed, {skipped} skipped\n"),
    })?;
    Ok(if failed == 0 { 0 } else { Verdict::Blocked.exit_code() })
}

fn examine_machine(diagnosis: &mut Diagnosis, arguments: DoctorArgs, state: &StateDir) -> Result<(), CliError> {
    state.create()?;
    let input = Input { all_projects: true, ..run::input(&arguments.input, None, state)? };
    let change = Change::gather(&input).map_err(CliError::from).map(|change| {
        let base = change.compared().base.clone().unwrap_or_default();
        (change, format!("its policy and its base, {base}, can be read"))
    });
    let change = diagnosis.record("repository", change);
    let root = change.as_ref().and_then(|change| Some(change.root()?.display().to_string()));
    let verifier = start_verifier(state, &arguments.running, root.as_deref()).map(|verifier| {
        let backend = format!("{:?}", verifier.backend()).to_lowercase();
        (verifier, backend)
    });
    if let (Some(verifier), Some(change)) = (diagnosis.record("sandbox", verifier), change) {
        let projects = change.projects().to_vec();
        let stored_change = change.store(&FileBlobs::new(state))?.stored_change;
        projects.iter().for_each(|project| diagnosis.examine(&verifier, &stored_change, project));
        if projects.is_empty() {
            diagnosis.add("rails", "skipped", "no project was detected; `prosecute init` shows how to name one");
        }
    }
    if arguments.model.model.is_some() {
        diagnosis.record("model", try_model(arguments).map(|detail| ((), detail)));
    } else {
        diagnosis.add("model", "skipped", "none was named; pass --model to try one");
    }
    Ok(())
}

/// A real pass, under a real cap: a model may take a connection and still make no tool calls.
fn try_model(given: DoctorArgs) -> Result<String, CliError> {
    let scratch = tempfile::tempdir().map_err(CliError::Runtime)?;
    let diff = scratch.path().join("trial.diff");
    fs::write(&diff, TRIAL_DIFF).map_err(CliError::Runtime)?;
    let mut arguments = RunArgs { model: given.model, pace: given.pace, ..RunArgs::parse_from(["run"]) };
    (arguments.input.repo, arguments.input.diff) = (scratch.path().into(), Some(diff));
    arguments.caps.max_passes = Some(1);
    arguments.caps.max_usd = crate::models::price(&arguments.model)?.and(Some(TRIAL_USD_MAX));
    let report = run::prosecute(&arguments, &StateDir::at(scratch.path().join("state")))?;
    if !report.coverage.reviews_unfinished.is_empty() {
        return Err(CliError::Trial(report.reason));
    }
    let cost = if report.spend.priced { report.spend.usd.to_string() } else { "an unknown sum".to_owned() };
    Ok(format!("{} reviewed a one-line change through every lens, for {cost}", report.model.unwrap_or_default()))
}

pub(crate) fn init(arguments: &InitArgs) -> Result<u8, CliError> {
    let (path, text) = starter_policy(&arguments.repo)?;
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|cause| CliError::Init { path: path.clone(), cause })?;
    output::print(&inert(&text))?;
    output::tell(format_args!("Wrote {}. `prosecute doctor` tries it.", inert(&path.display().to_string())));
    Ok(0)
}
