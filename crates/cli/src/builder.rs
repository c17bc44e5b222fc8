//! `run --fix-with`: a builder answers the verified findings, and its answer is the next case of the change.
//!
//! Invariant: only a case gives a verdict, so no number of rounds approves anything.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use prosecute_backend::embedded::{FileBlobs, StateDir};
use prosecute_process::{Order, Output, run};
use prosecute_protocol::case::{ROUNDS_DEFAULT, ReviewRequest, Stage};
use prosecute_protocol::finding::Status;
use prosecute_protocol::ids::{BlobId, CaseId};
use prosecute_protocol::rails::{Floor, Rails, SuiteReport, Waiver};
use prosecute_protocol::report::{FindingReport, REPORT_SCHEMA, Report, Spend, Verdict};
use prosecute_protocol::text::count;
use prosecute_repo::{Change, Inheritance, Input, RepoError, StoredChanges, freeze, inherit};
use serde::{Deserialize, Serialize};

use crate::args::RunArgs;
use crate::cases::{self, Launch};
use crate::error::CliError;
use crate::output;
use crate::process::{Interruptions, Runner};
use crate::run::{Hearing, hear, run_input};

const TASK: &str = "Each finding below is a proven defect of the change in this working tree. Fix them all, by editing the files. \
                    A finding's `reproduction.script` must exit 0 afterwards, and `reproduction.fix` is one way there. The \
                    tests that exist, their settings and the spec are frozen: to edit or skip one fails the change. Put new \
                    tests into new files.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum BuilderError {
    #[error("the builder {0}; its edits are in the working tree, so see to that, and run again")]
    Failed(String),
    #[error("the builder changed {0}, by which it is judged; put that back, and run again")]
    MovedTheGoal(String),
    #[error("the builder left nothing to review, which fixes nothing; bring the change back, and run again")]
    Emptied,
}

#[derive(Serialize)]
struct Brief<'a> {
    schema: u32,
    case: &'a Option<CaseId>,
    round: u32,
    task: &'a str,
    findings: Vec<&'a FindingReport>,
}

/// The tests as they were before a builder. They bind the change until it passes, so that a rerun forgives nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Frozen {
    #[serde(rename = "subject")]
    stored_change: BlobId,
    floors: Vec<Floor>,
}

impl Frozen {
    fn of(request: &ReviewRequest, report: &Report) -> Self {
        let floor = |it: &SuiteReport| {
            let counts = it.counts?;
            Some(Floor { suite: it.suite.clone(), tests: counts.ran, excused: counts.excused })
        };
        Self {
            stored_change: request.stored_change.clone(),
            floors: report.rails.suites.iter().filter_map(floor).collect(),
        }
    }

    /// Returns false if a person has waived just what was done to them.
    pub(crate) fn bind(
        &self,
        rails: &mut Rails,
        stored_change: &BlobId,
        waiver: Option<Waiver>,
        state: &StateDir,
    ) -> Result<bool, RepoError> {
        let stored_changes = StoredChanges::new(Arc::new(FileBlobs::new(state)));
        freeze(rails, &*stored_changes.load(&self.stored_change)?, &*stored_changes.load(stored_change)?)?;
        let waiver = waiver.filter(|it| rails.waiver.is_none() && Some(&it.hash) == rails.hash.as_ref());
        let holds = waiver.is_none();
        if holds {
            rails.floors = self.floors.clone();
        } else {
            rails.waiver = waiver;
        }
        Ok(holds)
    }
}

/// What binds a case to those before it.
pub(crate) struct Round<'a> {
    first: &'a ReviewRequest,
    frozen: &'a Frozen,
    last: &'a Report,
    number: u32,
    spent: Spend,
}

impl Round<'_> {
    pub(crate) fn follow_on(
        &self,
        request: &mut ReviewRequest,
        launch: &mut Launch,
        state: &StateDir,
    ) -> Result<(), CliError> {
        if request.provenance.base != self.first.provenance.base {
            return Err(BuilderError::MovedTheGoal("the commit that the change starts from".to_owned()).into());
        }
        if request.chunks.is_empty() {
            return Err(BuilderError::Emptied.into());
        }
        let now = StoredChanges::new(Arc::new(FileBlobs::new(state))).load(&request.stored_change);
        now.and_then(|now| inherit(request, &now, self.last, Inheritance::All)).map_err(RepoError::from)?;
        self.frozen.bind(&mut request.rails, &request.stored_change, None, state)?;
        request.history.lineage.round = self.number;
        (launch.frozen, launch.spent_before) = (Some(self.frozen.clone()), self.spent);
        request.notes.push(format!(
            "a builder wrote this head; the cases before it spent {}, so its caps are what they left of --max-usd and \
             --max-tokens, which count all rounds",
            self.spent.usd
        ));
        Ok(())
    }
}

/// Returns the report of the last case.
pub(crate) fn work_with(command: &str, arguments: &RunArgs, state: &StateDir) -> Result<Report, CliError> {
    if arguments.input.stage != Stage::Change {
        return Err(CliError::OnlyForChange("--fix-with"));
    }
    let input = run_input(arguments, state)?;
    let change = Change::gather(&input)?;
    let root = change.root().ok_or(RepoError::NoWorkTree)?.to_owned();
    // What cannot be read has been refused above, and what is too large too.
    let terms: Vec<_> =
        input.spec.iter().chain(&input.contracts).map(|path| (path.clone(), fs::read(path).ok())).collect();
    let (mut last, first) = hear(arguments, change, Hearing::Review, state)?;
    // A builder that commits must not move base.
    let input =
        Input { base: first.provenance.base.as_ref().and_then(|it| it.commit.clone()), is_builders: true, ..input };
    let (mut spent, rounds) = (last.spend, first.history.rounds_max.unwrap_or(ROUNDS_DEFAULT));
    let frozen = Frozen::of(&first, &last);
    for number in last.lineage.round.saturating_add(1)..=rounds {
        let findings: Vec<_> = last.findings.iter().filter(|it| it.status == Status::Verified && it.gates).collect();
        let has_edited_rails = last.rails.hash.is_some() && last.rails.waiver.is_none();
        if last.verdict != Verdict::Fail || findings.is_empty() || has_edited_rails || last.overridden.is_some() {
            break;
        }
        output::tell(format_args!(
            "round {number} of {rounds}: the builder gets {}",
            count(findings.len(), "verified finding")
        ));
        let brief = Brief { schema: REPORT_SCHEMA, case: &last.case, round: number, task: TASK, findings };
        // On record first, since a builder that fails may have edited tests too.
        let (case, launch) = cases::find(state, last.case.as_ref().map(CaseId::as_str), &root)?;
        let frozen = launch.frozen.clone().unwrap_or_else(|| frozen.clone());
        Launch { frozen: Some(frozen.clone()), ..launch }.save(state, &case)?;
        build(command, &root, &prosecute_report::json(&brief), arguments.builder.fix_time)?;
        if let Some((path, _)) = terms.iter().find(|(path, content)| has_changed(path, content.as_deref())) {
            return Err(BuilderError::MovedTheGoal(path.display().to_string()).into());
        }
        let change = Change::gather(&input)?;
        // The last round is heard in any case, so that a case is on record as escalated.
        if number < rounds && change.head_tree() == last.lineage.head.as_deref() {
            output::tell("the builder changed nothing");
            continue;
        }
        last = hear(
            arguments,
            change,
            Hearing::Round(&Round { first: &first, frozen: &frozen, last: &last, number, spent }),
            state,
        )?
        .0;
        spent = spent + last.spend;
    }
    Ok(last)
}

fn has_changed(path: &Path, content: Option<&[u8]>) -> bool {
    fs::metadata(path).ok().map(|it| it.len()) != content.map(|it| it.len() as u64)
        || fs::read(path).ok().as_deref() != content
}

fn build(command: &str, directory: &Path, brief: &str, time: Duration) -> Result<(), CliError> {
    let failure = Runner::new()?.wait(async {
        let mut interruptions = Interruptions::listen()?;
        Ok::<_, CliError>(tokio::select! {
            ended = run(Order { command, directory, input: brief.as_bytes(), output: Output::Shown, time }) => match ended {
                Ok(ended) => (!ended.status.success()).then(|| format!("failed ({})", ended.status)),
                Err(error) => Some(format!("{error} (--fix-time is its limit)")),
            },
            () = interruptions.next() => Some("was interrupted".to_owned()),
        })
    })?;
    failure.map_or(Ok(()), |cause| Err(BuilderError::Failed(cause).into()))
}
