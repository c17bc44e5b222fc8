//! Guesses why a case reached a cap before its review could end.

use std::collections::BTreeSet;

use prosecute_protocol::finding::{Expectation, Status};
use prosecute_protocol::ids::Lens;
use prosecute_protocol::report::{Choice, FindingReport, Report};

/// A change with more changed lines than this is more likely too large than too poor.
const LARGE_LINES: usize = 1000;
/// Findings in this many files or more count as scattered over the change.
const SCATTERED_FILES: usize = 4;

/// The likely reason why a case was escalated.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum LikelyCause {
    ManyDefects,
    ContradictorySpec,
    TooLarge,
    CapTooLow,
}

impl LikelyCause {
    pub(crate) fn of(report: &Report) -> Self {
        let gating = gating_findings(report);
        let by_spec: Vec<_> = gating
            .iter()
            .copied()
            .filter(|finding| rests_on_spec(finding))
            .collect();
        let recurs_in_a_file = by_spec.iter().any(|one| {
            by_spec
                .iter()
                .any(|other| other.path == one.path && other.pass != one.pass)
        });
        let files = gating
            .iter()
            .map(|finding| &finding.path)
            .collect::<BTreeSet<_>>()
            .len();
        if by_spec.len() * 2 > gating.len() && recurs_in_a_file {
            Self::ContradictorySpec
        } else if changed_lines(report) > LARGE_LINES && (files == 0 || files >= SCATTERED_FILES) {
            Self::TooLarge
        } else if gating.len() > 1 {
            Self::ManyDefects
        } else {
            Self::CapTooLow
        }
    }

    /// Returns the name by which a webhook's JSON gives this cause.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ManyDefects => "many-defects",
            Self::ContradictorySpec => "contradictory-spec",
            Self::TooLarge => "too-large",
            Self::CapTooLow => "cap-too-low",
        }
    }

    pub(crate) fn explanation(self) -> &'static str {
        match self {
            Self::ManyDefects => "The change has many real defects: each finding has its own evidence.",
            Self::ContradictorySpec => "The spec may contradict itself: pass after pass faults the same file by it.",
            Self::TooLarge => "The change is too large to converge under this cap.",
            Self::CapTooLow => "Little was found: the cap came before the review could end.",
        }
    }

    /// Returns what a person can do about this cause.
    pub(crate) fn remedy(self) -> Choice {
        let (action, description) = match self {
            Self::ManyDefects => ("fix", "Fix the verified findings, and push again"),
            Self::ContradictorySpec => (
                "mend-spec",
                "Read the findings side by side, settle what the spec demands, and run afresh",
            ),
            Self::TooLarge => ("split", "Split the change, and submit each part"),
            Self::CapTooLow => ("leave", "Leave it as it is: the change stays unapproved"),
        };
        Choice {
            action: action.into(),
            description: description.into(),
            command: None,
        }
    }
}

/// Whether a lens that reads the spec or a contract raised the finding, and the evidence appeals to such a text.
fn rests_on_spec(finding: &FindingReport) -> bool {
    let expectation = finding
        .reproduction
        .as_ref()
        .and_then(|reproduction| reproduction.draft.expectation);
    matches!(expectation, Some(Expectation::Spec | Expectation::Contract))
        && finding
            .lenses
            .iter()
            .any(|lens| [Lens::SPEC_DIFF, Lens::CONTRACT].contains(&lens.as_str()))
}

/// Returns the verified findings that keep the change from passing.
pub(crate) fn gating_findings(report: &Report) -> Vec<&FindingReport> {
    report
        .findings
        .iter()
        .filter(|finding| finding.status == Status::Verified && finding.gates)
        .collect()
}

/// Counts the added and removed lines of the files that were reviewed.
pub(crate) fn changed_lines(report: &Report) -> usize {
    let reviewed = report.coverage.files.iter().filter(|file| file.left_out.is_none());
    reviewed
        .flat_map(|file| [file.added, file.removed])
        .flatten()
        .fold(0, usize::saturating_add)
}
