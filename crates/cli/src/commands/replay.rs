//! `replay`: runs a finding's reproduction again, with no model.

use prosecute_local::{CaseStore, ReplayOutcome, ReplayTarget};
use prosecute_protocol::finding::SideRuns;
use prosecute_protocol::ids::FindingId;
use prosecute_protocol::report::{REPORT_SCHEMA, Verdict};
use serde::Serialize;

use crate::args::{Format, ReplayArgs};
use crate::error::CliError;
use crate::output;

#[derive(Serialize)]
struct ReplayJson<'a> {
    schema: u32,
    finding: &'a FindingId,
    reproduced: bool,
    accused: &'a SideRuns,
    control: Option<&'a SideRuns>,
}

pub(super) fn replay(arguments: &ReplayArgs, store: &CaseStore, format: Format) -> Result<u8, CliError> {
    let found = store.finding_by_prefix(&arguments.finding, "finding")?;
    let target = if arguments.working_tree {
        ReplayTarget::WorkingTree(&arguments.repo)
    } else {
        ReplayTarget::StoredHead
    };
    let replay = prosecute_local::replay(store, &found, target, arguments.sandbox.to_settings())?;
    let (like_verdict, conclusion) = match replay.outcome() {
        ReplayOutcome::DefectShows => (Verdict::Fail, "the defect shows"),
        ReplayOutcome::ScriptPasses => (Verdict::Pass, "the script passes"),
        ReplayOutcome::Inconclusive => (
            Verdict::Blocked,
            "the script fails without its symptom, so it says nothing",
        ),
    };
    let finding = &found.finding.id;
    output::print(&match format {
        Format::Json => prosecute_report::json(&ReplayJson {
            schema: REPORT_SCHEMA,
            finding,
            reproduced: replay.outcome() == ReplayOutcome::DefectShows,
            accused: &replay.accused,
            control: replay.control.as_ref(),
        }),
        _ => {
            let runs = prosecute_report::replayed(&replay.experiment, &replay.accused, replay.control.as_ref());
            format!("{runs}\n{finding}: {conclusion}\n")
        }
    })?;
    Ok(like_verdict.exit_code())
}
