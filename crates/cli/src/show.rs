//! `show` and `replay`: what can be done with a stored case and no model.

use std::sync::Arc;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_protocol::finding::{SideRuns, Status};
use prosecute_protocol::ids::{CaseId, FindingId};
use prosecute_protocol::report::{FindingReport, REPORT_SCHEMA, Report, Verdict};
use prosecute_repo::{RepoError, StoredChanges, store_working_tree, work_tree_root};
use serde::Serialize;

use crate::args::{Format, ReplayArgs, ShowArgs};
use crate::cases::{self, Launch};
use crate::court::{Court, start_verifier};
use crate::error::CliError;
use crate::{export, manifest, output, submit};

#[derive(Serialize)]
struct Replay<'a> {
    schema: u32,
    finding: &'a FindingId,
    reproduced: bool,
    accused: &'a SideRuns,
    control: Option<&'a SideRuns>,
}

/// The verdict as it was filed, or else the case as its journal leaves it.
pub(crate) fn report_of(state: &StateDir, case: &CaseId, launch: &Launch) -> Result<Report, CliError> {
    if let Some(report) = cases::filed_report(state, case)? {
        return Ok(report);
    }
    if let Some(server) = &launch.server {
        return submit::report(server, case);
    }
    let court = Court::new(state)?;
    Ok(court.wait(court.coordinator.report(case))?)
}

/// In the newest case that has drafted it; or else in the newest that has it.
fn find_finding(state: &StateDir, id: &str, kind: &'static str) -> Result<(FindingReport, Launch), CliError> {
    let mut undrafted = None;
    for (case, launch) in cases::all(state)? {
        // A case that is running or damaged must not hide the others.
        let stored = if launch.server.is_some() {
            state.report(&case).ok().flatten()
        } else {
            report_of(state, &case, &launch).ok()
        };
        let Some(report) = stored else { continue };
        match cases::finding_in(&report, id)?.cloned() {
            Some(finding) if finding.status != Status::Undecided || finding.reproduction.is_some() => {
                return Ok((finding, launch));
            }
            finding => undrafted = undrafted.or(finding.map(|it| (it, launch))),
        }
    }
    undrafted.ok_or_else(|| CliError::UnknownId { kind, id: id.to_owned(), state: state.path().into() })
}

pub(crate) fn show(arguments: &ShowArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let reports = &arguments.reports;
    let report = match arguments.server.as_ref().zip(arguments.id.as_ref()) {
        Some((server, case)) => {
            submit::write_manifest(server, &case.parse()?, reports)?;
            submit::report(server, &case.parse()?)?
        }
        None => {
            let (case, launch) = match cases::find(state, arguments.id.as_deref(), &arguments.repo) {
                Err(CliError::UnknownId { id, .. }) => return show_finding(&id, arguments, state, format).map(|()| 0),
                found => found?,
            };
            match &launch.server {
                Some(server) => submit::write_manifest(server, &case, reports)?,
                None => reports.write_manifest(|| manifest::kept(state, &case))?,
            }
            report_of(state, &case, &launch)?
        }
    };
    export(&report.findings, arguments).unwrap_or_else(|| reports.deliver(&report, format)).map(|()| 0)
}

fn show_finding(id: &str, arguments: &ShowArgs, state: &StateDir, format: Format) -> Result<(), CliError> {
    let (finding, _) = find_finding(state, id, "case or finding")?;
    export(std::slice::from_ref(&finding), arguments).unwrap_or_else(|| match format {
        Format::Json => output::print(&prosecute_report::json(&finding)),
        Format::Text => output::print(&prosecute_report::finding(&finding, output::width())),
        _ => Err(CliError::NoSuchFormat),
    })
}

/// None unless that is what was asked for.
fn export(findings: &[FindingReport], arguments: &ShowArgs) -> Option<Result<(), CliError>> {
    let files = arguments.export.as_ref().map(|directory| export::write_reproductions(findings, directory));
    files.or_else(|| arguments.fix.then(|| export::print_fixes(findings)))
}

pub(crate) fn replay(arguments: &ReplayArgs, state: &StateDir, format: Format) -> Result<u8, CliError> {
    let (finding, launch) = find_finding(state, &arguments.finding, "finding")?;
    let experiment =
        finding.reproduction.map(|it| it.draft.experiment).filter(|experiment| !experiment.script.is_empty());
    let experiment = experiment.ok_or(CliError::NoScript(finding.id.clone()))?;
    let here =
        work_tree_root(&arguments.repo).filter(|_| arguments.working_tree).map(|root| root.display().to_string());
    let verifier =
        start_verifier(state, &arguments.running.clone().or(launch.running), here.or(launch.root).as_deref())?;
    let blobs = Arc::new(FileBlobs::new(state));
    let (accused, control) = match arguments.working_tree {
        true if !experiment.mutant.is_empty() => return Err(CliError::MutantOnWorkingTree(finding.id)),
        true => {
            let projects = StoredChanges::new(blobs.clone())
                .load(&launch.stored_change)
                .map_err(RepoError::from)?
                .projects()
                .to_vec();
            (verifier.rerun(&store_working_tree(&arguments.repo, projects, &*blobs)?, &experiment)?, None)
        }
        false => {
            verifier.replay(&launch.stored_change, &experiment).map(|(accused, control)| (accused, Some(control)))?
        }
    };
    let reproduced = accused.as_required > 0;
    let (verdict, outcome) = match (reproduced, accused.sample.passed()) {
        (true, _) => (Verdict::Fail, "the defect shows"),
        (_, true) => (Verdict::Pass, "the script passes"),
        _ => (Verdict::Blocked, "the script fails without its symptom, so it says nothing"),
    };
    let (accused, control) = (&accused, control.as_ref());
    output::print(&match format {
        Format::Json => prosecute_report::json(&Replay {
            schema: REPORT_SCHEMA,
            finding: &finding.id,
            reproduced,
            accused,
            control,
        }),
        _ => {
            format!("{}\n{}: {outcome}\n", prosecute_report::replayed(&experiment, accused, control), finding.id)
        }
    })?;
    Ok(verdict.exit_code())
}
