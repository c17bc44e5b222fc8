//! The decision packet of an escalated case: all that a person needs in order to choose, and no transcript.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use prosecute_protocol::case::{AskedCaps, Cap, Caps, Opening, Origin};
use prosecute_protocol::finding::{Expectation, Status};
use prosecute_protocol::ids::{CaseId, Lens};
use prosecute_protocol::money::Usd;
use prosecute_protocol::report::{Choice, FindingReport, Report};
use prosecute_protocol::text::{clip, count};
use prosecute_protocol::time::Timestamp;
use serde_json::json;

use crate::notice::Notice;
use crate::summary;

const LISTED_MAX: usize = 10;
pub(crate) const CLAIM_BYTES_MAX: usize = 240;
pub(crate) const NAME_BYTES_MAX: usize = 200;
/// Changed lines beyond which a change is more likely too large than too poor.
const LARGE_LINES: usize = 1000;
const SCATTERED_FILES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Diagnosis {
    ManyDefects,
    ContradictorySpec,
    TooLarge,
    CapTooLow,
}

impl Diagnosis {
    fn of(gating: &[&FindingReport], changed_lines: usize) -> Self {
        let rests_on_spec = |finding: &&&FindingReport| {
            let source = finding.reproduction.as_ref().and_then(|it| it.draft.expectation);
            matches!(source, Some(Expectation::Spec | Expectation::Contract))
                && finding.lenses.iter().any(|lens| [Lens::SPEC_DIFF, Lens::CONTRACT].contains(&lens.as_str()))
        };
        let by_spec: Vec<_> = gating.iter().filter(rests_on_spec).collect();
        let recurs =
            |one: &&&FindingReport| by_spec.iter().any(|other| other.path == one.path && other.pass != one.pass);
        let files = gating.iter().map(|finding| &finding.path).collect::<BTreeSet<_>>().len();
        if by_spec.len() * 2 > gating.len() && by_spec.iter().any(recurs) {
            Self::ContradictorySpec
        } else if changed_lines > LARGE_LINES && (files == 0 || files >= SCATTERED_FILES) {
            Self::TooLarge
        } else if gating.len() > 1 {
            Self::ManyDefects
        } else {
            Self::CapTooLow
        }
    }

    /// Its name, its sign, and its remedy with the name of that.
    fn words(self) -> [&'static str; 4] {
        match self {
            Self::ManyDefects => [
                "many-defects",
                "The change has many real defects: each finding has its own evidence.",
                "fix",
                "Fix the verified findings, and push again",
            ],
            Self::ContradictorySpec => [
                "contradictory-spec",
                "The spec may contradict itself: pass after pass faults the same file by it.",
                "mend-spec",
                "Read the findings side by side, settle what the spec demands, and run afresh",
            ],
            Self::TooLarge => [
                "too-large",
                "The change is too large to converge under this cap.",
                "split",
                "Split the change, and submit each part",
            ],
            Self::CapTooLow => [
                "cap-too-low",
                "Little was found: the cap came before the review could end.",
                "leave",
                "Leave it as it is: the change stays unapproved",
            ],
        }
    }
}

fn higher(cap: Cap, caps: Caps, usd_max: Option<Usd>) -> String {
    match cap {
        Cap::Passes => format!(" --max-passes {}", (caps.passes + 4).min(prosecute_protocol::limits::PASSES_MAX)),
        Cap::Usd => {
            let usd = caps.usd.unwrap_or_default();
            let doubled = (usd + usd).max(Usd::dollars(5)).as_f64().ceil();
            format!(" --max-usd {}", usd_max.map_or(doubled, |most| doubled.min(most.as_f64())))
        }
        Cap::Tokens => format!(" --max-tokens {}", caps.tokens.saturating_mul(2).max(1_000_000)),
        Cap::Time => format!(" --max-time {}m", caps.time_ms.div_ceil(30_000).max(10)),
        Cap::Budget | Cap::Rounds => String::new(),
    }
}

/// Where people reach a service, and the most that the team may spend on a case there.
pub(crate) type Venue<'a> = (&'a str, Option<Usd>);

fn gating(report: &Report) -> Vec<&FindingReport> {
    report.findings.iter().filter(|finding| finding.status == Status::Verified && finding.gates).collect()
}

fn changed_lines(report: &Report) -> usize {
    let reviewed = report.coverage.files.iter().filter(|file| file.left_out.is_none());
    reviewed.flat_map(|file| [file.added, file.removed]).flatten().fold(0, usize::saturating_add)
}

/// To go on; and for an escalated case, to treat the likely cause.
pub(crate) fn choices(report: &Report, case: &CaseId, service: Option<Venue>) -> Vec<Choice> {
    let caps = Caps::usual(report.spend.priced).with(report.caps);
    let (server, limit) = service.map(|(server, limit)| (format!(" --server {server}"), limit)).unwrap_or_default();
    if report.cap == Some(Cap::Rounds) {
        return after_too_many_rounds(report, &format!("{case}{server}"));
    }
    let flag = report.cap.map(|cap| higher(cap, caps, limit.filter(|limit| Some(*limit) > caps.usd)));
    let description = match report.cap {
        None => "Mend the cause, and go on",
        Some(Cap::Budget) => "Raise the team's budget or wait for the next, and go on",
        Some(Cap::Usd) if limit.is_some_and(|limit| Some(limit) <= caps.usd) => {
            "Have the team's usd_a_case raised to this, and go on"
        }
        Some(_) => "Raise the cap, and go on",
    };
    let command = Some(format!("prosecute resume {case}{server}{}", flag.unwrap_or_default()));
    let [_, _, action, remedy] = Diagnosis::of(&gating(report), changed_lines(report)).words();
    let treat = report.cap.map(|_| Choice { action: action.into(), description: remedy.into(), command: None });
    [Choice { action: "resume".into(), description: description.into(), command }].into_iter().chain(treat).collect()
}

/// Going on would change nothing, since the review is complete.
fn after_too_many_rounds(report: &Report, case: &str) -> Vec<Choice> {
    let choice = |action: &str, description: &str, command| Choice {
        action: action.into(),
        description: description.into(),
        command,
    };
    let dismiss = |finding: &FindingReport| {
        let description = format!("If {}:{} is no defect, say so", clip(&finding.path, NAME_BYTES_MAX), finding.line);
        choice("dismiss", &description, Some(format!("prosecute dismiss {} --case {case} --why WHY", finding.id)))
    };
    let rethink = choice("rethink", "Take the change over, or split it", None);
    let let_through = choice(
        "override",
        "In an emergency, let this head through",
        Some(format!("prosecute override {case} --why WHY")),
    );
    [rethink].into_iter().chain(gating(report).into_iter().take(3).map(dismiss)).chain([let_through]).collect()
}

pub(crate) fn in_words(choice: &Choice) -> String {
    let command = choice.command.as_ref().map(|command| format!(": {command}"));
    choice.description.clone() + &command.unwrap_or_default()
}

/// None unless the case was escalated, and is no calibration's.
pub fn escalation(
    report: &Report,
    opening: &Opening,
    origin: &Origin,
    service: Option<Venue>,
    at: Timestamp,
) -> Option<Notice> {
    let (case, caps, cap) = (
        &opening.case,
        opening.caps,
        report.cap.filter(|_| !opening.request.is_calibration && report.overridden.is_none())?,
    );
    let (gating, changed_lines) = (gating(report), changed_lines(report));
    let [diagnosis, sign, ..] = Diagnosis::of(&gating, changed_lines).words();

    let mut by_path = BTreeMap::<String, Vec<u32>>::new();
    gating.iter().for_each(|it| by_path.entry(clip(&it.path, NAME_BYTES_MAX)).or_default().push(it.pass));
    let mut clusters: Vec<_> = by_path.into_iter().collect();
    clusters.sort_by_key(|(_, passes)| Reverse(passes.len()));
    clusters.truncate(LISTED_MAX);

    let choices = choices(report, case, service);
    let listed = || gating.iter().take(LISTED_MAX);
    let data = json!({
        "case": case,
        "team": origin.team,
        "repository": origin.repository,
        "change": origin.change,
        "model": report.model,
        "cap": cap,
        "caps": AskedCaps::from(caps),
        "reason": report.reason,
        "spend": report.spend,
        "elapsed_ms": report.elapsed_ms,
        "changed_lines": changed_lines,
        "passes": report.passes,
        "verified": gating.len(),
        "undecided": report.findings.iter().filter(|finding| finding.status == Status::Undecided).count(),
        "clusters": clusters.iter().map(|(path, passes)| {
            json!({"path": path, "findings": passes.len(), "passes": passes.iter().collect::<BTreeSet<_>>()})
        }).collect::<Vec<_>>(),
        "diagnosis": {"kind": diagnosis, "explanation": sign},
        "findings": listed().map(|it| json!({
            "id": it.id, "path": clip(&it.path, NAME_BYTES_MAX), "line": it.line, "pass": it.pass,
            "severity": it.severity, "evidence": it.evidence, "claim": clip(&it.claim, CLAIM_BYTES_MAX),
        })).collect::<Vec<_>>(),
        "choices": choices,
    });
    let joined = |items: Vec<String>, by| items.join(by);
    let finding = |it: &&FindingReport| {
        let evidence = it.evidence.map_or("", |evidence| evidence.as_str());
        format!(
            "{}:{} ({}, {evidence}) {}",
            clip(&it.path, NAME_BYTES_MAX),
            it.line,
            it.severity,
            clip(&it.claim, CLAIM_BYTES_MAX)
        )
    };
    let sections = vec![
        ("Cap", report.reason.clone()),
        ("New verified findings by pass", joined(report.passes.iter().map(summary::pass).collect(), ", ")),
        ("Where", joined(clusters.iter().map(|(path, passes)| format!("{path} ({})", passes.len())).collect(), ", ")),
        ("Likely cause", sign.to_owned()),
        ("Findings", joined(listed().map(finding).collect(), "\n")),
        ("Spent", summary::spend(&report.spend)),
        (
            "Choices",
            joined((1..).zip(&choices).map(|(number, it)| format!("{number}. {}", in_words(it))).collect(), "\n"),
        ),
    ];
    let headline = format!(
        "{} {} was escalated, with {}",
        origin.repository,
        origin.change,
        count(gating.len(), "verified finding")
    );
    Some(Notice { kind: "case.escalated", case: Some(case.clone()), at, is_urgent: true, headline, sections, data })
}
